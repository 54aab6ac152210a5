//! A real Mosquitto. The variable MOSQUITTO names another program than the installed one.

use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fs};

use bulkhead_tests::{Process, eventually, succeed};

pub struct Mosquitto(Process);

impl Mosquitto {
    /// Runs it in `folder`, and waits until it listens at `last`, its last listener's address.
    pub fn start(folder: &Path, conf: &str, last: SocketAddr) -> Self {
        // Only if it is started as root does `user` count, and then it keeps it able to read.
        fs::write(folder.join("running.conf"), format!("user root\nset_tcp_nodelay true\n{conf}"))
            .unwrap();
        let mut command = command();
        command.args(["-c", "running.conf"]).current_dir(folder).stderr(Stdio::null());
        let mut process = Process(command.spawn().expect("this test needs Mosquitto"));
        eventually("Mosquitto listens", || {
            assert!(process.0.try_wait().unwrap().is_none(), "Mosquitto refuses {conf}");
            TcpStream::connect(last).is_ok()
        });
        Self(process)
    }

    /// It saves its data first.
    pub fn stop(mut self) {
        succeed(Command::new("sh").args(["-c", &format!("kill {}", self.0.0.id())]));
        self.0.0.wait().unwrap();
    }
}

fn command() -> Command {
    Command::new(env::var_os("MOSQUITTO").unwrap_or("/usr/sbin/mosquitto".into()))
}

/// Whether it leaves a listener's mount point on the messages that it sends.
pub fn keeps_mount_point() -> bool {
    let help = String::from_utf8(command().arg("-h").output().unwrap().stdout).unwrap();
    help.lines().any(|line| (0..=11).any(|it| line == format!("mosquitto version 2.0.{it}")))
}

/// Each user's password is its name.
pub fn write_passwords(path: &Path, users: &[&str]) {
    fs::write(path, "").unwrap();
    for user in users {
        succeed(Command::new("mosquitto_passwd").arg("-b").arg(path).args([user, user]));
    }
}
