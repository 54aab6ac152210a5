//! `bulkhead status`.

use std::io::IsTerminal;
use std::thread;

use anyhow::{Context, Result};
use bulkhead_ipc::admin::LinkStatus;
use clap::Args;

use super::options::{Target, WATCH_INTERVAL};
use super::render;
use super::warnings::{named_warnings, warnings};
use crate::options::Format;
use crate::terminal;

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    target: Target,
    /// Show it again every second, until interrupted
    #[arg(long)]
    watch: bool,
}

pub fn run(Options { target, watch }: &Options) -> Result<()> {
    let (mut client, mut has_answered) = (target.client()?, false);
    loop {
        let status = client.status().and_then(|status| {
            let links = client.links()?;
            let mut all = [warnings(&status), named_warnings(&status, &mut client)].concat();
            all.extend(links.iter().filter_map(LinkStatus::warning));
            Ok((status, links, all))
        });
        let lines = match (
            status.with_context(|| format!("no status from {}", target.broker)),
            target.format,
        ) {
            (Ok((status, links, warnings)), Format::Text) => {
                render::table(&status, &links, &warnings)
            }
            (Ok((status, links, warnings)), Format::Json) => {
                vec![render::json(&status, &links, &warnings).to_string()]
            }
            // A watch follows an appliance through a reboot.
            (Err(error), _) if has_answered => {
                terminal::warning(format_args!("{error:#}"));
                Vec::new()
            }
            (Err(error), _) => return Err(error),
        };
        if !watch {
            return lines.iter().try_for_each(terminal::say);
        }
        let is_redrawn = target.format == Format::Text && std::io::stdout().is_terminal();
        if !lines.is_empty() && !terminal::show_frame(&lines, is_redrawn)? {
            return Ok(());
        }
        has_answered = true;
        thread::sleep(WATCH_INTERVAL);
    }
}
