//! What a seed decides before its run. Each run has only some kinds of clients and faults, so that
//! one kind does not hide another.

use std::time::Duration;

use bulkhead_greed::{Greed, Scale, WALLBOARD};

use super::cast::{self, Part};
use super::faults::Fault;
use crate::chance::Dice;
use crate::devices::Equipment;

const ABSENT_DEVICE: &str = "absent-device";
const ABSENT_WALLBOARD: &str = "absent-wallboard";
const BRIDGE: &str = "bridge";
const EXPORTS: &str = "exports";

/// Enough to reach the limits of the simulator's small machines, and little more.
fn scale_of(greed: Greed) -> Scale {
    let connections = if greed == Greed::Broadcast { 40 } else { 400 };
    Scale { connections, topics: 3000, filters: 600, repeats: 100 }
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub seed: u64,
    pub cores: usize,
    pub equipment: Equipment,
    /// Print the faults and the console.
    pub is_told: bool,
    /// Print every message on every ring too.
    pub is_traced: bool,
    pub(super) is_tour: bool,
    /// The site has the links of `exports.toml`, and the network their servers.
    pub(super) has_exports: bool,
    /// The same for `bridge.toml`.
    pub(super) has_bridge: bool,
    pub(super) parts: Vec<Part>,
    pub(super) greed: Option<(Greed, Scale)>,
    /// They connect when the greedy identity is done.
    pub(super) newcomers: Vec<Part>,
    pub(super) faults: Vec<Fault>,
    pub(super) polls_between_faults: usize,
    pub(super) mishap_in: Option<usize>,
    pub(super) disk_latency_us: Option<usize>,
}

impl Plan {
    pub fn new(seed: u64) -> Self {
        let dice = &mut Dice::new(("plan", seed));
        let mut parts = cast::everybody(dice.pick(&[10, 25, 60]), dice);
        let first = parts.remove(dice.below(4));
        parts.retain(|_| dice.one_in(2));
        parts.push(first);
        if dice.one_in(40) {
            parts.extend(cast::ballast(dice.pick(&["backend", WALLBOARD]), dice));
        } else {
            let dice = &mut Dice::new(("rival", seed));
            parts.extend(dice.one_in(2).then(|| cast::rival(dice)));
            if dice.one_in(3) {
                parts.extend(cast::twins(dice));
            }
        }
        // With dice of its own, so that the seeds that tests name keep their clients and faults.
        let lost_pubrecs = Dice::new(("lost PUBRECs", seed)).pick(&[0, 2, 4]);
        parts.iter_mut().for_each(|part| part.max_lost_pubrecs = lost_pubrecs);
        let kinds = [(); 4].map(|()| dice.pick(&Fault::ALL));
        let mut plan = Self {
            seed,
            cores: dice.pick(&[1, 2, 2, 3, 4]),
            equipment: Equipment {
                has_scsi: dice.one_in(4),
                has_fast_card: dice.one_in(2),
                has_lines: dice.one_in(2),
                ..Equipment::default()
            },
            is_told: false,
            is_traced: false,
            is_tour: false,
            has_exports: false,
            has_bridge: false,
            parts,
            greed: None,
            newcomers: Vec::new(),
            faults: (0..dice.pick(&[2, 6, 16])).map(|_| dice.pick(&kinds)).collect(),
            polls_between_faults: dice.pick(&[200, 500, 1500]),
            mishap_in: dice.pick(&[None, None, Some(500), Some(100), Some(30)]),
            disk_latency_us: Some(dice.pick(&[50, 2000, 20_000])),
        };
        // Only once, as more damage could hit the other copy before the first has been mended.
        let (dice, count) = (&mut Dice::new(("damage", seed)), plan.faults.len());
        if dice.one_in(2) {
            // Faults strike from the end of the list, and a short run does not reach its start.
            plan.faults.insert(count - dice.below(count.min(4)), Fault::Damage);
        }
        plan
    }

    /// The names of the plans that a seed can have in place of its own.
    pub fn names() -> impl Iterator<Item = &'static str> {
        Greed::ALL.map(Greed::name).into_iter().chain([
            ABSENT_DEVICE,
            ABSENT_WALLBOARD,
            BRIDGE,
            EXPORTS,
        ])
    }

    /// A run with links, or one without faults that has one kind of greedy or absent client.
    ///
    /// # Panics
    /// If it is none of [`Self::names`].
    pub fn named(name: &str, seed: u64) -> Self {
        let dice = &mut Dice::new((name, seed));
        let calm = Self {
            cores: 1 + seed as usize % 3,
            faults: Vec::new(),
            mishap_in: None,
            disk_latency_us: Some(2000),
            ..Self::new(seed)
        };
        match name {
            BRIDGE => Self::of_links(seed, dice).with_bridge(),
            EXPORTS => Self::of_links(seed, dice).with_exports(),
            ABSENT_DEVICE => Self { parts: cast::commands(12_000, dice).into(), ..calm },
            ABSENT_WALLBOARD => Self { parts: cast::ballast(WALLBOARD, dice).into(), ..calm },
            _ => {
                let greed =
                    Greed::ALL.into_iter().find(|it| it.name() == name).expect("it is a plan");
                let [parts, newcomers] = cast::bystanders(greed, dice);
                Self { parts, newcomers, greed: Some((greed, scale_of(greed))), ..calm }
            }
        }
    }

    fn of_links(seed: u64, dice: &mut Dice) -> Self {
        use Fault::{Blackout, Crash, Outage, PowerCut, SlowDisk, Stall};
        let mut parts = cast::everybody(dice.pick(&[25, 60]), dice);
        // An operator would apply settings without the links.
        parts.retain(|part| part.messages > 0 && part.identity != "operator");
        if dice.one_in(3) {
            parts[0].filler_bytes = &[0, 0, 20, 300, 20_000, 120_000];
        }
        let kinds = [PowerCut, Outage, Outage, Crash, Crash, Stall, SlowDisk, Blackout];
        let mut faults = Vec::from_iter((0..8).map(|_| dice.pick(&kinds)));
        // Faults strike from the end of the list.
        faults.extend([Outage, PowerCut]);
        Self { parts, faults, polls_between_faults: 300, ..Self::new(seed) }
    }

    /// The same tour of a machine with exports.
    pub fn with_exports(self) -> Self {
        Self { has_exports: true, ..self }
    }

    /// The same with a bridge. What comes in by it needs a reader.
    pub fn with_bridge(mut self) -> Self {
        self.parts.push(cast::archive(&mut Dice::new(("archive", self.seed))));
        Self { has_bridge: true, ..self }
    }

    /// Of a bystander, for a login, an acknowledgement, a delivery or the operator's status.
    pub(super) fn longest_wait(&self) -> Duration {
        // The broker lets a slow reader pause its publishers once, for 250 ms.
        let may_pause = matches!(self.greed, Some((Greed::SlowReader, _)));
        Duration::from_millis(if may_pause { 450 } else { 300 })
    }

    /// A short run of some clients on two cores, without faults, from which the fuzzers' seeds are cut.
    pub fn tour(seed: u64, client_ids: &[&str], equipment: Equipment) -> Self {
        let dice = &mut Dice::new(("tour", seed));
        let mut parts = cast::everybody(6, dice);
        parts.extend(cast::twins(dice));
        parts.retain(|part| client_ids.contains(&&*part.client_id));
        parts.iter_mut().for_each(|part| part.filler_bytes = &[0, 0, 0, 10, 200]);
        let (faults, mishap_in, disk_latency_us) = Default::default();
        Self {
            cores: 2,
            equipment,
            is_tour: true,
            parts,
            faults,
            mishap_in,
            disk_latency_us,
            ..Self::new(seed)
        }
    }
}
