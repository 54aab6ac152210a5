//! A network of the test's own.

use std::process::Command;
use std::{env, thread};

use crate::{bulkhead, succeed};

const INSIDE: &str = "BULKHEAD_TEST_NAMESPACE";

/// Runs the calling test again in a new network namespace, where the shell commands in `set_up`
/// have been run, and calls `body` there. The namespace ends with that process.
pub fn in_own_network(set_up: &str, body: impl FnOnce()) {
    if env::var_os(INSIDE).is_some() {
        let script = format!("PATH=$PATH:/usr/sbin; ip link set lo up\n{set_up}");
        succeed(Command::new("sh").args(["-ec", &script]));
        return body();
    }
    let mut unshare = Command::new("unshare");
    if succeed(Command::new("id").arg("-u")).trim() != "0" {
        unshare.arg("--map-root-user");
    }
    unshare.arg("--net").arg(env::current_exe().unwrap());
    unshare.args(["--exact", thread::current().name().unwrap(), "--nocapture"]);
    let output = succeed(unshare.env(INSIDE, "1").env("BULKHEAD", bulkhead()));
    assert!(output.contains(" 1 passed"), "the test did not run in the namespace:\n{output}");
}
