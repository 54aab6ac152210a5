//! The receiver that the manual shows.

use std::fs;
use std::net::TcpStream;
use std::process::{Command, Stdio};

use bulkhead_outbound::fake::SocketConnector;
use bulkhead_tests::{Process, ReservedPort, eventually, root, succeed};

use super::*;

#[test]
fn the_example_stores_each_message_once_also_when_it_is_sent_again() {
    let (folder, port) = (tempfile::tempdir().unwrap(), ReservedPort::any());
    fs::write(folder.path().join("token"), "the-secret-token\r\n").unwrap();
    let mut receiver = Command::new("python3");
    receiver.arg(root().join("examples/webhook_to_sqlite.py")).current_dir(&folder);
    receiver.args(["--address=127.0.0.1", "--token-file=token"]).stderr(Stdio::null());
    let _receiver =
        Process(receiver.arg(format!("--port={}", port.address().port())).spawn().unwrap());
    eventually("it listens", || TcpStream::connect(port.address()).is_ok());

    let mut rig = Rig::start(|wiring| SocketConnector::attach(wiring, &[port.address().port()]));
    rig.push(r#"{"celsius": 21.5}"#);
    rig.push([0xff]);
    for loses_taken in [true, false] {
        rig.store.loses_taken = loses_taken;
        rig.host.restart(rig.part.clone());
        eventually("both are taken", || {
            while rig.step() | rig.connector.poll() {}
            rig.report().sent_messages == 2
        });
    }
    let query = "SELECT topic, iif(typeof(payload) = 'text', payload ->> 'celsius', hex(payload)) FROM message";
    let rows =
        succeed(Command::new("sqlite3").args(["readings.sqlite", query]).current_dir(&folder));
    assert_eq!(rows, "a|21.5\na|FF\n");
}
