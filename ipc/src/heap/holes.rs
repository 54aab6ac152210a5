//! Which granules are free: a bit for each, and a binary tree over the bitmap's words that leads to
//! the first hole of a given size. So no search takes longer as the heap fills or fragments.

use core::ops::Range;

const WORD_BITS: usize = u64::BITS as usize;
/// A page is this many granules, and starts at a multiple of it.
pub const PAGE_GRANULES: usize = 4;

/// The runs of free granules in one subtree. All zeros say that it has none.
#[derive(Clone, Copy, Default, PartialEq)]
#[repr(C)]
pub struct Runs {
    leading: u32,
    trailing: u32,
    longest: u32,
    free_pages: u32,
}

impl Runs {
    fn of_word(free: u64) -> Self {
        let (mut rest, mut longest) = (free, 0);
        while rest != 0 {
            rest >>= rest.trailing_zeros();
            let run = rest.trailing_ones();
            longest = longest.max(run);
            rest = rest.unbounded_shr(run);
        }
        Self {
            leading: free.trailing_ones(),
            trailing: free.leading_ones(),
            longest,
            free_pages: page_starts(free).count_ones(),
        }
    }

    /// Of two neighbours, with `half` granules each.
    fn joined(left: Self, right: Self, half: u32) -> Self {
        Self {
            leading: if left.leading == half { half + right.leading } else { left.leading },
            trailing: if right.trailing == half { half + left.trailing } else { right.trailing },
            longest: left.longest.max(right.longest).max(left.trailing + right.leading),
            free_pages: left.free_pages + right.free_pages,
        }
    }
}

/// The first bit of each free page in the word.
fn page_starts(free: u64) -> u64 {
    let pairs = free & (free >> 1);
    pairs & (pairs >> 2) & 0x1111_1111_1111_1111
}

/// The first bit of each run of `count` free granules that lies within the word.
fn run_starts(free: u64, count: usize) -> u64 {
    let (mut starts, mut length) = (free, 1);
    while length < count {
        let step = length.min(count - length);
        starts &= starts >> step;
        length += step;
    }
    starts
}

pub struct Holes<'a> {
    /// A bit for each free granule.
    words: &'a mut [u64],
    /// Node 1 is the root, and node N has the children 2N and 2N + 1. The second half are the words'.
    tree: &'a mut [Runs],
}

impl<'a> Holes<'a> {
    /// How many words and nodes that many granules need.
    pub fn lengths_for(granules: usize) -> (usize, usize) {
        let words = granules.div_ceil(WORD_BITS);
        (words, 2 * words.next_power_of_two())
    }

    /// Both are zeros, of [`Self::lengths_for`]. Nothing is free yet.
    pub const fn new(words: &'a mut [u64], tree: &'a mut [Runs]) -> Self {
        Self { words, tree }
    }

    pub fn longest(&self) -> usize {
        self.tree.get(1).map_or(0, |root| root.longest as usize)
    }

    /// Where the first run of `count` free granules starts.
    pub fn first_run(&self, count: usize) -> Option<usize> {
        if count == 0 || count > self.longest() {
            return None;
        }
        let leaves = self.tree.len() / 2;
        let (mut node, mut start, mut half) = (1, 0, leaves * WORD_BITS / 2);
        while node < leaves {
            let (left, right) = (self.tree[2 * node], self.tree[2 * node + 1]);
            if left.longest as usize >= count {
                node *= 2;
            } else if (left.trailing + right.leading) as usize >= count {
                return Some(start + half - left.trailing as usize);
            } else {
                (node, start) = (2 * node + 1, start + half);
            }
            half /= 2;
        }
        Some(start + run_starts(self.words[node - leaves], count).trailing_zeros() as usize)
    }

    /// Where the first free page starts.
    pub fn first_page(&self) -> Option<usize> {
        if self.tree.get(1)?.free_pages == 0 {
            return None;
        }
        let (leaves, mut node) = (self.tree.len() / 2, 1);
        while node < leaves {
            node = 2 * node + usize::from(self.tree[2 * node].free_pages == 0);
        }
        let word = node - leaves;
        Some(word * WORD_BITS + page_starts(self.words[word]).trailing_zeros() as usize)
    }

    /// Says whether all of them were in the other state. If not, the record is no longer of use.
    #[must_use]
    pub fn mark(&mut self, Range { start, end }: Range<usize>, is_free: bool) -> bool {
        let (leaves, mut at) = (self.tree.len() / 2, start);
        while at < end {
            let count = (end - at).min(WORD_BITS - at % WORD_BITS);
            let bits = u64::MAX >> (WORD_BITS - count) << (at % WORD_BITS);
            let word = &mut self.words[at / WORD_BITS];
            if *word & bits != if is_free { 0 } else { bits } {
                return false;
            }
            *word ^= bits;
            self.tree[leaves + at / WORD_BITS] = Runs::of_word(*word);
            at += count;
        }
        let (mut first, mut last) = (leaves + start / WORD_BITS, leaves + (end - 1) / WORD_BITS);
        let mut half = WORD_BITS as u32;
        while first > 1 {
            (first, last) = (first / 2, last / 2);
            for node in first..last + 1 {
                self.tree[node] = Runs::joined(self.tree[2 * node], self.tree[2 * node + 1], half);
            }
            half *= 2;
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use rand_chacha::ChaCha8Rng;
    use rand_chacha::rand_core::{RngCore, SeedableRng};

    use super::*;

    #[test]
    fn the_tree_finds_what_a_search_of_every_granule_finds() {
        let mut chance = ChaCha8Rng::seed_from_u64(1);
        let mut below = |bound: usize| chance.next_u32() as usize % bound;
        for granules in [4, 64, 100, 700] {
            let (words, nodes) = Holes::lengths_for(granules);
            let (mut words, mut tree) = (vec![0; words], vec![Runs::default(); nodes]);
            let (mut holes, mut is_free) =
                (Holes::new(&mut words, &mut tree), vec![false; granules]);
            for _ in 0..2000 {
                let (start, longest) = (below(granules), [3, 9, 200][below(3)]);
                let same = is_free[start..].iter().take_while(|&&it| it == is_free[start]).count();
                let (run, frees) = (start..start + 1 + below(same.min(longest)), !is_free[start]);
                assert!(holes.mark(run.clone(), frees));
                is_free[run].fill(frees);

                let count = 1 + below(longest);
                let first_run = is_free.windows(count).position(|run| !run.contains(&false));
                assert_eq!(holes.first_run(count), first_run);
                let page = is_free.chunks(PAGE_GRANULES).position(|page| !page.contains(&false));
                assert_eq!(holes.first_page(), page.map(|page| page * PAGE_GRANULES));
            }
        }
    }
}
