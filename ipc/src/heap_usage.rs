//! How full a heap is.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HeapUsage {
    pub capacity_bytes: usize,
    /// What live allocations occupy.
    pub used_bytes: usize,
    /// What an allocation of any size could draw on. It may lie in several pieces.
    pub free_bytes: usize,
}
