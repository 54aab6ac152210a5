//! The bytes that a client has sent and the shard has yet to take, and the memory that they hold.
//!
//! The sender of an unfinished packet may take its time, until that memory is needed.

mod rate;
#[cfg(test)]
mod tests;

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use bulkhead_fair_share::Pool;
use bulkhead_ipc::{Instant, OutOfMemory};
use bulkhead_mqtt::{FixedHeader, Version};
use bulkhead_protocol_mqtt::shard::Slot;
use bulkhead_protocol_net::stream::MAX_DATA_BYTES;

use crate::accounts::{AccountKey, Quota};
use crate::limits::{ABANDON_AFTER, LARGE_PACKET_BYTES, PROGRESS_BYTES};
use crate::memory::Memory;
use crate::stop::Wait;
use crate::turn::Turn;
pub use rate::RateLimiter;

/// A connection that holds this much of a packet may be closed for its memory.
const UNFINISHED_BYTES: usize = 1024;
/// A connection whose next packet must wait is paused once this much has queued behind it.
const PAUSE_BYTES: usize = 16 * 1024;
/// What may still arrive after a pause, out of the rings below.
const MAX_PAUSED_BYTES: usize = 4 << 20;

struct Progress {
    at: Instant,
    /// In units of [`PROGRESS_BYTES`].
    steps: usize,
}

/// Of one connection.
#[derive(Default)]
pub struct Input {
    bytes: Vec<u8>,
    wait: Wait,
    /// What is set aside for the large packet at the start.
    reserved_bytes: usize,
    reserved_for: AccountKey,
    progress: Option<Progress>,
    /// The layer below has been told to stop reading.
    pub is_paused: bool,
    /// The client has gone beyond its role's rates.
    pub throttled_until: Option<Instant>,
}

impl Input {
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn is_idle(&self) -> bool {
        self.is_empty()
            && !self.has_reservation()
            && self.progress.is_none()
            && !self.is_paused
            && self.throttled_until.is_none()
    }

    pub fn wait(&self) -> Wait {
        self.wait
    }

    pub fn has_reservation(&self) -> bool {
        self.reserved_bytes > 0
    }

    /// What its buffer takes beyond what is set aside for a large packet.
    pub fn unreserved_bytes(&self) -> usize {
        self.bytes.capacity().saturating_sub(self.reserved_bytes)
    }

    pub fn needs_pause(&self) -> bool {
        self.wait != Wait::Bytes && (self.is_paused || self.bytes.len() >= PAUSE_BYTES)
    }

    /// Says whether it was waiting to be woken. The caller then queues it to be tried again.
    pub fn wake(&mut self) -> bool {
        let was_asleep = matches!(self.wait, Wait::Event | Wait::Reader);
        if was_asleep {
            self.wait = Wait::Room;
        }
        was_asleep
    }

    /// The size of the buffer that it would have to allocate for `more_bytes`, if any.
    pub fn growth_for(&self, more_bytes: usize) -> Option<usize> {
        let length = self.bytes.len() + more_bytes;
        (length > self.bytes.capacity()).then_some(length + length / 4)
    }

    pub fn append(&mut self, bytes: &[u8], memory: &Memory) -> Result<(), OutOfMemory> {
        if self.bytes.len() + bytes.len() > self.reserved_bytes + MAX_PAUSED_BYTES {
            return Err(OutOfMemory);
        }
        if let Some(capacity) = self.growth_for(bytes.len()) {
            if !memory.can_spare(capacity) {
                return Err(OutOfMemory);
            }
            self.bytes.try_reserve_exact(capacity - self.bytes.len())?;
        }
        self.bytes.extend_from_slice(bytes);
        Ok(())
    }

    /// Lends the bytes out, until [`Buffers::put_back`].
    pub fn take(&mut self) -> Vec<u8> {
        core::mem::take(&mut self.bytes)
    }
}

/// What the inputs of all connections hold together.
#[derive(Default)]
pub struct Buffers {
    reserved_bytes: usize,
    reserved_by_account: BTreeMap<AccountKey, usize>,
    /// The unfinished packets, by their last progress.
    unfinished: BTreeSet<(Instant, Slot)>,
    contention: Contention,
}

/// Whose large packets another has had to wait for, since the last review.
#[derive(Default)]
pub struct Contention {
    is_general: bool,
    /// Those that have only run into their own shares.
    accounts: BTreeSet<AccountKey>,
}

impl Contention {
    pub fn is_empty(&self) -> bool {
        !self.is_general && self.accounts.is_empty()
    }

    pub fn concerns(&self, input: &Input) -> bool {
        input.has_reservation() && (self.is_general || self.accounts.contains(&input.reserved_for))
    }
}

impl Buffers {
    pub fn has_unfinished(&self) -> bool {
        !self.unfinished.is_empty()
    }

    /// Gives an input its bytes back, less the `used` ones at their front.
    pub fn put_back(&mut self, slot: Slot, input: &mut Input, mut bytes: Vec<u8>, used: usize) {
        if used > 0 {
            discard_front(&mut bytes, used);
            self.release(slot, input);
        }
        input.bytes = bytes;
    }

    /// Notes what the input's first packet waits for. A large one may first have to wait for room.
    pub fn set_wait(
        &mut self,
        slot: Slot,
        account: (AccountKey, Quota),
        input: &mut Input,
        wait: Wait,
        version: Version,
        turn: &Turn,
    ) {
        input.wait = if input.is_empty() {
            Wait::Bytes
        } else if wait == Wait::Bytes
            && self.reserve(account, input, version, &turn.memory).is_err()
        {
            if self.reserved_by_account.contains_key(&account.0) {
                self.contention.accounts.insert(account.0);
            } else {
                self.contention.is_general = true;
            }
            Wait::Room
        } else {
            wait
        };
        let steps = input.bytes.len() / PROGRESS_BYTES;
        if input.wait != Wait::Bytes || input.bytes.capacity() < UNFINISHED_BYTES {
            self.forget_progress(slot, input);
        } else if input.progress.as_ref().is_none_or(|progress| progress.steps != steps) {
            self.forget_progress(slot, input);
            input.progress = Some(Progress { at: turn.now, steps });
            self.unfinished.insert((turn.now, slot));
        }
    }

    /// The input's first packet has been taken, or its connection has ended.
    pub fn release(&mut self, slot: Slot, input: &mut Input) {
        self.forget_progress(slot, input);
        let bytes = core::mem::take(&mut input.reserved_bytes);
        if bytes == 0 {
            return;
        }
        self.reserved_bytes -= bytes;
        let held = self.reserved_by_account.remove(&input.reserved_for).unwrap_or(bytes) - bytes;
        if held > 0 {
            self.reserved_by_account.insert(input.reserved_for, held);
        }
    }

    /// Frees the bytes of a connection that is about to be closed.
    pub fn discard(&mut self, slot: Slot, input: &mut Input) {
        self.forget_progress(slot, input);
        input.bytes = Vec::new();
    }

    pub fn slowest(&self) -> Option<Slot> {
        self.unfinished.first().map(|&(_, slot)| slot)
    }

    /// The senders that have made no progress for too long.
    pub fn stalled(&self, now: Instant) -> impl Iterator<Item = Slot> {
        let all = self.unfinished.iter();
        all.take_while(move |(at, _)| now.since(*at) >= ABANDON_AFTER).map(|&(_, slot)| slot)
    }

    pub fn take_contention(&mut self) -> Contention {
        core::mem::take(&mut self.contention)
    }

    /// Sets memory aside for all of a large packet. Packets that grew as they came could each get
    /// half way, and none to the end. An account's first needs no share, so that a packet of the
    /// allowed size always gets through.
    fn reserve(
        &mut self,
        (key, quota): (AccountKey, Quota),
        input: &mut Input,
        version: Version,
        memory: &Memory,
    ) -> Result<(), OutOfMemory> {
        // It has been let through, so if its flags are odd, its client speaks MQTT 3.1.
        let header = FixedHeader::parse(&input.bytes, version);
        let Ok(Some(header)) = header.or_else(|_| FixedHeader::parse_3_1(&input.bytes)) else {
            return Ok(());
        };
        if header.packet_bytes() <= LARGE_PACKET_BYTES || input.has_reservation() {
            return Ok(());
        }
        let bytes = header.packet_bytes() + MAX_DATA_BYTES;
        let held = self.reserved_by_account.get(&key).copied().unwrap_or(0);
        let (capacity, used) = (memory.large_packets_bytes() as u64, self.reserved_bytes as u64);
        let pool = Pool { capacity, used, minimum_share: 0 };
        let fits = match held {
            0 => used == 0 || pool.admits_reserved(bytes as u64),
            _ => quota.admits(&pool, held, bytes),
        };
        if !fits || !memory.can_lend(2 * bytes) {
            return Err(OutOfMemory);
        }
        input.bytes.try_reserve_exact(bytes.saturating_sub(input.bytes.len()))?;
        (input.reserved_bytes, input.reserved_for) = (bytes, key);
        self.reserved_by_account.insert(key, held + bytes);
        self.reserved_bytes += bytes;
        Ok(())
    }

    fn forget_progress(&mut self, slot: Slot, input: &mut Input) {
        if let Some(progress) = input.progress.take() {
            self.unfinished.remove(&(progress.at, slot));
        }
    }
}

/// Moves what is left to a smaller buffer, if it is little and the heap has one.
fn discard_front(bytes: &mut Vec<u8>, used: usize) {
    let (rest, mut smaller) = (&bytes[used..], Vec::new());
    if rest.len() <= bytes.capacity() / 4 && smaller.try_reserve_exact(rest.len()).is_ok() {
        smaller.extend_from_slice(rest);
        *bytes = smaller;
    } else {
        bytes.drain(..used);
    }
}
