//! What takes time: admin requests, and changes that are spreading.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::time::Duration;

use bulkhead_control::{Answer, Reason};
use bulkhead_ipc::admin::AdminRequest;
use bulkhead_ipc::{Context, HeapGauge, Instant, Wake};
use bulkhead_protocol_control::operator::MAX_ANSWER_BYTES;

use crate::dispatcher::{Caller, Dispatcher};

const MAX_JOBS: usize = 8;
/// An operator's tool asks again while it waits, so a job that nobody asks about is given up.
const ABANDON_AFTER: Duration = Duration::from_secs(60);
/// The tool soon does without some answers. Those must not fill the table while the store is down.
const ABANDON_OPTIONAL_AFTER: Duration = Duration::from_secs(5);
/// The short answers of so many commands are kept for their retries.
const MAX_REMEMBERED: usize = 16;
const MAX_REMEMBERED_BYTES: usize = 512;

/// A command's id, a request's, or one of these two.
pub type JobId = [u8; 16];
pub const ANNOUNCING: JobId = [0; 16];
pub const CLOSING: JobId = [1; 16];

struct Job {
    id: JobId,
    request: AdminRequest,
    caller: Option<Caller>,
    /// The recipients that have yet to be sent it, and how many have yet to reply.
    unsent: Vec<usize>,
    unanswered: usize,
    /// `None` once they are too large together.
    findings: Option<Vec<Vec<u8>>>,
    deadline: Instant,
}

#[derive(Default)]
pub(crate) struct Jobs {
    running: Vec<Job>,
    finished: VecDeque<(JobId, Vec<Vec<u8>>)>,
    /// Those whose change is answered once it binds everybody.
    settling: VecDeque<Caller>,
}

impl Jobs {
    /// Gives an answer if there is one at once.
    pub fn begin(
        &mut self,
        (id, caller): (JobId, Option<Caller>),
        request: AdminRequest,
        recipients: Vec<usize>,
        now: Instant,
    ) -> Option<Answer> {
        let is_optional = matches!(
            request,
            AdminRequest::Warnings
                | AdminRequest::StoreRejections(_)
                | AdminRequest::NamedSessions(_)
        );
        let deadline = now + if is_optional { ABANDON_OPTIONAL_AFTER } else { ABANDON_AFTER };
        if let Some((_, findings)) = self.finished.iter().find(|(known, _)| *known == id) {
            return Some(Answer::Findings(findings.clone()));
        }
        if let Some(job) = self.running.iter_mut().find(|job| job.id == id) {
            if caller.is_some() {
                (job.caller, job.deadline) = (caller, deadline);
            }
            return None;
        }
        if caller.is_some() && self.running.len() >= MAX_JOBS {
            return Some(Answer::Refused(Reason::Busy));
        }
        let (unanswered, unsent, findings) = (recipients.len(), recipients, Some(Vec::new()));
        self.running.push(Job { id, request, caller, unsent, unanswered, findings, deadline });
        None
    }

    pub fn next_for(&mut self, recipient: usize) -> Option<(JobId, AdminRequest)> {
        let job = self.running.iter_mut().find(|job| job.unsent.contains(&recipient))?;
        job.unsent.retain(|&other| other != recipient);
        Some((job.id, job.request.clone()))
    }

    pub fn ask_again(&mut self, id: JobId, recipient: usize) {
        let job = self.running.iter_mut().find(|job| job.id == id);
        job.into_iter().for_each(|job| job.unsent.push(recipient));
    }

    pub fn note(&mut self, id: JobId, response: Vec<u8>) {
        // So all that wait together take no more of the heap than two answers.
        let held: usize = self.running.iter().map(Job::found_bytes).sum();
        let Some(job) = self.running.iter_mut().find(|job| job.id == id) else { return };
        job.unanswered = job.unanswered.saturating_sub(1);
        match &mut job.findings {
            Some(findings) if held < 2 * MAX_ANSWER_BYTES => findings.push(response),
            findings => *findings = None,
        }
    }

    pub fn await_settling(&mut self, caller: Caller) {
        self.settling.drain(..self.settling.len().saturating_sub(MAX_JOBS - 1));
        self.settling.push_back(caller);
    }

    /// A shard has restarted, so its connections' handles may name others.
    pub fn forget(&mut self, shard: usize) {
        self.settling.retain(|caller| caller.shard != shard);
        self.running.iter_mut().for_each(|job| _ = job.caller.take_if(|it| it.shard == shard));
    }

    pub fn is_running(&self, id: JobId) -> bool {
        self.running.iter().any(|job| job.id == id)
    }

    /// Answers the callers of the jobs that every recipient has replied to.
    pub fn conclude(&mut self, dispatcher: &mut Dispatcher, context: &Context) -> Wake {
        let is_over = |job: &mut Job| job.unanswered == 0 || context.now >= job.deadline;
        for job in self.running.extract_if(.., is_over).filter(|job| job.unanswered == 0) {
            let Some(caller) = job.caller else { continue };
            if let Some(findings) = job.findings.as_ref().filter(|_| job.is_worth_remembering()) {
                self.finished.drain(..self.finished.len().saturating_sub(MAX_REMEMBERED - 1));
                self.finished.push_back((job.id, findings.clone()));
            }
            let answer = job.findings.map_or(Answer::Refused(Reason::Busy), Answer::Findings);
            dispatcher.answer(caller, &answer, &context.heap);
        }
        self.running.iter().map(|job| job.deadline).min().into()
    }

    pub fn awaits_settling(&self) -> bool {
        !self.settling.is_empty()
    }

    /// Every component has adopted the latest change.
    pub fn settle(&mut self, dispatcher: &mut Dispatcher, heap: &HeapGauge) {
        for caller in self.settling.drain(..) {
            dispatcher.answer(caller, &Answer::Done, heap);
        }
    }
}

impl Job {
    /// What is asked all the time would push out the answers of commands that must act once.
    fn is_worth_remembering(&self) -> bool {
        let is_polled = matches!(self.request, AdminRequest::Watch(_) | AdminRequest::Warnings);
        !is_polled && self.found_bytes() <= MAX_REMEMBERED_BYTES
    }

    fn found_bytes(&self) -> usize {
        self.findings.iter().flatten().map(Vec::len).sum()
    }
}
