//! Who runs, and who is joined to whom: read from what the real planner makes of the real manifests.

use std::collections::BTreeMap;
use std::sync::{LazyLock, Mutex};

use bulkhead_bundle::{BootMode, Bundle, Program, names};
use bulkhead_ipc::Peer;
use bulkhead_ipc::abi::start::{Grant, Joined, Start};
use bulkhead_ipc::abi::{Board, Clock};
use bulkhead_planner::{Content, Layout, Manifest};
use bulkhead_platform::{MemoryMap, Platform};

const MIB: u64 = 1 << 20;

pub static MANIFESTS: LazyLock<Vec<Manifest>> = LazyLock::new(bulkhead_components::manifests);

pub struct Blueprint {
    pub mode: BootMode,
    pub cores: usize,
    pub tasks: Vec<TaskPlan>,
    /// The two ends of a channel are neighbours: see [`far`].
    pub ends: Vec<EndPlan>,
}

pub struct TaskPlan {
    pub instance: Peer,
    pub manifest: &'static Manifest,
    pub heap_bytes: usize,
    pub kept_bytes: usize,
    pub joined: Joined,
    /// It waits within a poll for whole drives, or for its volume.
    pub uses_drives: bool,
    pub uses_volume: bool,
    pub ends: Vec<usize>,
}

pub struct EndPlan {
    pub channel: String,
    pub task: usize,
    pub ring_bytes: usize,
}

/// The other end of the same channel.
pub fn far(end: usize) -> usize {
    end ^ 1
}

impl Blueprint {
    /// For a machine with little memory to spare, so that limits are met.
    pub fn of(mode: BootMode, cores: usize) -> &'static Self {
        static KNOWN: Mutex<BTreeMap<(u8, usize), &Blueprint>> = Mutex::new(BTreeMap::new());
        let mut known = KNOWN.lock().expect("planning never fails");
        known
            .entry((mode as u8, cores))
            .or_insert_with(|| Box::leak(Box::new(Self::new(mode, cores, 64 + 24 * cores as u64))))
    }

    pub fn new(mode: BootMode, cores: usize, memory_mib: u64) -> Self {
        Self::with_entries(mode, cores, memory_mib, &[])
    }

    /// With a site's entries of the bundle, which may ask for more instances or a larger heap.
    pub fn with_entries(
        mode: BootMode,
        cores: usize,
        memory_mib: u64,
        entries: &[(String, Vec<u8>)],
    ) -> Self {
        let layout = layout_with(mode, cores, memory_mib, entries);
        let mut blueprint = Self { mode, cores, tasks: Vec::new(), ends: Vec::new() };
        let task_named = |name: &str| layout.instances.iter().position(|it| it.name == name);
        let mut joined = BTreeMap::new();
        for (task, instance) in layout.instances.iter().enumerate() {
            let (start, mut kept_bytes) = (start_of(&layout, &instance.name), 0);
            for grant in start.grants.iter() {
                match grant {
                    Grant::Kept(memory) => kept_bytes = memory.bytes as usize,
                    Grant::Supervision { task, joined: bits, .. } => {
                        _ = joined.insert(task.name, bits)
                    }
                    Grant::Channel { name, peer, own_ring, peer_ring, .. } => {
                        let Some(peer) = task_named(peer.name).filter(|&it| it > task) else {
                            continue;
                        };
                        blueprint.ends.extend([(task, own_ring), (peer, peer_ring)].map(
                            |(task, ring)| EndPlan {
                                channel: name.into(),
                                task,
                                ring_bytes: ring.bytes as usize,
                            },
                        ));
                    }
                    _ => {}
                }
            }
            let (name, program) = (instance.name.clone(), instance.program.clone());
            let manifest = MANIFESTS.iter().find(|it| it.name == program).expect("it was planned");
            blueprint.tasks.push(TaskPlan {
                manifest,
                uses_drives: manifest.channels.contains_key("drives"),
                uses_volume: manifest.channels.get("disk").is_some_and(|it| it.peer != "*"),
                instance: Peer { name, program, core: instance.core.into() },
                heap_bytes: start.heap.bytes as usize,
                kept_bytes,
                joined: Joined::default(),
                ends: Vec::new(),
            });
        }
        for (index, task) in blueprint.tasks.iter_mut().enumerate() {
            task.joined = joined.get(&*task.instance.name).copied().unwrap_or_default();
            task.ends
                .extend((0..blueprint.ends.len()).filter(|&end| blueprint.ends[end].task == index));
        }
        blueprint
    }

    pub fn task_named(&self, name: &str) -> Option<usize> {
        self.tasks.iter().position(|task| task.instance.name == name)
    }

    /// The instance that sends on that end.
    pub fn holder(&self, end: usize) -> &Peer {
        &self.tasks[self.ends[end].task].instance
    }

    /// Whether it is the end from which a component gets its settings, its seed or the time.
    pub fn is_service(&self, end: usize) -> bool {
        let pair = (&*self.holder(end).program, &*self.ends[end].channel);
        matches!(pair, ("config", "settings") | ("entropy", "entropy") | ("clock", "clock"))
    }
}

fn start_of<'a>(layout: &'a Layout, instance: &str) -> Start<'a> {
    let region = layout.regions.iter().find(|it| it.name == format!("{instance}.start"));
    let Some(Content::Bytes(bytes)) = region.map(|it| &it.content) else { unreachable!() };
    postcard::from_bytes(bytes).expect("the planner wrote it")
}

/// With programs that have no code.
pub fn layout(mode: BootMode, cores: usize, memory_mib: u64) -> Layout {
    layout_with(mode, cores, memory_mib, &[])
}

fn layout_with(
    mode: BootMode,
    cores: usize,
    memory_mib: u64,
    site: &[(String, Vec<u8>)],
) -> Layout {
    let mut memory = MemoryMap::default();
    memory.free.add(MIB..memory_mib * MIB);
    let platform = Platform {
        cores: (0..cores as u32).collect(),
        memory,
        clock: Clock::new(0, 1),
        board: Board { mode, ..Board::default() },
        seed: [0; 16],
        interrupt_controller: None,
        line_controller: None,
        arm: None,
        trampoline: 0,
        devices: Vec::new(),
    };
    let program = Program { code: &[0], ..Program::default() }.to_bytes();
    let manifests = postcard::to_allocvec(&*MANIFESTS).expect("manifests are plain data");
    let programs = MANIFESTS.iter().map(|it| &*it.name).chain([names::KERNEL]);
    let programs = Vec::from_iter(programs.map(|it| names::program(platform.architecture(), it)));
    let entries = programs.iter().map(|name| (&**name, &*program));
    let entries = entries.chain(site.iter().map(|(name, content)| (&**name, &**content)));
    let bundle = Bundle { entries: entries.chain([(names::MANIFESTS, &*manifests)]).collect() };
    bulkhead_planner::plan(&bundle, &platform).expect("the machine is large enough")
}
