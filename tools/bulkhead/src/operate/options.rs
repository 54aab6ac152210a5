//! The options that say which appliance is meant, and who signs.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::{ArgMatches, Args, FromArgMatches, Subcommand, value_parser};

use super::address::Address;
use super::client::Client;
use crate::options::{Format, SiteOption};
use crate::terminal;

pub const DEFAULT_TIMEOUT_S: u32 = 30;
pub(super) const WATCH_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Args)]
pub(super) struct Target {
    #[command(flatten)]
    pub(super) site: SiteOption,
    /// The appliance
    #[arg(long, value_name = "HOST:PORT")]
    pub(super) broker: Address,
    /// Lines for people, or JSON
    #[arg(long, value_enum, default_value_t = Format::Text)]
    pub(super) format: Format,
    /// How long to keep trying
    #[arg(long, value_name = "SECONDS", default_value_t = DEFAULT_TIMEOUT_S)]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    pub(super) timeout: u32,
}

impl Target {
    pub(super) fn client(&self) -> Result<Client> {
        Client::new(&self.site.open()?, &self.broker, Duration::from_secs(self.timeout.into()))
    }

    /// Tells an outcome in the format that was asked for.
    pub(super) fn tell(&self, text: impl std::fmt::Display, json: serde_json::Value) -> Result<()> {
        if self.format == Format::Json { terminal::say(json) } else { terminal::say(text) }
    }
}

#[derive(Args)]
pub struct Signed {
    #[command(flatten)]
    pub(super) target: Target,
    /// The control key that signs [default: SITE/control.key]
    #[arg(long, value_name = "FILE")]
    pub(super) key: Option<PathBuf>,
}

/// clap derives no command that is a list by itself and has subcommands too.
pub enum ListOrAct<List, Action> {
    List(List),
    Act(Action),
}

impl<List: Args, Action: Subcommand> Args for ListOrAct<List, Action> {
    fn augment_args(command: clap::Command) -> clap::Command {
        Action::augment_subcommands(List::augment_args(command))
            .args_conflicts_with_subcommands(true)
            .subcommand_negates_reqs(true)
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}

impl<List: Args, Action: Subcommand> FromArgMatches for ListOrAct<List, Action> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        match matches.subcommand() {
            Some(_) => Action::from_arg_matches(matches).map(Self::Act),
            None => List::from_arg_matches(matches).map(Self::List),
        }
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|parsed| *self = parsed)
    }
}
