//! Finds stored sessions, a page at a time, and shows them.

use std::cmp::Reverse;

use anyhow::{Result, bail, ensure};
use bulkhead_ipc::admin::{
    AdminRequest, AdminResponse, Bytes, Rank, Seconds, Selection, SessionQuery, StoredSession,
    Totals,
};
use bulkhead_protocol_mqtt::store::{BRIDGE_CLIENT_ID, LINK_LOGIN};
use clap::Args;
use serde_json::{Value, json};

use crate::operate::Client;
use crate::operate::client::UNASKED;
use crate::operate::words::{self, cell, login_name, member};
use crate::terminal::{self, align};

/// It must fit a request, with room to spare.
const MAX_CLIENT_ID_BYTES: usize = 16 << 10;
/// The ids that an error lists.
const MAX_CANDIDATES: usize = 10;

#[derive(Args)]
#[group(skip)]
pub struct Naming {
    /// The session's client id, or the group's whole filter: $share/NAME/FILTER
    #[arg(value_name = "CLIENT_ID", group = "which")]
    client_id: Option<String>,
    /// Whose session it is, or the group's role. Write password:NAME or address:ADDRESS if a
    /// certificate has that name too
    #[arg(long, value_name = "NAME", conflicts_with = "id")]
    pub identity: Option<String>,
    /// The number that `bulkhead sessions` shows for it, in place of its names
    #[arg(long, value_name = "N", group = "which")]
    id: Option<u64>,
}

impl Naming {
    /// The one session or group that is meant.
    pub fn find(&self, client: &mut Client) -> Result<StoredSession> {
        let selection = match (self.id, &self.client_id) {
            (Some(id), _) => Selection::Id(id),
            (None, client_id) => {
                let client_id = client_id.clone().unwrap_or_default();
                let is_short = client_id.len() <= MAX_CLIENT_ID_BYTES;
                ensure!(is_short, "a client id has at most 16 KiB here; use --id");
                Selection::ClientId(client_id)
            }
        };
        let (mut found, query, mut after) = (Vec::new(), selection.into(), Some(0));
        while let Some(from) = after.filter(|_| found.len() < MAX_CANDIDATES) {
            let page = Page::ask(client, &query, from)?;
            found.extend(page.sessions.into_iter().filter(|it| self.has_identity(it)));
            after = page.next;
        }
        if found.len() > 1 {
            let candidates = found.iter().take(MAX_CANDIDATES).map(|it| {
                let (kind, login) = (kind(it), login_name(it.name.login).unwrap_or_default());
                format!("--id {} ({kind} of {:?}, login {login})", it.id, it.name.identity)
            });
            let candidates = Vec::from_iter(candidates).join(", ");
            bail!(
                "several sessions have that name; choose one with --identity, or by {candidates}"
            );
        }
        let Some(session) = found.pop() else {
            bail!("no such session is stored; `bulkhead sessions` lists them");
        };
        Ok(session)
    }

    /// Whether it is of the identity that was given, with or without the prefix of its login.
    pub fn has_identity(&self, StoredSession { name, .. }: &StoredSession) -> bool {
        let is_it = |given: &String| {
            *given == name.identity || *given == member(name.login, &name.identity)
        };
        self.identity.as_ref().is_none_or(is_it)
    }
}

pub struct Page {
    pub sessions: Vec<StoredSession>,
    selected: Totals,
    pub next: Option<u64>,
}

impl Page {
    pub fn ask(client: &mut Client, query: &SessionQuery, after: u64) -> Result<Self> {
        let request = AdminRequest::StoredSessions { query: query.clone(), after };
        let Some(AdminResponse::StoredSessions { sessions, selected, next }) =
            client.inquire(request)?.pop()
        else {
            bail!(UNASKED)
        };
        ensure!(next.is_none_or(|next| next > after), UNASKED);
        Ok(Self { sessions, selected, next })
    }
}

/// The `count` largest that are smaller than `below`, and the totals of all that are selected.
pub fn largest(
    client: &mut Client,
    selection: Selection,
    below: Option<Rank>,
    count: usize,
) -> Result<(Vec<StoredSession>, Totals)> {
    let mut query = SessionQuery { selection, above: None, below };
    let (mut kept, mut all, mut after) = (Vec::new(), Totals::default(), Some(0));
    while let Some(from) = after {
        let page = Page::ask(client, &query, from)?;
        all.add(page.selected);
        keep_largest(&mut kept, page.sessions, count);
        query.above = kept.get(count - 1).map(StoredSession::rank);
        after = page.next;
        terminal::progress(&after.map_or(String::new(), |_| format!("{} sessions", all.sessions)));
    }
    Ok((kept, all))
}

pub fn keep_largest(kept: &mut Vec<StoredSession>, more: Vec<StoredSession>, count: usize) {
    kept.extend(more);
    kept.sort_by_key(|session| Reverse(session.rank()));
    kept.truncate(count);
}

pub fn kind(session: &StoredSession) -> &'static str {
    match session.name.login {
        _ if session.is_group => "group",
        LINK_LOGIN if session.name.client_id == BRIDGE_CLIENT_ID => "bridge",
        LINK_LOGIN => "export",
        _ => "client",
    }
}

pub fn to_json(session: &StoredSession) -> Value {
    json!({
        "id": session.id,
        "kind": kind(session),
        "login": login_name(session.name.login),
        "identity": session.name.identity,
        "client_id": session.name.client_id,
        "subscriptions": session.subscriptions,
        "filters": session.filters,
        "connected": session.away_s.is_none(),
        "queued_messages": session.queued_messages,
        "queued_bytes": session.queued_bytes,
        "away_seconds": session.away_s.unwrap_or(0),
    })
}

pub fn table(sessions: &[StoredSession]) -> Vec<String> {
    let headings = ["ID", "KIND", "IDENTITY", "CLIENT ID", "QUEUED", "SIZE", "AWAY", "FILTERS"];
    let mut rows = vec![headings.map(String::from)];
    rows.extend(sessions.iter().map(|it| {
        [
            it.id.to_string(),
            kind(it).into(),
            cell(&member(it.name.login, &it.name.identity)),
            cell(&it.name.client_id),
            it.queued_messages.to_string(),
            Bytes(it.queued_bytes).to_string(),
            it.away_s.map_or("connected".into(), |seconds| Seconds(seconds).to_string()),
            words::filters(&it.filters, it.subscriptions),
        ]
    }));
    align(&rows, [true, false, false, false, true, true, true, false])
}
