//! `bulkhead import`.

mod retained;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bulkhead_site::{
    Amended, DEFAULT_DAYS, Findings, Life, OffsetDateTime, Origin, import_mosquitto,
};
use clap::{Args, Subcommand};

use crate::folder::{Folder, outside};
use crate::terminal;

#[derive(Subcommand)]
pub enum Command {
    /// Take over Mosquitto's listeners, certificates, passwords and access rules
    Mosquitto(Mosquitto),
    /// Take over the sessions, queues and retained messages that Mosquitto has saved
    Data(Box<crate::operate::import::Options>),
    /// Copy the retained messages of one running broker to another
    Retained(Box<retained::Options>),
}

#[derive(Args)]
pub struct Mosquitto {
    /// Its mosquitto.conf
    conf: PathBuf,
    /// The site, which is made if there is no such folder
    #[arg(long, value_name = "SITE")]
    site: PathBuf,
    /// A copy of the other machine's files, in which absolute paths are looked for
    #[arg(long, value_name = "FOLDER", default_value = "/")]
    root: PathBuf,
    /// The folder that Mosquitto is started in, if relative paths lead to the wrong files
    #[arg(long, value_name = "FOLDER")]
    working_dir: Option<PathBuf>,
    /// Where a proxy or other program that reaches Mosquitto over loopback will connect from
    #[arg(long, value_name = "ADDRESS", value_delimiter = ',')]
    local_clients: Vec<String>,
    /// A certificate in cafile that signs the devices' certificates, if the import takes it for a device's
    #[arg(long, value_name = "FILE")]
    authority: Vec<PathBuf>,
}

pub fn run(command: &Command) -> Result<()> {
    match command {
        Command::Mosquitto(options) => mosquitto(options),
        Command::Data(options) => crate::operate::import::run(options),
        Command::Retained(options) => retained::copy(options),
    }
}

fn mosquitto(options: &Mosquitto) -> Result<()> {
    let (conf, root) = (outside(&options.conf)?, outside(&options.root)?);
    let working_folder = options.working_dir.as_deref().map(outside).transpose()?;
    let authorities = options.authority.iter().map(|it| outside(it)).collect::<Result<Vec<_>>>()?;
    let origin = Origin {
        files: &Folder::at(Path::new("")),
        conf: &conf,
        root: &root,
        working_folder: working_folder.as_deref(),
        current_folder: &outside(Path::new("."))?,
        local_clients: &options.local_clients,
        authorities: &authorities,
    };
    let (life, mut findings) =
        (Life { now: OffsetDateTime::now_utc(), days: DEFAULT_DAYS }, Findings::default());
    let present = options.site.exists().then(|| Folder::open(&options.site)).transpose()?;
    let _lock = present.as_ref().map(Folder::lock).transpose()?;
    let mut fresh = Vec::new();
    let import = match &present {
        Some(folder) => import_mosquitto(folder, &origin, life, &mut findings),
        None => {
            fresh = bulkhead_site::init(&[], life.days, life.now)?;
            let site = Amended { base: &BTreeMap::new(), added: &fresh };
            import_mosquitto(&site, &origin, life, &mut findings)
        }
    };
    Folder::at(&options.site).print(&findings);
    let import = import.context("nothing was imported")?;
    let folder = present.map_or_else(|| Folder::create(&options.site), Ok)?;
    fresh.retain(|file| import.files.iter().all(|newer| newer.path != file.path));
    folder.add(&fresh)?;
    let backup = folder.change(&import.files)?;

    let (site, listeners, roles) = (options.site.display(), import.listeners, import.roles);
    terminal::say(format_args!("Imported into {site}. Listeners: {listeners}. Roles: {roles}."))?;
    backup.iter().try_for_each(|it| {
        terminal::say(format_args!("The earlier files are in {}.", it.display()))
    })?;
    terminal::say(
        "Read the warnings and bulkhead.toml before you make an image. Those that stop a client come first.",
    )
}
