//! Links as an operator adds, watches and removes them.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{self, Sender};
use std::thread;

use bulkhead_tests::{
    Guest, Hardware, OUTSIDE, PATIENCE, ReservedPort, Site, eventually, fails_with, succeed,
};
use serde_json::Value;

const TOKEN: &str = "the-secret-token";

fn export(name: &str, port: u16) -> String {
    format!(
        "[[export]]\nname = '{name}'\nto = 'http://{OUTSIDE}:{port}/in'\ntopics = ['devices/#']\n\
         token_file = 'token'\n"
    )
}

/// Takes every request, and passes its head and its body on.
fn take_requests(socket: TcpStream, requests: &Sender<String>) -> Option<()> {
    let mut socket = BufReader::new(socket);
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            socket.read_line(&mut head).ok().filter(|&length| length > 0)?;
        }
        let lower = head.to_ascii_lowercase();
        let length = lower.lines().find_map(|line| line.strip_prefix("content-length:"))?;
        let mut body = vec![0; length.trim().parse().ok()?];
        socket.read_exact(&mut body).ok()?;
        requests.send(head + &String::from_utf8_lossy(&body)).ok()?;
        socket.get_mut().write_all(b"HTTP/1.1 204 No Content\r\n\r\n").ok()?;
    }
}

fn link(guest: &Guest<'_>, name: &str) -> Value {
    let status = guest.status();
    let found = status["links"].as_array().unwrap().iter().find(|it| it["name"] == name);
    found.cloned().unwrap_or_default()
}

#[test]
fn a_link_is_added_renamed_and_led_elsewhere_without_a_reboot_and_loses_nothing() {
    let (site, closed) = (Site::new(""), ReservedPort::any());
    let (server, (sender, requests)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let hardware = Hardware { cpus: 1, memory_mib: 128, ..Hardware::default() }
        .with_disk(&site.blank_disk("data", 128))
        .reaching(80, closed.address().port())
        .reaching(81, server.local_addr().unwrap().port());
    thread::spawn(move || server.incoming().for_each(|it| _ = take_requests(it.unwrap(), &sender)));
    let guest = Guest::boot(&site, hardware);
    fs::write(site.path.join("token"), TOKEN).unwrap();
    let apply = |settings: String| {
        site.configure(&settings);
        succeed(&mut guest.operate(&["apply"]))
    };

    let mut said = apply(export("lake", 80));
    guest.client().publish("devices/a", b"kept").unwrap();
    eventually("the link is down", || link(&guest, "lake")["state"] == "down");
    assert_eq!(link(&guest, "lake")["backlog_messages"], 1);
    site.configure(&(export("lake", 80) + &export("pond", 80)));
    fails_with(&mut guest.operate(&["apply", "--dry-run"]), "need 2 instances");

    said += &apply(export("pond", 80));
    assert!(said.contains("lake goes with 1 message"), "{said}");
    assert_eq!(link(&guest, "lake")["state"], "removed");
    said += &apply(export("lake", 81));
    let request = requests.recv_timeout(PATIENCE).unwrap();
    assert!(request.contains(&format!("Bearer {TOKEN}")) && request.contains("kept"), "{request}");
    eventually("the queue is empty", || link(&guest, "lake")["backlog_messages"] == 0);

    let audit = guest.order(&["audit"]);
    assert_eq!(audit["destinations"][0]["to"], format!("http://{OUTSIDE}:81/in"));
    assert!(![said, audit.to_string(), guest.console()].concat().contains(TOKEN));
}
