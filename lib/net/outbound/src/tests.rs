use std::io::{Read, Write};
use std::net::TcpListener;
use std::time::Duration;

use bulkhead_ipc::{Context, Wiring};
use bulkhead_protocol_net::stream::Ending;

use crate::fake::{FakeConnector, SocketConnector};
use crate::{Backoff, Cause, MAX_UNCONSUMED_BYTES, Outbound, State};

struct Pair {
    link: Outbound,
    connector: FakeConnector,
    context: Context,
}

impl Pair {
    fn new() -> Self {
        let mut wiring = Wiring::new(0, 1);
        let connector = FakeConnector::attach(&mut wiring);
        Self { link: Outbound::new(&mut wiring).unwrap(), connector, context: Context::seeded(1) }
    }

    fn open() -> Self {
        let mut pair = Self::new();
        pair.link.open(0);
        pair.settle();
        pair.connector.accept();
        pair.settle();
        pair
    }

    fn settle(&mut self) {
        loop {
            self.link.poll(&mut self.context);
            self.link.flush();
            if !self.connector.poll() {
                return;
            }
        }
    }

    fn cause(&self) -> Option<Cause> {
        let State::Ended(failure) = self.link.state() else { return None };
        Some(failure.cause)
    }
}

fn pattern(length: usize) -> Vec<u8> {
    (0..length).map(|index| (index % 251) as u8).collect()
}

#[test]
fn a_link_that_does_not_read_can_still_write() {
    let (mut pair, bytes) = (Pair::open(), pattern(300_000));
    pair.connector.send(&bytes);
    let (mut written, mut arrived) = (0, Vec::new());
    for _ in 0..20 {
        written += pair.link.write(&bytes[written..]);
        pair.settle();
        arrived.extend(pair.connector.take());
    }
    assert!(arrived == bytes);
}

#[test]
fn the_promised_length_always_arrives_whole() {
    let (mut pair, bytes) = (Pair::open(), pattern(300_000));
    pair.connector.send(&bytes);
    for at in (0..bytes.len() - MAX_UNCONSUMED_BYTES).step_by(5000) {
        pair.settle();
        assert!(pair.link.received().starts_with(&bytes[at..at + MAX_UNCONSUMED_BYTES]));
        pair.link.consume(5000);
    }
}

#[test]
fn nothing_of_a_greeting_can_be_read_once_tls_has_begun() {
    let mut pair = Pair::new();
    pair.link.open_after_greeting(0);
    pair.settle();
    pair.connector.accept_before_tls();
    pair.connector.send(b"INFO\r\ninjected");
    pair.settle();
    assert_eq!((pair.link.state(), pair.link.room()), (&State::Greeting, 0));
    pair.link.consume(6);
    pair.connector.send(b"and more");
    pair.link.start_tls();
    pair.settle();
    assert_eq!((pair.link.state(), pair.link.received()), (&State::Open, &[][..]));
}

#[test]
fn what_came_before_the_end_is_read_and_does_not_reach_the_next_stream() {
    let mut pair = Pair::open();
    pair.connector.send(b"last words");
    pair.connector.end(Cause::Closed);
    pair.settle();
    assert_eq!((pair.cause(), pair.link.received()), (Some(Cause::Closed), &b"last words"[..]));

    let mut pair = Pair::open();
    pair.connector.send(b"stale");
    pair.connector.end(Cause::Reset);
    pair.connector.poll();
    pair.link.open(1);
    pair.settle();
    assert_eq!((pair.link.state(), pair.link.received()), (&State::Opening, &[][..]));
}

#[test]
fn a_close_waits_for_what_was_written() {
    let mut pair = Pair::open();
    let mut written = 0;
    while pair.link.room() > 0 {
        written += pair.link.write(&[7; 9000]);
        pair.settle();
    }
    pair.link.close();
    pair.settle();
    assert_eq!(pair.connector.ending(), None);
    let first = pair.connector.take().len();
    pair.settle();
    assert_eq!(first + pair.connector.take().len(), written);
    assert_eq!(pair.connector.ending(), Some(Ending::Graceful));
}

#[test]
fn a_restart_of_the_connector_ends_the_stream() {
    let mut pair = Pair::open();
    pair.connector.restart();
    pair.settle();
    assert_eq!(pair.cause(), Some(Cause::Interrupted));
}

#[test]
fn the_backoff_grows_to_half_a_minute_and_is_spread() {
    let (mut backoff, mut context) = (Backoff::default(), Context::seeded(1));
    let mut delay = || {
        backoff.failed(&mut context);
        backoff.due().since(context.now)
    };
    let delays: Vec<_> = (0..100).map(|_| delay()).collect();
    assert!(delays[0] <= Duration::from_millis(500));
    assert!(delays[6..].iter().all(|it| (15..=30).contains(&it.as_secs())));
    assert!(delays[6..].iter().any(|it| *it != delays[6]));
}

#[test]
fn the_socket_connector_reaches_a_server_on_loopback() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let (mut wiring, mut context) = (Wiring::new(0, 1), Context::seeded(1));
    let port = server.local_addr().unwrap().port();
    let mut connector = SocketConnector::attach(&mut wiring, &[port]);
    let mut link = Outbound::new(&mut wiring).unwrap();
    let echo = std::thread::spawn(move || {
        let (mut socket, mut bytes) = (server.accept().unwrap().0, [0; 4]);
        socket.read_exact(&mut bytes).and_then(|()| socket.write_all(&bytes)).unwrap();
    });
    link.open(0);
    let mut unwritten = &b"ping"[..];
    while !matches!(link.state(), State::Ended(_)) {
        unwritten = &unwritten[link.write(unwritten)..];
        link.flush();
        connector.poll();
        link.poll(&mut context);
    }
    assert_eq!(link.received(), b"ping");
    echo.join().unwrap();
}
