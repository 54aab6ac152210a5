//! A network of the test's own.

use std::process::Command;
use std::{env, thread};

use crate::{bulkhead, succeed};

const INSIDE: &str = "BULKHEAD_TEST_NAMESPACE";

/// Runs the calling test again in a new network namespace, where the shell commands in `set_up`
/// have been run, and calls `body` there. The namespace ends with that process.
pub fn in_own_network(set_up: &str, body: impl FnOnce()) {
    let Some(mut again) = again_in_own_network() else {
        configure_network(set_up);
        return body();
    };
    let output = succeed(again.args(["--exact", thread::current().name().unwrap(), "--nocapture"]));
    assert!(output.contains(" 1 passed"), "the test did not run in the namespace:\n{output}");
}

/// The command that runs this program in a new network namespace, unless it is in that already.
pub fn again_in_own_network() -> Option<Command> {
    if env::var_os(INSIDE).is_some() {
        return None;
    }
    let mut unshare = Command::new("unshare");
    if succeed(Command::new("id").arg("-u")).trim() != "0" {
        unshare.arg("--map-root-user");
    }
    unshare.arg("--net").arg(env::current_exe().unwrap());
    unshare.env(INSIDE, "1").env("BULKHEAD", bulkhead());
    Some(unshare)
}

/// Runs shell commands in that namespace.
pub fn configure_network(commands: &str) {
    assert!(env::var_os(INSIDE).is_some(), "this is the machine's own network");
    let script = format!("PATH=$PATH:/usr/sbin; ip link set lo up\n{commands}");
    succeed(Command::new("sh").args(["-ec", &script]));
}
