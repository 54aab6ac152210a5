//! Which account a connection is charged to, and the charges for what it holds.

use alloc::vec::Vec;
use core::cell::Cell;

use bulkhead_fair_share::Pool;
use bulkhead_ipc::Instant;
use bulkhead_protocol_mqtt::shard::Slot;
use bulkhead_protocol_net::stream::Endpoint;
use bulkhead_settings::{BrokerSettings, DEFAULT_SHARE_PERCENT, Login};

use super::address::Addresses;
use super::{Carrier, Connection, Connections};
use crate::accounts::{AccountKey, AccountName, Accounts, Owner, Quota, Usage};
use crate::cause::Cause;
use crate::limits::CONNECTION_BYTES;
use crate::memory::Memory;
use crate::turn::Turn;

/// What a connection takes until its CONNACK: its deadline, its place in the maps of those that are
/// connecting, and perhaps its certificate's chain.
pub(super) const LOGIN_BYTES: usize = 640;
/// The slots that one review of a tight heap looks at.
const SLOTS_PER_REVIEW: usize = 16_384;

/// Works out a connection's account from its principal.
#[derive(Default)]
pub(super) struct Owners {
    /// For each role.
    share_percents: Vec<u8>,
    operator_role: Option<u8>,
    /// A connection is mostly asked about several times in a row.
    last: Cell<Option<(Slot, AccountKey)>>,
}

impl Owners {
    fn owner<'a>(
        &self,
        connection: &'a Connection,
        accounts: &Accounts,
        addresses: &Addresses,
    ) -> Owner<'a> {
        let (slot, principal) = (connection.slot(), &connection.principal);
        let name = if accounts.is_unproven(slot) || principal.login() == Login::Anonymous {
            AccountName::Address(Endpoint::from(addresses.get(slot, connection.address)).source())
        } else {
            AccountName::Identity(principal.login(), principal.names().identity)
        };
        let key = self.last_key(slot).unwrap_or_else(|| name.key());
        self.last.set(Some((slot, key)));
        Owner { key, name, role: principal.role(), quota: self.quota(connection, accounts) }
    }

    #[inline]
    fn last_key(&self, slot: Slot) -> Option<AccountKey> {
        self.last.get().filter(|(last, _)| *last == slot).map(|(_, key)| key)
    }

    #[inline]
    fn quota(&self, connection: &Connection, accounts: &Accounts) -> Quota {
        let (role, login) = (connection.principal.role(), connection.principal.login());
        let percent = self.share_percents.get(usize::from(role)).copied();
        let percent = percent.unwrap_or(DEFAULT_SHARE_PERCENT);
        if accounts.is_unproven(connection.slot()) {
            Quota::Percent(percent.min(DEFAULT_SHARE_PERCENT))
        } else if Some(role) == self.operator_role && login == Login::Certificate {
            Quota::Reserve
        } else {
            Quota::Percent(percent)
        }
    }
}

impl Connections {
    pub fn set_roles(&mut self, settings: &BrokerSettings) {
        self.owners.share_percents = settings.roles.iter().map(|role| role.share_percent).collect();
        self.owners.operator_role = Some(settings.operator_role);
    }

    /// The connection's role, or that role's share, may have changed.
    pub fn review_account(&mut self, slot: Slot) {
        let owner = self.owners.owner(&self.slots[slot.0], &self.accounts, &self.addresses);
        self.accounts.set_role(&owner);
    }

    #[inline]
    pub fn account(&self, slot: Slot) -> AccountKey {
        let owner = || self.owners.owner(&self[slot], &self.accounts, &self.addresses);
        self.owners.last_key(slot).unwrap_or_else(|| owner().key)
    }

    pub fn account_name(&self, slot: Slot) -> AccountName<'_> {
        self.owners.owner(&self[slot], &self.accounts, &self.addresses).name
    }

    #[inline]
    pub fn quota(&self, slot: Slot) -> Quota {
        self.owners.quota(&self[slot], &self.accounts)
    }

    #[inline]
    pub fn account_and_quota(&self, slot: Slot) -> (AccountKey, Quota) {
        (self.account(slot), self.quota(slot))
    }

    /// For memory that stays until it is released, or the connection ends. An error is the reason
    /// to refuse it.
    pub fn charge(&mut self, slot: Slot, bytes: usize, memory: &Memory) -> Result<(), Cause> {
        let owner = self.owners.owner(&self.slots[slot.0], &self.accounts, &self.addresses);
        self.accounts.charge(slot, &owner, bytes, memory)
    }

    pub fn release(&mut self, slot: Slot, bytes: usize) {
        self.accounts.release(slot, self.account(slot), bytes);
    }

    /// Moves a connection that has no CONNACK yet to the account of its identity if that
    /// `is_proven`, and else to that of its address. An error is the reason to refuse it.
    pub fn change_account(
        &mut self,
        slot: Slot,
        is_proven: bool,
        memory: &Memory,
    ) -> Result<(), Cause> {
        self.close_account(slot);
        self.open_account(slot, is_proven, memory)
    }

    /// What the connection's buffers may take, by its account's share.
    pub fn buffer_allowance(&self, slot: Slot, memory: &Memory) -> usize {
        let charge = self[slot].activity().and_then(|activity| activity.charge);
        self.accounts.buffer_allowance(self.account_and_quota(slot), charge, memory)
    }

    /// Until when the connection may hold publishers up that owe it nothing, if it may now.
    pub fn may_hold_until(&mut self, slot: Slot, now: Instant) -> Option<Instant> {
        self.holds.until(self.account(slot), now)
    }

    /// After a flush: frees the connection's activity if that is idle, and else charges for it.
    /// Says whether the connection is back to its slot alone.
    #[inline]
    pub fn settle_activity(&mut self, slot: Slot, turn: &Turn) -> bool {
        let connection = &mut self.slots[slot.0];
        let Some(activity) = connection.activity.as_deref_mut() else { return true };
        let is_idle = activity.is_idle();
        let bytes =
            if is_idle { 0 } else { self.accounts.price_of_buffers(slot, activity.heap_bytes()) };
        if bytes > 0 {
            self.charge_buffers(slot, bytes, turn);
            return false;
        }
        if let Some(charge) = activity.charge.take() {
            self.accounts.close_buffers(charge);
        }
        if is_idle {
            connection.activity = None;
        }
        is_idle
    }

    pub fn needs_review(&self, memory: &Memory) -> bool {
        self.accounts.has_buffers() && memory.is_tight()
    }

    /// While the heap is tight, closes connections whose buffers are beyond their account's share.
    pub fn review(&mut self, turn: &Turn) {
        if !self.needs_review(&turn.memory) {
            return;
        }
        let mut cursor = self.next_to_review;
        for slot in self.advance(&mut cursor, SLOTS_PER_REVIEW) {
            self.close_if_in_the_way(slot, turn);
        }
        self.next_to_review = if cursor < self.end() { cursor } else { Slot::default() };
    }

    /// The accounts that hold the most memory, largest first.
    pub fn largest_accounts(&self, count: usize, memory: &Memory) -> Vec<Usage> {
        self.accounts.largest(count, memory)
    }

    /// Of the heap's bytes, and of the connections.
    pub fn pools(&self, memory: &Memory) -> [Pool; 2] {
        self.accounts.pools(memory)
    }

    /// The connection is counted even if the result is the reason to close it.
    pub(super) fn open_account(
        &mut self,
        slot: Slot,
        is_proven: bool,
        memory: &Memory,
    ) -> Result<(), Cause> {
        self.owners.last.set(None);
        self.accounts.describe(slot, !is_proven, self[slot].carrier != Carrier::Stream);
        let owner = self.owners.owner(&self.slots[slot.0], &self.accounts, &self.addresses);
        self.accounts.open(slot, &owner, CONNECTION_BYTES + LOGIN_BYTES, memory)
    }

    pub(super) fn close_account(&mut self, slot: Slot) {
        if let Some(charge) = self[slot].activity_mut().and_then(|it| it.charge.take()) {
            self.accounts.close_buffers(charge);
        }
        self.accounts.close(slot, self.account(slot));
    }

    fn charge_buffers(&mut self, slot: Slot, bytes: usize, turn: &Turn) {
        let connection = &mut self.slots[slot.0];
        let mut charge = connection.activity().and_then(|it| it.charge).unwrap_or_else(|| {
            let owner = self.owners.owner(connection, &self.accounts, &self.addresses);
            self.accounts.open_buffers(&owner, turn.now)
        });
        let has_grown = self.accounts.set_buffers(&mut charge, bytes);
        connection.activity_mut().expect("it has buffers").charge = Some(charge);
        if has_grown && turn.memory.is_tight() {
            self.close_if_in_the_way(slot, turn);
        }
    }

    fn close_if_in_the_way(&mut self, slot: Slot, turn: &Turn) {
        let charge = self.get(slot).and_then(|connection| connection.activity()?.charge);
        if charge.is_some_and(|it| self.accounts.must_give_way(it, &turn.memory, turn.now)) {
            self.close_later(slot, Cause::OverShare);
        }
    }
}
