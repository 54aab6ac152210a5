//! `bulkhead links`: the bridges and exports, their queues, and what they have set aside.

pub(super) mod changes;
mod name;
mod queue;
mod refused;
pub(super) mod show;

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use serde_json::json;

use super::options::{ListOrAct, Target};
use crate::options::Format;
use crate::terminal;

pub type Command = ListOrAct<List, Action>;

#[derive(Args)]
pub struct List {
    #[command(flatten)]
    target: Target,
}

#[derive(Subcommand)]
pub enum Action {
    /// Show the messages that the other side has refused for good, and why
    Refused(refused::List),
    /// Put refused messages at the end of the link's queue, to be sent again
    Resend(refused::Chosen),
    /// Delete refused messages
    Discard(refused::Chosen),
    /// Delete all that a link has queued or set aside. The link itself stays in the settings
    Delete(queue::Options),
}

pub fn run(command: &Command) -> Result<()> {
    match command {
        Command::List(options) => list(options),
        Command::Act(Action::Refused(options)) => refused::list(options),
        Command::Act(Action::Resend(options)) => refused::resend(options),
        Command::Act(Action::Discard(options)) => refused::discard(options),
        Command::Act(Action::Delete(options)) => queue::delete(options),
    }
}

fn list(List { target }: &List) -> Result<()> {
    let links = target.client()?.links();
    let links = links.with_context(|| format!("no list from {}", target.broker))?;
    if target.format == Format::Json {
        return terminal::say(json!({ "links": show::json(&links) }));
    }
    if links.is_empty() {
        return terminal::say("Its settings have no [[bridge]] and no [[export]].");
    }
    terminal::show_frame(&show::table(&links), false).map(drop)
}
