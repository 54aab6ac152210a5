//! A component's `manifest.toml`: everything that it may have.

mod first_release;

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use bulkhead_bundle::{BootMode, Bundle, names};
use bulkhead_plan::{BUDGETS_US, PRIORITIES};
use bulkhead_platform::DeviceKind;
use serde::{Deserialize, Deserializer, Serialize};

use crate::Error;

/// Of a program, a channel, a blob or a secret.
pub(crate) const MAX_NAME_BYTES: usize = 24;

/// As a channel's peer: every program that asks for this channel.
const ANY_PEER: &str = "*";

/// To list this channel towards `connector` is to have the right to connect outwards.
const CONNECTING_CHANNEL: &str = "outbound";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    pub name: String,
    pub description: String,
    /// What its takeover would allow, in words, for the audit.
    pub takeover: String,
    pub replicas: Replicas,
    /// The entries of the boot menu in whose plans it is.
    #[serde(default = "serving")]
    pub modes: Vec<BootMode>,
    /// Higher runs first.
    pub priority: u8,
    /// Its share of each of the scheduler's rounds.
    pub budget_us: u32,
    #[serde(default)]
    pub blobs: Vec<String>,
    /// Blobs that only one program may list.
    #[serde(default)]
    pub secrets: Vec<String>,
    /// It gets the machine's devices of these kinds, in this order, with their interrupts.
    #[serde(default)]
    pub devices: Vec<DeviceKind>,
    #[serde(default = "one")]
    pub max_devices: u8,
    /// It hears of every other instance's faults, may restart them, and may survey their rights.
    #[serde(default)]
    pub supervises: bool,
    /// Its stack and vector registers are wiped when it has finished with a key.
    #[serde(default)]
    pub holds_keys: bool,
    pub memory: Memory,
    #[serde(default)]
    pub channels: BTreeMap<String, ChannelEnd>,
    /// The part of the settings that `config` sends it. That is built into `config`, so a bundle
    /// does not hold it.
    #[serde(default, skip_serializing, deserialize_with = "only_in_toml")]
    pub settings: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Replicas {
    One,
    PerCore,
    /// A pool, of which each instance serves one bridge or export, or sleeps.
    PerLink,
}

/// For each instance, except the share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Memory {
    pub stack_kib: u32,
    pub heap_min_kib: u32,
    /// Added to that for each instance in the pools of the links.
    #[serde(default)]
    pub heap_per_link_kib: u32,
    /// The same for each instance of any program.
    #[serde(default)]
    pub heap_per_instance_kib: u32,
    /// The weight of all its instances together, when spare memory is shared out among heaps.
    #[serde(default)]
    pub heap_share: u16,
    /// Contiguous memory whose physical address it is told.
    #[serde(default)]
    pub dma_kib: u32,
    /// Memory that outlives a restart.
    #[serde(default)]
    pub kept_kib: u32,
    /// Like `heap_share`, with `kept_kib` as the minimum.
    #[serde(default)]
    pub kept_share: u16,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ChannelEnd {
    pub peer: String,
    /// The size of the ring on which this side sends.
    #[serde(default = "one_page_kib")]
    pub ring_kib: u32,
}

fn only_in_toml<'de, D: Deserializer<'de>>(input: D) -> Result<Option<String>, D::Error> {
    if input.is_human_readable() { String::deserialize(input).map(Some) } else { Ok(None) }
}

fn serving() -> Vec<BootMode> {
    BootMode::ALL.into_iter().filter(|mode| mode.serves()).collect()
}

fn one() -> u8 {
    1
}

fn one_page_kib() -> u32 {
    4
}

/// The entry has no version. The first release's has fewer fields, and so does not read as this one's.
fn decode(bytes: &[u8]) -> Option<Vec<Manifest>> {
    if let Ok((manifests, [])) = postcard::take_from_bytes(bytes) {
        return Some(manifests);
    }
    let earlier: Vec<first_release::Manifest> = postcard::from_bytes(bytes).ok()?;
    Some(earlier.into_iter().map(Manifest::from).collect())
}

impl Manifest {
    /// Those that run in `mode`.
    pub fn all_in(bundle: &Bundle<'_>, mode: BootMode) -> Result<Vec<Self>, Error> {
        let manifests = bundle.get(names::MANIFESTS).and_then(decode);
        let manifests = manifests.ok_or_else(|| Error::BadEntry(names::MANIFESTS.into()))?;
        check_manifests(&manifests)?;
        let running = manifests.into_iter().filter(|manifest| manifest.modes.contains(&mode));
        running.map(|manifest| manifest.with_extra_heap(bundle)).collect()
    }

    fn with_extra_heap(mut self, bundle: &Bundle<'_>) -> Result<Self, Error> {
        let name = names::extra_heap(&self.name);
        let entry = names::blob(&name);
        if let Some(bytes) = bundle.get(&entry).filter(|_| self.blobs.contains(&name)) {
            let kib = u32::from_le_bytes(bytes.try_into().map_err(|_| Error::BadEntry(entry))?);
            // The allocator's map of the heap grows too.
            let kib = kib.saturating_add(kib.div_ceil(1024));
            self.memory.heap_min_kib = self.memory.heap_min_kib.saturating_add(kib);
        }
        Ok(self)
    }

    /// This side's end of the channel `name` to `other`, if both have agreed to it.
    pub fn end_towards(&self, name: &str, other: &Self) -> Option<&ChannelEnd> {
        let (own, theirs) = (self.channels.get(name)?, other.channels.get(name)?);
        let (names_other, is_named) = (own.peer == other.name, theirs.peer == self.name);
        let agreed = (names_other && (is_named || theirs.peer == ANY_PEER))
            || (is_named && own.peer == ANY_PEER);
        agreed.then_some(own)
    }

    pub fn may_connect(&self) -> bool {
        self.channels.get(CONNECTING_CHANNEL).is_some_and(|end| end.peer == "connector")
    }

    fn fault(&self, all: &[Self]) -> Option<String> {
        let rival = |clashes: &dyn Fn(&Self) -> bool| {
            all.iter().find(|other| !core::ptr::eq(*other, self) && clashes(other))
        };
        let is_plain = |name: &&String| {
            (1..=MAX_NAME_BYTES).contains(&name.len())
                && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
        };
        let mut given_names = [&self.name]
            .into_iter()
            .chain(&self.blobs)
            .chain(&self.secrets)
            .chain(self.channels.keys());
        let holds_something_unique = !self.devices.is_empty() || self.supervises;

        if let Some(name) = given_names.find(|name| !is_plain(name)) {
            Some(format!("has the name {name:?}; use up to {MAX_NAME_BYTES} of a-z, 0-9 and -"))
        } else if all.len() > u64::BITS as usize {
            Some("is one of more than 64".into())
        } else if self.name == names::KERNEL || rival(&|other| other.name == self.name).is_some() {
            Some("has a name that is taken".into())
        } else if !PRIORITIES.contains(&self.priority) || !BUDGETS_US.contains(&self.budget_us) {
            Some(format!("needs a priority in {PRIORITIES:?} and a budget_us in {BUDGETS_US:?}"))
        } else if self.memory.stack_kib == 0 || self.memory.heap_min_kib == 0 {
            Some("needs a stack and a heap".into())
        } else if self.memory.dma_kib > 0 && self.devices.is_empty() {
            Some("asks for DMA memory without a device".into())
        } else if holds_something_unique && self.replicas != Replicas::One {
            Some("has a device or supervises, so it must have one replica".into())
        } else if self.may_connect() && self.replicas != Replicas::PerLink {
            Some("connects outwards, which only a program with replicas = \"per-link\" may".into())
        } else if self.replicas == Replicas::PerLink && !self.secrets.is_empty() {
            Some("has a secret, which every link would share".into())
        } else if let Some(other) = rival(&|other| self.shares_unique_right(other)) {
            Some(format!("claims a secret, a device or the supervision that {} has", other.name))
        } else {
            self.channel_fault(all)
        }
    }

    fn shares_unique_right(&self, other: &Self) -> bool {
        self.secrets.iter().any(|secret| other.secrets.contains(secret))
            || self.devices.iter().any(|kind| other.devices.contains(kind))
            || (self.supervises && other.supervises)
    }

    fn channel_fault(&self, all: &[Self]) -> Option<String> {
        self.channels.iter().find_map(|(name, end)| {
            let is_answered = all.iter().any(|other| self.end_towards(name, other).is_some());
            if end.peer != ANY_PEER && !is_answered {
                Some(format!("lists the channel {name}, but {} does not list it back", end.peer))
            } else if !(1..=1 << 20).contains(&end.ring_kib) {
                Some(format!("gives the channel {name} a ring outside 1 KiB to 1 GiB"))
            } else {
                None
            }
        })
    }
}

/// Checks each manifest, and that they agree with one another.
pub fn check_manifests(manifests: &[Manifest]) -> Result<(), Error> {
    manifests.iter().try_for_each(|manifest| match manifest.fault(manifests) {
        Some(fault) => Err(Error::BadManifest { program: manifest.name.clone(), fault }),
        None => Ok(()),
    })
}
