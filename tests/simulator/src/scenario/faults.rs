//! What goes wrong. A fault strikes between two polls, so mostly while work is under way.

use std::time::Duration;

use bulkhead_ipc::Instant;
use bulkhead_protocol_mqtt::store::health;

use super::Scenario;
use super::client::Surroundings;
use super::stream::Farewell;
use crate::machine::Machine;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Crash,
    Stall,
    Shortage,
    PowerCut,
    ClockJump,
    SlowDisk,
    FailingDisk,
    /// Some 64 KiB of the disk become zeros or rubbish.
    Damage,
    Blackout,
    LostClient,
    DeafClient,
    /// A server that a link connects to goes down.
    Outage,
}

impl Fault {
    /// Those that may strike more than once, each as often as it should be likely.
    pub const ALL: [Self; 15] = {
        use Fault::*;
        [
            Crash,
            Crash,
            Crash,
            Crash,
            Stall,
            Shortage,
            PowerCut,
            PowerCut,
            ClockJump,
            SlowDisk,
            FailingDisk,
            Blackout,
            LostClient,
            LostClient,
            DeafClient,
        ]
    };
}

/// Those whose state the promises rest on.
const KEEPERS: [&str; 6] = ["broker", "broker", "dbworker", "dbworker", "telemetry", "blockdriver"];
const EXPORTERS: [&str; 6] =
    ["export-nats", "export-http", "dbworker", "dbworker", "connector", "broker"];
const BRIDGERS: [&str; 6] = ["bridge", "bridge", "broker", "broker", "dbworker", "connector"];
const DAMAGE_BYTES: usize = 64 << 10;
const LONGEST_SILENCE: Duration = Duration::from_secs(10);
const DAY: Duration = Duration::from_secs(86_400);
/// How long a subscriber that lagged while memory was short may go on pausing its publishers.
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

impl Scenario {
    pub(super) fn strike(&mut self, fault: Fault, machine: &mut Machine) {
        let (now, dice) = (self.now(machine), &mut self.dice);
        let program = dice.pick(match (&self.exports, &self.hub) {
            (Some(_), _) => &EXPORTERS,
            (None, Some(_)) => &BRIDGERS,
            (None, None) => &KEEPERS,
        });
        let is_any = fault != Fault::Shortage && dice.one_in(3);
        let tasks = machine.blueprint.tasks.iter().enumerate();
        let tasks = tasks.filter(|(_, it)| {
            if is_any { !it.manifest.supervises } else { it.instance.program == program }
        });
        let task = dice.pick(&Vec::from_iter(tasks.map(|(index, _)| index)));
        let (length, client) = (dice.micros(1000..4_000_000), dice.below(self.clients.len()));
        let store = machine.blueprint.task_named("dbworker").expect("it has one");
        // Without a restart, caches would hide most damage.
        let cuts_power = fault == Fault::PowerCut || (fault == Fault::Damage && !dice.one_in(3));
        if (cuts_power || (fault == Fault::Crash && task == store))
            && may_hold_a_failed_write(machine, store)
        {
            self.ledger.doubtful_refusals = self.ledger.posts.len();
        }
        let storage = machine.devices.storage.as_mut().expect("it has a disk");
        let mut damaged = None;
        match fault {
            Fault::Crash => machine.fault(task),
            Fault::Stall => machine.stall(task, length),
            Fault::Shortage => {
                machine.squeeze(task, dice.pick(&[20, 24, 40]));
                self.shortages.push((now + length, task));
            }
            Fault::PowerCut => machine.is_off = true,
            Fault::ClockJump => {
                self.clock_error = DAY * dice.below(100) as u32;
                machine.devices.wall_time_at_zero = self.wall_time_at_boot();
                machine.restart(machine.blueprint.task_named("clock").expect("it has one"));
            }
            Fault::SlowDisk => storage.stalled_until = machine.now + length * 4,
            Fault::FailingDisk => storage.failing_until = machine.now + length,
            Fault::Damage => {
                damaged = storage.disk.damage(DAMAGE_BYTES, dice);
                machine.is_off = cuts_power;
            }
            Fault::Blackout => self.network.is_down_until = now + length,
            Fault::LostClient => {
                let farewell = dice.pick(&[Farewell::Orderly, Farewell::Reset, Farewell::Silence]);
                let around =
                    &mut Surroundings { network: &mut self.network, ledger: &mut self.ledger, now };
                self.clients[client].hang_up(farewell, around);
            }
            Fault::DeafClient => self.clients[client].is_deaf_until = now + length * 3,
            Fault::Outage => {
                self.exports.iter_mut().for_each(|it| it.fail(&mut self.network, now));
                self.hub.iter_mut().for_each(|it| it.fail(&mut self.network, now));
            }
        }
        // A disk that is silent for long counts as failing too.
        if fault == Fault::FailingDisk
            || (fault == Fault::SlowDisk && length * 4 >= LONGEST_SILENCE)
        {
            self.ledger.note_disk_failure();
        }
        let disturbance = match fault {
            Fault::Stall | Fault::FailingDisk => length,
            Fault::Shortage => length + LONGEST_PAUSE,
            Fault::SlowDisk => length * 4,
            // A restart counts when it happens, and the others are outside the machine.
            Fault::Crash
            | Fault::PowerCut
            | Fault::ClockJump
            | Fault::Damage
            | Fault::Blackout
            | Fault::LostClient
            | Fault::DeafClient
            | Fault::Outage => Duration::ZERO,
        };
        if !disturbance.is_zero() {
            self.disturbed_until = self.disturbed_until.max(now + disturbance);
        }
        let (task, client) =
            (&machine.blueprint.tasks[task].instance.name, &self.clients[client].part.client_id);
        self.tell(now, format_args!("{fault:?}, with {task}, {client} and {length:?} at hand"));
        if let Some(offset) = damaged {
            self.tell(now, format_args!("the damage begins at byte {offset}"));
            self.summary.damages += 1;
        }
        (self.due, self.summary.faults) = (now, self.summary.faults + 1);
    }
}

/// A store that is waiting for its disk gives no report.
fn may_hold_a_failed_write(machine: &mut Machine, store: usize) -> bool {
    let storage = machine.devices.storage.as_ref().expect("it has a disk");
    storage.failing_until.max(storage.stalled_until) > Instant::ZERO
        && machine.report(store).is_none_or(|it| it.counter(health::FAILING) == Some(1))
}
