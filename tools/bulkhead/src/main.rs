//! The `bulkhead` command: makes sites and images, tries them in QEMU, and operates appliances.
//!
//! It owns all the I/O that `bulkhead-site` and `bulkhead-image` leave out. It trusts the user's
//! files with keys, and trusts nothing that an appliance says to be safe for a terminal.

mod audit;
mod bench;
mod cert;
mod create;
mod disk;
mod folder;
mod help;
mod image;
mod import;
mod login;
mod operate;
mod options;
mod random;
mod release;
mod run;
mod terminal;
mod user;
mod verify;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};

use options::SiteOption;

/// Makes, runs and operates Bulkhead, an MQTT broker that is its own operating system.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Make a site: a folder with settings, keys and certificates
    Init(create::Init),
    /// Issue, renew and list certificates
    #[command(subcommand)]
    Cert(cert::Command),
    /// Manage the users who log in with a password
    #[command(subcommand)]
    User(user::Command),
    /// Move in from another broker
    #[command(subcommand)]
    Import(import::Command),
    /// List every fault in a site's settings, keys and certificates
    Check(SiteOption),
    /// Make a site's bootable ISO or disk image
    Image(image::Options),
    /// Check that an image is a release's own code, and show its settings
    Verify(verify::Options),
    /// Boot a site's image in QEMU, reachable from this machine only
    Run(run::Options),
    /// Show the components of a running appliance
    Status(operate::status::Options),
    /// Watch graphs of its connections and messages, and each component's CPU and memory
    Top(operate::top::Options),
    /// List its clients
    Clients(operate::clients::Options),
    /// List its stored sessions and groups, look into their queues, or delete them
    Sessions(operate::sessions::Command),
    /// List or delete its retained messages
    #[command(subcommand)]
    Retained(operate::retained::Command),
    /// List its bridges and exports, and see, send again or delete what they have set aside
    Links(operate::links::Command),
    /// Show who holds its disk, memory and connections, and when the store will be full
    Usage(operate::usage::Options),
    /// Show messages as they are published, or one client's packets
    Watch(operate::watch::Options),
    /// Show why it has lately refused a client, or cut one off, or why a link is down
    Why(operate::inquiries::Selection),
    /// Close a client's connections
    Kick(operate::inquiries::Kick),
    /// Show its last log lines
    Logs(operate::inquiries::Logs),
    /// Shut a name or a certificate out, or let it in again
    Revoke(operate::revoke::Options),
    /// Put the site's settings, keys and lists in force
    Apply(operate::apply::Options),
    /// Fetch the settings that are in force
    #[command(subcommand)]
    Config(operate::apply::Config),
    /// Copy its stored messages and sessions, while it serves
    Backup(operate::backup::Options),
    /// Have an installed appliance try this release, and keep it if it comes up
    Upgrade(operate::machine::Upgrade),
    /// Close its clients in good order, and reset the machine
    Reboot(operate::machine::Reboot),
    /// Close its clients in good order, and switch the machine off
    Shutdown(operate::options::Signed),
    /// Restart one component of a running appliance
    Restart(operate::restart::Restart),
    /// Have one component really commit a fault, and see it contained
    Drill(operate::restart::Drill),
    /// Show every component's rights, read from an image, and check them
    Audit(audit::Options),
    /// Look into, check, export or restore a data disk that is not in use
    #[command(subcommand)]
    Disk(disk::Command),
    /// Put a load on any MQTT broker, check what comes back, and measure it
    Bench(bench::Options),
    /// Join standard input and output to a server, for the links of `run`
    #[command(hide = true)]
    Relay(run::relay::Options),
    /// Print a script with which a shell completes these commands
    Completions { shell: clap_complete::Shell },
    /// Print the manual page
    Manual,
}

fn check(site: &SiteOption) -> Result<()> {
    let folder = site.open()?;
    let fingerprint = folder.check()?.fingerprint;
    terminal::say(format_args!("{} has no faults", folder.root().display()))?;
    terminal::say(format_args!("settings fingerprint {fingerprint}"))
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Init(options) => create::init(&options),
        Command::Cert(command) => cert::run(&command),
        Command::Import(command) => import::run(&command),
        Command::User(command) => user::run(&command),
        Command::Check(site) => check(&site),
        Command::Image(options) => image::write(&options),
        Command::Verify(options) => verify::run(&options),
        Command::Run(options) => run::run(&options),
        Command::Status(options) => operate::status::run(&options),
        Command::Top(options) => operate::top::run(&options),
        Command::Clients(options) => operate::clients::run(&options),
        Command::Sessions(command) => operate::sessions::run(&command),
        Command::Retained(command) => operate::retained::run(&command),
        Command::Links(command) => operate::links::run(&command),
        Command::Relay(options) => {
            run::relay::run(&options);
            Ok(())
        }
        Command::Usage(options) => operate::usage::run(&options),
        Command::Watch(options) => operate::watch::run(&options),
        Command::Why(options) => operate::inquiries::why(&options),
        Command::Kick(options) => operate::inquiries::kick(&options),
        Command::Logs(options) => operate::inquiries::logs(&options),
        Command::Revoke(options) => operate::revoke::run(&options),
        Command::Apply(options) => operate::apply::run(&options),
        Command::Config(command) => operate::apply::pull(&command),
        Command::Backup(options) => operate::backup::run(&options),
        Command::Upgrade(options) => operate::machine::upgrade(&options),
        Command::Reboot(options) => operate::machine::reboot(&options),
        Command::Shutdown(options) => operate::machine::shut_down(&options),
        Command::Restart(options) => operate::restart::restart(&options),
        Command::Drill(options) => operate::restart::drill(&options),
        Command::Audit(options) => audit::run(&options),
        Command::Disk(command) => disk::run(&command),
        Command::Bench(options) => bench::run(&options),
        Command::Completions { shell } => help::completions(Command::command(), shell),
        Command::Manual => help::manual(Command::command()),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            terminal::error(format_args!("{error:#}"));
            ExitCode::FAILURE
        }
    }
}
