//! Gives each component its part of the settings, once for each of its lives.

use alloc::format;
use alloc::vec::Vec;
use core::time::Duration;

use bulkhead_ipc::messages::control::MAX_ANSWER_BYTES;
use bulkhead_ipc::{Context, Link, Mail, Mailbox, Peer, Refusal, Report, Wake};
use bulkhead_settings::{
    BrokerSettings, NetstackSettings, NetworkSettings, Settings, StorageSettings, StoreSettings,
    TelemetrySettings, TlsSettings, WebSocketSettings,
};
use serde::{Deserialize, Serialize};

/// A vector that grows by doubling holds up to three times its content while it moves.
pub(crate) const ENCODING_FACTOR: usize = 3;

/// How soon to look again when the heap is too full for another copy of a part.
const RETRY_INTERVAL: Duration = Duration::from_millis(100);

/// Untagged, so that a peer receives the bare part.
#[derive(Serialize)]
#[serde(untagged)]
enum Part {
    Netstack(NetstackSettings),
    Dhcp(NetworkSettings),
    Tls(TlsSettings),
    WebSocket(WebSocketSettings),
    Broker(BrokerSettings),
    Storage(StorageSettings),
    Store(StoreSettings),
    Telemetry(TelemetrySettings),
}

/// No document is one of these, so a peer that sends anything is rejected.
#[derive(Deserialize)]
enum Nothing {}

struct Recipient {
    mailbox: Mailbox<Part, Nothing>,
    /// An index into [`Handout::parts`].
    part: usize,
    is_served: bool,
}

pub(crate) struct Handout {
    /// Each with the program that it is for.
    parts: [(&'static str, Part); 8],
    /// No part is longer than the blob that it came from.
    max_part_bytes: usize,
    recipients: Vec<Recipient>,
    parts_sent: u64,
}

impl Handout {
    pub fn new(
        settings: Settings,
        blob_bytes: usize,
        links: Vec<(Peer, Link)>,
    ) -> Result<Self, Refusal> {
        let parts = [
            ("volumes", Part::Storage(settings.storage_part())),
            ("dbworker", Part::Store(settings.store_part())),
            ("telemetry", Part::Telemetry(settings.telemetry)),
            ("netstack", Part::Netstack(settings.netstack)),
            ("dhcp", Part::Dhcp(settings.network)),
            ("tls-handshake", Part::Tls(settings.tls)),
            ("websocket", Part::WebSocket(settings.websocket)),
            ("broker", Part::Broker(settings.broker)),
        ];
        let recipient = |(Peer { program, .. }, link)| {
            let part = parts.iter().position(|(owner, _)| *owner == program);
            let part = part.ok_or_else(|| Refusal(format!("no settings exist for {program}")))?;
            Ok(Recipient { mailbox: Mailbox::new(link, 0), part, is_served: false })
        };
        let recipients = links.into_iter().map(recipient).collect::<Result<_, _>>()?;
        Ok(Self { parts, max_part_bytes: blob_bytes, recipients, parts_sent: 0 })
    }

    pub fn poll(&mut self, context: &mut Context) -> Wake {
        let mut wake = Wake::OnEvent;
        for recipient in &mut self.recipients {
            if let Some(Mail::PeerRestarted) = recipient.mailbox.receive(&mut context.inbox) {
                recipient.is_served = false;
                wake = Wake::Now;
            }
            if recipient.is_served {
                continue;
            }
            // A mailbox keeps a copy until its peer has read it, and large settings for 64 cores
            // do not fit at once. A status from the supervisor must still find room.
            let needed_bytes = ENCODING_FACTOR * (self.max_part_bytes + MAX_ANSWER_BYTES);
            let fits = context.heap.usage().free_bytes >= needed_bytes;
            if fits && recipient.mailbox.send(&self.parts[recipient.part].1).is_ok() {
                recipient.is_served = true;
                self.parts_sent += 1;
            } else {
                wake = wake.min(Wake::At(context.now + RETRY_INTERVAL));
            }
        }
        wake
    }

    pub fn report(&self, report: &mut Report) {
        report.count("parts_sent", self.parts_sent);
    }
}
