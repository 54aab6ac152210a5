//! `bulkhead init` and `bulkhead cert issue`.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use bulkhead_site::{DEFAULT_DAYS, Findings, MAX_DAYS, OffsetDateTime, layout};
use clap::{Args, value_parser};

use crate::folder::Folder;
use crate::{SiteOption, terminal};

#[derive(Args)]
pub struct Init {
    /// The folder to make
    site: PathBuf,
    /// A name or address by which clients reach the broker [default: localhost and 127.0.0.1]
    #[arg(long = "host", value_name = "NAME_OR_IP")]
    hosts: Vec<String>,
    #[command(flatten)]
    life: Life,
}

#[derive(Args)]
pub struct Issue {
    /// The clients' identities
    #[arg(required = true, value_name = "NAME")]
    names: Vec<String>,
    #[command(flatten)]
    site: SiteOption,
    #[command(flatten)]
    life: Life,
}

#[derive(Args)]
struct Life {
    /// How long the certificates stay valid
    #[arg(long, default_value_t = DEFAULT_DAYS)]
    #[arg(value_parser = value_parser!(u32).range(1..=i64::from(MAX_DAYS)))]
    days: u32,
}

pub fn init(options: &Init) -> Result<()> {
    let files = bulkhead_site::init(&options.hosts, options.life.days, OffsetDateTime::now_utc())
        .map_err(|fault| anyhow!(fault.message))?;
    Folder::create(&options.site)?.add(&files)?;
    let root = options.site.to_string_lossy();
    terminal::say(format_args!("Made the site {root}, with the clients operator and backend."))?;
    terminal::say("Keep ca.key and control.key safe. Making an image needs neither.")?;
    terminal::say(format_args!("Try it: bulkhead run --site {}", shlex::try_quote(&root)?))
}

pub fn issue(options: &Issue) -> Result<()> {
    let (folder, mut findings) = (options.site.open()?, Findings::default());
    let (days, now) = (options.life.days, OffsetDateTime::now_utc());
    let files = bulkhead_site::issue(&folder, &options.names, days, now, &mut findings);
    folder.print(&findings);
    folder.add(&files.context("no certificate was issued")?)?;
    options.names.iter().try_for_each(|name| {
        let certificate = folder.path(&layout::client_certificate(name));
        terminal::say(format_args!("Wrote {} and {name}.key", certificate.display()))
    })
}
