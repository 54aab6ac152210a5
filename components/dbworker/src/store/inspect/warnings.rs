//! Words for the queues and identities that are near a limit, and for the sessions that were ended.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::cmp::Reverse;
use core::ops::ControlFlow::{Break, Continue};

use bulkhead_ipc::admin::{
    AdminResponse, Bytes, MAX_WARNINGS, NO_ADDRESS, Pattern, Rejection, Seconds,
};
use bulkhead_settings::{Login, QueueFull};
use bulkhead_sqlite::Error;

use crate::store::columns::{Owner, SessionRow, Size};
use crate::store::inspect::inspector::{Inspector, names_of};
use crate::store::pressure::{Entry, FULL, Subject, WARNING_FILL, fill};
use crate::store::queues::{self, Queue};
use crate::store::{endings, key, shares};

/// For how long a refusal is warned of, and a session that was ended.
const REFUSAL_S: u64 = 600;
const ENDING_S: u64 = 86_400;
const REPEAT_IN_LOG_S: u64 = 3600;
/// So that two names and a command fit a line of the log.
const MAX_NAME_BYTES: usize = 64;
const MAX_REJECTIONS: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WarningKind {
    QueueRefusing,
    QueueFilling,
    ShareFilling,
}

pub struct Warning {
    pub kind: WarningKind,
    pub text: String,
    subject: Subject,
}

/// How full a queue is.
pub(super) struct Level {
    pub size: Size,
    pub charge: u64,
    pub fill: u64,
}

impl Inspector<'_> {
    /// Looks at each that was near a limit, and forgets those that no longer are. The largest comes
    /// first.
    pub fn warnings(self) -> Result<Vec<Warning>, Error> {
        let (mut entries, mut warnings) = (self.txn.pressure.entries(), Vec::new());
        entries.sort_by_key(|entry| Reverse(entry.bytes));
        for entry in entries.iter_mut() {
            let found = match entry.subject {
                Subject::Queue(session) => self.of_queue(session, entry)?,
                Subject::Account(owner) => self.of_account(owner, entry)?,
            };
            warnings.extend(found.map(|(kind, text)| Warning {
                kind,
                text,
                subject: entry.subject,
            }));
        }
        entries.retain(|entry| warnings.iter().any(|warning| warning.subject == entry.subject));
        Ok(warnings)
    }

    /// Says whether a warning is news to the log, which it is then taken to have been written to.
    pub fn take_for_log(self, warning: &Warning) -> bool {
        let mut entries = self.txn.pressure.entries();
        let Some(entry) = entries.iter_mut().find(|it| it.subject == warning.subject) else {
            return false;
        };
        let is_refusal = entry.refusal.is_some();
        let is_news = entry.logged.is_none_or(|(unix_ms, was_refusal)| {
            (is_refusal && !was_refusal) || self.seconds_since(unix_ms) >= REPEAT_IN_LOG_S
        });
        if is_news {
            entry.logged = Some((self.txn.now_ms(), is_refusal));
        }
        is_news
    }

    pub fn has_warnings(self) -> bool {
        !self.txn.pressure.entries().is_empty()
    }

    pub fn warnings_of_endings(self) -> Result<Vec<String>, Error> {
        let mut warnings = Vec::new();
        endings::visit(self.txn.sql(), |ended| {
            let ago = self.seconds_since(ended.unix_ms);
            if ago >= ENDING_S || warnings.len() == MAX_WARNINGS {
                return Break(());
            }
            warnings.push(format!(
                "{} was ended {} ago for a full queue, and lost {} messages ({}); see `bulkhead why`",
                describe(ended.key),
                Seconds(ago),
                ended.lost.messages,
                Bytes(ended.lost.bytes),
            ));
            Continue(())
        })?;
        Ok(warnings)
    }

    /// For `bulkhead why`, which counts time from the boot.
    pub fn rejections(self, pattern: &Pattern, uptime_ms: u64) -> Result<AdminResponse, Error> {
        let mut found = Vec::new();
        let mut offer = |names: [&str; 2], unix_ms: u64, count, cause: &'static str, detail| {
            if found.len() < MAX_REJECTIONS && pattern.matches(&names, None) {
                let [identity, client_id] = names.map(|name| cut(name, 128).into());
                let uptime_ms = uptime_ms.saturating_sub(self.txn.now_ms().saturating_sub(unix_ms));
                let (peer, cause) = (NO_ADDRESS, cause.into());
                found.push(Rejection {
                    uptime_ms,
                    count,
                    peer,
                    identity,
                    client_id,
                    cause,
                    detail,
                });
            }
        };
        for entry in self.txn.pressure.entries().iter() {
            let Some(refusal) = &entry.refusal else { continue };
            let (unix_ms, count, detail) = (refusal.unix_ms, refusal.count, refusal.detail.clone());
            match entry.subject {
                Subject::Queue(session) if self.sessions.contains(session) => {
                    let queue = Queue::load(self.txn.sql(), session)?;
                    let (_, _, names) = names_of(&queue.key);
                    let cause = "its queue is full, and has refused a publisher";
                    offer([names.identity, names.client_id], unix_ms, count, cause, detail);
                }
                Subject::Queue(_) => {}
                Subject::Account(owner) => {
                    let (_, name) = self.name_of(owner, entry)?;
                    let cause = "its identity has used up its share of the store, which its role's \
                                 max_share_percent sets";
                    offer([&name, ""], unix_ms, count, cause, detail);
                }
            }
        }
        endings::visit(self.txn.sql(), |ended| {
            let ((_, _, names), lost) = (names_of(ended.key), ended.lost);
            let cause = "the store has ended its session, for a full queue";
            let detail = format!("{} messages ({}) were lost", lost.messages, Bytes(lost.bytes));
            offer([names.identity, names.client_id], ended.unix_ms, 1, cause, detail);
            Continue(())
        })?;
        Ok(AdminResponse::Rejections(found))
    }

    pub(super) fn level_of(self, queue: &Queue) -> Result<Level, Error> {
        let (sql, logs) = (self.txn.sql(), &self.sessions.logs);
        let (policy, size) = (self.sessions.policy(queue), queues::backlog(sql, logs, queue)?);
        let charge = queues::largest_charge(sql, logs, queue)?;
        let allowance = queues::allowance(self.txn, queue, &policy, charge)?;
        let fill = fill(charge, allowance).max(shares::fill_of_limit(size, &policy));
        Ok(Level { size, charge, fill })
    }

    fn of_queue(
        self,
        session: SessionRow,
        entry: &mut Entry,
    ) -> Result<Option<(WarningKind, String)>, Error> {
        if !self.sessions.contains(session) {
            return Ok(None);
        }
        let queue = Queue::load(self.txn.sql(), session)?;
        let Level { size, charge, fill } = self.level_of(&queue)?;
        let Some(outlook) = self.outlook(entry, charge, fill) else { return Ok(None) };
        let (kind, state) = match (&entry.refusal, self.sessions.policy(&queue).when_full()) {
            (Some(_), _) => (WarningKind::QueueRefusing, "refuses publishers".into()),
            (None, QueueFull::DropOldest) if fill == FULL => {
                (WarningKind::QueueFilling, "drops its oldest".into())
            }
            (None, QueueFull::DropOldest | QueueFull::Refuse | QueueFull::EndSession) => {
                (WarningKind::QueueFilling, outlook)
            }
        };
        if key::is_link(&queue.key) && self.sessions.routes().iter().all(|it| it.key != queue.key) {
            // It no longer grows, and has a warning of its own.
            return Ok(None);
        }
        let remedy = match self.away_s(session)? {
            _ if key::is_link(&queue.key) => "`bulkhead status` says what holds it up".into(),
            Some(seconds) => format!(
                "it has been away for {}, and `bulkhead sessions delete {}` removes it",
                Seconds(seconds),
                self.arguments_for(&queue)?,
            ),
            None => "it is connected, and reads too slowly".into(),
        };
        let (name, messages, bytes) = (describe(&queue.key), size.messages, Bytes(size.bytes));
        Ok(Some((
            kind,
            format!("{name} has {messages} messages ({bytes}) queued, and {state}; {remedy}"),
        )))
    }

    fn of_account(
        self,
        owner: Owner,
        entry: &mut Entry,
    ) -> Result<Option<(WarningKind, String)>, Error> {
        let parts = [
            ("disk", self.txn.disk_pool(), shares::disk_held(self.txn, owner)?),
            ("memory", self.sessions.heap_pool(self.txn), self.txn.accounts.get(owner).heap),
        ];
        let [disk, heap] = parts.map(|(resource, pool, held)| {
            (fill(held, pool.limit(entry.share_percent, held)), resource, held)
        });
        let (fill, resource, held) = disk.max(heap);
        let Some(outlook) = self.outlook(entry, held, fill) else { return Ok(None) };
        let (login, name) = self.name_of(owner, entry)?;
        let state = if entry.refusal.is_some() { "is refused more".into() } else { outlook };
        let text = format!(
            "{:?} holds {} of the store's {resource}, and {state}; see `bulkhead usage`, `sessions` \
             and `retained list`",
            member(login, cut(&name, 2 * MAX_NAME_BYTES)),
            Bytes(held),
        );
        Ok(Some((WarningKind::ShareFilling, text)))
    }

    /// Brings the entry up to date, and says how full it is if that is worth a warning.
    fn outlook(self, entry: &mut Entry, bytes: u64, fill: u64) -> Option<String> {
        let now_ms = self.txn.now_ms();
        entry.bytes = bytes;
        entry.trend.sample(fill, now_ms);
        entry
            .refusal
            .take_if(|it| self.seconds_since(it.unix_ms) >= REFUSAL_S || 2 * bytes <= it.bytes);
        if fill < WARNING_FILL && entry.refusal.is_none() {
            return None;
        }
        let percent = fill * 100 / FULL;
        Some(match entry.trend.seconds_until_full(fill, now_ms).filter(|_| fill < FULL) {
            Some(left) => format!("is at {percent}% of its limit, and full in {}", Seconds(left)),
            None => format!("is at {percent}% of its limit"),
        })
    }

    fn name_of(self, owner: Owner, entry: &Entry) -> Result<(u8, String), Error> {
        if let Some(name) = &entry.name {
            return Ok(name.clone());
        }
        Ok(self.known_name(owner)?.unwrap_or((0, "(unknown)".into())))
    }

    /// A name that a shell would read as something else is not offered for pasting.
    fn arguments_for(self, queue: &Queue) -> Result<String, Error> {
        let is_plain = |name: &str| {
            name.len() <= MAX_NAME_BYTES
                && name.starts_with(|first: char| first.is_ascii_alphanumeric())
                && name.chars().all(|it| it.is_ascii_alphanumeric() || "-_.:@".contains(it))
        };
        let (_, login, names) = names_of(&queue.key);
        Ok(match is_plain(names.client_id) && is_plain(names.identity) {
            true => format!("{} --identity {}", names.client_id, member(login, names.identity)),
            false => format!("--id {}", self.id_of(queue.session)?),
        })
    }
}

fn describe(key: &[u8]) -> String {
    let (is_group, login, names) = names_of(key);
    let [identity, client_id] = [names.identity, names.client_id].map(|it| cut(it, MAX_NAME_BYTES));
    match is_group {
        true => format!("the group {client_id:?} of the role {identity:?}"),
        false if key::is_link(key) => format!("the {client_id} {identity:?}"),
        false if identity.is_empty() => format!("the anonymous session {client_id:?}"),
        false => format!("the session {client_id:?} of {:?}", member(login, identity)),
    }
}

fn member(login: u8, identity: &str) -> String {
    format!("{}{identity}", Login::from_number(login).map_or("", Login::prefix))
}

fn cut(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}
