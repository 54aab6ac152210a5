//! `bulkhead status`.

mod address;
mod client;
mod render;
mod tls;

use std::time::Duration;

use anyhow::{Context, Result, bail};
use bulkhead_control::{Answer, Reason, Request};
use clap::{Args, value_parser};

use crate::{Format, SiteOption, terminal};
use address::Address;
use client::Client;

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    site: SiteOption,
    /// The appliance
    #[arg(long, value_name = "HOST:PORT")]
    broker: Address,
    /// A table for people, or JSON
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
    /// How long to keep trying
    #[arg(long, value_name = "SECONDS", default_value_t = 30)]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    timeout: u32,
}

pub fn show(options: &Options) -> Result<()> {
    let folder = options.site.open()?;
    let login = bulkhead_site::operator_login(&folder).map_err(|fault| folder.locate(&fault))?;
    let client = Client::new(options.broker.clone(), tls::configure(login)?);
    let answer = client.ask(&Request::Status, Duration::from_secs(options.timeout.into()));
    let status = match answer.with_context(|| format!("no status from {}", options.broker))? {
        Answer::Status(status) => status,
        Answer::Refused(Reason::NotUnderstood) => {
            bail!(
                "the appliance does not understand this tool; use the release that made its image"
            )
        }
        Answer::Refused(Reason::Busy) => bail!("the appliance is busy with other requests"),
        Answer::Refused(Reason::AnswerTooLarge) => bail!("the status is too large to be sent"),
    };
    match options.format {
        Format::Text => render::table(&status).iter().try_for_each(terminal::say),
        Format::Json => terminal::say(render::json(&status)),
    }
}
