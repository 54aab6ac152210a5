//! What the heap may be spent on, as it fills.

use core::cell::Cell;

use bulkhead_ipc::HeapGauge;

/// Each purpose stops while less than `1 / value` of the heap is free. So strangers cannot close
/// admission, and neither they nor new connections can take what established ones need.
#[derive(Clone, Copy)]
pub enum Purpose {
    /// Bytes that arrive before the client has proved who it is.
    ReceivingFromStranger = 3,
    Admission = 4,
    Receiving = 8,
    Sending = 16,
    /// While the heap would have room for `Admission` without established connections' buffers.
    AdmissionBesideBuffers = 32,
    /// The buffers of connections that this machine has opened, which no flood of clients can take.
    Outgoing = 128,
}

/// Memory is shared out as if at least this many connections were busy.
const MIN_SHARES: usize = 16;
/// In each direction, outgoing connections together are promised between these fractions of the
/// heap. The least fits into what all other purposes leave free.
const LEAST_OUTGOING_DIVISOR: usize = 128;
const MOST_OUTGOING_DIVISOR: usize = 16;

pub struct Memory {
    heap: HeapGauge,
    /// The free bytes when this poll began.
    free_bytes: usize,
    capacity_bytes: usize,
    /// In the table of connections, when this poll began.
    vacant_bytes: usize,
    /// The connections that hold more than their slot.
    pub busy_connections: usize,
    pub outgoing_connections: usize,
    /// What established connections had waiting in both directions at their last turns.
    pub buffered_bytes: usize,
    /// The credit that connections have beyond their initial one.
    promised_bytes: Cell<usize>,
    /// A new connection found memory short, and nobody has looked for more since.
    pub wanted_for_admission: bool,
}

impl Memory {
    pub fn new(heap: HeapGauge) -> Self {
        Self {
            capacity_bytes: heap.usage().capacity_bytes,
            heap,
            free_bytes: 0,
            vacant_bytes: 0,
            busy_connections: 0,
            outgoing_connections: 0,
            buffered_bytes: 0,
            promised_bytes: Cell::new(0),
            wanted_for_admission: false,
        }
    }

    pub fn refresh(&mut self, vacant_bytes: usize) {
        (self.free_bytes, self.vacant_bytes) = (self.heap.usage().free_bytes, vacant_bytes);
    }

    pub fn allows(&self, purpose: Purpose) -> bool {
        self.would_allow(purpose, 0)
    }

    /// Identities cannot be told apart here. So if buffers closed admission, one client that reads
    /// nothing on many connections would shut out all others, and the operator.
    pub fn is_short_only_for_buffers(&self) -> bool {
        self.would_allow(Purpose::Admission, self.buffered_bytes)
            && self.allows(Purpose::AdmissionBesideBuffers)
    }

    fn would_allow(&self, purpose: Purpose, freed_bytes: usize) -> bool {
        let usage = self.heap.usage();
        // Vacant slots count as free, or a peak would keep clients out long after it has passed.
        let vacant_bytes = match purpose {
            Purpose::ReceivingFromStranger | Purpose::Admission => {
                self.vacant_bytes.min(usage.capacity_bytes / 10)
            }
            Purpose::Receiving
            | Purpose::Sending
            | Purpose::AdmissionBesideBuffers
            | Purpose::Outgoing => 0,
        };
        usage.free_bytes + vacant_bytes + freed_bytes >= usage.capacity_bytes / purpose as usize
    }

    /// One connection's credit beyond its initial one has changed.
    pub fn note_promise(&self, old: u32, new: u32) {
        self.promised_bytes.update(|all| all + new as usize - old as usize);
    }

    /// The most that one more connection may be promised. All together get half of what is free, so
    /// that they can use their credit at the same moment.
    pub fn max_promise(&self) -> u32 {
        let left = (self.free_bytes / 2).saturating_sub(self.promised_bytes.get());
        (left / 8).min(u32::MAX as usize / 2) as u32
    }

    /// Whether idle connections are to give their credit back.
    pub fn has_promised_much(&self) -> bool {
        self.promised_bytes.get() > self.free_bytes / 4
    }

    /// What one connection may be promised in each direction. It is a power of two, so that
    /// windows hold still.
    pub fn share_bytes(&self) -> u32 {
        let share = self.free_bytes / (2 * self.busy_connections).max(MIN_SHARES);
        power_of_two_within(share)
    }

    /// The same for a connection that this machine has opened.
    pub fn outgoing_share_bytes(&self) -> u32 {
        let each = self.capacity_bytes / self.outgoing_connections.max(1);
        let [least, most] = [LEAST_OUTGOING_DIVISOR, MOST_OUTGOING_DIVISOR]
            .map(|divisor| power_of_two_within(each / divisor));
        self.share_bytes().clamp(least, most)
    }
}

fn power_of_two_within(bytes: usize) -> u32 {
    1 << bytes.max(1).ilog2().min(u32::BITS - 1)
}
