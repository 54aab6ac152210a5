//! Checks passwords for the broker shards, which so spend no time on a flood of logins.
//!
//! It alone holds the hashes, and runs when nothing else on its core has work. It trusts a shard
//! for a client's address, and for nothing else.

#![cfg_attr(not(test), no_std)]

extern crate alloc;

mod counters;
mod guard;
mod hasher;
mod users;
mod withdrawals;

use alloc::borrow::Cow;
use alloc::collections::BTreeMap;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::time::Duration;

use bulkhead_control::{Holder, SealKey};
use bulkhead_crypto_runtime as _;
use bulkhead_ipc::admin::{AdminRequest, AdminResponse};
use bulkhead_ipc::services::settings::Attachment;
use bulkhead_ipc::{
    AdminProgress, Arrival, BufferedChannel, Component, Context, Delivery, Instant, Refusal,
    Report, WORK_PER_PASS, Wake, Wiring,
};
use bulkhead_protocol_mqtt::login::{FromLogin, ToLogin, Verdict};
use bulkhead_protocol_mqtt::shard::ConnectionId;
use bulkhead_settings::MAX_PASSWORD_BYTES;
use zeroize::Zeroizing;

use counters::{Counters, Readings};
use guard::{Guard, Suspect};
use hasher::Hasher;
use users::Users;
use withdrawals::Announced;

const MAX_WAITING: usize = 1024;
/// An attempt is answered by then, within the time that a shard gives a CONNECT.
const PATIENCE: Duration = Duration::from_secs(8);
/// A check cannot be interrupted, and Argon2id takes long. So others go ahead of it, but only so many.
const QUICK_CHECKS_PER_SLOW: u32 = 16;
/// Those that have waited through one slow check go ahead of the next, unless that has only so long left.
const SLOW_CHECK_MARGIN: Duration = Duration::from_secs(4);

struct Attempt {
    shard: usize,
    connection: ConnectionId,
    suspect: Suspect,
    name: Vec<u8>,
    password: Zeroizing<Vec<u8>>,
    deadline: Instant,
    is_slow: bool,
    /// A slow check was made while it waited.
    was_held_up: bool,
}

pub struct Logins {
    shards: Vec<BufferedChannel<FromLogin, ToLogin>>,
    in_image: &'static [u8],
    seal: Option<SealKey>,
    users: Users,
    announced: Announced,
    guard: Guard,
    /// Oldest first.
    waiting: Vec<Attempt>,
    /// The checks that have gone ahead of a slow one that waits.
    quick_checks: u32,
    /// The last poll has made a slow check, during which nothing was heard.
    was_slow: bool,
    /// By verdict.
    counters: Counters,
}

impl Component for Logins {
    type Settings = ();

    fn start(wiring: &mut Wiring, (): (), context: &mut Context) -> Result<Self, Refusal> {
        let links = wiring.links("logins").into_iter();
        let extra_heap = wiring.blob("login-heap").and_then(|bytes| bytes.try_into().ok());
        let hasher = Hasher::new(extra_heap.map_or(0, u32::from_le_bytes));
        let hasher = hasher.ok_or_else(|| Refusal::new("the heap has no room for Argon2id"))?;
        let mut logins = Self {
            shards: links.map(|(_, link)| BufferedChannel::new(link, &context.heap)).collect(),
            in_image: wiring.blob("passwords").unwrap_or_default(),
            seal: SealKey::from_secret(wiring.blob(Holder::Login.secret())),
            users: Users::none(context.random.bytes(), hasher),
            announced: Announced::new(wiring.hardware.kept.take()),
            guard: Guard::new(0, context.random.bytes()),
            waiting: Vec::with_capacity(MAX_WAITING + 1),
            quick_checks: 0,
            was_slow: false,
            counters: Counters::default(),
        };
        logins.reconfigure((), core::mem::take(&mut wiring.delivery), context)?;
        Ok(logins)
    }

    fn reconfigure(
        &mut self,
        (): (),
        mut delivery: Delivery,
        context: &mut Context,
    ) -> Result<(), Refusal> {
        let before =
            if self.users.count() == 0 { self.announced.traces() } else { self.users.traces() };
        let replaced = self.users.replace(|| match delivery.take(Attachment::Sealed) {
            None => Some(Cow::Borrowed(self.in_image)),
            Some(pieces) => {
                let mut sealed = pieces.concat();
                drop(pieces);
                Some(self.seal?.open(&mut sealed, &[])?.to_vec().into())
            }
        });
        replaced.ok_or_else(|| Refusal::new("the passwords are damaged"))?;
        let after = self.users.traces();
        let withdrawn = Rc::new(withdrawals::between(&before, &after));
        self.guard.forget_regulars(self.users.count());
        for attempt in &mut self.waiting {
            attempt.suspect.user = self.users.find(&attempt.name);
            attempt.is_slow = self.users.needs_argon2(attempt.suspect.user, attempt.suspect.name);
        }
        if let count @ 1.. = self.users.count_too_large() {
            log::error!("{count} user(s) cannot log in: their Argon2id hashes need a new image");
        }
        if !withdrawn.is_empty() {
            self.shards.iter_mut().for_each(|it| it.send(FromLogin::Withdrawn, Some(&withdrawn)));
            self.announced.postpone(context.now);
        } else if self.announced.due.is_none() {
            self.announced.record(&after);
        }
        Ok(())
    }

    fn handle_admin(&mut self, request: &mut AdminRequest, _: &mut Context) -> AdminProgress {
        let AdminRequest::ChangedPasswords(asked) = request else {
            return AdminProgress::failed("login has no such admin request");
        };
        let present = self.users.traces();
        let changed = (0..).zip(&*asked).filter(|(_, it)| present.binary_search(it).is_err());
        AdminProgress::Done(AdminResponse::ChangedPasswords(
            changed.map(|(index, _)| index).collect(),
        ))
    }

    fn has_adopted_settings(&self) -> bool {
        self.shards.iter().all(|shard| shard.backlog_bytes() == 0)
    }

    fn poll(&mut self, context: &mut Context) -> Wake {
        let now = context.now;
        let mut has_more = false;
        for shard in 0..self.shards.len() {
            has_more |= self.listen(shard, context);
        }
        if core::mem::take(&mut self.was_slow) {
            self.waiting.iter_mut().for_each(|attempt| attempt.was_held_up = true);
        }
        while self.waiting.first().is_some_and(|attempt| attempt.deadline <= now) {
            self.answer(0, Verdict::Throttled);
        }
        if self.announced.due.is_some() && !self.has_adopted_settings() {
            self.announced.postpone(now);
        } else if self.announced.due.is_some_and(|due| due <= now) {
            self.announced.record(&self.users.traces());
        }
        // A check is slow, so a poll makes one. Among equals, the oldest is next.
        let open = self.waiting.iter().enumerate().rev();
        let open = open.filter(|(_, attempt)| self.guard.opens_at(&attempt.suspect) <= now);
        let has_slow = open.clone().any(|(_, attempt)| attempt.is_slow);
        let is_urgent =
            open.clone().any(|(_, it)| it.is_slow && it.deadline <= now + SLOW_CHECK_MARGIN);
        let is_slow_due = self.quick_checks >= QUICK_CHECKS_PER_SLOW
            && (is_urgent || !open.clone().any(|(_, it)| it.was_held_up && !it.is_slow));
        let rank = |it: &Attempt| (it.is_slow == is_slow_due, self.guard.rank(&it.suspect));
        if let Some((place, attempt)) = open.max_by_key(|(_, attempt)| rank(attempt)) {
            self.quick_checks =
                if has_slow && !attempt.is_slow { self.quick_checks + 1 } else { 0 };
            self.was_slow = attempt.is_slow;
            let suspect = attempt.suspect;
            let is_right = self.users.verify(suspect.user, suspect.name, &attempt.password);
            self.guard.note(&suspect, is_right, now);
            self.answer(place, if is_right { Verdict::Right } else { Verdict::Wrong });
        }
        let next = |attempt: &Attempt| self.guard.opens_at(&attempt.suspect).min(attempt.deadline);
        if has_more || self.was_slow {
            Wake::Now
        } else {
            self.waiting.iter().map(next).chain(self.announced.due).min().into()
        }
    }

    fn report(&self, report: &mut Report) {
        Readings { users: self.users.count() as u64, waiting: self.waiting.len() as u64 }
            .report(report);
        self.counters.report(report);
    }
}

impl Logins {
    /// Says whether more may have come.
    fn listen(&mut self, shard: usize, context: &mut Context) -> bool {
        for _ in 0..WORK_PER_PASS {
            let channel = &mut self.shards[shard];
            channel.flush();
            if channel.backlog_bytes() > 0 && !channel.peer_has_restarted() {
                return false;
            }
            match channel.receive(&mut context.inbox) {
                None => return false,
                Some(Arrival::PeerRestarted) => {
                    self.waiting.retain(|attempt| attempt.shard != shard)
                }
                Some(Arrival::Piece) => channel.reject_peer(),
                Some(Arrival::Message(
                    ToLogin::Check { connection, peer, client, user_bytes },
                    tail,
                )) => {
                    let parts = tail.bytes().split_at_checked(user_bytes.into());
                    let Some((name, password)) =
                        parts.filter(|it| it.1.len() <= MAX_PASSWORD_BYTES)
                    else {
                        channel.reject_peer();
                        continue;
                    };
                    let suspect =
                        self.guard.suspect(self.users.find(name), name, peer.source(), client);
                    let is_slow = self.is_slow(&suspect, password);
                    let (password, deadline) = (password.to_vec().into(), context.now + PATIENCE);
                    let name = name.into();
                    self.waiting.push(Attempt {
                        shard,
                        connection,
                        suspect,
                        name,
                        password,
                        deadline,
                        is_slow,
                        was_held_up: false,
                    });
                    self.make_room();
                }
            }
        }
        true
    }

    /// A password that is remembered is quick, unless a guess at it waits. Else a guesser could send
    /// many at once, and have the right one answered before any wrong one is counted.
    fn is_slow(&self, suspect: &Suspect, password: &[u8]) -> bool {
        let is_guess = |it: &Attempt| it.is_slow && it.suspect.name == suspect.name;
        self.users.needs_argon2(suspect.user, suspect.name)
            && (self.waiting.iter().any(is_guess) || !self.users.remembers(suspect.user, password))
    }

    /// The source with the most attempts gives up its newest, and a regular's only as its last.
    fn make_room(&mut self) {
        if self.waiting.len() <= MAX_WAITING {
            return;
        }
        let mut counts = BTreeMap::<u64, usize>::new();
        self.waiting.iter().for_each(|it| *counts.entry(it.suspect.source).or_default() += 1);
        let weight = |it: &Attempt| (!self.guard.rank(&it.suspect).0, counts[&it.suspect.source]);
        let heaviest = self.waiting.iter().enumerate().max_by_key(|(_, attempt)| weight(attempt));
        self.answer(heaviest.map_or(0, |(place, _)| place), Verdict::Throttled);
    }

    fn answer(&mut self, place: usize, verdict: Verdict) {
        let Attempt { shard, connection, .. } = self.waiting.remove(place);
        match verdict {
            Verdict::Right => self.counters.right_passwords += 1,
            Verdict::Wrong => self.counters.wrong_passwords += 1,
            Verdict::Throttled => self.counters.throttled += 1,
        }
        self.shards[shard].send(FromLogin::Checked { connection, verdict }, None);
    }
}
