//! The channel to one export, which is taken to be hostile.
//!
//! Messages go from the database straight into the ring, and one request is dealt with at a time.
//! So an export that does not read holds nothing here but a few changes that await their commit.

use alloc::collections::VecDeque;
use alloc::rc::Rc;
use core::ops::ControlFlow::{Break, Continue};

use bulkhead_database::{Error, PAGE_BYTES};
use bulkhead_ipc::{Channel, Event, Inbox, Link, Wake};
use bulkhead_protocol_mqtt::export::{FromExport, MAX_REASON_BYTES, PIECE_BYTES, ToExport};
use bulkhead_protocol_mqtt::store::Position;
use bulkhead_settings::LinkInstance;
use bulkhead_sqlite as sqlite;

use crate::store::{ExportChange, ExportQueue, Shown, Store};

/// In one turn, where a row or a page counts as one. That is more than a commit can add, so an export keeps up.
const WORK_PER_TURN: usize = 2048;
/// Of a request, and of a piece of a large message.
const REQUEST_WORK: usize = 8;
const PIECE_WORK: usize = 128;
/// SQLite reaches a part of a message through all of its earlier pages, so much is read at once.
const PIECES_PER_READ: usize = 3;
/// With so many uncommitted, its further requests wait.
const MAX_CHANGES: usize = 64;

/// A rule of the protocol that an export has broken. It is not listened to until it restarts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
enum Violation {
    #[error("a request has come before its hello")]
    RequestBeforeHello,
    #[error("it has named a message that it was not shown")]
    NotShown,
    #[error("a reason is too long, or no text")]
    Reason,
}

/// What is left to do for a request.
#[derive(Clone, Copy)]
enum Owed {
    Welcome,
    Page(Page),
    Pieces {
        position: Position,
        offset: usize,
        end: usize,
    },
    BatchEnded,
    /// The last message of an answer.
    End(ToExport),
}

#[derive(Clone, Copy)]
struct Page {
    after: Option<Position>,
    messages_left: u16,
    bytes_left: usize,
}

/// What is known of one life of an export.
#[derive(Default)]
struct Life {
    /// Of its link's session. It is set by its first welcome, and never changes.
    key: Option<Rc<[u8]>>,
    owed: Option<Owed>,
    last_shown: Option<Position>,
    /// What it has taken may still be in the queue.
    taken: Option<Position>,
    /// Once a page has reached the queue's end: the store's last position when there was no more.
    caught_up_at: Option<Option<Position>>,
}

pub struct Export {
    instance: LinkInstance,
    channel: Channel<ToExport, FromExport>,
    life: Life,
    /// Each with the key of its queue, because they outlast the life that has asked for them.
    changes: VecDeque<(Rc<[u8]>, ExportChange)>,
    violations: u64,
}

impl Export {
    pub fn new(instance: LinkInstance, link: Link) -> Self {
        let (channel, life, changes) = (Channel::new(link), Life::default(), VecDeque::new());
        Self { instance, channel, life, changes, violations: 0 }
    }

    pub fn violations(&self) -> u64 {
        self.violations
    }

    pub fn has_changes(&self) -> bool {
        !self.changes.is_empty()
    }

    pub fn awaits_commit(&self) -> bool {
        let owes = matches!(self.life.owed, Some(Owed::Welcome | Owed::BatchEnded));
        self.changes.len() >= MAX_CHANGES || (owes && self.has_changes())
    }

    /// Gives the number of changes that are wholly in the transaction. It does at least one step.
    pub fn apply(&self, store: &mut Store, max_rows: u32) -> Result<usize, Error> {
        let (mut applied, mut rows) = (0, 0);
        while let Some((key, change)) = self.changes.get(applied) {
            let (step_rows, is_last) = store.change_export(key, change)?;
            (applied, rows) = (applied + usize::from(is_last), rows + step_rows);
            if rows >= max_rows || store.is_transaction_large() {
                break;
            }
        }
        Ok(applied)
    }

    pub fn note_committed(&mut self, count: usize) {
        self.changes.drain(..count);
    }

    pub fn serve(&mut self, store: &Store, inbox: &mut Inbox) -> Result<Wake, Error> {
        let mut work = 0;
        while work < WORK_PER_TURN {
            let has_restarted = self.channel.peer_has_restarted();
            let key = store.export_key(self.instance);
            if !has_restarted && self.life.key.is_some() && self.life.key.as_ref() != key {
                // It is about to be restarted. Until then it must not get another link's messages.
                self.cut_off();
            } else if let (Some(owed), false) = (self.life.owed, has_restarted) {
                let Some(key) = key else { return Ok(Wake::OnEvent) };
                self.life.key = Some(key.clone());
                if !store.read_export(key, |queue| self.answer(owed, queue, store, &mut work))? {
                    return Ok(Wake::OnEvent);
                }
            } else if self.changes.len() >= MAX_CHANGES && !has_restarted {
                return Ok(Wake::OnEvent);
            } else {
                work += REQUEST_WORK;
                match self.channel.receive(inbox) {
                    None => return self.announce(store).map(|()| Wake::OnEvent),
                    Some(Event::PeerRestarted) => self.life = Life::default(),
                    Some(Event::Message(request, tail)) => {
                        self.accept(request, tail).unwrap_or_else(|it| self.reject(it));
                    }
                }
            }
        }
        Ok(Wake::Now)
    }

    fn reject(&mut self, violation: Violation) {
        log::warn!("{} is cut off: {violation}", self.instance);
        self.violations += 1;
        self.cut_off();
    }

    fn cut_off(&mut self) {
        self.life = Life::default();
        self.channel.reject_peer();
    }

    fn accept(&mut self, request: FromExport, tail: &[u8]) -> Result<(), Violation> {
        if request != FromExport::Hello && self.life.key.is_none() {
            return Err(Violation::RequestBeforeHello);
        }
        match request {
            FromExport::Hello => {
                let key = self.life.key.take();
                self.life = Life { key, owed: Some(Owed::Welcome), ..Life::default() };
            }
            FromExport::Fetch { after, max_messages, max_bytes } => {
                let (after, bytes_left) = (after.get().max(self.life.taken), max_bytes as usize);
                self.life.owed =
                    Some(Owed::Page(Page { after, messages_left: max_messages, bytes_left }));
            }
            FromExport::Read { position, offset, bytes } => {
                let (offset, end) = (offset as usize, offset as usize + bytes as usize);
                self.life.owed = Some(Owed::Pieces { position, offset, end });
            }
            FromExport::Taken { through } => {
                self.life.taken = self.life.taken.max(Some(through));
                self.add_change(through, ExportChange::Taken { through })?;
            }
            FromExport::SetAside { position } => {
                let reason = str::from_utf8(tail).ok().filter(|it| it.len() <= MAX_REASON_BYTES);
                let reason = reason.ok_or(Violation::Reason)?.into();
                self.add_change(position, ExportChange::SetAside { position, reason })?;
            }
            FromExport::EndBatch { through } => {
                self.add_change(through, ExportChange::EndBatch { through })?;
                self.life.owed = Some(Owed::BatchEnded);
            }
        }
        Ok(())
    }

    fn add_change(&mut self, at: Position, change: ExportChange) -> Result<(), Violation> {
        let key = self.life.key.clone().ok_or(Violation::RequestBeforeHello)?;
        if Some(at) > self.life.last_shown {
            return Err(Violation::NotShown);
        }
        // A welcome waits for all earlier changes, so these two are of the same queue.
        if let ExportChange::Taken { .. } = change
            && let Some((_, ExportChange::Taken { through })) = self.changes.back_mut()
        {
            *through = at.max(*through);
        } else {
            self.changes.push_back((key, change));
        }
        Ok(())
    }

    /// Does a part of what is owed, and says whether it can go on without an event.
    fn answer(
        &mut self,
        owed: Owed,
        queue: &ExportQueue<'_>,
        store: &Store,
        work: &mut usize,
    ) -> Result<bool, sqlite::Error> {
        self.life.owed = match owed {
            Owed::Welcome | Owed::BatchEnded if self.has_changes() => return Ok(false),
            Owed::Welcome => {
                Some(Owed::End(ToExport::Welcome { batch_end: queue.batch_end()?.into() }))
            }
            Owed::BatchEnded => Some(Owed::End(ToExport::BatchEnded)),
            Owed::Page(page) => return self.send_page(page, queue, store, work),
            Owed::Pieces { position, offset, end } => {
                let bytes = (PIECES_PER_READ * PIECE_BYTES).min(end - offset);
                if !self.channel.has_room(PIECES_PER_READ, bytes) {
                    return Ok(false);
                }
                *work += PIECES_PER_READ * PIECE_WORK + offset / PAGE_BYTES;
                let Some(part) = queue.read(position, offset, bytes)? else {
                    self.life.owed = Some(Owed::End(ToExport::ReadEnd { is_gone: true }));
                    return Ok(true);
                };
                for piece in part.chunks(PIECE_BYTES) {
                    // Only a ring that the export has corrupted can lose the room that it had.
                    self.channel.send(ToExport::Piece, piece).ok();
                }
                Some(match part.len() < PIECES_PER_READ * PIECE_BYTES {
                    true => Owed::End(ToExport::ReadEnd { is_gone: false }),
                    false => Owed::Pieces { position, offset: offset + part.len(), end },
                })
            }
            Owed::End(last) if self.channel.send(last, &[]).is_ok() => None,
            Owed::End(_) => return Ok(false),
        };
        Ok(true)
    }

    fn send_page(
        &mut self,
        mut page: Page,
        queue: &ExportQueue<'_>,
        store: &Store,
        work: &mut usize,
    ) -> Result<bool, sqlite::Error> {
        let (mut is_at_end, mut has_room) = (true, true);
        let is_full = |page: &Page| page.messages_left == 0 || page.bytes_left == 0;
        let Self { channel, life, changes, .. } = self;
        let visited = queue.visit(page.after, |position, shown| {
            is_at_end = !is_full(&page) && *work < WORK_PER_TURN;
            if !is_at_end {
                return Break(());
            }
            let is_set_aside = changes.iter().any(
                |(_, it)| matches!(*it, ExportChange::SetAside { position: at, .. } if at == position),
            );
            if let Some(Shown { id, unix_ms, bytes, start }) = shown.filter(|_| !is_set_aside) {
                let head = ToExport::Message { position, id, unix_ms, bytes: bytes as u32 };
                if channel.send_parts(head, start).is_err() {
                    (is_at_end, has_room) = (false, false);
                    return Break(());
                }
                life.last_shown = life.last_shown.max(Some(position));
                page.messages_left -= 1;
                page.bytes_left = page.bytes_left.saturating_sub(bytes);
                *work += bytes.min(PIECE_BYTES) * PIECE_WORK / PIECE_BYTES;
            }
            page.after = Some(position);
            *work += 1;
            Continue(())
        });
        // Even after an error, so that nothing is sent twice.
        life.owed = Some(Owed::Page(page));
        visited?;
        if is_at_end {
            life.caught_up_at = Some(store.last_position());
        }
        if is_at_end || is_full(&page) {
            life.owed = Some(Owed::End(ToExport::PageEnd { has_more: !is_at_end }));
        }
        Ok(has_room)
    }

    /// Tells an export that has caught up of the first message that has come since.
    fn announce(&mut self, store: &Store) -> Result<(), Error> {
        let (Some(key), Some(seen)) = (&self.life.key, self.life.caught_up_at) else {
            return Ok(());
        };
        if seen == store.last_position() {
            return Ok(());
        }
        if store.read_export(key, |queue| queue.next_position(seen))?.is_none() {
            self.life.caught_up_at = Some(store.last_position());
        } else if self.channel.send(ToExport::Available, &[]).is_ok() {
            self.life.caught_up_at = None;
        }
        Ok(())
    }
}
