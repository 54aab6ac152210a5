//! What a script's variant chooses: the machine, and who in it is real.

use std::sync::LazyLock;

use bulkhead_bundle::BootMode;
use bulkhead_simulator::chance::Dice;
use bulkhead_simulator::devices::{Devices, Disk, Equipment};
use bulkhead_simulator::machine::{Blueprint, MANIFESTS, Machine, far};
use bulkhead_simulator::scenario::{DISK_BYTES, Plan, play};
use bulkhead_simulator::site::{BRIDGING_SITE, EXPORTING_SITE};

use super::SESSIONS;

/// The bits of a variant.
pub const REAL_DISK: u8 = 1;
pub const OTHER_MODEL: u8 = 2;
pub const LINES: u8 = 4;
pub const WINDOWS: u8 = 8;
pub const BLANK_DISK: u8 = 16;
pub const NO_DISK: u8 = 32;
pub const OTHER_MODE: u8 = 64;
pub const OTHER_CORE: u8 = 128;

/// As a boot leaves it.
static USED_DISK: LazyLock<Disk> =
    LazyLock::new(|| play(Plan::tour(0, &[], Equipment::default())).disk);

pub struct Setting {
    pub blueprint: &'static Blueprint,
    /// The instance that the target is about comes first.
    pub cast: Vec<usize>,
    /// The ends that a script speaks on.
    pub places: Vec<usize>,
    variant: u8,
}

impl Setting {
    pub fn new(target: &str, variant: u8) -> Self {
        let has = |bit: u8| variant & bit != 0;
        let program = if target == SESSIONS { "broker" } else { target };
        let modes =
            &MANIFESTS.iter().find(|it| it.name == program).expect("it is a component").modes;
        let has_other_modes = has(OTHER_MODE) && target != SESSIONS;
        let mode =
            if has_other_modes { modes[usize::from(variant / 8) % modes.len()] } else { modes[0] };
        let blueprint = Blueprint::of(mode, 2);
        let instances = |program| {
            (0..blueprint.tasks.len())
                .filter(move |&it| blueprint.tasks[it].instance.program == program)
        };
        let real: &[&str] = match target {
            SESSIONS => {
                &["broker", "dbworker", "telemetry", "websocket", "login", "blockdriver", "volumes"]
            }
            "dbworker" | "telemetry" | "entropy" | "config" | "clock" if has(REAL_DISK) => {
                &["blockdriver", "volumes"]
            }
            "volumes" | "installer" | "diagnostics" if has(REAL_DISK) => &["blockdriver"],
            _ => &[],
        };
        let mut cast =
            Vec::from_iter(instances(program).take(1 + usize::from(has(OTHER_CORE))).last());
        cast.extend(Vec::from_iter(
            real.iter().flat_map(|it| instances(it)).filter(|it| *it != cast[0]),
        ));
        let is_place = |&end: &usize| {
            let (own, peer) = (&blueprint.ends[end], blueprint.ends[far(end)].task);
            if target == SESSIONS {
                own.channel == "plaintext" && cast.contains(&peer)
            } else {
                peer == cast[0] && !cast.contains(&own.task)
            }
        };
        Self {
            blueprint,
            places: (0..blueprint.ends.len()).filter(is_place).collect(),
            cast,
            variant,
        }
    }

    /// The first place on a channel of that name.
    pub fn place(&self, channel: &str) -> usize {
        self.places
            .iter()
            .position(|&end| self.blueprint.ends[end].channel == channel)
            .expect("it has that channel")
    }

    pub fn equipment(variant: u8) -> Equipment {
        let [is_other, has_lines, has_windows] =
            [OTHER_MODEL, LINES, WINDOWS].map(|bit| variant & bit != 0);
        Equipment {
            has_scsi: is_other,
            has_fast_card: is_other,
            has_lines,
            has_windows,
            screen: variant % 4,
        }
    }

    pub fn machine(&self) -> Machine {
        let has_driver =
            self.blueprint.task_named("blockdriver").is_some_and(|it| self.cast.contains(&it));
        // Finding a disk blank takes long, and tells its users nothing new.
        let is_user = self.cast.len() > 2 && self.blueprint.mode == BootMode::Serve;
        let variant =
            if is_user { self.variant & !(BLANK_DISK | NO_DISK | WINDOWS) } else { self.variant };
        let disk = match variant & (BLANK_DISK | NO_DISK) {
            _ if !has_driver => None,
            0 => Some(USED_DISK.clone()),
            BLANK_DISK => Some(Disk::blank(DISK_BYTES)),
            _ => None,
        };
        let devices = Devices::new(Self::equipment(variant), disk, Dice::new(0));
        let mut machine =
            Machine::new(self.blueprint, devices, |task| self.cast.contains(&task), |_| false);
        machine.site = match &*self.blueprint.tasks[self.cast[0]].instance.program {
            "bridge" => &BRIDGING_SITE,
            "export-nats" | "export-http" => &EXPORTING_SITE,
            _ => machine.site,
        };
        machine
    }
}
