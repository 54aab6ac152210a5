//! Plays a script. Afterwards every hostile peer restarts and behaves, and time passes.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::LazyLock;
use std::time::Duration;

use bulkhead_ipc::{Instant, Wake};
use bulkhead_simulator::machine::{self, Happening, Machine, World};

use super::{SESSIONS, Setting};
use crate::script::{Script, Step, Verb};

const MAX_STEPS: usize = 3000;
const LONGEST_WAIT_US: u64 = 700_000_000;
/// The run ends after so many turns, however much of the script is left.
const MAX_TURNS: usize = 30_000;
/// Nothing that a script can ask for takes so many in a row.
const MAX_BUSY_TURNS: usize = 25_000;
const AFTERMATH: Duration = Duration::from_secs(45);

static IS_TRACED: LazyLock<bool> =
    LazyLock::new(|| std::env::var_os("BULKHEAD_FUZZ_TRACE").is_some());

pub struct Performance {
    pub setting: Setting,
    pub machine: Machine,
    pub happenings: Vec<Happening>,
    /// The script and the aftermath have both been played to their ends.
    pub is_whole: bool,
}

struct Stage {
    places: Vec<usize>,
    subject: usize,
    /// Only clients are hostile, and they cannot reach rings or devices.
    is_limited: bool,
    steps: VecDeque<Step>,
    rests_until: Option<Instant>,
    is_in_aftermath: bool,
    is_whole: bool,
    turns: usize,
    busy_turns: usize,
    happenings: Vec<Happening>,
}

pub fn perform(target: &str, script: &Script) -> Performance {
    let setting = Setting::new(target, script.variant);
    let stage = Rc::new(RefCell::new(Stage {
        places: setting.places.clone(),
        subject: setting.cast[0],
        is_limited: target == SESSIONS,
        steps: unroll(&script.steps),
        rests_until: None,
        is_in_aftermath: false,
        is_whole: false,
        turns: 0,
        busy_turns: 0,
        happenings: Vec::new(),
    }));
    let machine = machine::run(setting.machine(), stage.clone());
    let stage = &mut *stage.borrow_mut();
    Performance {
        setting,
        machine,
        happenings: std::mem::take(&mut stage.happenings),
        is_whole: stage.is_whole,
    }
}

fn unroll(steps: &[Step]) -> VecDeque<Step> {
    let mut unrolled = Vec::new();
    for step in steps {
        if step.verb != Verb::Repeat {
            unrolled.push(step.clone());
            continue;
        }
        let last =
            unrolled[unrolled.len().saturating_sub(1 + step.number(0, 1) as usize % 4)..].to_vec();
        for round in
            (1..=u16::from(step.kind) * 4).take(MAX_STEPS.saturating_sub(unrolled.len()) / 4)
        {
            for mut copy in last.iter().cloned() {
                let counter =
                    copy.body.get_mut(step.place.into()..).and_then(|rest| rest.first_chunk_mut());
                counter
                    .into_iter()
                    .for_each(|it| *it = u16::from_le_bytes(*it).wrapping_add(round).to_le_bytes());
                unrolled.push(copy);
            }
            unrolled.extend((round % 16 == 0).then(|| Step::wait(Duration::ZERO)));
        }
    }
    unrolled.into()
}

impl World for Stage {
    fn act(&mut self, machine: &mut Machine, idle_until: Option<Wake>) {
        for happening in machine.happenings.drain(..) {
            if *IS_TRACED && let Some(line) = happening.describe(machine.blueprint) {
                println!("{:11.6}  {line}", machine.now.since(Instant::ZERO).as_secs_f64());
            }
            if let Happening::StartedOver { task } = happening {
                self.steps.push_front(Step::new(Verb::Restart, 0, 0, &[1, task as u8]));
            }
            self.happenings.push(happening);
        }
        machine.devices.frames.clear();
        (self.turns, self.busy_turns) =
            (self.turns + 1, if idle_until.is_some() { 0 } else { self.busy_turns + 1 });
        assert!(self.busy_turns < MAX_BUSY_TURNS, "a component spins");
        match (self.rests_until, idle_until) {
            (_, Some(_)) if self.turns > MAX_TURNS => machine.is_off = true,
            (Some(_), None) => {}
            (Some(end), Some(wake)) if machine.now < end => {
                machine.now =
                    machine.now.max(if let Wake::At(at) = wake { at.min(end) } else { end });
            }
            _ => self.go_on(machine),
        }
    }
}

impl Stage {
    fn go_on(&mut self, machine: &mut Machine) {
        while let Some(step) = self.steps.pop_front() {
            if step.verb == Verb::Wait {
                self.rests_until =
                    Some(machine.now + Duration::from_micros(step.number(0, 4) % LONGEST_WAIT_US));
                return;
            }
            self.take(&step, machine);
        }
        match (self.is_in_aftermath, self.rests_until == Some(Instant::ZERO)) {
            (true, _) => (self.is_whole, machine.is_off) = (true, true),
            // What the last steps have sent is read first.
            (false, false) => self.rests_until = Some(Instant::ZERO),
            (false, true) => {
                self.places.iter().for_each(|&end| machine.restart_puppet(end));
                machine.squeeze(self.subject, 100);
                (self.is_in_aftermath, self.rests_until) = (true, Some(machine.now + AFTERMATH));
            }
        }
    }

    fn take(&mut self, step: &Step, machine: &mut Machine) {
        let end = self.places[usize::from(step.place) % self.places.len()];
        match step.verb {
            Verb::Send => {
                let content = step.content();
                // It would really hang, as that drill asks.
                let names_supervisor = machine.blueprint.ends[end].channel == "oversight"
                    && content.windows(10).any(|it| it == b"supervisor");
                if !names_supervisor {
                    machine.send(end, step.kind, &content);
                }
            }
            Verb::RestartPeer => machine.restart_puppet(end),
            Verb::Deafen => machine.puppet(end).is_deaf ^= true,
            Verb::Restart => {
                let task = step.number(1, 1) as usize % machine.blueprint.tasks.len();
                machine.restart(if step.number(0, 1) % 2 == 1 { task } else { self.subject });
            }
            Verb::Squeeze => machine.squeeze(self.subject, 20 + usize::from(step.kind) % 81),
            Verb::HarmDisk => harm_disk(step, self.is_limited, machine),
            _ if self.is_limited => {}
            Verb::Input => machine.input(step.content()),
            Verb::CorruptRing => machine.corrupt(end),
            Verb::Lie => machine.devices.lies.add(&step.body),
            Verb::Poke => {
                let offset = (usize::from(step.kind) << 12) + step.number(0, 2) as usize;
                machine.devices.poke(
                    step.place.into(),
                    offset,
                    step.body.get(2..).unwrap_or_default(),
                );
            }
            Verb::Wait | Verb::Repeat => {}
        }
    }
}

fn harm_disk(step: &Step, is_honest: bool, machine: &mut Machine) {
    let until = machine.now + Duration::from_millis(100) * step.place.into();
    let Some(storage) = &mut machine.devices.storage else { return };
    let written = storage.disk.written();
    match step.kind % 4 {
        0 => storage.failing_until = until,
        1 => storage.stalled_until = until,
        2 => storage.disk.bytes += u64::from(step.place) << 20,
        _ if is_honest || written.is_empty() => {}
        _ => storage.disk.write(
            written[step.number(0, 2) as usize % written.len()],
            &step.body[..step.body.len().min(512)],
        ),
    }
}
