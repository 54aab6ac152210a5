//! Sizes and spans of time for people, the same in the log and in the command's output.

use core::fmt;

#[derive(Clone, Copy)]
pub struct Bytes(pub u64);

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)];
        match units.into_iter().find(|&(_, size)| self.0 >= size) {
            Some((unit, size)) => {
                write!(f, "{}.{} {unit}", self.0 / size, self.0 % size * 10 / size)
            }
            None => write!(f, "{} B", self.0),
        }
    }
}

/// In the largest unit of which it has two.
#[derive(Clone, Copy)]
pub struct Seconds(pub u64);

impl fmt::Display for Seconds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [("days", 86_400), ("h", 3600), ("min", 60)];
        let (unit, size) =
            units.into_iter().find(|(_, size)| self.0 >= 2 * size).unwrap_or(("s", 1));
        write!(f, "{} {unit}", self.0 / size)
    }
}
