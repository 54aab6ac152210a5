//! The system calls. A caller's mistake is a fault of the caller, never an error to handle.

use core::sync::atomic::Ordering;

use bulkhead_abi::{Call, FaultKind, Notifications, PortAccess, PortWidth, Words};
use bulkhead_plan::Capability;

use crate::task::{add, order};
use crate::{Machine, System, Task};

pub(crate) enum Outcome {
    Return(Words),
    Wait { deadline_ns: u64 },
}

pub(crate) fn perform(
    system: &System<'_>,
    caller: &Task<'_>,
    number: u64,
    [first, second, third]: Words,
    machine: &impl Machine,
) -> Result<Outcome, FaultKind> {
    let call = Call::from_number(number).ok_or(FaultKind::BadCall)?;
    let capability = usize::try_from(first).ok().and_then(|index| caller.capabilities.get(index));
    let mut results = [0; 3];
    match (call, capability.copied()) {
        (Call::Wait, _) => {
            add(&caller.waits, 1);
            system.lines.release(caller, machine);
            return Ok(Outcome::Wait { deadline_ns: first });
        }
        (Call::Abort, _) => return Err(FaultKind::Panic),
        (Call::Signal, Some(Capability::Signal(peer))) => {
            let (peer, core) = (system.task(peer), caller.plan.core);
            add(&caller.kicks, system.notify(peer, Notifications::SIGNAL, core, machine).into());
        }
        (Call::ReadPort, Some(Capability::Ports { first, count })) => {
            let (port, width) = port_within(first, count, second)?;
            results[0] = machine.read_port(port, width).into();
        }
        (Call::WritePort, Some(Capability::Ports { first, count })) => {
            let (port, width) = port_within(first, count, second)?;
            machine.write_port(port, width, third as u32);
        }
        (Call::Inspect, Some(Capability::Supervise(task))) => {
            results = system.task(task).status().to_words();
        }
        (Call::Restart | Call::Stop, Some(Capability::Supervise(task))) => {
            let task = system.task(task);
            let order = if call == Call::Stop { order::STOP } else { order::RESTART };
            task.order.store(order, Ordering::SeqCst);
            if task.plan.core != caller.plan.core {
                machine.kick(task.plan.core);
            }
        }
        (Call::Survey, Some(Capability::Survey)) => {
            results = system
                .survey
                .look(system.tasks, system.loads.len() as u16, second, third)
                .to_words();
        }
        (Call::End, Some(Capability::Survey)) => machine.end(second != 0),
        (
            Call::Signal
            | Call::ReadPort
            | Call::WritePort
            | Call::Inspect
            | Call::Restart
            | Call::Stop
            | Call::Survey
            | Call::End,
            _,
        ) => return Err(FaultKind::BadCapability),
    }
    Ok(Outcome::Return(results))
}

fn port_within(first: u16, count: u8, access: u64) -> Result<(u16, PortWidth), FaultKind> {
    let PortAccess { offset, width } = PortAccess::from_word(access).ok_or(FaultKind::BadCall)?;
    if u16::from(offset) + width as u16 > count.into() {
        return Err(FaultKind::BadCapability);
    }
    Ok((first + u16::from(offset), width))
}
