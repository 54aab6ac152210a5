//! What the tests and benchmarks of booted images share: a site, a guest in QEMU, a client and a browser.
//!
//! Everything here panics when it fails, and waits long enough for a busy machine. Guests are
//! emulated, and can reach nothing but loopback or a network namespace that the test has made.

mod browser;
mod client;
mod guest;
mod monitor;
mod namespace;
mod nats;
mod port;
mod process;
mod site;
mod webhook;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::{Duration, Instant};
use std::{env, thread};

pub use browser::Browser;
pub use client::{Client, Message};
pub use guest::{Guest, Hardware, OUTSIDE};
pub use namespace::{again_in_own_network, configure_network, in_own_network};
pub use nats::{NatsServer, StoredMessage};
pub use port::ReservedPort;
pub use process::Process;
pub use site::Site;
pub use webhook::{Post, Webhook};

pub const PATIENCE: Duration = Duration::from_secs(120);

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// The `bulkhead` command: the one that `BULKHEAD` names, or else one that is built now.
pub fn bulkhead() -> &'static Path {
    static COMMAND: LazyLock<PathBuf> = LazyLock::new(|| {
        env::var_os("BULKHEAD").map(PathBuf::from).unwrap_or_else(|| {
            succeed(Command::new(env!("CARGO")).args(["xtask", "test-images"]).current_dir(root()));
            root().join("target/dist/bulkhead")
        })
    });
    &COMMAND
}

/// The template of that name, which is built along with the command.
pub fn template(name: &str) -> Vec<u8> {
    bulkhead();
    std::fs::read(root().join("target/templates").join(name))
        .expect("run `cargo xtask test-images`")
}

/// Runs a command, and returns its standard output.
#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into()
}

#[track_caller]
pub fn fails_with(command: &mut Command, cause: &str) {
    let output = command.output().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(1) && errors.contains(cause), "{command:?}: {errors}");
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "still waiting until {what}");
        thread::sleep(Duration::from_millis(50));
    }
}
