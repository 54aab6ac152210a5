//! Takes orders from `config`, and answers each in turn.

use alloc::string::ToString;
use alloc::vec::Vec;
use core::time::Duration;

use bulkhead_ipc::services::Drill;
use bulkhead_ipc::{Context, Instant, Mail, Mailbox, Report, Wake, Wiring};
use bulkhead_protocol_control::supervisor::{InstanceStatus, Order, Outcome, Progress, State};
use bulkhead_settings::LinkInstance;

use crate::child::{BROKEN_RING, Child};
use crate::commands::Commands;
use crate::machine::Machine;

const OWN_NAME: &str = "supervisor";
/// After this, an instance that has not reported is shown with its previous figures.
pub const REPORT_PATIENCE: Duration = Duration::from_secs(1);
/// After this, a command is answered as under way, so that it holds up no other order.
const COMMAND_PATIENCE: Duration = Duration::from_millis(300);
/// Time for the answer to reach the operator.
const OWN_DRILL_AFTER: Duration = Duration::from_secs(2);
pub const MAX_ORDER_BYTES: usize = 256;

#[derive(Clone, Copy)]
enum Awaited {
    Reports,
    Command([u8; 16]),
    /// The next life of the child with that index.
    NewLife(LinkInstance, usize),
}

pub struct Orders {
    config: Mailbox<Outcome, Order>,
    commands: Commands,
    /// What the answer waits for, and until when.
    awaited: Option<(Awaited, Instant)>,
    own_drill: Option<(Drill, Instant)>,
    core: usize,
    private_bytes: u64,
}

impl Orders {
    pub fn new(wiring: &mut Wiring) -> Option<Self> {
        Some(Self {
            config: Mailbox::new(wiring.link_to("oversight", "config")?, MAX_ORDER_BYTES),
            commands: Commands::default(),
            awaited: None,
            own_drill: None,
            core: wiring.core,
            private_bytes: wiring.private_bytes,
        })
    }

    pub fn serve(
        &mut self,
        children: &mut [Child],
        machine: &mut Machine,
        context: &mut Context,
    ) -> Wake {
        if let Some((drill, _)) = self.own_drill.filter(|(_, at)| context.now >= *at) {
            if drill != Drill::Hang {
                bulkhead_ipc::start_over!("a drill");
            }
            loop {
                core::hint::spin_loop();
            }
        }
        self.commands.follow(children);
        let Some((awaited, due)) = self.awaited else {
            return self.take(children, machine, context);
        };
        let outcome = match awaited {
            Awaited::Reports if context.now < due && children.iter().any(Child::owes_report) => {
                None
            }
            Awaited::Reports => {
                let statuses = children.iter().map(Child::status).chain([self.own_status(context)]);
                Some(Outcome::Status(statuses.collect()))
            }
            Awaited::NewLife(instance, child) => {
                let is_over = context.now >= due || !children[child].is_restarting();
                is_over.then_some(Outcome::Reassigned(instance))
            }
            Awaited::Command(id) => match self.commands.progress(id) {
                Progress::UnderWay if context.now < due => None,
                progress => Some(Outcome::Act(progress)),
            },
        };
        outcome.map_or(Wake::At(due), |outcome| self.answer(&outcome))
    }

    fn answer(&mut self, outcome: &Outcome) -> Wake {
        self.awaited = None;
        // If `config` does not read its answers, it loses them.
        self.config.send(outcome).ok();
        Wake::Now
    }

    /// The next order is taken only when the last answer has left, which bounds the memory.
    fn take(
        &mut self,
        children: &mut [Child],
        machine: &mut Machine,
        context: &mut Context,
    ) -> Wake {
        let now = context.now;
        match self.config.receive_when_flushed(&mut context.inbox) {
            None => {
                let config = children.iter_mut().find(|child| child.name() == "config");
                if let (Some(config), Some(_)) = (config, self.config.violation())
                    && config.state() == State::Running
                {
                    config.note_fault(BROKEN_RING, None, now);
                }
                return Wake::OnEvent;
            }
            Some(Mail::PeerRestarted) => {}
            Some(Mail::Document(Order::Status)) => {
                children.iter_mut().for_each(Child::ask_for_report);
                self.awaited = Some((Awaited::Reports, now + REPORT_PATIENCE));
            }
            Some(Mail::Document(Order::Stop { powers_off })) => machine.stop(powers_off),
            Some(Mail::Document(Order::Survey { subject })) => {
                self.answer(&Outcome::Survey(machine.survey(subject)));
            }
            Some(Mail::Document(Order::Reassign(instance))) => {
                let name = instance.to_string();
                let Some(child) = children.iter().position(|child| child.name() == name) else {
                    return self.answer(&Outcome::Reassigned(instance));
                };
                children[child].order_restart("its link has changed", now);
                self.awaited = Some((Awaited::NewLife(instance, child), now + REPORT_PATIENCE));
            }
            Some(Mail::Document(Order::Act { id, instance, drill })) => {
                let progress =
                    match (children.iter().position(|child| child.name() == instance), drill) {
                        (Some(child), _) => {
                            self.commands.begin(id, children, child, drill, now);
                            self.awaited = Some((Awaited::Command(id), now + COMMAND_PATIENCE));
                            return Wake::Now;
                        }
                        _ if instance != OWN_NAME => Progress::NoSuchInstance,
                        (_, Some(drill @ (Drill::Panic | Drill::Hang))) => {
                            self.own_drill.get_or_insert((drill, now + OWN_DRILL_AFTER));
                            Progress::Resetting
                        }
                        _ => Progress::IsSupervisor,
                    };
                self.answer(&Outcome::Act(progress));
            }
        }
        Wake::Now
    }

    /// Has `config` close the clients, and then order the stop. To ask again does no harm.
    pub fn ask_for_shutdown(&mut self) {
        if self.config.is_flushed() {
            self.config.send(&Outcome::PowerButtonPressed).ok();
        }
    }

    pub fn own_status(&self, context: &Context) -> InstanceStatus {
        let heap_used_bytes = context.heap.usage().used_bytes as u64;
        InstanceStatus {
            name: OWN_NAME.into(),
            program: OWN_NAME.into(),
            core: self.core as u32,
            state: State::Running,
            restarts: 0,
            memory_bytes: self.private_bytes,
            faults: Vec::new(),
            report: Report { heap_used_bytes, ..Report::default() },
        }
    }
}
