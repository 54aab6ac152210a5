//! Which of one publisher's messages have reached one subscriber, or one group.

use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrival {
    /// It follows all that came before, and so many were left out between.
    Next {
        skipped: u64,
    },
    /// It is one of those.
    Late,
    Repeated,
}

#[derive(Clone, Default)]
pub struct Tally {
    next: u64,
    /// The starts and the ends of the runs that were left out.
    gaps: BTreeMap<u64, u64>,
}

impl Tally {
    pub fn count(&mut self, number: u64) -> Arrival {
        if let Some(skipped) = number.checked_sub(self.next) {
            self.gaps.extend((skipped > 0).then_some((self.next, number)));
            self.next = number + 1;
            return Arrival::Next { skipped };
        }
        let gap = self.gaps.range(..=number).next_back().filter(|(_, end)| number < **end);
        let Some((&start, &end)) = gap else { return Arrival::Repeated };
        self.gaps.remove(&start);
        self.gaps.extend([(start, number), (number + 1, end)].into_iter().filter(|it| it.0 < it.1));
        Arrival::Late
    }
}

#[cfg(test)]
mod tests {
    use super::Arrival::*;
    use super::*;

    #[test]
    fn each_number_counts_once_in_any_order() {
        let mut tally = Tally::default();
        let arrivals = [0, 4, 2, 2, 4, 1, 3, 3, 5].map(|number| tally.count(number));
        let (next, jump) = (Next { skipped: 0 }, Next { skipped: 3 });
        assert_eq!(arrivals, [next, jump, Late, Repeated, Repeated, Late, Late, Repeated, next]);
        assert!(tally.gaps.is_empty());
    }
}
