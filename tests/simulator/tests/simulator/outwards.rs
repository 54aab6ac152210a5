//! A link's way out, through the real connector, `dns`, netstacks and driver, among hostile name
//! servers and hostile peers. The test plays the link.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use bulkhead_bundle::BootMode;
use bulkhead_ipc::services::settings::{FromConfig, Stamp};
use bulkhead_ipc::{Channel, Context, Event, Instant, Link, Raw, Wake};
use bulkhead_outbound::{Cause, Outbound, State};
use bulkhead_settings::{
    self as settings, Endpoint, Host, HttpExport, LinkProtocol, Links, Settings,
};
use bulkhead_simulator::chance::Dice;
use bulkhead_simulator::checksums::mend_frame;
use bulkhead_simulator::devices::{Devices, Equipment};
use bulkhead_simulator::machine::{self, Blueprint, Happening, Machine, World, far};
use bulkhead_simulator::scenario::network::Network;
use bulkhead_simulator::scenario::router::SERVER;
use bulkhead_simulator::site::SITE;
use bulkhead_simulator::take_turn;
use smoltcp::iface::SocketHandle;

const CAST: [&str; 5] = ["netdriver", "netstack", "dhcp", "dns", "connector"];
const LINK: &str = "export-http.0";
const PORT: u16 = 80;
/// The kind of the last piece of a mailbox's document.
const DOCUMENT: u8 = 2;
/// By then the machine has its address.
const BEGIN: Instant = Instant::from_millis(20_000);
const PATIENCE: Duration = Duration::from_secs(300);
const STREAM_BYTES: usize = 150_000;
const TCP_AT: usize = 34;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Server {
    Echoes,
    Absent,
    /// No frame passes, from the start or from the middle of the stream.
    Unreachable,
    Vanishes,
    Resets,
    /// It echoes, and beside each of its segments comes a stranger's guess.
    IsImitated,
    /// It echoes, and the machine's driver restarts meanwhile.
    OutlivesTheDriver,
}

/// The host, what is there, and how the stream must end if it is not to be echoed whole.
type Trial = (&'static str, Server, Option<(Cause, &'static str)>);

struct Attempt {
    began: Instant,
    socket: Option<SocketHandle>,
    written: usize,
    read: usize,
    has_struck: bool,
}

struct Outside {
    network: Network,
    link: Outbound,
    /// Between `link` and the machine's end of its channel.
    relay: Channel<Raw, Raw>,
    context: Context,
    trials: VecDeque<(u8, Trial)>,
    settings: Option<Settings>,
    attempt: Option<Attempt>,
    dice: Dice,
}

fn byte_at(index: usize) -> u8 {
    (index % 251 + index / 251) as u8
}

fn link_end(blueprint: &Blueprint) -> usize {
    let is_it = |&end: &usize| {
        blueprint.ends[end].channel == "outbound" && blueprint.holder(end).name == LINK
    };
    (0..blueprint.ends.len()).find(is_it).unwrap()
}

fn apply(settings: &Settings, machine: &mut Machine) {
    let blueprint = machine.blueprint;
    for end in (0..blueprint.ends.len()).filter(|&end| blueprint.ends[end].channel == "settings") {
        let manifest = blueprint.tasks[blueprint.ends[far(end)].task].manifest;
        if CAST.contains(&&*manifest.name) {
            let bytes = settings.part(manifest.settings.as_ref().unwrap()).unwrap();
            let part = FromConfig::Part { stamp: Stamp { settings: 1, revocations: 0 }, bytes };
            assert!(machine.send(end, DOCUMENT, &postcard::to_allocvec(&part).unwrap()));
        }
    }
}

impl Outside {
    /// The same segment with other flags, from one who knows the ports but not the numbers.
    fn imitate(&mut self, frame: &[u8]) -> Option<Vec<u8>> {
        if frame.get(12..14)? != [8, 0] || frame[23] != 6 {
            return None;
        }
        let mut guess = frame.to_vec();
        let (flags, error) = self.dice.pick(&[
            (0x14, 1 << 19),
            (0x12, 1 << 20),
            (0x02, 0),
            (0x11, 1 << 30),
            (0x18, 1 << 31),
        ]);
        guess[TCP_AT + 13] = flags;
        for at in [TCP_AT + 4, TCP_AT + 8] {
            let number = guess[at..].first_chunk_mut().unwrap();
            *number = u32::from_be_bytes(*number).wrapping_add(error).to_be_bytes();
        }
        mend_frame(&mut guess);
        Some(guess)
    }

    fn serve(&mut self, server: Server, machine: &mut Machine) {
        let Some(Attempt { socket: Some(handle), read, has_struck, .. }) = &mut self.attempt else {
            return;
        };
        let socket = self.network.socket(*handle);
        let mut bytes = vec![0; socket.send_capacity() - socket.send_queue()];
        if let Ok(length) = socket.recv_slice(&mut bytes) {
            socket.send_slice(&bytes[..length]).ok();
        }
        if *read > STREAM_BYTES / 3 && !std::mem::replace(has_struck, true) {
            match server {
                Server::Resets => socket.abort(),
                Server::Vanishes => self.network.is_down_until = machine.now + PATIENCE,
                Server::OutlivesTheDriver => {
                    machine.restart(machine.blueprint.task_named("netdriver").unwrap())
                }
                Server::Echoes | Server::Absent | Server::Unreachable | Server::IsImitated => {}
            }
        }
    }

    fn try_next(&mut self, now: Instant) {
        let Some(&(destination, (host, server, expected))) = self.trials.front() else { return };
        let attempt = self.attempt.get_or_insert_with(|| {
            self.link.open(destination);
            self.network.is_down_until =
                if server == Server::Unreachable { now + PATIENCE } else { now };
            let socket = (server != Server::Absent).then(|| self.network.listen(PORT, 20_000));
            Attempt { began: now, socket, written: 0, read: 0, has_struck: false }
        });
        assert!(now < attempt.began + PATIENCE, "{host}, {server:?}: it never ends");
        let unwritten = (attempt.written..STREAM_BYTES).take(self.link.room());
        attempt.written += self.link.write(&Vec::from_iter(unwritten.map(byte_at)));
        let received = self.link.received();
        assert!(received.iter().zip(attempt.read..).all(|(&byte, index)| byte == byte_at(index)));
        attempt.read += received.len();
        self.link.consume(received.len());
        match (self.link.state(), expected) {
            (State::Ended(failure), Some((cause, words))) => {
                assert!(
                    failure.cause == cause && failure.to_string().contains(words),
                    "{host}: {failure}"
                );
            }
            (State::Ended(failure), None) => panic!("{host}, {server:?}: {failure}"),
            _ if attempt.read == STREAM_BYTES => assert_eq!(expected, None, "{host} was reached"),
            _ => return,
        }
        attempt.socket.inspect(|&socket| self.network.forget(socket, now));
        self.attempt = None;
        self.trials.pop_front();
        self.try_next(now);
    }
}

impl World for Outside {
    fn act(&mut self, machine: &mut Machine, idle_until: Option<Wake>) {
        let (now, link_end) = (machine.now, link_end(machine.blueprint));
        for happening in machine.happenings.drain(..) {
            match happening {
                Happening::Sent { end, kind, body } if end == far(link_end) => {
                    self.relay.send(Raw(kind), &body).unwrap();
                }
                Happening::Accused { end } => {
                    panic!("{} is accused", machine.blueprint.holder(end).name)
                }
                _ => {}
            }
        }
        for frame in machine.devices.frames.drain(..) {
            self.network.carry(frame, false, now);
        }
        let Some(wake) = idle_until else { return };
        if now.as_millis() >= 1000
            && let Some(settings) = self.settings.take()
        {
            return apply(&settings, machine);
        }

        self.link.poll(&mut self.context);
        if now >= BEGIN {
            self.try_next(now);
        }
        let mut is_busy = self.link.flush() == Wake::Now;
        while let Some(Event::Message(Raw(kind), body)) =
            self.relay.receive(&mut self.context.inbox)
        {
            assert!(machine.send(link_end, kind, body));
            is_busy = true;
            // The machine's ring may have room for no more.
            if body.len() > 1000 {
                break;
            }
        }
        let Some(&(_, (_, server, _))) = self.trials.front() else {
            machine.is_off = true;
            return;
        };
        let mut frames = self.network.work(now);
        self.serve(server, machine);
        frames.extend(self.network.work(now));
        for frame in frames {
            if server == Server::IsImitated {
                self.imitate(&frame).into_iter().for_each(|guess| machine.input(guess));
            }
            machine.input(frame);
            is_busy = true;
        }
        if !is_busy {
            let soon = Wake::At(now + Duration::from_secs(1));
            if let Wake::At(next) = wake.min(self.network.next_event(now).into()).min(soon) {
                machine.now = machine.now.max(next);
            }
        }
    }
}

fn run(seed: u64, mishap_in: Option<usize>, trials: &[Trial]) {
    let _turn = take_turn();
    let endpoint = |&(host, ..): &Trial| {
        let host =
            if host.is_empty() { Host::Address(SERVER.into()) } else { Host::Name(host.into()) };
        Endpoint::new(host, PORT, "/")
    };
    let protocol = LinkProtocol::Http(HttpExport::new(Vec::new()));
    let mut link = settings::Link::new("hook", endpoint(&trials[0]), protocol);
    link.endpoints = trials.iter().map(endpoint).collect();
    let links = Links { all: vec![link], authorities: Vec::new() };

    let (mut dice, blueprint) = (Dice::new(seed), Blueprint::of(BootMode::Serve, 3));
    let devices = Devices::new(Equipment::default(), None, dice.fork());
    let is_cast = |task: usize| CAST.contains(&&*blueprint.tasks[task].instance.program);
    let mut machine = Machine::new(blueprint, devices, is_cast, |_| false);
    (machine.dice, machine.checks_sleep) = (Some(dice.fork()), true);
    let (near, relay) = Link::pair(128 << 10);
    let outside = Outside {
        network: Network::new(mishap_in, dice.fork()),
        link: Outbound::on(near),
        relay: Channel::new(relay),
        context: Context::seeded(seed),
        trials: (0..).zip(trials.iter().copied()).collect(),
        settings: Some(Settings { links, ..SITE.settings.clone() }),
        attempt: None,
        dice,
    };
    machine::run(machine, Rc::new(RefCell::new(outside)));
}

#[test]
fn a_hostile_name_server_can_deny_a_link_but_not_aim_it() {
    let unresolved = |host, words| (host, Server::Echoes, Some((Cause::Unresolved, words)));
    let forbidden = |host, words| (host, Server::Echoes, Some((Cause::Forbidden, words)));
    let trials = [
        ("alias.test", Server::Echoes, None),
        ("second.test", Server::Echoes, None),
        unresolved("missing.test", "no such name"),
        unresolved("silent.test", "no name server answers"),
        unresolved("forged.test", "no name server answers"),
        unresolved("pointing.test", "no name server answers"),
        unresolved("failing.test", "fails or refuses"),
        unresolved("circular.test", "fails or refuses"),
        unresolved("truncated.test", "too long"),
        unresolved("unrelated.test", "has no address"),
        forbidden("public.test", "(203.0.113.9) is not a private address"),
        forbidden("loopback.test", "is not another machine"),
        forbidden("multicast.test", "is not another machine"),
        forbidden("mirror.test", "(192.0.2.7) is not"),
        forbidden("link-local.test", "is link-local"),
        ("hub.test", Server::Echoes, None),
    ];
    run(0, None, &trials);
}

#[test]
fn each_way_for_a_server_to_fail_ends_the_stream_and_the_next_one_works() {
    let trials = [
        ("", Server::Absent, Some((Cause::Refused, "10.0.0.1:80 refused"))),
        ("", Server::Resets, Some((Cause::Reset, "reset the connection"))),
        ("", Server::Unreachable, Some((Cause::TimedOut, "does not answer"))),
        ("", Server::Vanishes, Some((Cause::TimedOut, "has stopped answering"))),
        ("", Server::Echoes, None),
    ];
    run(0, None, &trials);
}

#[test]
fn a_stream_survives_a_bad_wire_forged_segments_and_a_restart_of_the_driver() {
    let servers = [Server::Echoes, Server::IsImitated, Server::OutlivesTheDriver];
    for seed in 0..if std::env::var_os("BULKHEAD_LONG_TESTS").is_some() { 100 } else { 3 } {
        run(seed, Some(40), &servers.map(|server| ("hub.test", server, None)));
    }
}
