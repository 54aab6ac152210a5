//! A component together with the service channels that every component uses in the same way.

use alloc::boxed::Box;
use core::time::Duration;

use crate::services::{Drill, Entropy, Notice, Query, Silence, WallTime};
use crate::settings_client::SettingsClient;
use crate::{
    Channel, Component, Context, Discontinuity, Event, Mail, Mailbox, Refusal, Report,
    WORK_PER_PASS, Wake, Wiring,
};

enum Phase<C> {
    /// For a seed, the time or the settings.
    Waiting(Box<Wiring>),
    Started {
        component: C,
        /// What it has told the supervisor.
        has_refused: bool,
        is_ready: bool,
    },
    Refused,
}

pub struct Instance<C: Component> {
    phase: Phase<C>,
    supervision: Option<Mailbox<Notice, Query>>,
    entropy: Option<Channel<Silence, Entropy>>,
    clock: Option<Channel<Silence, WallTime>>,
    settings: Option<SettingsClient>,
    knows_wall_time: bool,
    drill: Option<(Drill, u64)>,
}

impl<C: Component> Instance<C> {
    pub fn new(mut wiring: Wiring) -> Self {
        // A program that provides a service has the other ends, under the same name.
        let mut service = |name: &str, provider: &str| wiring.link_to(name, provider);
        Self {
            supervision: service("supervision", "supervisor").map(|link| Mailbox::new(link, 32)),
            entropy: service("entropy", "entropy").map(Channel::new),
            clock: service("clock", "clock").map(Channel::new),
            settings: service("settings", "config").map(SettingsClient::new),
            knows_wall_time: false,
            drill: None,
            phase: Phase::Waiting(Box::new(wiring)),
        }
    }

    pub fn poll(&mut self, context: &mut Context) -> Wake {
        let services = self.take_seeds(context).min(self.take_wall_time(context));
        self.try_to_start(context);
        let mut wake = Wake::OnEvent;
        if let Phase::Started { component, has_refused, is_ready } = &mut self.phase {
            wake = poll_with(component, self.settings.as_mut(), context);
            match (!*is_ready).then(|| component.refusal()) {
                Some(Some(Refusal(reason))) if !*has_refused => {
                    *has_refused = true;
                    self.notify(&Notice::Refusing(reason));
                }
                Some(None) if component.is_ready() => {
                    *is_ready = true;
                    self.notify(&Notice::Ready);
                }
                _ => {}
            }
        }
        let settings_client =
            self.settings.as_ref().map_or(Wake::OnEvent, |settings_client| settings_client.wake);
        wake.min(settings_client).min(services).min(self.answer_supervisor(context))
    }

    fn take_seeds(&mut self, context: &mut Context) -> Wake {
        let Some(channel) = &mut self.entropy else { return Wake::OnEvent };
        context.discontinuity = None;
        for _ in 0..WORK_PER_PASS {
            let (bytes, discontinuity) = match channel.receive(&mut context.inbox) {
                Some(Event::Message(message, _)) => match message {
                    Entropy::Seed { bytes } => (bytes, None),
                    Entropy::AfterClockJump { bytes } => (bytes, Some(Discontinuity::ClockJump)),
                    Entropy::ForNewGeneration { bytes } => {
                        (bytes, Some(Discontinuity::NewGeneration))
                    }
                },
                Some(Event::PeerRestarted) => continue,
                None => return Wake::OnEvent,
            };
            context.random.reseed(bytes);
            context.discontinuity = context.discontinuity.max(discontinuity);
        }
        Wake::Now
    }

    fn take_wall_time(&mut self, context: &mut Context) -> Wake {
        let Some(channel) = &mut self.clock else { return Wake::OnEvent };
        for _ in 0..WORK_PER_PASS {
            match channel.receive(&mut context.inbox) {
                Some(Event::Message(WallTime::Is { unix_nanos_at_zero }, _)) => {
                    context.unix_time_at_zero = Duration::from_nanos(unix_nanos_at_zero);
                    self.knows_wall_time = true;
                }
                Some(Event::PeerRestarted) => {}
                None => return Wake::OnEvent,
            }
        }
        Wake::Now
    }

    fn try_to_start(&mut self, context: &mut Context) {
        self.settings.iter_mut().for_each(|settings_client| settings_client.wake = Wake::OnEvent);
        let Phase::Waiting(wiring) = &mut self.phase else { return };
        let lacks_seed = self.entropy.is_some() && !context.random.is_seeded();
        if lacks_seed || (self.clock.is_some() && !self.knows_wall_time) {
            return;
        }
        let settings = match &mut self.settings {
            // No bytes are the postcard form of `()`, and of no real settings.
            None => postcard::from_bytes(&[]).map_err(|_| Refusal::new("no settings channel")),
            Some(settings_client) => {
                let Some(delivered) = settings_client.receive(context) else { return };
                delivered.map(|(settings, delivery)| {
                    wiring.delivery = delivery;
                    settings
                })
            }
        };
        match settings.and_then(|settings| C::start(wiring, settings, context)) {
            Ok(component) => {
                self.phase = Phase::Started { component, has_refused: false, is_ready: false }
            }
            Err(Refusal(reason)) => {
                self.phase = Phase::Refused;
                self.notify(&Notice::Refusing(reason));
            }
        }
    }

    fn answer_supervisor(&mut self, context: &mut Context) -> Wake {
        let mail = self.supervision.as_mut().and_then(|inbox| inbox.receive(&mut context.inbox));
        let Some(mail) = mail else { return Wake::OnEvent };
        if let Mail::Document(Query::Drill { drill, foreign_address }) = mail {
            self.drill = Some((drill, foreign_address));
        } else if mail == Mail::Document(Query::Report) {
            let heap_used_bytes = context.heap.usage().used_bytes as u64;
            let mut report = Report { heap_used_bytes, ..Report::default() };
            if let Phase::Started { component, .. } = &self.phase {
                component.report(&mut report);
            }
            self.notify(&Notice::Report(report));
        }
        Wake::Now
    }

    /// The component, once it has started.
    pub fn component(&mut self) -> Option<&mut C> {
        match &mut self.phase {
            Phase::Started { component, .. } => Some(component),
            Phase::Waiting(_) | Phase::Refused => None,
        }
    }

    /// The drill that the supervisor has ordered, for the host to commit, and its foreign address.
    pub fn take_drill(&mut self) -> Option<(Drill, u64)> {
        self.drill.take()
    }

    pub fn notify(&mut self, notice: &Notice) {
        if let Some(mailbox) = &mut self.supervision {
            // Only a supervisor that asks and never reads can fill the mailbox.
            mailbox.send(notice).ok();
        }
    }
}

fn poll_with<C: Component>(
    component: &mut C,
    settings_client: Option<&mut SettingsClient>,
    context: &mut Context,
) -> Wake {
    let Some(settings_client) = settings_client else { return component.poll(context) };
    if let Some(delivered) = settings_client.receive(context)
        && let Err(Refusal(reason)) =
            delivered.and_then(|(part, delivery)| component.reconfigure(part, delivery, context))
    {
        log::error!("{reason}");
        crate::start_over!("the new settings cannot be taken");
    }
    settings_client.reply(component, context);
    let wake = component.poll(context);
    if settings_client.can_reply(component) { Wake::Now } else { wake }
}
