//! Requests on their way through a drive: in parts, in the order that flushes need, and in time.

use alloc::vec::Vec;
use core::time::Duration;

use bulkhead_ipc::{Instant, Report, start_over};
use bulkhead_protocol_storage::block::{BLOCK_BYTES, Status, Volume};
use bulkhead_virtio::Transport;

use crate::command::{Command, CommandStatus, Kind, MAX_ATTEMPTS, Slot, TIMEOUT};
use crate::controller::Bus;
use crate::counters::Counters;
use crate::drives::Drives;
use crate::map::Map;
use crate::scsi;

/// After this the driver restarts, which resets the device.
const GIVE_UP: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Asker {
    User(usize),
    Volumes,
    /// The driver itself, or an asker that has restarted or has had its answer.
    Nobody,
}

#[derive(Clone, Copy)]
pub struct Request {
    pub asker: Asker,
    pub id: u32,
    pub kind: Kind,
    /// An index into the drives.
    pub drive: usize,
    /// With one, `offset` is within it. The range has been checked.
    pub volume: Option<Volume>,
    pub offset: u64,
    pub bytes: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Waiting,
    AtDevice { since: Instant, bytes: u32, is_late: bool },
    Finished(Status),
}

struct Job {
    request: Request,
    serial: u64,
    stage: Stage,
    done_bytes: u64,
    attempts: u8,
}

pub struct Jobs {
    pub slots: Vec<Slot>,
    /// By slot.
    jobs: Vec<Option<Job>>,
    last_serial: u64,
    /// Those whose next flush must fail, because writes of theirs may be lost.
    let_down: Vec<Asker>,
    /// Those who have ever written.
    writers: Vec<Asker>,
    counters: Counters,
}

impl Jobs {
    pub fn new(slots: Vec<Slot>) -> Self {
        let jobs = slots.iter().map(|_| None).collect();
        let (let_down, writers, counters) = Default::default();
        Self { slots, jobs, last_serial: 0, let_down, writers, counters }
    }

    /// Nobody gets more than half of the slots.
    pub fn has_room(&self, asker: Asker) -> bool {
        let own = self.all().filter(|job| job.request.asker == asker).count();
        own < self.jobs.len() / 2 && self.jobs.iter().any(Option::is_none)
    }

    /// `data` is what a write writes. There must be room.
    pub fn add(&mut self, request: Request, data: &[u8]) {
        let index = self.place(request, Stage::Waiting);
        self.slots[index].memory().copy_in(0, data);
        if request.kind == Kind::Write && !self.writers.contains(&request.asker) {
            self.writers.push(request.asker);
        }
    }

    /// Answers a request without carrying it out. There must be room.
    pub fn refuse(&mut self, asker: Asker, id: u32) {
        let request =
            Request { asker, id, kind: Kind::Discard, drive: 0, volume: None, offset: 0, bytes: 0 };
        self.place(request, Stage::Finished(Status::OutOfRange));
    }

    fn place(&mut self, request: Request, stage: Stage) -> usize {
        let index = self.jobs.iter().position(Option::is_none).expect("there is room");
        self.last_serial += 1;
        let serial = self.last_serial;
        self.jobs[index] = Some(Job { request, serial, stage, done_bytes: 0, attempts: 0 });
        index
    }

    /// Drops what has not begun, and says whether the device has nothing of this asker's left.
    pub fn withdraw(&mut self, asker: Asker) -> bool {
        for job in &mut self.jobs {
            job.take_if(|it| {
                it.request.asker == asker && !matches!(it.stage, Stage::AtDevice { .. })
            });
        }
        self.all().all(|job| job.request.asker != asker)
    }

    pub fn is_unused(&self) -> bool {
        self.last_serial == 0
    }

    pub fn count(&self) -> usize {
        self.all().count()
    }

    pub fn is_measuring(&self) -> bool {
        self.all().any(|job| job.request.kind == Kind::Measure)
    }

    /// Offers each of the asker's answers to `send`, with the data of a read, until it says no.
    pub fn answer(
        &mut self,
        asker: Asker,
        scratch: &mut [u8],
        mut send: impl FnMut(u32, Status, &[u8]) -> bool,
    ) {
        for (entry, slot) in self.jobs.iter_mut().zip(&self.slots) {
            let Some(job) = entry.as_mut().filter(|job| job.request.asker == asker) else {
                continue;
            };
            let status = match job.stage {
                Stage::Finished(status) => status,
                Stage::AtDevice { is_late: true, .. } => Status::Failed,
                Stage::Waiting | Stage::AtDevice { .. } => continue,
            };
            let has_data = (job.request.kind, status) == (Kind::Read, Status::Done);
            let data = &mut scratch[..if has_data { job.request.bytes as usize } else { 0 }];
            slot.memory().copy_out(0, data);
            if !send(job.request.id, status, data) {
                return;
            }
            job.request.asker = Asker::Nobody;
            entry.take_if(|job| matches!(job.stage, Stage::Finished(_)));
        }
    }

    /// Takes what the devices have finished, and notes what is late.
    pub fn collect<T: Transport>(&mut self, drives: &mut Drives<T>, now: Instant) {
        for controller in drives.controllers.iter_mut().flatten() {
            while let Some(token) = controller.complete() {
                let (index, slot) = (usize::from(token), &self.slots[usize::from(token)]);
                let request = self.job(index).request;
                let verdict = controller.verdict(slot, request.kind);
                let verdict = drives.all[request.drive].judge(request.kind, verdict);
                if (request.kind, verdict, self.counters.errors)
                    == (Kind::Flush, CommandStatus::Unsupported, 0)
                {
                    let id = drives.all[request.drive].id;
                    log::error!(
                        "{id} refuses to flush its write cache; turn that cache off, and reboot"
                    );
                }
                if let (Kind::Measure, CommandStatus::Done, Some((bytes, _))) =
                    (request.kind, verdict, scsi::capacity(slot))
                {
                    drives.all[request.drive].bytes = bytes;
                }
                self.on_completion(index, verdict);
            }
        }
        for index in 0..self.jobs.len() {
            let Some(Job { stage: Stage::AtDevice { since, is_late, .. }, request, .. }) =
                &mut self.jobs[index]
            else {
                continue;
            };
            if now >= *since + GIVE_UP {
                start_over!("the disk has stopped answering");
            }
            if now >= *since + TIMEOUT && !core::mem::replace(is_late, true) {
                let request = *request;
                self.counters.timeouts += 1;
                self.note_failure(request);
            }
        }
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        let deadlines = self.all().filter_map(|job| match job.stage {
            Stage::AtDevice { since, is_late, .. } => {
                Some(since + if is_late { GIVE_UP } else { TIMEOUT })
            }
            Stage::Waiting | Stage::Finished(_) => None,
        });
        deadlines.min()
    }

    fn on_completion(&mut self, index: usize, verdict: CommandStatus) {
        let job = self.jobs[index].as_mut().expect("the slot has a job");
        let Stage::AtDevice { bytes, is_late, .. } = job.stage else { unreachable!() };
        job.attempts += 1;
        match verdict {
            CommandStatus::Done if !is_late => self.advance(index, bytes),
            CommandStatus::Again if !is_late && job.attempts < MAX_ATTEMPTS => {
                job.stage = Stage::Waiting
            }
            CommandStatus::Done
            | CommandStatus::Failed
            | CommandStatus::Again
            | CommandStatus::Absent
            | CommandStatus::Unsupported => self.finish(index, Status::Failed),
        }
    }

    fn advance(&mut self, index: usize, bytes: u32) {
        let job = self.jobs[index].as_mut().expect("the slot has a job");
        (job.done_bytes, job.attempts, job.stage) =
            (job.done_bytes + u64::from(bytes), 0, Stage::Waiting);
        match job.request.kind {
            Kind::Read => self.counters.read_bytes += u64::from(bytes),
            Kind::Write => self.counters.written_bytes += u64::from(bytes),
            Kind::Discard => self.counters.discarded_bytes += u64::from(bytes),
            Kind::Flush => self.counters.flushes += 1,
            Kind::Measure => {}
        }
        if job.done_bytes == job.request.bytes {
            self.finish(index, Status::Done);
        }
    }

    fn finish(&mut self, index: usize, mut status: Status) {
        let request = self.job(index).request;
        if status == Status::Failed {
            self.counters.errors += 1;
            self.note_failure(request);
        }
        if request.kind == Kind::Flush
            && self.let_down.extract_if(.., |asker| *asker == request.asker).count() > 0
        {
            status = Status::Failed;
        }
        self.jobs[index].as_mut().expect("the slot has a job").stage = Stage::Finished(status);
        self.jobs[index].take_if(|job| job.request.asker == Asker::Nobody);
    }

    /// A drive reports lost writes to one flush only, whoever wrote them.
    fn note_failure(&mut self, request: Request) {
        let is_flushing = self
            .all()
            .any(|job| (job.request.asker, job.request.kind) == (request.asker, Kind::Flush));
        let affected = self.writers.iter().filter(|&&writer| match request.kind {
            Kind::Flush => writer != request.asker,
            Kind::Write => writer == request.asker && is_flushing,
            Kind::Read | Kind::Discard | Kind::Measure => false,
        });
        self.let_down.extend(affected.filter(|it| !self.let_down.contains(it)).collect::<Vec<_>>());
    }

    /// Hands to the devices whatever may begin.
    pub fn dispatch<T: Transport>(
        &mut self,
        drives: &mut Drives<T>,
        map: Option<&Map>,
        now: Instant,
    ) {
        let mut waiting: Vec<_> =
            (0..self.jobs.len()).filter(|&index| self.is_waiting(index)).collect();
        waiting.sort_unstable_by_key(|&index| self.job(index).serial);
        for index in waiting {
            while self.is_waiting(index) && self.step(index, drives, map, now) {}
        }
        drives.controllers.iter_mut().flatten().for_each(|controller| controller.publish());
    }

    /// Begins the job's next part, and says whether it could.
    fn step<T: Transport>(
        &mut self,
        index: usize,
        drives: &mut Drives<T>,
        map: Option<&Map>,
        now: Instant,
    ) -> bool {
        let &Job { request, serial, done_bytes, .. } = self.job(index);
        let drive = drives.all[request.drive];
        if self.all().any(|job| {
            job.request.drive == request.drive
                && matches!(job.stage, Stage::AtDevice { is_late: true, .. })
        }) {
            self.finish(index, Status::Failed);
            return true;
        }
        let is_earlier_write = |job: &Job| {
            (job.request.asker, job.request.kind) == (request.asker, Kind::Write)
                && job.serial < serial
                && !matches!(job.stage, Stage::Finished(_))
        };
        if request.kind == Kind::Flush && self.all().any(is_earlier_write) {
            return false;
        }
        let max_bytes = match request.kind {
            Kind::Discard => drive.max_discard_bytes / BLOCK_BYTES as u32 * BLOCK_BYTES as u32,
            Kind::Flush if !drive.needs_flushes => 0,
            Kind::Read | Kind::Write | Kind::Flush | Kind::Measure => u32::MAX,
        };
        if max_bytes == 0 {
            self.finish(index, Status::Done);
            return true;
        }

        let (at, left) = (request.offset + done_bytes, request.bytes - done_bytes);
        let (offset, in_run) = match request.volume.zip(map) {
            Some((volume, map)) => map.locate(volume, at).expect("volumes never shrink"),
            None => (at, left),
        };
        let bytes = left.min(in_run).min(max_bytes.into()) as u32;
        let command = Command { kind: request.kind, offset, bytes, data_at: done_bytes as usize };
        match drives.controller(request.drive) {
            None => {
                drives.run_in_memory(&self.slots[index], command);
                self.advance(index, bytes);
            }
            Some(controller) if request.kind == Kind::Measure && controller.bus == Bus::Blk => {
                drives.all[request.drive].bytes = controller.capacity().unwrap_or(drive.bytes);
                self.advance(index, 0);
            }
            Some(controller) if controller.has_room() => {
                controller.submit(index as u16, &self.slots[index], &drive, command);
                self.jobs[index].as_mut().expect("the slot has a job").stage =
                    Stage::AtDevice { since: now, bytes, is_late: false };
            }
            Some(_) => return false,
        }
        true
    }

    fn all(&self) -> impl Iterator<Item = &Job> {
        self.jobs.iter().flatten()
    }

    fn job(&self, index: usize) -> &Job {
        self.jobs[index].as_ref().expect("the slot has a job")
    }

    fn is_waiting(&self, index: usize) -> bool {
        self.jobs[index].as_ref().is_some_and(|job| job.stage == Stage::Waiting)
    }

    pub fn report(&self, report: &mut Report) {
        self.counters.report(report);
    }
}
