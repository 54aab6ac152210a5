//! How much of the disk and the heap an identity may take, and what a full queue does.
//!
//! All follows from the pools of `bulkhead_fair_share`, applied at three levels: among identities,
//! among the parts that one identity holds, and among the publishers of one queue.

use alloc::string::String;

use bulkhead_fair_share::Pool;
use bulkhead_settings::QueueFull;
use bulkhead_sqlite::Error;

use crate::store::columns::{Owner, SessionRow, Size};
use crate::store::policy::{Policy, Standing};
use crate::store::pressure::{Subject, WARNING_FILL, fill};
use crate::store::transaction::{MINIMUM_DISK_SHARE, Transaction};
use crate::store::{contributions, owners};

/// What one publisher may take of the room that is left in a queue.
const PUBLISHER_PERCENT: u8 = 80;

/// A message that asks for a place in a queue.
pub struct Offer<'a> {
    pub topic: &'a str,
    pub bytes: u64,
    /// Its footprint with that of its row.
    pub charge: u64,
    /// What it counts against in a queue that is filling up.
    pub publisher: Owner,
    pub is_will: bool,
}

/// What a queue or a log holds before the offer.
pub struct Load {
    /// Its number in `contribution`.
    pub id: u64,
    /// Whose queue it is, or who is furthest behind in it.
    pub session: SessionRow,
    pub owner: Owner,
    /// All that its session has queued. It matters only if the role has a limit.
    pub size: Size,
    /// What the owner is charged for it.
    pub charge: u64,
    /// The part of that which a release without shares has queued.
    pub inherited: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Take,
    /// And count it against its publisher.
    TakeCounted,
    Refuse,
    EndSession,
    /// Until the queue is within its role's limit, and its charge within this.
    DropOldest {
        max_charge: u64,
    },
}

impl Verdict {
    pub fn counted(self, offer: &Offer<'_>) -> Option<Owner> {
        (self == Self::TakeCounted).then_some(offer.publisher)
    }
}

/// The most that one part of what an identity holds may grow to: a queue, a session or all of its
/// retained messages. The identity has `held`, including the `part`.
///
/// A large part stops at the identity's share. Small ones may share a margin of a quarter beyond
/// it, so that one forgotten session does not stop the identity's others.
pub fn allowance(pool: Pool, share_percent: u8, held: u64, part: u64) -> u64 {
    let left = |percent| pool.limit(percent, held).saturating_sub(held.saturating_sub(part));
    left(share_percent).max(left(share_percent.saturating_add(share_percent / 4)) / 2)
}

/// What an identity holds of the disk.
#[derive(Clone, Copy)]
pub struct Held {
    owner: Owner,
    /// With their queues.
    sessions: u64,
    /// With its larger wills.
    retained: u64,
    /// By everybody.
    stored: u64,
}

impl Held {
    pub fn find(txn: &Transaction, owner: Owner) -> Result<Self, Error> {
        let retained = owners::find(txn.sql(), owner)?.bytes;
        let (sessions, stored) = (txn.accounts.get(owner).disk, txn.disk_pool().used);
        Ok(Self { owner, sessions, retained, stored })
    }

    /// As if so much of its queues were somebody else's.
    pub fn without(self, queued: u64) -> Self {
        Self { sessions: self.sessions.saturating_sub(queued), ..self }
    }

    /// A message counts for each of its queues, so the sum can be more than all that is stored.
    pub fn total(self) -> u64 {
        (self.sessions + self.retained).min(self.stored)
    }

    pub fn retained(self) -> u64 {
        self.retained
    }

    /// The [`allowance`] of its retained messages and wills.
    pub fn retained_allowance(self, pool: Pool, share_percent: u8) -> u64 {
        allowance(pool, share_percent, self.total(), self.retained)
    }

    /// The [`allowance`] of one of its queues or logs, which is charged `part` now and is offered
    /// `wanted` more.
    ///
    /// A share shrinks as others grow, so its retained messages, its sessions or its large queues can
    /// come to lie far beyond it. The queues up to this one's size keep a quarter of its percentage
    /// even then, or any message would end them.
    pub fn queue_allowance(self, txn: &Transaction, percent: u8, part: u64, wanted: u64) -> u64 {
        let pool = txn.disk_pool();
        let apart = allowance(pool, percent / 4, self.in_queues_like(txn, part, wanted), part);
        allowance(pool, percent, self.total(), part).max(apart)
    }

    /// What it holds in that queue, and in those that are not of a larger class than that will be.
    fn in_queues_like(self, txn: &Transaction, part: u64, wanted: u64) -> u64 {
        txn.queue_sizes.up_to(self.owner, part + wanted).max(part)
    }
}

/// All that an identity holds of the disk.
pub fn disk_held(txn: &Transaction, owner: Owner) -> Result<u64, Error> {
    Held::find(txn, owner).map(Held::total)
}

/// Whether there would be room even if the identity held all that is stored. It reads no table.
pub fn has_ample_room(txn: &Transaction, owner: Owner, share_percent: u8, wanted: u64) -> bool {
    let pool = txn.disk_pool();
    pool.admits(share_percent, pool.used + txn.accounts.get(owner).disk, wanted)
}

/// Whether a part of what the owner holds on the disk may grow.
pub fn admits(
    txn: &Transaction,
    (owner, share_percent): (Owner, u8),
    part: u64,
    wanted: u64,
) -> Result<bool, Error> {
    Ok(has_ample_room(txn, owner, share_percent, wanted)
        || part + wanted <= allowance(txn.disk_pool(), share_percent, disk_held(txn, owner)?, part))
}

/// What a session's queue, or the log in which it is furthest behind, does with a message.
pub fn judge(
    txn: &Transaction,
    policy: &Policy,
    load: &Load,
    offer: &Offer<'_>,
) -> Result<Verdict, Error> {
    let (pool, percent) = (txn.disk_pool(), policy.share_percent());
    let is_within_limit = load.size.plus(Size::of_one(offer.bytes)).is_within(policy.limit());
    let is_small = load.charge + offer.charge <= MINIMUM_DISK_SHARE / 4;
    if is_within_limit && is_small && has_ample_room(txn, load.owner, percent, offer.charge) {
        note_queue(txn, load, fill_of_limit(load.size.plus(Size::of_one(offer.bytes)), policy));
        return Ok(Verdict::Take);
    }

    // What was acknowledged before there were shares is no reason to lose anything.
    let when_full = policy.when_full_for(offer.topic);
    let (mut held, mut excused) = (Held::find(txn, load.owner)?, 0);
    if when_full != QueueFull::Refuse {
        (held, excused) = (held.without(txn.inherited.get(load.owner).disk), load.inherited);
    }
    let part = load.charge - excused;
    let max_charge = held.queue_allowance(txn, percent, part, offer.charge);
    let is_within_share = part + offer.charge <= max_charge;
    let of_limit = fill_of_limit(load.size.plus(Size::of_one(offer.bytes)), policy);
    note_queue(txn, load, fill(part + offer.charge, max_charge).max(of_limit));
    // A link has one queue, so the warning for that says all.
    if policy.standing != Standing::Link {
        let name = || Some(owners::name_in_key(load.owner, &policy.key));
        note_account(txn, (load.owner, percent), (pool, held.total()), name, None);
    }
    if is_within_limit && is_within_share {
        return match policy.when_full() {
            QueueFull::Refuse => judge_by_publisher(txn, load.id, part, max_charge, offer),
            QueueFull::EndSession | QueueFull::DropOldest => Ok(Verdict::Take),
        };
    }

    // Then no session is to blame, and none would make room by losing its messages.
    let in_queues = held.in_queues_like(txn, part, offer.charge) + offer.charge;
    let is_store_full = !is_within_share
        && (held.total().min(in_queues) <= MINIMUM_DISK_SHARE
            || offer.charge > pool.limit(percent, held.total()));
    match when_full {
        QueueFull::DropOldest if !is_store_full && (is_within_share || !offer.is_will) => {
            Ok(Verdict::DropOldest { max_charge: max_charge + excused })
        }
        QueueFull::EndSession if !is_store_full && !offer.is_will => Ok(Verdict::EndSession),
        QueueFull::DropOldest | QueueFull::EndSession | QueueFull::Refuse => {
            refuse_unless_will(txn, load.id, offer)
        }
    }
}

/// Of the nearer of its role's two limits.
pub fn fill_of_limit(size: Size, policy: &Policy) -> u64 {
    match policy.limit() {
        Size::UNLIMITED => 0,
        limit => fill(size.messages, limit.messages).max(fill(size.bytes, limit.bytes)),
    }
}

fn note_queue(txn: &Transaction, load: &Load, fill: u64) {
    if fill >= WARNING_FILL {
        txn.pressure.note(Subject::Queue(load.session), load.charge, fill, txn.now_ms());
    }
}

/// For a warning, and for `bulkhead why`.
pub fn note_refusal(txn: &Transaction, load: &Load, topic: &str) {
    let (subject, now_ms) = (Subject::Queue(load.session), txn.now_ms());
    if let Some(mut entry) = txn.pressure.note(subject, load.charge, WARNING_FILL, now_ms) {
        entry.note_refusal(topic, now_ms);
    }
}

/// Has a warning made if the identity holds much of its share of the pool, or if it is `refused`
/// that topic or filter while it holds more than an ordinary device.
pub fn note_account(
    txn: &Transaction,
    (owner, share_percent): (Owner, u8),
    (pool, held): (Pool, u64),
    name: impl FnOnce() -> Option<(u8, String)>,
    refused: Option<&str>,
) {
    if held <= pool.minimum_share {
        return;
    }
    let (fill, now_ms) = (fill(held, pool.limit(share_percent, held)), txn.now_ms());
    if (fill >= WARNING_FILL || refused.is_some())
        && let Some(mut entry) = txn.pressure.note(Subject::Account(owner), held, fill, now_ms)
    {
        entry.share_percent = share_percent;
        entry.name = entry.name.take().or_else(name);
        refused.into_iter().for_each(|detail| entry.note_refusal(detail, now_ms));
    }
}

/// Like [`judge`], for the log of a filter that has taken its last message already.
pub fn judge_as_it_is(
    txn: &Transaction,
    policy: &Policy,
    load: &Load,
    filter: &str,
) -> Result<Verdict, Error> {
    let size = load.size.minus(Size::of_one(0));
    let offer = Offer { topic: filter, bytes: 0, charge: 0, publisher: Owner(1), is_will: false };
    judge(txn, policy, &Load { size, ..*load }, &offer)
}

/// For a queue that refuses when it is full. Past a quarter of `max_charge`, its publishers share
/// what is left as identities share the disk.
pub fn judge_by_publisher(
    txn: &Transaction,
    queue: u64,
    charge: u64,
    max_charge: u64,
    offer: &Offer<'_>,
) -> Result<Verdict, Error> {
    if charge + offer.charge <= max_charge / 4 {
        return Ok(Verdict::Take);
    }
    // A pool keeps its last sixteenth back, which here lies beyond the queue's end.
    let pool =
        Pool { capacity: max_charge / 15 * 16, used: charge, minimum_share: max_charge / 64 };
    let own = contributions::bytes_of(txn.sql(), queue, offer.publisher)?.min(charge);
    if pool.admits(PUBLISHER_PERCENT, own, offer.charge) {
        return Ok(Verdict::TakeCounted);
    }
    refuse_unless_will(txn, queue, offer)
}

/// Nobody can send a will again, so each identity's wills may add a minimum share to a full queue.
fn refuse_unless_will(txn: &Transaction, queue: u64, offer: &Offer<'_>) -> Result<Verdict, Error> {
    let takes_will = offer.is_will
        && txn.disk_pool().admits_reserved(offer.charge)
        && contributions::bytes_of(txn.sql(), queue, offer.publisher)? < MINIMUM_DISK_SHARE;
    Ok(if takes_will { Verdict::TakeCounted } else { Verdict::Refuse })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_that_has_used_up_its_identitys_share_leaves_room_for_the_small_ones() {
        let pool = |used| Pool { capacity: 1600, used, minimum_share: 1 };
        assert_eq!(allowance(pool(0), 80, 0, 0), 1040);
        assert_eq!(allowance(pool(1040), 80, 1040, 1040), 1040);
        assert_eq!(allowance(pool(1040), 80, 1040, 0), 130);
        assert_eq!(allowance(pool(1300), 80, 1300, 0), 0);
    }
}
