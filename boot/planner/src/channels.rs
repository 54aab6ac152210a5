//! Which instances are joined by channels.

use alloc::format;

use bulkhead_plan::{Access, Capability, Space, TaskId};

use crate::regions::{Regions, kib};
use crate::tasks::{Right, Tasks};
use crate::{Content, Error, Replicas};

/// Two programs that both have several instances are joined on each core. Any other pair is joined
/// in full, and so are the instances of a program that names itself.
pub(crate) fn join_all(tasks: &mut Tasks<'_>, regions: &mut Regions<'_>) -> Result<(), Error> {
    for first in tasks.ids() {
        for second in tasks.ids().skip(usize::from(first.0) + 1) {
            let (a, b) = (tasks[first].manifest(), tasks[second].manifest());
            let is_pipeline =
                a.name != b.name && ![a.replicas, b.replicas].contains(&Replicas::One);
            if is_pipeline && tasks[first].instance().core != tasks[second].instance().core {
                continue;
            }
            for name in a.channels.keys() {
                if let Some((there, back)) = a.end_towards(name, b).zip(b.end_towards(name, a)) {
                    join(name, [(first, there.ring_kib), (second, back.ring_kib)], tasks, regions)?;
                }
            }
        }
    }
    Ok(())
}

fn join(
    name: &str,
    ends: [(TaskId, u32); 2],
    tasks: &mut Tasks<'_>,
    regions: &mut Regions<'_>,
) -> Result<(), Error> {
    let mut rings = [0; 2];
    for (side, (writer, ring_kib)) in ends.into_iter().enumerate() {
        let [from, to] = [writer, ends[1 - side].0].map(|id| &tasks[id].instance().name);
        let region_name = format!("{from}.{name}.to.{to}");
        rings[side] = regions.allocate(region_name, kib(ring_kib), Content::Zeros)?;
    }
    for (side, (id, _)) in ends.into_iter().enumerate() {
        let peer = ends[1 - side].0;
        let right = Right::Channel {
            name: name.into(),
            peer,
            own_ring: regions.map(rings[side], Space::Task(id), Access::ReadWrite),
            peer_ring: regions.map(rings[1 - side], Space::Task(id), Access::Read),
            signal: tasks[id].capability(Capability::Signal(peer)),
        };
        tasks[id].grant(right);
    }
    Ok(())
}
