//! Sequence numbers, which wrap (RFC 9293, 3.4).

use core::cmp::Ordering;
use core::ops::{Add, AddAssign, Sub};

/// Of two numbers, the lesser is the one from which the other is less than half a turn ahead.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Seq(pub u32);

impl Seq {
    /// Whether it lies in `first..=last`. Unlike two comparisons, this holds for any number that a
    /// peer may choose.
    pub fn is_between(self, first: Self, last: Self) -> bool {
        self - first <= last - first
    }

    pub fn later(self, other: Self) -> Self {
        if self < other { other } else { self }
    }

    pub fn earlier(self, other: Self) -> Self {
        if self < other { self } else { other }
    }
}

impl PartialOrd for Seq {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some((*self - *other).cast_signed().cmp(&0))
    }
}

impl Add<u32> for Seq {
    type Output = Self;

    fn add(self, count: u32) -> Self {
        Self(self.0.wrapping_add(count))
    }
}

impl AddAssign<u32> for Seq {
    fn add_assign(&mut self, count: u32) {
        *self = *self + count;
    }
}

impl Sub<u32> for Seq {
    type Output = Self;

    fn sub(self, count: u32) -> Self {
        Self(self.0.wrapping_sub(count))
    }
}

impl Sub for Seq {
    type Output = u32;

    /// The distance forward from `earlier`.
    fn sub(self, earlier: Self) -> u32 {
        self.0.wrapping_sub(earlier.0)
    }
}

/// The numbers from `start` up to, but without, `end`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    pub start: Seq,
    pub end: Seq,
}

impl Span {
    pub fn len(self) -> u32 {
        self.end - self.start
    }

    pub fn covers(self, other: Self) -> bool {
        other.start.is_between(self.start, self.end) && other.end.is_between(other.start, self.end)
    }
}
