//! The filters of a SUBSCRIBE or an UNSUBSCRIBE that have yet to have their turn.

use alloc::vec::Vec;

use bulkhead_ipc::OutOfMemory;
use bulkhead_mqtt::{QoS, RetainHandling, Subscription};

/// Each filter's length, in two bytes, and then its options.
const HEAD_BYTES: usize = 6;

/// They lie one behind the other, so that they take little more than their packet did.
#[derive(Default)]
pub struct FiltersLeft {
    bytes: Vec<u8>,
    at: usize,
}

impl FiltersLeft {
    /// `filters` is called twice.
    pub fn copy<'a, I: Iterator<Item = Subscription<'a>>>(
        filters: impl Fn() -> I,
    ) -> Result<Self, OutOfMemory> {
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(filters().map(|it| HEAD_BYTES + it.filter.len()).sum())?;
        for Subscription { filter, qos, no_local, retain_as_published, retain_handling } in
            filters()
        {
            bytes.extend((filter.len() as u16).to_le_bytes());
            bytes.extend([qos as u8, no_local.into(), retain_as_published.into()]);
            bytes.push(retain_handling as u8);
            bytes.extend_from_slice(filter.as_bytes());
        }
        Ok(Self { bytes, at: 0 })
    }

    pub fn heap_bytes(&self) -> usize {
        self.bytes.capacity()
    }

    pub fn is_empty(&self) -> bool {
        self.at == self.bytes.len()
    }

    pub fn pop(&mut self) -> Option<Subscription<'_>> {
        let (head, rest) = self.bytes[self.at..].split_first_chunk::<HEAD_BYTES>()?;
        let [low, high, qos, no_local, retain_as_published, retain_handling] = *head;
        let filter = &rest[..u16::from_le_bytes([low, high]).into()];
        self.at += HEAD_BYTES + filter.len();
        let handlings = [RetainHandling::Always, RetainHandling::IfNew, RetainHandling::Never];
        Some(Subscription {
            filter: str::from_utf8(filter).expect("it was copied from text"),
            qos: QoS::try_from(qos).expect("it was copied from a QoS"),
            no_local: no_local != 0,
            retain_as_published: retain_as_published != 0,
            retain_handling: handlings[usize::from(retain_handling)],
        })
    }
}
