//! What each identity's sessions hold. It is added up from the tables at each start, and so costs a
//! commit no page. `owners` has what an identity can hold without a session.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use crate::store::columns::Owner;

/// In bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Holding {
    pub disk: u64,
    pub heap: u64,
}

impl Holding {
    pub fn on_disk(disk: u64) -> Self {
        Self { disk, heap: 0 }
    }

    pub fn plus(self, other: Self) -> Self {
        Self { disk: self.disk + other.disk, heap: self.heap + other.heap }
    }

    pub fn minus(self, other: Self) -> Self {
        let disk = self.disk.saturating_sub(other.disk);
        Self { disk, heap: self.heap.saturating_sub(other.heap) }
    }
}

#[derive(Default)]
pub struct Accounts {
    held: BTreeMap<Owner, Holding>,
    /// What each change of the open transaction has replaced.
    undo: Vec<(Owner, Holding)>,
}

impl Accounts {
    /// What one takes, in a tree whose nodes are two thirds full.
    pub const BYTES: u64 = size_of::<(Owner, Holding)>() as u64 * 3 / 2;

    pub fn count(&self) -> u64 {
        self.held.len() as u64
    }

    pub fn get(&self, owner: Owner) -> Holding {
        self.held.get(&owner).copied().unwrap_or_default()
    }

    pub fn iter_from(&self, first: Owner) -> impl Iterator<Item = (Owner, Holding)> {
        self.held.range(first..).map(|(owner, held)| (*owner, *held))
    }

    /// For what was committed before, so that a rollback leaves it.
    pub fn restore(&mut self, owner: Owner, holding: Holding) {
        self.set(owner, self.get(owner).plus(holding));
    }

    pub fn charge(&mut self, owner: Owner, holding: Holding) {
        self.replace(owner, Holding::default(), holding);
    }

    pub fn refund(&mut self, owner: Owner, holding: Holding) {
        self.replace(owner, holding, Holding::default());
    }

    /// Something of the owner's has changed its size.
    pub fn replace(&mut self, owner: Owner, old: Holding, new: Holding) {
        if old == new {
            return;
        }
        let before = self.get(owner);
        if self.undo.last().is_none_or(|&(last, _)| last != owner) {
            self.undo.push((owner, before));
        }
        self.set(owner, before.plus(new).minus(old));
    }

    fn set(&mut self, owner: Owner, holding: Holding) {
        if holding == Holding::default() {
            self.held.remove(&owner);
        } else {
            self.held.insert(owner, holding);
        }
    }

    pub fn commit(&mut self) {
        self.undo = Vec::new();
    }

    pub fn roll_back(&mut self) {
        while let Some((owner, before)) = self.undo.pop() {
            self.set(owner, before);
        }
    }
}

/// Where each class of [`QueueSizes`] but the last ends.
const CLASS_BYTES: [u64; 4] = [64 << 10, 1 << 20, 16 << 20, 256 << 20];

/// What each identity is charged for its queues, logs and closed cursors, by how large they are. So
/// a small one can be judged apart from the identity's large ones.
#[derive(Default)]
pub struct QueueSizes([Accounts; CLASS_BYTES.len() + 1]);

impl QueueSizes {
    /// Each takes [`Accounts::BYTES`].
    pub fn count(&self) -> u64 {
        self.0.iter().map(Accounts::count).sum()
    }

    /// Of the owner's that are in the class of that size, or in a smaller one.
    pub fn up_to(&self, owner: Owner, bytes: u64) -> u64 {
        self.0[..=class_of(bytes)].iter().map(|class| class.get(owner).disk).sum()
    }

    /// Like [`Accounts::restore`].
    pub fn restore(&mut self, owner: Owner, bytes: u64) {
        self.0[class_of(bytes)].restore(owner, Holding::on_disk(bytes));
    }

    /// One of the owner's has changed its size. Zero stands for none.
    pub fn replace(&mut self, owner: Owner, old: u64, new: u64) {
        let [from, to] = [old, new].map(class_of);
        let [old, new] = [old, new].map(Holding::on_disk);
        if from == to {
            self.0[from].replace(owner, old, new);
        } else {
            self.0[from].refund(owner, old);
            self.0[to].charge(owner, new);
        }
    }

    pub fn commit(&mut self) {
        self.0.iter_mut().for_each(Accounts::commit);
    }

    pub fn roll_back(&mut self) {
        self.0.iter_mut().for_each(Accounts::roll_back);
    }
}

fn class_of(bytes: u64) -> usize {
    CLASS_BYTES.partition_point(|&end| end < bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rollback_undoes_charges_and_an_empty_account_takes_no_memory() {
        let (mut accounts, [one, two]) = (Accounts::default(), [1, 2].map(Owner));
        accounts.charge(one, Holding::on_disk(70));
        accounts.commit();
        accounts.charge(two, Holding::on_disk(5));
        accounts.refund(one, Holding::on_disk(30));
        accounts.refund(one, Holding::on_disk(40));
        assert!(accounts.iter_from(Owner(0)).eq([(two, Holding::on_disk(5))]));
        accounts.roll_back();
        assert!(accounts.iter_from(Owner(0)).eq([(one, Holding::on_disk(70))]));
    }
}
