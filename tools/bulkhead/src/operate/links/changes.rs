//! What new settings mean for the links of a running appliance.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use bulkhead_control::Status;
use bulkhead_ipc::admin::LinkStatus;
use bulkhead_settings::{LinkKind, Links};

use crate::operate::words::counted;

/// The instances are fixed at the boot.
pub fn ensure_instances(status: &Status, links: &Links) -> Result<()> {
    for kind in LinkKind::ALL {
        let (program, needed) = (kind.program(), links.of_kind(kind).count());
        let pool = status.components.iter().filter(|it| it.program == program).count();
        ensure!(
            needed <= pool,
            "the settings need {needed} instances of {program}, one for each link, and it has \
             booted with {pool}; run `bulkhead upgrade` or boot a new image, which has as many as \
             the site needs"
        );
    }
    Ok(())
}

/// The tables with a link that gets an instance only at a reboot, which numbers the links anew. Until
/// then it keeps its number, also if that is beyond the pool and another link has left.
pub fn awaiting_reboot(status: &Status, live: &Links) -> BTreeSet<&'static str> {
    let runs = |name: String| status.components.iter().any(|it| it.name == name);
    let waiting = live.all.iter().filter(|link| !runs(link.instance().to_string()));
    waiting.map(|link| link.kind().table()).collect()
}

/// A sentence for each queue that holds something, and whose link goes or leads elsewhere.
pub fn fate_of_queues(old: &Links, new: &Links, statuses: &[LinkStatus]) -> Vec<String> {
    let fates = old.all.iter().filter_map(|link| {
        let (name, table) = (&link.name, link.kind().table());
        let backlog = statuses.iter().find(|it| it.name == *name)?.backlog?;
        let held = backlog.messages.saturating_add(backlog.set_aside_messages);
        let messages = (held > 0).then(|| counted(held, "message"))?;
        match new.named(name).filter(|it| it.kind().table() == table) {
            None => Some(format!(
                "The {table} {name} goes with {messages} in its queue. They stay on the disk \
                 until it is back under that name, or until `bulkhead links delete {name}`."
            )),
            Some(next) if next.endpoints != link.endpoints => Some(format!(
                "The {messages} in the queue of the {table} {name} will go to {}.",
                next.url(next.endpoints.first()?)
            )),
            Some(_) => None,
        }
    });
    fates.collect()
}
