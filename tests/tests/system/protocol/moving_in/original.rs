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
        let program = env::var_os("MOSQUITTO").unwrap_or("/usr/sbin/mosquitto".into());
        let mut command = Command::new(program);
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

/// Each user's password is its name.
pub fn write_passwords(path: &Path, users: &[&str]) {
    fs::write(path, "").unwrap();
    for user in users {
        succeed(Command::new("mosquitto_passwd").arg("-b").arg(path).args([user, user]));
    }
}
