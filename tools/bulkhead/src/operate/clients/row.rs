//! One client, as a row of a table, as several lines, and as JSON.

use bulkhead_ipc::abi::Timestamp;
use bulkhead_ipc::admin::{
    Bytes, Client, ClientDetails, Pattern, Rejection, Seconds, Session, SessionName, StoredSession,
    Traffic,
};
use serde_json::{Value, json};

use crate::operate::words::{self, cell, counted, login_name, member};
use crate::terminal::align;

pub enum Presence {
    /// An earlier release tells no details.
    Connected(Client, Option<Box<ClientDetails>>),
    Away(Session),
}

pub struct Row {
    presence: Presence,
    pub stored: Option<StoredSession>,
    /// With the seconds since then.
    pub last_error: Option<(Rejection, u64)>,
}

impl From<Presence> for Row {
    fn from(presence: Presence) -> Self {
        Self { presence, stored: None, last_error: None }
    }
}

impl Row {
    pub fn name(&self) -> &SessionName {
        match &self.presence {
            Presence::Connected(Client { name, .. }, _) | Presence::Away(Session { name, .. }) => {
                name
            }
        }
    }

    pub fn is_persistent(&self) -> bool {
        self.client().is_none_or(|client| client.is_persistent)
    }

    pub fn matches(&self, pattern: &Pattern) -> bool {
        pattern.matches(&[&self.name().identity, &self.name().client_id], None)
    }

    fn client(&self) -> Option<&Client> {
        match &self.presence {
            Presence::Connected(client, _) => Some(client),
            Presence::Away(_) => None,
        }
    }

    fn details(&self) -> Option<&ClientDetails> {
        match &self.presence {
            Presence::Connected(_, details) => details.as_deref(),
            Presence::Away(_) => None,
        }
    }

    fn traffic(&self) -> Option<Traffic> {
        self.details()?.traffic
    }

    fn subscriptions(&self) -> u32 {
        match &self.presence {
            Presence::Connected(client, _) => client.subscriptions,
            Presence::Away(session) => session.subscriptions,
        }
    }

    fn filters(&self) -> Option<&[String]> {
        match &self.stored {
            Some(session) => Some(&session.filters),
            None if self.is_persistent() => None,
            None => Some(&self.details()?.filters),
        }
    }

    /// The messages that it has yet to acknowledge: in the store, or for a clean session in memory.
    fn queued_messages(&self) -> Option<u64> {
        match (&self.stored, &self.presence) {
            (Some(session), _) => Some(session.queued_messages),
            (None, Presence::Away(session)) => Some(session.queued_messages),
            (None, Presence::Connected(..)) if self.is_persistent() => None,
            (None, Presence::Connected(_, details)) => {
                details.as_ref().map(|it| it.unsent_messages.saturating_add(it.in_flight))
            }
        }
    }

    fn queued_bytes(&self) -> Option<u64> {
        match &self.stored {
            Some(session) => Some(session.queued_bytes),
            None if self.is_persistent() => None,
            None => Some(self.details()?.unsent_bytes),
        }
    }

    /// Its issuer, and its last day.
    fn certificate(&self) -> Option<(&str, String)> {
        let (issuer, day) = self.client()?.certificate.as_ref()?;
        let midnight = Timestamp(u64::from(*day) * 86_400).to_string();
        Some((issuer, midnight.split('T').next()?.into()))
    }

    pub fn to_json(&self) -> Value {
        let (SessionName { login, identity, client_id }, live) = (self.name(), self.client());
        let certificate =
            self.certificate().map(|(issuer, day)| json!({ "issuer": issuer, "expires": day }));
        let last_error = self.last_error.as_ref().map(|(it, seconds_ago)| {
            json!({ "cause": it.cause, "detail": it.detail, "seconds_ago": seconds_ago })
        });
        let traffic = self.traffic();
        json!({
            "client_id": client_id,
            "identity": identity,
            "address": live.map(|it| it.address.to_string()),
            "connected": live.is_some(),
            "login": login_name(*login),
            "role": live.map(|it| &it.role),
            "protocol": live.map(protocol),
            "persistent": self.is_persistent(),
            "subscriptions": self.subscriptions(),
            "filters": self.filters(),
            "queued_messages": self.queued_messages(),
            "queued_bytes": self.queued_bytes(),
            "in_flight": self.details().map(|it| it.in_flight),
            "messages_received": traffic.map(|it| it.total.messages_received),
            "messages_sent": traffic.map(|it| it.total.messages_sent),
            "bytes_received": traffic.map(|it| it.total.bytes_received),
            "bytes_sent": traffic.map(|it| it.total.bytes_sent),
            "counted_seconds": traffic.map(|it| it.total_ms / 1000),
            "messages_received_per_second": traffic.map(|it| rate(&it, it.recent.messages_received)),
            "messages_sent_per_second": traffic.map(|it| rate(&it, it.recent.messages_sent)),
            "bytes_received_per_second": traffic.map(|it| rate(&it, it.recent.bytes_received)),
            "bytes_sent_per_second": traffic.map(|it| rate(&it, it.recent.bytes_sent)),
            "last_error": last_error,
            "certificate": certificate,
        })
    }

    pub fn to_lines(&self) -> Vec<String> {
        let SessionName { login, identity, client_id } = self.name();
        let mut facts = vec![("client id", client_id.clone())];
        facts.push(match self.client() {
            Some(it) => (
                "connected",
                format!("from {}, MQTT {}, role {}", it.address, protocol(it), it.role),
            ),
            None => ("connected", "no".into()),
        });
        facts.push(("session", if self.is_persistent() { "persistent" } else { "clean" }.into()));
        if let Some((issuer, day)) = self.certificate() {
            facts.push(("certificate", format!("from {issuer}, until {day}")));
        }
        if let Some(traffic @ Traffic { total, recent, .. }) = self.traffic() {
            let flow = |messages, bytes, recent_messages, recent_bytes| {
                format!(
                    "{} ({}) in {}; now {} messages/s ({}/s)",
                    counted(messages, "message"),
                    Bytes(bytes),
                    Seconds(traffic.total_ms / 1000),
                    rate(&traffic, recent_messages),
                    Bytes(rate(&traffic, recent_bytes) as u64),
                )
            };
            let (messages, bytes) = (recent.messages_received, recent.bytes_received);
            facts.push((
                "from it",
                flow(total.messages_received, total.bytes_received, messages, bytes),
            ));
            let (messages, bytes) = (recent.messages_sent, recent.bytes_sent);
            facts.push(("to it", flow(total.messages_sent, total.bytes_sent, messages, bytes)));
        }
        if let Some(messages) = self.queued_messages() {
            let bytes = self.queued_bytes().map(|bytes| format!(" ({})", Bytes(bytes)));
            facts.push(("queue", counted(messages, "message") + &bytes.unwrap_or_default()));
        }
        let known = self.filters().unwrap_or_default();
        facts.extend(known.iter().map(|filter| ("filter", filter.clone())));
        if let unknown @ 1.. = (self.subscriptions() as usize).saturating_sub(known.len()) {
            facts.push(("filter", format!("({unknown} not shown)")));
        }
        if let Some((error, seconds)) = &self.last_error {
            facts.push((
                "last error",
                format!("{} ago: {}", Seconds(*seconds), words::cause(error)),
            ));
        }
        let facts = facts.iter().map(|(name, text)| format!("  {name:11}  {}", cell(text)));
        [cell(&member(*login, identity))].into_iter().chain(facts).collect()
    }
}

fn protocol(client: &Client) -> &'static str {
    if client.protocol == 5 { "5.0" } else { "3.1.1" }
}

/// To two decimal places. The first packets of a connection are spread over a second.
fn rate(traffic: &Traffic, count: u64) -> f64 {
    (count as f64 * 100_000.0 / traffic.recent_ms.max(1000) as f64).round() / 100.0
}

pub fn table(rows: &[Row]) -> Vec<String> {
    let headings = [
        "IDENTITY",
        "CLIENT ID",
        "ADDRESS",
        "ROLE",
        "FILTERS",
        "QUEUED",
        "IN/S",
        "OUT/S",
        "EXPIRES",
        "ISSUER",
    ];
    let mut table = vec![headings.map(String::from)];
    table.extend(rows.iter().map(|row| {
        let (traffic, (issuer, day)) = (row.traffic(), row.certificate().unzip());
        let cells = [
            Some(row.name().identity.clone()),
            Some(row.name().client_id.clone()),
            row.client().map(|it| it.address.to_string()),
            row.client().map(|it| it.role.clone()),
            Some(row.subscriptions().to_string()),
            row.queued_messages().map(|count| count.to_string()),
            traffic.map(|it| format!("{:.1}", rate(&it, it.recent.messages_received))),
            traffic.map(|it| format!("{:.1}", rate(&it, it.recent.messages_sent))),
            day,
            issuer.map(String::from),
        ];
        cells.map(|text| cell(&text.unwrap_or_default()))
    }));
    align(&table, [false, false, false, false, true, true, true, true, false, false])
}
