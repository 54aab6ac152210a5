//! `bulkhead links delete`.

use anyhow::{Context, Result, bail};
use bulkhead_ipc::admin::{AdminRequest, AdminResponse, Bytes, Pattern, Selection, Totals};
use bulkhead_protocol_mqtt::store::LINK_LOGIN;
use clap::Args;
use serde_json::json;

use super::name::Named;
use crate::operate::client::UNASKED;
use crate::operate::commander::Commander;
use crate::operate::options::Signed;
use crate::operate::sessions::Page;
use crate::operate::words::counted;

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    link: Named,
    /// Only show what would be deleted
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    signed: Signed,
}

pub fn delete(options: &Options) -> Result<()> {
    let Options { link: Named { name }, dry_run, signed } = options;
    let Totals { messages, bytes, .. } =
        delete_queue(options).with_context(|| format!("cannot delete the queue of {name}"))?;
    let (verb, count) =
        (if *dry_run { "Would delete" } else { "Deleted" }, counted(messages, "queued message"));
    signed.target.tell(
        format_args!("{verb} {count} ({}), and all that {name} has set aside.", Bytes(bytes)),
        json!({ "dry_run": dry_run, "queued_messages": messages, "queued_bytes": bytes }),
    )
}

fn delete_queue(Options { link: Named { name }, dry_run, signed }: &Options) -> Result<Totals> {
    let mut commander = Commander::new(signed)?;
    let query = Selection::Matching(vec![Pattern(name.clone())]).into();
    let (mut queues, mut after) = (Vec::new(), Some(0));
    while let Some(from) = after {
        let Page { sessions, next, .. } = Page::ask(&mut commander.client, &query, from)?;
        // A client may have the same name.
        let own = sessions.into_iter().filter(|it| it.name.login == LINK_LOGIN);
        queues.extend(own.filter(|it| it.name.identity == *name));
        after = next;
    }
    let queue = match &queues[..] {
        [queue] => queue,
        [] => bail!("no link has that name; `bulkhead links` lists them"),
        _ => bail!(
            "a bridge and an export have had that name; choose one from `bulkhead sessions \
             {name}`, and give its number to `bulkhead sessions delete --id`"
        ),
    };
    if *dry_run {
        return Ok(queue.totals());
    }
    let (ids, done) = (vec![queue.id], Totals::default());
    match commander.send(AdminRequest::DeleteSessions { ids, away_for_s: None, done })? {
        AdminResponse::DeletedSessions(deleted) => Ok(deleted),
        _ => bail!(UNASKED),
    }
}
