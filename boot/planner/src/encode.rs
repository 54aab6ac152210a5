//! Writes the plan for the kernel, and the start-up description for each instance.

use alloc::vec;
use alloc::vec::Vec;

use bulkhead_abi::start::{self, DeviceKind, Grant, Span, Start};
use bulkhead_abi::survey::{Label, Place};
use bulkhead_abi::{List, PAGE_BYTES};
use bulkhead_plan::{self as plan, Extent, Holder, Launch, Plan, Space, TaskId};
use bulkhead_platform::Platform;
use serde::{Deserialize, Serialize};

use crate::kernel::Kernel;
use crate::programs::Loaded;
use crate::regions::{Regions, Slot};
use crate::tasks::{Right, Tasks};
use crate::{Content, Error, KernelLayout, Layout};

/// Items in postcard form, to be lent as a [`List`].
struct Encoded {
    count: u32,
    bytes: Vec<u8>,
}

impl Encoded {
    fn new(items: impl IntoIterator<Item = impl Serialize>) -> Self {
        let mut encoded = Self { count: 0, bytes: Vec::new() };
        for item in items {
            encoded.bytes.extend(to_bytes(&item));
            encoded.count += 1;
        }
        encoded
    }

    fn list<'a, T: Deserialize<'a>>(&'a self) -> List<'a, T> {
        List::new(self.count, &self.bytes)
    }
}

fn to_bytes(value: &impl Serialize) -> Vec<u8> {
    postcard::to_allocvec(value).expect("a plan is plain data")
}

/// What the steps of the planner have made. Each vector has an item for each task.
pub(crate) struct Draft<'a> {
    pub platform: &'a Platform,
    pub tasks: Tasks<'a>,
    pub regions: Regions<'a>,
    pub secrets: Vec<[u64; 2]>,
    pub loaded: Vec<Loaded>,
    pub starts: Vec<Slot>,
    pub heaps: Vec<Span>,
    pub kernel: Kernel,
}

impl Draft<'_> {
    pub fn encode(mut self) -> Result<Layout, Error> {
        let private_bytes = self.private_bytes();
        let starts: Vec<_> = self.tasks.ids().map(|id| self.start(id, &private_bytes)).collect();
        let plan = self.plan(&starts);
        Plan::parse(&plan).map_err(Error::Flawed)?;

        let kernel = KernelLayout {
            entry: self.kernel.entry,
            first_stack: self.kernel.cores[0].stack,
            plan_address: self.kernel.plan.address,
            plan_bytes: plan.len() as u64,
        };
        for (slot, bytes) in self.starts.into_iter().zip(starts) {
            self.regions.fill(slot, bytes);
        }
        self.regions.fill(self.kernel.plan, plan);
        Ok(Layout {
            instances: self.tasks.into_instances(),
            regions: self.regions.into_all(),
            kernel,
        })
    }

    /// For each task, the memory that it can write.
    fn private_bytes(&self) -> Vec<u64> {
        let mut bytes = vec![0; self.tasks.count()];
        for region in
            self.regions.all().iter().filter(|region| region.content != Content::Registers)
        {
            for holder in &region.holders {
                if let (Space::Task(id), plan::Access::ReadWrite) = (holder.space, holder.access) {
                    bytes[usize::from(id.0)] += region.bytes();
                }
            }
        }
        bytes
    }

    fn joined_programs(&self, id: TaskId) -> start::Joined {
        let bit = |task: TaskId| 1 << self.tasks[task].program();
        let peers = self.tasks[id].rights().iter().filter_map(|right| {
            if let Right::Channel { peer, .. } = *right { Some(bit(peer)) } else { None }
        });
        start::Joined { own: bit(id), peers: peers.fold(0, |all, peer| all | peer) }
    }

    fn last_screen(&self) -> Option<plan::LastScreen> {
        self.tasks.ids().find_map(|task| {
            self.tasks[task].rights().windows(2).find_map(|pair| match *pair {
                [
                    Right::Device { kind: DeviceKind::VgaText | DeviceKind::Framebuffer, .. },
                    Right::Window { role, registers },
                ] => Some(plan::LastScreen { task, role, address: registers.address }),
                _ => None,
            })
        })
    }

    fn describe(&self, id: TaskId) -> start::Instance<'_> {
        let instance = self.tasks[id].instance();
        start::Instance { name: &instance.name, program: &instance.program, core: instance.core }
    }

    fn start(&self, id: TaskId, private_bytes: &[u64]) -> Vec<u8> {
        let (task, index) = (&self.tasks[id], usize::from(id.0));
        let Loaded { data, pristine_data, stack, .. } = self.loaded[index];
        let grants = Encoded::new(task.rights().iter().map(|right| match *right {
            Right::Channel { ref name, peer, own_ring, peer_ring, signal } => {
                Grant::Channel { name, peer: self.describe(peer), own_ring, peer_ring, signal }
            }
            Right::Blob { ref name, content } => Grant::Blob { name, content },
            Right::Kept(memory) => Grant::Kept(memory),
            Right::Dma { memory, physical } => Grant::Dma { memory, physical },
            Right::Device { kind, interrupt } => Grant::Device { kind, interrupt },
            Right::Window { role, registers } => Grant::Window { role, registers },
            Right::Ports(ports) => Grant::Ports(ports),
            Right::Survey(survey) => Grant::Survey(survey),
            Right::Supervision { task, control } => Grant::Supervision {
                task: self.describe(task),
                private_bytes: private_bytes[usize::from(task.0)],
                control,
                joined: self.joined_programs(task),
            },
        }));
        to_bytes(&Start {
            core: task.instance().core,
            cores: self.kernel.cores.len() as u16,
            clock: self.platform.clock,
            board: self.platform.board,
            data,
            pristine_data,
            heap: self.heaps[index],
            stack_bottom: stack.bottom,
            holds_keys: task.manifest().holds_keys,
            secret: self.secrets[index],
            private_bytes: private_bytes[index],
            grants: grants.list(),
        })
    }

    fn plan(&self, starts: &[Vec<u8>]) -> Vec<u8> {
        let kernel = &self.kernel;
        let (cores, tasks, extents) =
            (Encoded::new(&kernel.cores), self.tasks(starts), self.extents());
        to_bytes(&Plan {
            version: plan::FORMAT_VERSION,
            clock: self.platform.clock,
            arena: kernel.arena,
            tables: kernel.tables,
            interrupt_controller: kernel.interrupt_controller,
            line_controller: kernel.line_controller,
            arm: self.platform.arm,
            last_screen: self.last_screen(),
            trampoline: self.platform.trampoline,
            cores: cores.list(),
            tasks: tasks.list(),
            extents: extents.list(),
        })
    }

    fn tasks(&self, starts: &[Vec<u8>]) -> Encoded {
        let supervisor = self.tasks.ids().find(|&id| self.tasks[id].manifest().supervises);
        let capabilities: Vec<_> =
            self.tasks.iter().map(|task| Encoded::new(&task.instance().capabilities)).collect();
        Encoded::new(self.tasks.iter().enumerate().map(|(index, task)| plan::Task {
            name: &task.instance().name,
            core: task.instance().core,
            priority: task.manifest().priority,
            budget_us: task.manifest().budget_us,
            launch: Launch {
                entry: self.loaded[index].entry,
                stack: self.loaded[index].stack,
                start_address: self.starts[index].address,
                start_bytes: starts[index].len() as u64,
            },
            interrupt: task.instance().interrupt,
            lines: task.instance().lines(),
            supervisor: supervisor.filter(|_| !task.manifest().supervises),
            capabilities: capabilities[index].list(),
        }))
    }

    fn extents(&self) -> Encoded {
        let mut pieces = Vec::new();
        for region in self.regions.all() {
            let pages = |bytes| (bytes / PAGE_BYTES) as u32;
            let (label, region_pages) = (Label::of(&region.name), pages(region.bytes()));
            for (offset, physical) in region.pieces() {
                let shifted =
                    |holder: &Holder| Holder { address: holder.address + offset, ..*holder };
                let holders = Encoded::new(region.holders.iter().map(shifted));
                let place = Place { region: label, page: pages(offset), region_pages };
                pieces.push((physical, &region.content, place, holders));
            }
        }
        pieces.sort_unstable_by_key(|(physical, ..)| physical.start);
        Encoded::new(pieces.iter().map(|(physical, content, place, holders)| Extent {
            physical: physical.start,
            bytes: physical.end - physical.start,
            is_device: **content == Content::Registers,
            is_tagged: **content == Content::Heap && self.platform.board.has_memory_tags,
            place: *place,
            holders: holders.list(),
        }))
    }
}
