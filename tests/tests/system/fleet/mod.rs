//! What an operator does to a running appliance, and what it tells them.

mod applying;
mod authorities;
mod links;
mod machine;
mod revoking;
mod seeing;
mod services;
mod snapshots;

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use bulkhead_mqtt::Connect;
use bulkhead_tests::{Client, Guest, Site, succeed};
use rustls::ClientConfig;

fn enter(guest: &Guest<'_>, tls: &Arc<ClientConfig>) -> io::Result<Client> {
    Client::connect(
        guest.address,
        tls.clone(),
        Connect { clean_session: true, ..Connect::default() },
    )
}

fn device(guest: &Guest<'_>, name: &str) -> Client {
    enter(guest, &guest.site.tls(name)).unwrap()
}

#[track_caller]
fn assert_closed(mut client: Client) {
    let error = std::iter::repeat_with(|| client.receive()).find_map(Result::err).unwrap();
    assert_ne!(error.kind(), ErrorKind::TimedOut, "it is still open");
}

fn configure(site: &Site, settings: &str) {
    site.configure(settings);
}

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

/// Another operator's copy.
fn copy_of(site: &Site) -> Site {
    let copy = Site::new("");
    succeed(Command::new("cp").arg("-RT").args([&site.path, &copy.path]));
    copy
}

fn operate(site: &Site, guest: &Guest<'_>, arguments: &[&str]) -> Command {
    let mut command = site.command(arguments);
    command.args(["--broker", &guest.address.to_string()]);
    command
}

/// Gives the file of the earlier one.
fn replace_control_key(site: &Site) -> PathBuf {
    let (earlier, key) = (site.scratch().join("earlier.key"), site.path.join("control.key"));
    fs::rename(&key, &earlier).unwrap();
    let openssl = |arguments: &[&str]| succeed(Command::new("openssl").args(arguments));
    openssl(&["genpkey", "-algorithm", "ed25519", "-out", text(&key)]);
    openssl(&["pkey", "-pubout", "-in", text(&key), "-out", text(&site.path.join("control.pub"))]);
    earlier
}
