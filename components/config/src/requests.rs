//! What each request and each command leads to.

use alloc::string::String;
use alloc::vec::Vec;

use bulkhead_control::{Action, Answer, Body, Command, Reason, Request, Situation, digest};
use bulkhead_disk_client::Blocks;
use bulkhead_ipc::admin::AdminRequest;
use bulkhead_ipc::services::Drill;
use bulkhead_ipc::{Context, Instant, Mail, Peer, Wake};
use bulkhead_protocol_control::operator::{Exchange, MAX_ANSWER_BYTES};
use bulkhead_protocol_control::supervisor::{Order, Outcome};

use crate::dispatcher::Caller;
use crate::jobs::JobId;
use crate::{Config, status};

/// The documents that one poll takes from one shard.
const DOCUMENTS_PER_PASS: usize = 16;
/// Longer than any instance's, and short enough for an order.
const MAX_NAME_BYTES: usize = 64;
const PAGE_BYTES: usize = MAX_ANSWER_BYTES / 4;

const NOT_UNDERSTOOD: Answer = Answer::Refused(Reason::NotUnderstood);

/// `None` stands for an answer that comes later.
type Response = Result<Option<Answer>, Answer>;

impl Config {
    pub(crate) fn serve_operators(&mut self, context: &mut Context) -> Wake {
        let heard = (0..self.dispatcher.shard_count()).map(|shard| self.hear_shard(shard, context));
        let mut wake = heard.fold(Wake::OnEvent, Wake::min);
        if let Some(heard) = self.dispatcher.take_outcome(&mut context.inbox) {
            wake = Wake::Now;
            if let Some((outcome, callers)) = heard {
                self.use_outcome(outcome, callers, context);
            }
        }
        // This goes first, because all new settings wait for it.
        if let Some(instance) = self.running.next_reassigned() {
            self.dispatcher.order_if_free(Order::Reassign(instance));
        }
        self.dispatcher.place_order();
        wake
    }

    fn use_outcome(&mut self, outcome: Outcome, mut callers: Vec<Caller>, context: &Context) {
        match &outcome {
            Outcome::PowerButtonPressed => self.shutdown.begin(true, context.now),
            Outcome::Reassigned(instance) => self.running.note_restarted(*instance),
            Outcome::Status(instances) => {
                if context.now >= self.announce_at {
                    let topics = status::system_topics(instances, &mut self.counters, context.now);
                    self.announce(topics, context.now);
                }
                for caller in callers.extract_if(.., |caller| caller.wants_links) {
                    let links = status::links(self.running.settings(), instances, context.now);
                    self.dispatcher.answer(caller, &links, &context.heap);
                }
            }
            Outcome::Survey(_) | Outcome::Act(_) => {}
        }
        let answer = status::translate(outcome, self.running.fingerprint());
        callers.into_iter().for_each(|it| self.dispatcher.answer(it, &answer, &context.heap));
    }

    fn hear_shard(&mut self, shard: usize, context: &mut Context) -> Wake {
        for _ in 0..DOCUMENTS_PER_PASS {
            match self.dispatcher.receive(shard, &mut context.inbox) {
                None => return Wake::OnEvent,
                Some(Mail::Document(exchange)) => self.admit(shard, &exchange, context),
                Some(Mail::PeerRestarted) => self.jobs.forget(shard),
            }
        }
        Wake::Now
    }

    fn admit(&mut self, shard: usize, exchange: &Exchange, context: &Context) {
        let (id, request) = Request::decode(&exchange.payload);
        let caller = Caller::new(shard, id, exchange);
        let response =
            request.map_or(Err(NOT_UNDERSTOOD), |it| self.respond(it, caller, context.now));
        if let Some(answer) = response.unwrap_or_else(Some) {
            self.dispatcher.answer(caller, &answer, &context.heap);
        }
    }

    fn respond(&mut self, request: Request, mut caller: Caller, now: Instant) -> Response {
        let running = &self.running;
        Ok(Some(match request {
            Request::Status => return Ok(self.dispatcher.order(Order::Status, caller)),
            Request::Links => {
                caller.wants_links = true;
                return Ok(self.dispatcher.order(Order::Status, caller));
            }
            Request::Survey { subject } => {
                return Ok(self.dispatcher.order(Order::Survey { subject }, caller));
            }
            Request::Nonce => Answer::Nonce(self.authenticator.nonce(now)),
            Request::Command(signed) => {
                let command = self.authenticator.verify(&signed, running.settings(), now);
                return self.obey(command.map_err(Answer::Refused)?, caller, now);
            }
            Request::Situation => Answer::Situation(self.situation(now).into()),
            Request::Settings { booted: true } => Answer::Bytes(running.booted().into()),
            Request::Settings { booted: false } => Answer::Bytes(running.edition().settings.into()),
            Request::Revocations { from } => {
                let rest = running.revoked().get(from as usize..).unwrap_or_default();
                Answer::Bytes(rest[..rest.len().min(PAGE_BYTES)].into())
            }
            Request::Logs { after_ns } => Answer::Logs(self.history.after(after_ns)),
            Request::Inquiry(AdminRequest::Caller { .. }) => {
                let (core, slot) = (caller.shard as u8, caller.connection.slot);
                return self.delegate(
                    caller.id.0,
                    AdminRequest::Caller { core, slot },
                    caller,
                    now,
                );
            }
            Request::Inquiry(
                request @ (AdminRequest::Clients { .. }
                | AdminRequest::DetailedClients { .. }
                | AdminRequest::AllRejections { .. }
                | AdminRequest::StoreRejections(_)
                | AdminRequest::Usage
                | AdminRequest::Warnings
                | AdminRequest::StoredSessions { .. }
                | AdminRequest::NamedSessions(_)
                | AdminRequest::Retained { .. }
                | AdminRequest::Logins { .. }
                | AdminRequest::ChangedPasswords(_)
                | AdminRequest::Sessions { .. }
                | AdminRequest::Held(_)
                | AdminRequest::Why(_)),
            ) => return self.delegate(caller.id.0, request, caller, now),
            // These change something, or show payloads, which no rule gives the operator's role.
            Request::Inquiry(_) => Answer::Refused(Reason::NotSigned),
        }))
    }

    fn obey(
        &mut self,
        Command { id, action, .. }: Command,
        caller: Caller,
        now: Instant,
    ) -> Response {
        let (running, disk) = (&mut self.running, self.disk.as_mut());
        match action {
            Action::Restart { component } => return self.act(id.0, component, None, caller),
            Action::Drill { .. } if !running.settings().drills_enabled => {
                return Err(Answer::Refused(Reason::DrillsDisabled));
            }
            Action::Drill { component, fault } => {
                let drill = Drill::named(&fault).ok_or(NOT_UNDERSTOOD)?;
                return self.act(id.0, component, Some(drill), caller);
            }
            Action::Upload { at, bytes } => {
                return running.upload(at, &bytes).map(|()| Some(Answer::Done));
            }
            Action::AdminRequest(request) => return self.delegate(id.0, request, caller, now),
            Action::Stop { boot, .. } if boot != running.boot() => return Ok(Some(Answer::Done)),
            Action::Stop { powers_off, .. } => {
                log::info!("stopping on an operator's order");
                self.shutdown.begin(powers_off, now);
                return Ok(Some(Answer::Resetting));
            }
            Action::Apply(upload) => running.apply(upload, disk)?,
            Action::Revoke { marks, drops_wills } => running.revoke(marks, drops_wills, disk)?,
            Action::Readmit(marks) => running.readmit(marks, disk)?,
        }
        self.jobs.await_settling(caller);
        Ok(None)
    }

    fn act(
        &mut self,
        id: JobId,
        instance: String,
        drill: Option<Drill>,
        caller: Caller,
    ) -> Response {
        if instance.len() > MAX_NAME_BYTES {
            return Err(Answer::Refused(Reason::UnknownComponent));
        }
        Ok(self.dispatcher.order(Order::Act { id, instance, drill }, caller))
    }

    fn delegate(
        &mut self,
        id: JobId,
        request: AdminRequest,
        caller: Caller,
        now: Instant,
    ) -> Response {
        let recipients = self.distributor.find(|peer| is_for(&request, peer));
        if recipients.is_empty() {
            return Err(NOT_UNDERSTOOD);
        }
        Ok(self.jobs.begin((id, Some(caller)), request, recipients, now))
    }

    fn situation(&self, now: Instant) -> Situation {
        let (running, edition) = (&self.running, self.running.edition());
        Situation {
            release: env!("CARGO_PKG_VERSION").into(),
            boot: running.boot(),
            uptime_ms: now.as_millis(),
            cores: self.cores,
            lineage: edition.lineage.to_bytes(),
            allowed: digest(edition.allowed),
            revocations: running.revocations(),
            revoked: digest(running.revoked()),
            has_disk: self.disk.as_ref().is_some_and(Blocks::is_durable),
        }
    }
}

/// Of the admin requests that an operator may send.
fn is_for(request: &AdminRequest, peer: &Peer) -> bool {
    let programs: &[&str] = match *request {
        AdminRequest::Clients { core, .. }
        | AdminRequest::DetailedClients { core, .. }
        | AdminRequest::AllRejections { core }
        | AdminRequest::Caller { core, .. }
        | AdminRequest::Logins { core, .. } => {
            return peer.program == "broker" && peer.core == usize::from(core);
        }
        AdminRequest::Held(_) | AdminRequest::Kick { .. } | AdminRequest::Watch(_) => &["broker"],
        AdminRequest::Usage | AdminRequest::Warnings => &["broker", "dbworker"],
        AdminRequest::ChangedPasswords(_) => &["login"],
        AdminRequest::Why(_) => &["netstack", "tls-handshake", "broker"],
        AdminRequest::Sessions { .. }
        | AdminRequest::StoredSessions { .. }
        | AdminRequest::NamedSessions(_)
        | AdminRequest::DeleteSessions { .. }
        | AdminRequest::StoreRejections(_)
        | AdminRequest::Peek { .. }
        | AdminRequest::Retained { .. }
        | AdminRequest::DeleteRetained { .. }
        | AdminRequest::SetAside { .. }
        | AdminRequest::SendAgain { .. }
        | AdminRequest::DeleteSetAside { .. }
        | AdminRequest::Import(_)
        | AdminRequest::Purge { .. }
        | AdminRequest::Snapshot { .. }
        | AdminRequest::SnapshotPages { .. } => &["dbworker"],
        AdminRequest::Log { .. } => &["telemetry"],
        AdminRequest::BeginUpgrade | AdminRequest::Upgrade(_) | AdminRequest::Confirm(_) => {
            &["volumes"]
        }
        AdminRequest::Announce(_) | AdminRequest::Close { .. } => &[],
    };
    programs.contains(&&*peer.program)
}
