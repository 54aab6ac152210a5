//! Loads that consist of messages.

mod books;

use std::time::{Duration, Instant};

use anyhow::Result;
use bulkhead_mqtt::QoS;

use crate::Setup;
use crate::gather::{Part, gather};
use crate::meter::Meter;
use crate::report::{Messages, Report};
use crate::swarm::Swarm;
use books::Books;

const TICK: Duration = Duration::from_millis(100);

/// Who sends to whom. The publishers are the first clients.
#[derive(Clone, Copy, Debug)]
pub enum Shape {
    /// So many publishers, each with a subscriber of its own.
    Pairs(usize),
    /// One publisher, and so many subscribers.
    FanOut(usize),
    /// To the members of one shared subscription.
    FanIn { publishers: usize, members: usize },
    /// So many publishers, into the queue of a persistent session that comes back afterwards.
    Durable(usize),
}

#[derive(Clone, Copy, Debug)]
pub enum Pace {
    /// Each publisher has so many messages on their way, to their subscribers or to the disk.
    Window(u16),
    /// So many a second from all together, whatever the broker does.
    Rate(u32),
}

#[derive(Clone, Copy, Debug)]
pub struct Traffic {
    pub shape: Shape,
    pub pace: Pace,
    pub qos: QoS,
    pub payload_bytes: usize,
    pub length: Duration,
}

impl Shape {
    pub fn clients(self) -> usize {
        self.publishers()
            + match self {
                Self::Pairs(count) | Self::FanOut(count) | Self::FanIn { members: count, .. } => {
                    count
                }
                Self::Durable(_) => 1,
            }
    }

    pub fn publishers(self) -> usize {
        match self {
            Self::Pairs(publishers)
            | Self::FanIn { publishers, .. }
            | Self::Durable(publishers) => publishers,
            Self::FanOut(_) => 1,
        }
    }

    /// How many subscribers get each message.
    fn copies(self) -> usize {
        if let Self::FanOut(subscribers) = self { subscribers } else { 1 }
    }

    fn filter(self, name: &str, subscriber: usize) -> String {
        match self {
            Self::Pairs(_) => format!("{name}/{subscriber}/data"),
            Self::FanIn { .. } => format!("$share/{name}/{name}/+/data"),
            Self::FanOut(_) | Self::Durable(_) => format!("{name}/+/data"),
        }
    }
}

pub fn send(setup: &Setup, traffic: Traffic) -> Result<Report> {
    let (shape, is_durable) = (traffic.shape, matches!(traffic.shape, Shape::Durable(_)));
    let part_of = |client: usize| match client.checked_sub(shape.publishers()) {
        None => Part::default(),
        Some(subscriber) => Part {
            filter: Some((shape.filter(&setup.name, subscriber), traffic.qos)),
            is_persistent: is_durable,
        },
    };
    let mut swarm = Swarm::new(setup, shape.clients())?;
    let connections = gather(&mut swarm, 0..shape.clients(), &part_of)?;
    if setup.is_interrupted() {
        return Ok(Report { connections, idle: None, messages: None });
    }
    let keeper = shape.publishers();
    if is_durable {
        swarm.close(keeper);
    }

    let (meter, mut books) = (Meter::start(setup.process)?, Books::new(&setup.name, traffic));
    publish(&mut swarm, &mut books, traffic)?;
    drain(&mut swarm, &mut books, if is_durable { Books::unacknowledged } else { Books::owed })?;
    let (reading, seconds) = (meter.read()?, books.last_progress.as_secs_f64());
    let done = if is_durable { books.counts.acknowledged } else { books.counts.received };
    if is_durable {
        // Its messages follow the CONNACK at once, so the books must hear of this connection.
        swarm.open(keeper)?;
        swarm.greet(keeper, false);
        drain(&mut swarm, &mut books, Books::owed)?;
        swarm.close(keeper);
        // A clean session takes the stored one away.
        gather(&mut swarm, keeper..keeper + 1, &|_| Part::default())?;
    }
    let per_second = if done == 0 { 0.0 } else { done as f64 / seconds };
    let messages = Messages {
        seconds,
        per_second,
        bytes_per_second: per_second * traffic.payload_bytes as f64,
        broker_cpu_us_each: reading.cpu_us_for_each(done),
        ..books.close()
    };
    Ok(Report { connections, idle: None, messages: Some(messages) })
}

fn publish(swarm: &mut Swarm<'_>, books: &mut Books, traffic: Traffic) -> Result<()> {
    let mut offered = 0;
    while books.clock() < traffic.length && !swarm.setup.is_interrupted() {
        let timeout = match traffic.pace {
            Pace::Window(window) => {
                books.fill_windows(window, &mut swarm.outboxes);
                TICK
            }
            Pace::Rate(rate) => {
                let due = (books.now.as_secs_f64() * f64::from(rate)) as usize;
                for turn in std::mem::replace(&mut offered, due)..due {
                    books.publish(turn % traffic.shape.publishers(), &mut swarm.outboxes);
                }
                TICK.min(Duration::from_secs(1) / rate)
            }
        };
        swarm.turn(timeout, |client, heard, outboxes| books.hear(client, heard, outboxes))?;
        let (Messages { sent, received, .. }, seconds) = (&books.counts, books.now.as_secs());
        swarm.show_progress(|| format!("{sent} sent and {received} received after {seconds} s"));
    }
    Ok(())
}

/// Waits until nothing is `missing`, or that has not changed for too long.
fn drain(swarm: &mut Swarm<'_>, books: &mut Books, missing: fn(&Books) -> u64) -> Result<()> {
    let mut progress = (missing(books), Instant::now());
    while progress.0 > 0 && progress.1.elapsed() < swarm.setup.patience {
        swarm.turn(TICK, |client, heard, outboxes| books.hear(client, heard, outboxes))?;
        if missing(books) != progress.0 {
            progress = (missing(books), Instant::now());
        }
        swarm.show_progress(|| format!("waiting for {} messages", progress.0));
    }
    Ok(())
}
