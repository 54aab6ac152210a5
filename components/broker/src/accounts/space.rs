//! Each account's connections, and its memory: what stays, such as subscriptions, and its buffers.
//!
//! An idle device has no account. Its connection only notes what it holds, and counts in a bucket
//! that its key picks. An account is opened once a connection holds more than a device does, or
//! once a bucket has more connections than chance would put there. So all that an identity can hold
//! without being charged for it is a few small connections.

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;
use core::cmp::Reverse;

use bulkhead_fair_share::Pool;
use bulkhead_ipc::{Instant, OutOfMemory};
use bulkhead_protocol_mqtt::shard::Slot;
use bulkhead_settings::Login;
use bulkhead_tables::Table;

use super::{AccountKey, Owner, Quota};
use crate::cause::Cause;
use crate::limits::BUFFER_GRACE;
use crate::memory::Memory;

/// What a connection may hold without an account, and have in its buffers.
const UNCHARGED_BYTES: usize = 2048;
/// What any identity gets while the shard has room at all.
const MINIMUM_BYTES: usize = 16 * 1024;
const MINIMUM_CONNECTIONS: u64 = 4;
/// Buffers are charged in these steps, so that most flushes change nothing.
const BUFFER_STEP_BYTES: usize = 256;
const HEAP_BYTES_PER_BUCKET: usize = 2048;
const MAX_BUCKETS: usize = 1 << 20;

/// What one connection holds, and three flags.
#[derive(Clone, Copy, Default)]
struct Holding(u16);

impl Holding {
    const HAS_ACCOUNT: u16 = 1 << 15;
    const IS_UNPROVEN: u16 = 1 << 14;
    const IS_WEBSOCKET: u16 = 1 << 13;
    /// The bytes beyond this are noted beside the table.
    const MAX_BYTES: u16 = Self::IS_WEBSOCKET - 1;

    fn has(self, flag: u16) -> bool {
        self.0 & flag != 0
    }
}

struct Account {
    login: Login,
    name: String,
    role: u8,
    quota: Quota,
    connections: u32,
    /// Those of them that also take a slot in `websocket`.
    websockets: u32,
    bytes: usize,
    /// The connections that are charged for buffers, and their bytes.
    buffered_connections: u32,
    buffer_bytes: usize,
}

/// What a connection's buffers are charged.
#[derive(Clone, Copy)]
pub struct BufferCharge {
    key: AccountKey,
    bytes: usize,
    since: Instant,
}

/// One account, for an operator.
#[derive(Debug, PartialEq, Eq)]
pub struct Usage {
    pub login: Login,
    /// The identity, or the address of anonymous clients.
    pub name: String,
    /// An index into the settings' roles.
    pub role: u8,
    /// In a shard with very many identities, it may be a few too high.
    pub connections: u32,
    pub bytes: usize,
    pub limit_bytes: usize,
}

pub struct Accounts {
    all: BTreeMap<AccountKey, Account>,
    holdings: Table<Holding>,
    excess_bytes: BTreeMap<Slot, usize>,
    /// The connections without an account, by their keys.
    buckets: Vec<u8>,
    /// Odd, and unknown to clients, so that they cannot choose a bucket.
    multiplier: u64,
    connections: usize,
    websockets: usize,
    connections_without_account: usize,
    /// Of all connections, with an account or without.
    bytes: usize,
    buffer_bytes: usize,
}

impl Accounts {
    pub const SLOT_BYTES: usize = size_of::<Holding>();

    pub fn new(seed: u64, memory: &Memory) -> Self {
        let buckets = (memory.capacity_bytes() / HEAP_BYTES_PER_BUCKET).clamp(1, MAX_BUCKETS);
        Self {
            all: BTreeMap::new(),
            holdings: Table::default(),
            excess_bytes: BTreeMap::new(),
            buckets: alloc::vec![0; buckets],
            multiplier: seed | 1,
            connections: 0,
            websockets: 0,
            connections_without_account: 0,
            bytes: 0,
            buffer_bytes: 0,
        }
    }

    pub fn reserve(&mut self, slot: Slot) -> Result<(), OutOfMemory> {
        self.holdings.reserve(slot.0).map(|_| ())
    }

    /// Whether the connection is charged to its address, whatever it says that its name is.
    pub fn is_unproven(&self, slot: Slot) -> bool {
        self.holdings[slot.0].has(Holding::IS_UNPROVEN)
    }

    /// For a slot that is reserved and not open, before its owner is worked out.
    pub fn describe(&mut self, slot: Slot, is_unproven: bool, is_websocket: bool) {
        let unproven = if is_unproven { Holding::IS_UNPROVEN } else { 0 };
        let websocket = if is_websocket { Holding::IS_WEBSOCKET } else { 0 };
        self.holdings[slot.0] = Holding(unproven | websocket);
    }

    /// Counts a connection that holds `bytes`. An error is the reason to close it.
    pub fn open(
        &mut self,
        slot: Slot,
        owner: &Owner<'_>,
        bytes: usize,
        memory: &Memory,
    ) -> Result<(), Cause> {
        let account = self.all.get(&owner.key);
        let held = account.map_or(0, |account| account.connections as usize);
        let held_websockets = account.map_or(0, |account| account.websockets as usize);
        let is_websocket = self.holdings[slot.0].has(Holding::IS_WEBSOCKET);
        let is_admitted = owner.quota.admits(&self.connection_pool(memory), held, 1)
            && (!is_websocket
                || owner.quota.admits(&self.websocket_pool(memory), held_websockets, 1));
        let (bucket, crowd) = (self.bucket_of(owner.key), self.crowd());
        let needs_account = held > 0 || self.buckets[bucket] >= crowd;
        self.connections += 1;
        self.websockets += usize::from(is_websocket);
        self.connections_without_account += 1;
        self.buckets[bucket] += 1;
        if needs_account {
            self.join_account(slot, owner);
        }
        match is_admitted {
            true => self.charge(slot, owner, bytes, memory),
            false if held < MINIMUM_CONNECTIONS as usize => Err(Cause::ShardFull),
            false => Err(Cause::TooManyConnections),
        }
    }

    /// Releases a connection and all that it holds but its buffers.
    pub fn close(&mut self, slot: Slot, key: AccountKey) {
        self.set_bytes(slot, key, 0);
        let is_websocket = self.holdings[slot.0].has(Holding::IS_WEBSOCKET);
        self.connections -= 1;
        self.websockets -= usize::from(is_websocket);
        if self.holdings[slot.0].has(Holding::HAS_ACCOUNT) {
            self.change(key, |account| {
                account.connections -= 1;
                account.websockets -= u32::from(is_websocket);
            });
        } else {
            self.leave_bucket(key);
        }
    }

    /// For memory that stays. An error is the reason to refuse it.
    pub fn charge(
        &mut self,
        slot: Slot,
        owner: &Owner<'_>,
        bytes: usize,
        memory: &Memory,
    ) -> Result<(), Cause> {
        if bytes == 0 {
            return Ok(());
        }
        let (own, has_account) =
            (self.bytes_of(slot), self.holdings[slot.0].has(Holding::HAS_ACCOUNT));
        let in_account = self.all.get(&owner.key).map_or(0, |account| account.bytes);
        let held = in_account + if has_account { 0 } else { own };
        // Buffers beyond an account's share give way, so they keep nobody from a share of this.
        let pool = self.heap_pool(self.real_buffer_bytes(self.buffer_bytes, memory), memory);
        let has_heap = match owner.quota {
            Quota::Percent(_) => memory.can_lend(bytes),
            Quota::Reserve => memory.can_spare(bytes),
        };
        if !has_heap || !owner.quota.admits(&pool, held, bytes) {
            let is_modest = held + bytes <= MINIMUM_BYTES;
            return Err(if is_modest || !has_heap { Cause::ShardFull } else { Cause::OverShare });
        }
        if !has_account && own + bytes > UNCHARGED_BYTES {
            self.join_account(slot, owner);
        }
        self.set_bytes(slot, owner.key, own + bytes);
        Ok(())
    }

    pub fn release(&mut self, slot: Slot, key: AccountKey, bytes: usize) {
        self.set_bytes(slot, key, self.bytes_of(slot) - bytes);
    }

    /// What a connection's buffers are to be charged if they take `bytes`.
    #[inline]
    pub fn price_of_buffers(&self, slot: Slot, bytes: usize) -> usize {
        let is_free = bytes < UNCHARGED_BYTES && !self.holdings[slot.0].has(Holding::HAS_ACCOUNT);
        if is_free { 0 } else { bytes.next_multiple_of(BUFFER_STEP_BYTES) }
    }

    /// Buffers are charged after they have grown, and so cannot be refused.
    pub fn open_buffers(&mut self, owner: &Owner<'_>, now: Instant) -> BufferCharge {
        self.account(owner).buffered_connections += 1;
        BufferCharge { key: owner.key, bytes: 0, since: now }
    }

    /// Says whether they have grown.
    #[inline]
    pub fn set_buffers(&mut self, charge: &mut BufferCharge, bytes: usize) -> bool {
        let before = core::mem::replace(&mut charge.bytes, bytes);
        if bytes != before {
            self.buffer_bytes = self.buffer_bytes + bytes - before;
            self.change(charge.key, |it| it.buffer_bytes = it.buffer_bytes + bytes - before);
        }
        bytes > before
    }

    pub fn close_buffers(&mut self, BufferCharge { key, bytes, .. }: BufferCharge) {
        self.buffer_bytes -= bytes;
        self.change(key, |account| {
            account.buffer_bytes -= bytes;
            account.buffered_connections -= 1;
        });
    }

    pub fn has_buffers(&self) -> bool {
        self.buffer_bytes > 0
    }

    /// What the buffers of one connection may take, beside those of its account's others.
    pub fn buffer_allowance(
        &self,
        (key, quota): (AccountKey, Quota),
        own: Option<BufferCharge>,
        memory: &Memory,
    ) -> usize {
        let (bytes, buffers) = self.all.get(&key).map_or((0, 0), |it| (it.bytes, it.buffer_bytes));
        let buffers = self.real_buffer_bytes(buffers, memory);
        let of_others = buffers.saturating_sub(own.map_or(0, |charge| charge.bytes));
        self.buffer_limit(quota, bytes, buffers, memory).saturating_sub(of_others)
    }

    /// Whether a tight heap needs these buffers back: their account is beyond its share, and they
    /// are among its larger ones.
    pub fn must_give_way(&self, charge: BufferCharge, memory: &Memory, now: Instant) -> bool {
        let account = &self.all[&charge.key];
        let buffers = self.real_buffer_bytes(account.buffer_bytes, memory);
        buffers > self.buffer_limit(account.quota, account.bytes, buffers, memory)
            && charge.bytes >= account.buffer_bytes / account.buffered_connections as usize
            && (now.since(charge.since) >= BUFFER_GRACE || memory.is_critical())
    }

    /// Those that hold the most memory, largest first.
    pub fn largest(&self, count: usize, memory: &Memory) -> Vec<Usage> {
        let (mut largest, all_buffers) =
            (BTreeMap::new(), self.real_buffer_bytes(usize::MAX, memory));
        for (&key, account) in &self.all {
            let rank = (Reverse(account.bytes + account.buffer_bytes.min(all_buffers)), key);
            if largest.len() < count
                || largest.last_key_value().is_some_and(|(last, _)| rank < *last)
            {
                largest.insert(rank, account);
            }
            if largest.len() > count {
                largest.pop_last();
            }
        }
        let pool = self.heap_pool(0, memory);
        let usage = |((Reverse(bytes), key), account): (_, &Account)| Usage {
            login: account.login,
            name: account.name.clone(),
            role: account.role,
            connections: account.connections + u32::from(self.buckets[self.bucket_of(key)]),
            bytes,
            limit_bytes: account.quota.limit(&pool, bytes),
        };
        largest.into_iter().map(usage).collect()
    }

    /// Of the heap's bytes, and of the connections.
    pub fn pools(&self, memory: &Memory) -> [Pool; 2] {
        [self.heap_pool(0, memory), self.connection_pool(memory)]
    }

    /// New settings may have given the account another role, or the role another share.
    pub fn set_role(&mut self, owner: &Owner<'_>) {
        if let Some(account) = self.all.get_mut(&owner.key) {
            (account.role, account.quota) = (owner.role, owner.quota);
        }
    }

    fn heap_pool(&self, uncounted_bytes: usize, memory: &Memory) -> Pool {
        Pool {
            capacity: memory.shared_bytes() as u64,
            used: memory.used_bytes().saturating_sub(uncounted_bytes).max(self.bytes) as u64,
            minimum_share: MINIMUM_BYTES as u64,
        }
    }

    fn connection_pool(&self, memory: &Memory) -> Pool {
        let (capacity, used) = (memory.max_connections() as u64, self.connections as u64);
        Pool { capacity, used, minimum_share: MINIMUM_CONNECTIONS }
    }

    fn websocket_pool(&self, memory: &Memory) -> Pool {
        let (capacity, used) = (memory.max_websockets() as u64, self.websockets as u64);
        Pool { capacity, used, minimum_share: MINIMUM_CONNECTIONS }
    }

    /// Outboxes share their messages, and each is charged in full. So the sum can be far more than
    /// the heap has in buffers at all.
    fn real_buffer_bytes(&self, charged: usize, memory: &Memory) -> usize {
        charged.min(memory.used_bytes().saturating_sub(self.bytes))
    }

    /// An account that has used its share up for what stays must still be able to move messages.
    fn buffer_limit(&self, quota: Quota, bytes: usize, buffers: usize, memory: &Memory) -> usize {
        let left = quota.limit(&self.heap_pool(0, memory), bytes + buffers).saturating_sub(bytes);
        left.max(MINIMUM_BYTES).max(memory.transit_bytes(quota.percent()))
    }

    fn bucket_of(&self, key: AccountKey) -> usize {
        let hash = key.0.wrapping_mul(self.multiplier) >> u32::BITS;
        ((hash * self.buckets.len() as u64) >> u32::BITS) as usize
    }

    /// So many connections in one bucket are hardly those of as many identities.
    fn crowd(&self) -> u8 {
        (4 + 4 * self.connections_without_account / self.buckets.len()).min(128) as u8
    }

    fn leave_bucket(&mut self, key: AccountKey) {
        let bucket = self.bucket_of(key);
        self.buckets[bucket] -= 1;
        self.connections_without_account -= 1;
    }

    fn join_account(&mut self, slot: Slot, owner: &Owner<'_>) {
        self.leave_bucket(owner.key);
        self.holdings[slot.0].0 |= Holding::HAS_ACCOUNT;
        let (bytes, is_websocket) =
            (self.bytes_of(slot), self.holdings[slot.0].has(Holding::IS_WEBSOCKET));
        let account = self.account(owner);
        account.websockets += u32::from(is_websocket);
        account.connections += 1;
        account.bytes += bytes;
    }

    fn account(&mut self, &Owner { key, name, role, quota }: &Owner<'_>) -> &mut Account {
        self.all.entry(key).or_insert_with(|| {
            let (login, name) = name.to_owned();
            Account {
                login,
                name,
                role,
                quota,
                connections: 0,
                websockets: 0,
                bytes: 0,
                buffered_connections: 0,
                buffer_bytes: 0,
            }
        })
    }

    /// Closes the account if it is then charged for nothing.
    fn change(&mut self, key: AccountKey, change: impl FnOnce(&mut Account)) {
        let account = self.all.get_mut(&key).expect("it is open while it is charged");
        change(account);
        if account.connections == 0 && account.buffered_connections == 0 {
            self.all.remove(&key);
        }
    }

    fn bytes_of(&self, slot: Slot) -> usize {
        let bytes = self.holdings[slot.0].0 & Holding::MAX_BYTES;
        let excess = if bytes == Holding::MAX_BYTES { self.excess_bytes[&slot] } else { 0 };
        usize::from(bytes) + excess
    }

    fn set_bytes(&mut self, slot: Slot, key: AccountKey, bytes: usize) {
        let (before, most) = (self.bytes_of(slot), usize::from(Holding::MAX_BYTES));
        let holding = &mut self.holdings[slot.0];
        holding.0 = holding.0 & !Holding::MAX_BYTES | bytes.min(most) as u16;
        if holding.has(Holding::HAS_ACCOUNT) {
            self.change(key, |account| account.bytes = account.bytes + bytes - before);
        }
        self.bytes = self.bytes + bytes - before;
        if bytes >= most {
            self.excess_bytes.insert(slot, bytes - most);
        } else if before >= most {
            self.excess_bytes.remove(&slot);
        }
    }
}
