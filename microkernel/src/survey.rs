//! [`Call::Survey`](bulkhead_abi::Call::Survey): what the page tables and the capability tables
//! hold at this moment.
//!
//! The plan only lends names to frames. Who holds a frame, and how, is read from the tables.

use core::sync::atomic::{AtomicU64, Ordering};

use bulkhead_abi::PAGE_BYTES;
use bulkhead_abi::survey::{Label, PageRights, Place, Run, SurveyEntry};
use bulkhead_plan::{Capability, Extent, Space, TaskId};

use crate::Task;

/// One call looks at this many entries to find a run, and at as many again to lengthen it.
const PROBES_PER_CALL: usize = 64;
/// As the walk's place: past the last address. No page starts there.
const FINISHED: u64 = u64::MAX;

/// What an architecture finds when it follows a space's tables for one address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Probe {
    pub found: Found,
    /// The last address for which the same entry decides.
    pub last: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Found {
    /// Also where a task's space only repeats the kernel's, which is a subject of its own.
    Nothing,
    /// `physical` is that of the address itself, also within a large page.
    Page {
        physical: u64,
        rights: PageRights,
    },
    ForeignTable,
}

/// An extent without its holders.
#[derive(Clone, Copy)]
pub struct Frames {
    physical: u64,
    bytes: u64,
    place: Place,
}

impl From<Extent<'_>> for Frames {
    fn from(Extent { physical, bytes, place, .. }: Extent<'_>) -> Self {
        Self { physical, bytes, place }
    }
}

pub struct Survey<'a> {
    /// In the order of their physical addresses.
    frames: &'a [Frames],
    probe: &'a (dyn Fn(Space, u64) -> Probe + Sync),
    /// Kept here so that the caller learns no address. One task has the capability.
    next_address: AtomicU64,
    /// Whose address that is. Followed in another space, it would tell how the two lie to each other.
    subject: AtomicU64,
}

impl<'a> Survey<'a> {
    pub fn new(frames: &'a [Frames], probe: &'a (dyn Fn(Space, u64) -> Probe + Sync)) -> Self {
        Self { frames, probe, next_address: AtomicU64::new(FINISHED), subject: AtomicU64::new(0) }
    }

    pub(crate) fn look(
        &self,
        tasks: &[Task<'_>],
        cores: u16,
        subject: u64,
        step: u64,
    ) -> SurveyEntry {
        let (space, header, capabilities) = match subject.checked_sub(1) {
            None => {
                let is_aarch64 = cfg!(target_arch = "aarch64");
                (Space::Kernel, SurveyEntry::Kernel { cores, is_aarch64 }, &[][..])
            }
            Some(index) => {
                let Some(task) = tasks.get(index as usize) else { return SurveyEntry::End };
                let (name, core) = (Label::of(task.plan.name), task.plan.core);
                let (interrupt, lines) = (task.plan.interrupt, task.plan.lines);
                let header = SurveyEntry::Task { name, core, interrupt, lines };
                (Space::Task(TaskId(index as u16)), header, task.capabilities)
            }
        };
        let Some(index) = step.checked_sub(1) else {
            self.next_address.store(0, Ordering::Relaxed);
            self.subject.store(subject, Ordering::Relaxed);
            return header;
        };
        let label = |id: TaskId| {
            tasks.get(usize::from(id.0)).map_or(Label::NONE, |task| Label::of(task.plan.name))
        };
        match capabilities.get(index as usize) {
            Some(&Capability::Signal(task)) => SurveyEntry::Signal(label(task)),
            Some(&Capability::Supervise(task)) => SurveyEntry::Supervise(label(task)),
            Some(&Capability::Ports { first, count }) => {
                SurveyEntry::Ports { first, count: count.into() }
            }
            Some(Capability::Survey) => SurveyEntry::Survey,
            None if self.subject.load(Ordering::Relaxed) != subject => SurveyEntry::End,
            None => {
                let mut address = self.next_address.load(Ordering::Relaxed);
                let sight = self.walk(space, &mut address);
                self.next_address.store(address, Ordering::Relaxed);
                sight
            }
        }
    }

    fn walk(&self, space: Space, address: &mut u64) -> SurveyEntry {
        for _ in 0..PROBES_PER_CALL {
            if *address == FINISHED {
                return SurveyEntry::End;
            }
            let probe = (self.probe)(space, *address);
            if let Some(run) = self.run_at(*address, probe) {
                let before =
                    address.checked_sub(PAGE_BYTES).map(|at| (self.probe)(space, at).found);
                let adjoins = matches!(before, Some(Found::Page { .. }));
                return SurveyEntry::Mapping(self.lengthen(Run { adjoins, ..run }, space, address));
            }
            *address = probe.last.saturating_add(1);
            if probe.found == Found::ForeignTable {
                return SurveyEntry::ForeignTable;
            }
        }
        SurveyEntry::Nothing
    }

    /// `run` starts at `address`, which is moved past the result.
    fn lengthen(&self, mut run: Run, space: Space, address: &mut u64) -> Run {
        let start = *address;
        let end = |run: &Run| start.saturating_add(u64::from(run.pages) * PAGE_BYTES);
        for _ in 0..PROBES_PER_CALL {
            let next = Some(end(&run)).filter(|&at| at != FINISHED);
            let next = next.and_then(|at| self.run_at(at, (self.probe)(space, at)));
            if !next.is_some_and(|next| run.absorb(&next)) {
                break;
            }
        }
        *address = end(&run);
        run
    }

    /// As much of the entry's memory as has one owner.
    fn run_at(&self, address: u64, probe: Probe) -> Option<Run> {
        let Found::Page { physical, rights } = probe.found else { return None };
        let index =
            self.frames.partition_point(|frames| frames.physical + frames.bytes <= physical);
        let (first, owned_bytes) = match self.frames.get(index) {
            Some(frames) if frames.physical <= physical => {
                let offset = physical - frames.physical;
                let page = frames.place.page.saturating_add((offset / PAGE_BYTES) as u32);
                (Place { page, ..frames.place }, frames.bytes - offset)
            }
            Some(next) => (Place::default(), next.physical - physical),
            None => (Place::default(), u64::MAX),
        };
        let pages = ((probe.last - address) / PAGE_BYTES + 1).min(owned_bytes / PAGE_BYTES);
        Some(Run { first, pages: pages as u32, rights, adjoins: true })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;

    use super::*;

    const LARGE_BYTES: u64 = 2 << 20;

    /// Two large pages at 1 GiB, which lead to the first 4 MiB of memory.
    fn tables(address: u64) -> Probe {
        let found = match address.checked_sub(1 << 30) {
            Some(physical) if physical < 2 * LARGE_BYTES => {
                Found::Page { physical, rights: PageRights::USER }
            }
            Some(_) => return Probe { found: Found::Nothing, last: u64::MAX },
            None => Found::Nothing,
        };
        Probe { found, last: address | (LARGE_BYTES - 1) }
    }

    #[test]
    fn a_large_page_is_told_by_the_owners_of_its_frames_in_bounded_steps() {
        let place = |name, region_pages| Place { region: Label::of(name), page: 0, region_pages };
        let frames = [
            Frames { physical: 0, bytes: 600 * PAGE_BYTES, place: place("a", 600) },
            Frames { physical: 700 * PAGE_BYTES, bytes: PAGE_BYTES, place: place("key", 1) },
        ];
        let probes = AtomicUsize::new(0);
        let probe = |_, address| {
            probes.fetch_add(1, Ordering::Relaxed);
            tables(address)
        };
        let (survey, mut address) = (Survey::new(&frames, &probe), 0);
        let mut runs = Vec::new();
        loop {
            let sight = survey.walk(Space::Kernel, &mut address);
            assert!(probes.swap(0, Ordering::Relaxed) <= 2 * PROBES_PER_CALL + 1);
            match sight {
                SurveyEntry::Mapping(run) => runs.push((run.first, run.pages, run.adjoins)),
                SurveyEntry::End => break,
                other => assert_eq!(other, SurveyEntry::Nothing),
            }
        }
        let stray = Place::default();
        let expected = [
            (place("a", 600), 600, false),
            (stray, 100, true),
            (place("key", 1), 1, true),
            (stray, 323, true),
        ];
        assert_eq!(runs, expected);
    }
}
