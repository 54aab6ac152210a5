//! Between `config` and the supervisor, on the `oversight` mailbox. On `figures`, `monitor` may ask
//! for a status alone.

use alloc::string::String;
use alloc::vec::Vec;

use bulkhead_ipc::Report;
use bulkhead_ipc::abi::survey::SurveyEntry;
use bulkhead_ipc::services::Drill;
use bulkhead_protocol_mqtt::store::health;
use bulkhead_settings::LinkInstance;
use serde::{Deserialize, Serialize};

/// A gauge of `volumes`: whether the running system came by an upgrade that is not yet confirmed.
pub const ON_TRIAL: &str = "on_trial";

/// From `config` to the supervisor, which answers each in turn, within about a second.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Order {
    Status,
    /// What the kernel's tables hold for one subject of [`bulkhead_ipc::abi::survey`].
    Survey {
        subject: u32,
    },
    /// A restart, or a drill. The same `id` again asks only what has become of it.
    Act {
        id: [u8; 16],
        instance: String,
        drill: Option<Drill>,
    },
    /// Resets the machine or switches it off, and has no answer.
    Stop {
        powers_off: bool,
    },
    /// Restarts an instance that is to serve another link. It is answered when the old life is over,
    /// because the new one starts only with the settings that wait for this answer.
    Reassign(LinkInstance),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Status(Vec<InstanceStatus>),
    Survey(Vec<SurveyEntry>),
    Act(Progress),
    /// It answers no order. `config` is to close the clients, and then order the machine off.
    PowerButtonPressed,
    /// Also if the machine has no such instance.
    Reassigned(LinkInstance),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Progress {
    UnderWay,
    /// It runs again, so long after it was stopped.
    Done {
        restarts: u32,
        fault: Option<String>,
        recovery_us: u64,
    },
    /// The supervisor is about to fail as it was told to, which resets the machine.
    Resetting,
    NoSuchInstance,
    IsSupervisor,
    NotContained,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fault {
    /// Such as `panic`.
    pub kind: String,
    pub uptime_ms: u64,
    /// The instance that saw it, unless the kernel or the supervisor did.
    pub witness: Option<String>,
    pub is_drill: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InstanceStatus {
    /// `PROGRAM`, `PROGRAM.CORE` for a per-core program, or `PROGRAM.NUMBER` for one of a pool.
    pub name: String,
    pub program: String,
    pub core: u32,
    pub state: State,
    pub restarts: u32,
    /// All the private memory that the plan gave it.
    pub memory_bytes: u64,
    /// Its latest ones, oldest first.
    pub faults: Vec<Fault>,
    /// Its latest report.
    pub report: Report,
}

/// The figures of the whole machine.
#[derive(Clone, Copy)]
pub struct Totals<'a>(pub &'a [InstanceStatus]);

impl<'a> Totals<'a> {
    /// A faulted shard's last report still counts connections that have ended with it.
    fn running(self) -> impl Iterator<Item = &'a InstanceStatus> {
        self.0.iter().filter(|instance| instance.state == State::Running)
    }

    pub fn connections(self) -> u64 {
        self.running().map(|it| it.report.connections).fold(0, u64::saturating_add)
    }

    pub fn heap_used_bytes(self) -> u64 {
        self.0.iter().map(|it| it.report.heap_used_bytes).fold(0, u64::saturating_add)
    }

    /// Of a counter, over a program's instances.
    pub fn sum(self, program: &str, counter: &str) -> u64 {
        let instances = self.running().filter(|it| it.program == program);
        instances.filter_map(|it| it.report.counter(counter)).fold(0, u64::saturating_add)
    }

    /// A word: `disk`, `memory`, `starting`, `full`, `failing` or `damaged`.
    pub fn storage(self) -> &'static str {
        let store = self.0.iter().find(|instance| instance.program == "dbworker");
        let gauge = |name| store.and_then(|it| it.report.counter(name)).map(|value| value != 0);
        let troubles =
            [(health::DAMAGED, "damaged"), (health::FAILING, "failing"), (health::FULL, "full")];
        let trouble = troubles.into_iter().find(|(name, _)| gauge(name) == Some(true));
        match (trouble, gauge(health::ON_DISK)) {
            (Some((_, trouble)), _) => trouble,
            (None, _) if store.is_none_or(|store| store.state != State::Running) => "starting",
            (None, Some(true)) => "disk",
            (None, Some(false)) => "memory",
            (None, None) => "starting",
        }
    }
}

impl State {
    pub fn name(self) -> &'static str {
        ["starting", "running", "refusing", "faulted"][self as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    Starting,
    Running,
    /// It cannot start, and has said why on the console.
    Refusing,
    /// It has faulted, and waits to be restarted.
    Faulted,
}
