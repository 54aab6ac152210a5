//! How well the others are served beside one greedy identity.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use bulkhead_greed::{
    Ending, Greed, HOG, SLOW_BYTES_PER_SECOND, Scale, Visit, WALLBOARD, is_granted,
};
use bulkhead_mqtt::Packet;
use bulkhead_mqtt_client::Link;
use rustls::ClientConfig;

use crate::Bench;
use crate::brokers::{Broker, move_to_clients_cpu, yield_cpu_to_other_threads};
use crate::bystanders::{Device, Route, Service, observe};
use crate::figures::Table;

/// A script goes on until its time is up.
const SCALE: Scale = Scale { connections: 600, topics: 10_000, filters: 1000, repeats: usize::MAX };
/// Small enough that a script soon reaches the end of the memory or the disk.
const MEMORY_MIB: u32 = 256;
/// How many copies of the script that only connects run at once.
const CHURNERS: usize = 8;

pub fn in_the_rig(bench: &Bench, program: &Path) -> Table {
    neighbours(bench, "The rig, beside one greedy identity", || {
        bench.rig_from(program, 1, MEMORY_MIB)
    })
}

/// Only here is a task interrupted by one of a higher priority.
pub fn in_the_image(bench: &Bench) -> Table {
    neighbours(bench, "The image, beside one greedy identity", || {
        bench.image(1, MEMORY_MIB as usize)
    })
}

/// Each kind has a broker of its own, which is first measured while it is quiet.
fn neighbours<'a>(bench: &'a Bench, title: &'static str, start: impl Fn() -> Broker<'a>) -> Table {
    move_to_clients_cpu();
    let mut table = Table::new(title);
    let logins = BTreeMap::from([HOG, WALLBOARD, "backend"].map(|it| (it, bench.site.tls(it))));
    for greed in Greed::ALL.into_iter().filter(|it| it.name().contains(&bench.options.only)) {
        let broker = start();
        let length = Duration::from_secs((bench.options.seconds * broker.slowdown()).into());
        let mut newcomer = Device::new(&broker, "newcomer".into(), Route::Durable);
        // An emulator first has to translate the code.
        observe(&broker, || thread::sleep(length / 10));
        let quiet = observe(&broker, || thread::sleep(length));
        let (mut hogs, mut is_newcomer_served) = (Vec::new(), false);
        let loaded = observe(&broker, || {
            let (address, logins, deadline) =
                (broker.address, &logins, Instant::now() + 2 * length);
            let lanes = if greed == Greed::Churn { CHURNERS } else { 1 };
            thread::scope(|scope| {
                let play = move || Hog::play(greed, address, logins, deadline);
                let running = Vec::from_iter((0..lanes).map(|_| scope.spawn(play)));
                thread::sleep(length * 7 / 4);
                is_newcomer_served = newcomer.round_trip().is_ok();
                hogs.extend(running.into_iter().map(|it| it.join().unwrap()));
            });
        });
        compare(&mut table, greed.name(), &quiet, &loaded);
        let sum = |figure: fn(&Hog) -> u32| f64::from(hogs.iter().map(figure).sum::<u32>());
        table.add(greed.name(), "Newcomers served", u8::from(is_newcomer_served).into());
        table.add(greed.name(), "Its requests granted", sum(|hog| hog.granted));
        table.add(greed.name(), "Its requests refused", sum(|hog| hog.refused));
    }
    table
}

/// Adds a row on how the bystanders were served under some load.
pub fn compare(table: &mut Table, row: &str, quiet: &Service, loaded: &Service) {
    for route in Route::BOTH {
        let [before, after] =
            [quiet, loaded].map(|it| it.messages[route as usize].quantile_ms(0.99));
        table.add(row, &format!("Quiet {} p99, ms", route.name()), before);
        table.add(row, &format!("Loaded {} p99, ms", route.name()), after);
        table.add(row, &format!("Ratio, {}", route.name()), after / before);
    }
    let lost = loaded.messages.iter().map(|it| it.failures).sum::<u32>();
    table.add(row, "Lost or refused", lost.into());
    table.add(row, "Slowest status, ms", loaded.status.quantile_ms(1.0));
    table.add(row, "Unanswered status", loaded.status.failures.into());
}

#[derive(Default)]
struct Hog {
    granted: u32,
    /// A connection that the broker closes counts too.
    refused: u32,
    held: Vec<Link>,
}

impl Hog {
    fn play(
        greed: Greed,
        address: SocketAddr,
        logins: &BTreeMap<&str, Arc<ClientConfig>>,
        deadline: Instant,
    ) -> Self {
        yield_cpu_to_other_threads();
        let mut hog = Self::default();
        for visit in greed.visits(SCALE).take_while(|_| Instant::now() < deadline) {
            let tls = Some((logins[visit.identity].clone(), "localhost".try_into().unwrap()));
            let link = Link::open(&[address], tls, visit.version, usize::MAX, deadline);
            let outcome = link.and_then(|link| hog.visit(link, visit));
            hog.refused += u32::from(outcome.is_err() && Instant::now() < deadline);
        }
        thread::sleep(deadline.saturating_duration_since(Instant::now()));
        hog
    }

    fn visit(&mut self, mut link: Link, mut visit: Visit) -> io::Result<()> {
        link.says_goodbye = visit.ending == Ending::Disconnect;
        link.write(&visit.connect)?;
        if !self.await_answer(&mut link)? {
            return Ok(());
        }
        let (mut unanswered, mut has_stopped) = (0, false);
        loop {
            let room = if has_stopped { 0 } else { visit.window - unanswered };
            let batch = Vec::from_iter(visit.requests.by_ref().take(room));
            link.write(&batch.concat())?;
            unanswered += batch.len();
            if unanswered == 0 {
                break;
            }
            for _ in 0..unanswered.div_ceil(4) {
                has_stopped |= !self.await_answer(&mut link)? && visit.stops_at_refusal;
                unanswered -= 1;
            }
        }
        match visit.ending {
            Ending::Disconnect | Ending::Vanish => {}
            Ending::Stay => self.held.push(link),
            Ending::ReadSlowly => loop {
                read_slowly(&mut link)?;
                self.granted += 1;
            },
        }
        Ok(())
    }

    fn await_answer(&mut self, link: &mut Link) -> io::Result<bool> {
        let is_granted = link.receive(|packet| is_granted(&packet))?;
        self.granted += u32::from(is_granted);
        self.refused += u32::from(!is_granted);
        Ok(is_granted)
    }
}

fn read_slowly(link: &mut Link) -> io::Result<()> {
    let (bytes, packet_id) = link.receive(|packet| match packet {
        Packet::Publish(it) => Some((it.payload.len(), it.delivery.packet_id())),
        _ => None,
    })?;
    thread::sleep(Duration::from_secs_f64(bytes as f64 / SLOW_BYTES_PER_SECOND as f64));
    packet_id.map_or(Ok(()), |id| link.send(&Packet::PubAck(id.into())))
}
