//! The active open against Linux's TCP: an export posts to a web server in the test's own network.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{IpAddr, TcpListener, UdpSocket};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Sender};
use std::thread;

use bulkhead_mqtt::Connect;
use bulkhead_tests::{Client, PATIENCE, Process, Site, in_own_network};
use serde_json::Value;

/// Frames of the export's connections are lost on a bridge, so that neither sender hears of it.
const LOSSY_LINK: &str = "
    ip link add bridge0 up type bridge
    ip tuntap add tap0 mode tap
    ip link add host0 gso_max_segs 1 type veth peer name port0
    ip link set tap0 master bridge0 up
    ip link set port0 master bridge0 up
    ip address add 10.9.0.1/24 dev host0
    ip address add fd00:9::1/64 dev host0 nodad
    ip link set host0 up
    nft add table bridge loss
    nft add chain bridge loss forward '{ type filter hook forward priority 0; }'
    nft add rule bridge loss forward tcp dport 8080 numgen random mod 100 '<' 2 drop
    nft add rule bridge loss forward tcp sport 8080 numgen random mod 100 '<' 2 drop
";
const SETTINGS: &str = "
[network]
mode = 'static'
address = '10.9.0.2/24'
mode6 = 'static'
address6 = 'fd00:9::2/64'
dns = ['10.9.0.1']

[[export]]
name = 'hook'
to = 'http://hook.internal:8080/'
topics = ['flow']
batch_messages = 20
";
const MESSAGES: usize = 200;

fn payload(number: usize) -> String {
    format!("{number:02000}")
}

/// It knows one address for every name.
fn serve_names(socket: UdpSocket, address: IpAddr) {
    let (kind, data) = match address {
        IpAddr::V4(address) => (1, address.octets().to_vec()),
        IpAddr::V6(address) => (28, address.octets().to_vec()),
    };
    let mut query = [0; 512];
    while let Ok((length, asker)) = socket.recv_from(&mut query) {
        let mut answer = query[..length].to_vec();
        answer[2..4].copy_from_slice(&[0x81, 0x80]);
        if answer.ends_with(&[0, kind, 0, 1]) {
            answer[7] = 1;
            answer.extend(
                [0xc0, 12, 0, kind, 0, 1, 0, 0, 0, 60, 0, data.len() as u8].iter().chain(&data),
            );
        }
        socket.send_to(&answer, asker).unwrap();
    }
}

/// It closes each connection after one request, so that there are many.
fn serve_posts(listener: TcpListener, payloads: Sender<String>) {
    for socket in listener.incoming() {
        let mut reader = BufReader::new(socket.unwrap());
        let head = reader.by_ref().lines().map(Result::unwrap).take_while(|it| !it.is_empty());
        let head = Vec::from_iter(head.map(|line| line.to_lowercase()));
        let length = head.iter().find_map(|line| line.strip_prefix("content-length: "));
        let Some(length) = length else { continue };
        let mut body = vec![0; length.parse().unwrap()];
        reader.read_exact(&mut body).unwrap();
        for line in body.lines() {
            let message: Value = serde_json::from_str(&line.unwrap()).unwrap();
            payloads.send(message["payload"].as_str().unwrap().into()).unwrap();
        }
        reader
            .get_mut()
            .write_all(b"HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n")
            .unwrap();
    }
}

fn assert_all_are_posted(server: &str) {
    in_own_network(LOSSY_LINK, || {
        let server: IpAddr = server.parse().unwrap();
        let (names, posts) = (UdpSocket::bind("10.9.0.1:53"), TcpListener::bind((server, 8080)));
        let (sender, payloads) = mpsc::channel();
        thread::spawn(move || serve_names(names.unwrap(), server));
        thread::spawn(move || serve_posts(posts.unwrap(), sender));

        let site = Site::new(SETTINGS);
        let mut rig = Command::new(env!("CARGO_BIN_EXE_rig"));
        rig.args(["--tap=tap0", "--cores=2", "--site"]).arg(&site.path).stderr(Stdio::piped());
        let mut rig = Process(rig.spawn().unwrap());
        let mut console = BufReader::new(rig.0.stderr.take().unwrap()).lines();
        assert!(console.by_ref().any(|line| line.unwrap().contains("bulkhead ready")));

        let connect = Connect { clean_session: true, ..Connect::default() };
        let broker = "10.9.0.2:8883".parse().unwrap();
        let mut client = Client::connect(broker, site.tls("backend"), connect).unwrap();
        for number in 0..MESSAGES {
            client.publish("flow", payload(number).as_bytes()).unwrap();
        }
        for number in 0..MESSAGES {
            assert!(
                payloads.recv_timeout(PATIENCE).unwrap() == payload(number),
                "message {number}"
            );
        }
    });
}

#[test]
fn an_export_reaches_linux_by_name_over_ipv4_with_two_percent_loss_each_way() {
    assert_all_are_posted("10.9.0.1");
}

#[test]
fn an_export_reaches_linux_by_name_over_ipv6_with_two_percent_loss_each_way() {
    assert_all_are_posted("fd00:9::1");
}
