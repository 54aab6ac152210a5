//! The phases of a run, and what ends each.

use std::time::Duration;

use super::client::{Client, Goal};
use super::exports::Exports;
use super::hog::Hog;
use super::hub::Hub;
use super::{Scenario, cast, leaks};
use crate::machine::Machine;

const LONGEST_STORM: Duration = Duration::from_secs(60);
/// For each other phase. It outlasts every time-out of the broker.
const PATIENCE: Duration = Duration::from_secs(400);
/// How many more messages each bystander publishes once the greedy identity has all that it can get.
const LAST_MESSAGES: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Only beside a greedy identity: the bystanders connect, and then it plays its script.
    Gather,
    Greed,
    Storm,
    Drain,
    Audit,
    Leave,
    Over,
}

impl Scenario {
    /// What keeps the phase from its end.
    fn obstacle(&self, machine: &mut Machine) -> Option<String> {
        let first = |is_late: &dyn Fn(&Client) -> bool, what: &str| {
            self.clients
                .iter()
                .find(|it| is_late(it))
                .map(|it| format!("{} {what}", it.part.client_id))
        };
        match self.phase {
            Phase::Greed => {
                let is_done = self.hog.as_ref().is_some_and(|it| it.is_done(self.now(machine)));
                (!is_done).then(|| "the greedy identity goes on".into())
            }
            Phase::Storm => first(&|it| it.part.messages > 0, "has more to publish"),
            Phase::Gather | Phase::Drain | Phase::Audit => {
                first(&|it| !it.is_at_rest(), "never comes to rest")
                    .or_else(|| self.ledger.debt(|_| true))
                    .or_else(|| self.hub.as_ref()?.obstacle())
            }
            Phase::Leave => {
                first(&|it| it.goal != Goal::Gone, "cannot leave").or_else(|| leaks::find(machine))
            }
            Phase::Over => None,
        }
    }

    pub(super) fn advance(&mut self, machine: &mut Machine) {
        let now = self.now(machine);
        match (self.obstacle(machine), self.phase, now.since(self.phase_began)) {
            (None, ..) => {}
            (Some(_), Phase::Storm, age) if age > LONGEST_STORM => {}
            (Some(obstacle), _, age) => return assert!(age < PATIENCE, "{obstacle}"),
        }
        let set_goals =
            |clients: &mut [Client], goal| clients.iter_mut().for_each(|it| it.goal = goal);
        self.phase = match self.phase {
            Phase::Gather => {
                let (greed, scale) = self.plan.greed.expect("only such a plan has this phase");
                self.hog = Some(Hog::new(greed, scale, now, self.dice.fork()));
                self.clients.iter_mut().for_each(|it| it.protect(now));
                set_goals(&mut self.clients, Goal::Work);
                Phase::Greed
            }
            Phase::Greed => {
                self.clients.iter_mut().for_each(|it| it.part.messages = LAST_MESSAGES);
                for part in std::mem::take(&mut self.plan.newcomers) {
                    self.clients
                        .push_mut(Client::new(part, Goal::Work, self.dice.fork()))
                        .protect(now);
                }
                Phase::Storm
            }
            Phase::Storm => {
                self.network.mishap_in = None;
                self.exports.iter_mut().for_each(Exports::calm_down);
                self.hub.iter_mut().for_each(Hub::calm_down);
                set_goals(&mut self.clients, Goal::Settle);
                Phase::Drain
            }
            // What the greedy identity or a link holds is no leak.
            Phase::Drain if self.hog.is_some() || self.exports.is_some() || self.hub.is_some() => {
                Phase::Over
            }
            Phase::Drain => {
                let auditors =
                    cast::auditors(&mut self.dice).into_iter().filter(|_| !self.plan.is_tour);
                self.clients
                    .extend(auditors.map(|part| Client::new(part, Goal::Settle, self.dice.fork())));
                Phase::Audit
            }
            Phase::Audit => {
                self.ledger.check_refusals();
                set_goals(&mut self.clients, Goal::Leave);
                Phase::Leave
            }
            Phase::Leave | Phase::Over => Phase::Over,
        };
        (self.phase_began, machine.is_off) = (now, self.phase == Phase::Over);
        self.tell(now, format_args!("{:?}", self.phase));
    }
}
