//! `bulkhead bench` against a broker that does wrong on purpose.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use bulkhead_mqtt::{ConnAck, Packet, Publish, SubAck, SubscribeCode, Version};
use serde_json::Value;

use crate::{Desk, Done};

/// Makes of the first two payloads those that the subscriber gets.
type Mischief = fn([Vec<u8>; 2]) -> Vec<Vec<u8>>;

fn send(mut socket: &TcpStream, packet: &Packet<'_>) {
    let mut bytes = Vec::new();
    packet.encode(Version::V3, |piece| bytes.extend_from_slice(piece));
    socket.write_all(&bytes).ok();
}

fn serve(mut socket: TcpStream, subscriber: &Mutex<Option<TcpStream>>, mischief: Mischief) {
    let (mut input, mut piece, mut first_two) = (Vec::new(), [0; 4096], Some(Vec::new()));
    while let Ok(length @ 1..) = socket.read(&mut piece) {
        input.extend_from_slice(&piece[..length]);
        while let Some((packet, length)) = Packet::parse(&input, Version::V3).unwrap() {
            match packet {
                Packet::Connect(_) => send(&socket, &Packet::ConnAck(ConnAck::default())),
                Packet::Subscribe(wish) => {
                    *subscriber.lock().unwrap() = socket.try_clone().ok();
                    let codes =
                        [SubscribeCode::Granted(wish.subscriptions.iter().next().unwrap().qos)];
                    let answer = SubAck { packet_id: wish.packet_id, codes: codes[..].into() };
                    send(&socket, &Packet::SubAck(answer));
                }
                Packet::Publish(publish) => {
                    let mut payloads = vec![publish.payload.to_vec()];
                    if let Some(held) = &mut first_two {
                        held.append(&mut payloads);
                    }
                    if let Some(held) = first_two.take_if(|held| held.len() == 2) {
                        payloads = mischief(held.try_into().unwrap());
                    }
                    for payload in &payloads {
                        let copy = Packet::Publish(Publish { payload, ..publish });
                        send(subscriber.lock().unwrap().as_ref().unwrap(), &copy);
                    }
                    if let Some(id) = publish.delivery.packet_id() {
                        send(&socket, &Packet::PubAck(id.into()));
                    }
                }
                _ => {}
            }
            input.drain(..length);
        }
    }
}

fn one_pair(qos: u8, mischief: Mischief) -> (Done, [u64; 4]) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, subscriber) = (listener.local_addr().unwrap(), Arc::new(Mutex::new(None)));
    thread::spawn(move || {
        for socket in listener.incoming() {
            let subscriber = subscriber.clone();
            thread::spawn(move || serve(socket.unwrap(), &subscriber, mischief));
        }
    });
    let done = Desk::new().run(&format!(
        "bench pairs --pairs 1 --window 4 --qos {qos} --seconds 1 --timeout 3 --plain \
         --broker {address} --format json"
    ));
    let report: Value = serde_json::from_str(&done.out).expect(&done.err);
    let faults = ["lost", "repeated", "out_of_order", "damaged"];
    (done, faults.map(|name| report["messages"][name].as_u64().unwrap()))
}

#[test]
fn each_kind_of_fault_is_counted_and_fails_the_run_unless_mqtt_allows_it() {
    let damage: Mischief = |[first, second]| vec![first[..99].to_vec(), first, second];
    let cases: [(u8, Mischief, _, _); 6] = [
        (1, Vec::from, [0, 0, 0, 0], ""),
        (0, |[_, second]| vec![second], [1, 0, 0, 0], ""),
        (1, |[_, second]| vec![second], [1, 0, 0, 0], "1 messages lost"),
        (1, |[first, second]| vec![first.clone(), first, second], [0, 1, 0, 0], ""),
        (1, |[first, second]| vec![second, first], [0, 0, 1, 0], "1 messages out of order"),
        (1, damage, [0, 0, 0, 1], "1 messages damaged"),
    ];
    thread::scope(|scope| {
        for (qos, mischief, expected, complaint) in cases {
            scope.spawn(move || {
                let (done, faults) = one_pair(qos, mischief);
                assert_eq!((faults, done.code), (expected, i32::from(!complaint.is_empty())));
                assert!(done.err.contains(complaint), "{}", done.err);
            });
        }
    });
}

#[test]
fn a_load_that_cannot_run_says_why() {
    let desk = Desk::new();
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    for (load, cause) in [
        ("storm --plain", "refused"),
        ("storm", "give --site, --cafile or --plain"),
        ("storm --resumed --plain", "only TLS has sessions"),
        ("storm --site site --identity nobody", "nobody.crt"),
        ("durable --qos 0 --plain", "queues nothing at QoS 0"),
        ("pairs --bytes 16000000 --plain", "more than 1 GiB"),
    ] {
        desk.fails_with(&format!("bench {load} --broker {closed}"), cause);
    }
}
