//! `bulkhead import retained`. It speaks MQTT 5, which carries a message's properties, and tells
//! when a publish is refused.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::num::NonZeroU16;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use bulkhead_mqtt::{
    Connect, Delivery, Packet, PacketId, Property, Publish, QoS, Reason, SubAck, SubscribeCode,
    Version,
};
use bulkhead_mqtt_client::Link;
use bulkhead_settings::PACKET_LIMIT_BYTES;
use clap::{Args, value_parser};
use rustls::ClientConfig;

use crate::login::Login;
use crate::operate::Address;
use crate::terminal;

const PATIENCE: Duration = Duration::from_secs(30);
/// All are held in memory, as a broker drops messages for a reader that is slow.
const MAX_BYTES: usize = 1 << 30;
const MAX_IN_FLIGHT: u16 = 256;
const MAX_NAMED_REFUSALS: usize = 10;
/// Mosquitto's default `max_queued_messages`. It drops what a reader has beyond that, and tells
/// only by the first of these topics. The second changes whenever its statistics are brought up to date.
const USUAL_QUEUE: usize = 1000;
const DROPPED: &str = "$SYS/broker/publish/messages/dropped";
const UPTIME: &str = "$SYS/broker/uptime";
const LIFT_LIMIT: &str = "for Mosquitto, set `max_queued_messages 0`, and run this again";

#[derive(Args)]
pub struct Options {
    /// The broker that has them
    #[arg(long, value_name = "HOST:PORT")]
    from: Address,
    /// The broker that gets them. One login serves for both
    #[arg(long, value_name = "HOST:PORT")]
    broker: Address,
    /// Which topics
    #[arg(long = "filter", value_name = "FILTER", default_value = "#", value_parser = parse_filter)]
    filters: Vec<String>,
    /// When no retained message has come for so long, there are no more
    #[arg(long, value_name = "SECONDS", default_value_t = 3, value_parser = value_parser!(u8).range(1..=30))]
    quiet: u8,
    #[command(flatten)]
    login: Login,
}

fn parse_filter(filter: &str) -> Result<String, String> {
    bulkhead_topic::validate_filter(filter).map(|()| filter.into()).map_err(|why| why.to_string())
}

struct Credentials {
    tls: Option<Arc<ClientConfig>>,
    password: Option<(String, Vec<u8>)>,
}

struct Peer {
    link: Link,
    window: u16,
    max_packet_bytes: usize,
}

/// For each topic, its PUBLISH as it came.
type Messages = BTreeMap<String, Vec<u8>>;

pub fn copy(options: &Options) -> Result<()> {
    let Options { from, broker, login, .. } = options;
    let credentials = Credentials { tls: login.tls()?.map(Arc::new), password: login.password()? };
    let count_drops = |must_be_fresh| {
        let quiet = Duration::from_secs(options.quiet.into());
        Peer::log_in(from, &credentials)
            .and_then(|mut it| it.count_drops(quiet, must_be_fresh))
            .ok()
    };
    let drops_before = count_drops(false);
    let messages = Peer::log_in(from, &credentials).and_then(|mut peer| peer.collect(options));
    terminal::progress("");
    let messages = messages.with_context(|| format!("cannot read from {from}"))?;
    let drops = drops_before.and_then(|before| Some(count_drops(true)?.saturating_sub(before)));
    let refusals = Peer::log_in(broker, &credentials).and_then(|mut peer| peer.publish(&messages));
    let refusals = refusals.with_context(|| format!("cannot write to {broker}"))?;
    for (topic, reason) in refusals.iter().take(MAX_NAMED_REFUSALS) {
        terminal::warning(format_args!("{topic}: {reason}"));
    }
    let (all, refused) = (messages.len(), refusals.len());
    ensure!(refused == 0, "{broker} has refused {refused} of {all} messages, and has the others");
    match drops {
        Some(0) => {}
        Some(count) => bail!(
            "{all} messages were copied, but some may be missing, as {from} has dropped {count} \
             meanwhile; {LIFT_LIMIT}"
        ),
        None if all < USUAL_QUEUE => {}
        None => terminal::warning(format_args!(
            "{from} does not show this login {DROPPED}, so it may have left some out; {LIFT_LIMIT}"
        )),
    }
    terminal::say(format_args!("Copied {all} retained messages."))
}

fn is_granted(answer: &SubAck<'_>) -> bool {
    answer.codes.iter().all(|code| matches!(code, SubscribeCode::Granted(_)))
}

impl Peer {
    fn log_in(address: &Address, Credentials { tls, password }: &Credentials) -> Result<Self> {
        let (tls, most) =
            (tls.clone().map(|it| (it, address.host.clone())), *PACKET_LIMIT_BYTES.end());
        let deadline = Instant::now() + PATIENCE;
        let mut link = Link::open(&address.resolve()?, tls, Version::V5, most as usize, deadline)?;
        link.send(&Packet::Connect(Connect {
            version: Version::V5,
            clean_session: true,
            user_name: password.as_ref().map(|(user, _)| user.as_str()),
            password: password.as_ref().map(|(_, password)| password.as_slice()),
            properties: [Property::ReceiveMaximum(NonZeroU16::MAX)][..].into(),
            ..Connect::default()
        }))?;
        let (reason, window, max_packet_bytes) = link.receive(|packet| {
            let Packet::ConnAck(answer) = packet else { return None };
            let (mut window, mut max_packet_bytes) = (MAX_IN_FLIGHT, most);
            for property in answer.properties.iter() {
                match property {
                    Property::ReceiveMaximum(count) => window = count.get().min(MAX_IN_FLIGHT),
                    Property::MaximumPacketSize(bytes) => max_packet_bytes = bytes.get(),
                    _ => {}
                }
            }
            Some((answer.reason, window, max_packet_bytes as usize))
        })?;
        ensure!(reason == Reason::Success, "the login is refused: {reason}");
        Ok(Self { link, window, max_packet_bytes })
    }

    /// The messages that the broker has dropped since it started. A fresh count waits for the next
    /// round of statistics, in which the count follows the uptime if it has changed.
    fn count_drops(&mut self, quiet: Duration, must_be_fresh: bool) -> Result<u64> {
        enum Heard {
            Refusal,
            Count(u64),
            Round,
        }
        self.link.subscribe(PacketId::MIN, &[DROPPED, UPTIME], QoS::AtMostOnce)?;
        let (mut count, mut is_fresh) = (None, false);
        self.link.set_deadline(Instant::now() + if must_be_fresh { PATIENCE } else { quiet });
        while let Ok(heard) = self.link.receive(|packet| match packet {
            Packet::SubAck(answer) if !is_granted(&answer) => Some(Heard::Refusal),
            Packet::Publish(Publish { topic: DROPPED, payload, .. }) => {
                Some(Heard::Count(str::from_utf8(payload).ok()?.parse().ok()?))
            }
            Packet::Publish(Publish { topic: UPTIME, retain: false, .. }) => Some(Heard::Round),
            _ => None,
        }) {
            match heard {
                Heard::Refusal => break,
                Heard::Count(dropped) if !must_be_fresh => return Ok(dropped),
                Heard::Count(dropped) => count = Some(dropped),
                Heard::Round if is_fresh => break,
                Heard::Round => {
                    is_fresh = true;
                    self.link.set_deadline(Instant::now() + quiet);
                }
            }
        }
        count.filter(|_| is_fresh).context("it has no statistics")
    }

    fn collect(&mut self, options: &Options) -> Result<Messages> {
        enum Heard {
            Subscribed(bool),
            Message(Option<PacketId>, Option<(String, Vec<u8>)>),
        }
        let filters = Vec::from_iter(options.filters.iter().map(String::as_str));
        self.link.subscribe(PacketId::MIN, &filters, QoS::AtLeastOnce)?;
        let (mut messages, mut bytes, mut is_subscribed) = (Messages::new(), 0, false);
        let mut quiet_at = Instant::now() + PATIENCE;
        loop {
            self.link.set_deadline(quiet_at);
            let heard = self.link.receive(|packet| match packet {
                Packet::SubAck(answer) => Some(Heard::Subscribed(is_granted(&answer))),
                Packet::Publish(publish) => {
                    let kept =
                        publish.retain.then(|| (publish.topic.into(), packet.to_vec(Version::V5)));
                    Some(Heard::Message(publish.delivery.packet_id(), kept))
                }
                _ => None,
            });
            match heard {
                Ok(Heard::Subscribed(false)) => {
                    bail!("a filter is refused; give --filter within the login's rights")
                }
                Ok(Heard::Subscribed(true)) => is_subscribed = true,
                Ok(Heard::Message(packet_id, kept)) => {
                    self.link.set_deadline(Instant::now() + PATIENCE);
                    packet_id
                        .iter()
                        .try_for_each(|&id| self.link.send(&Packet::PubAck(id.into())))?;
                    let Some((topic, packet)) = kept else { continue };
                    bytes += packet.len();
                    ensure!(
                        bytes <= MAX_BYTES,
                        "it has over 1 GiB; copy a part at a time with --filter"
                    );
                    messages.insert(topic, packet);
                    if messages.len().is_multiple_of(1000) {
                        terminal::progress(&format!("{} messages read", messages.len()));
                    }
                }
                Err(error) if is_subscribed && error.kind() == ErrorKind::TimedOut => {
                    ensure!(
                        !self.link.is_within_packet(),
                        "it has stalled within a message; raise --quiet"
                    );
                    return Ok(messages);
                }
                Err(error) => return Err(error.into()),
            }
            quiet_at = Instant::now() + Duration::from_secs(options.quiet.into());
        }
    }

    /// Gives the topics that were refused, and why.
    fn publish<'a>(&mut self, messages: &'a Messages) -> Result<Vec<(&'a str, Reason)>> {
        let (mut refusals, mut in_flight) = (Vec::new(), BTreeMap::new());
        for (done, (topic, encoded)) in messages.iter().enumerate() {
            terminal::progress_bar("Copying", done, messages.len());
            let Ok(Some((Packet::Publish(original), _))) = Packet::parse(encoded, Version::V5)
            else {
                bail!("the message of {topic} is malformed");
            };
            let packet_id = PacketId::MIN.saturating_add(in_flight.len() as u16);
            let delivery = Delivery::new(QoS::AtLeastOnce, packet_id, false);
            let packet = Packet::Publish(Publish { delivery, ..original }).to_vec(Version::V5);
            if packet.len() > self.max_packet_bytes {
                refusals.push((topic.as_str(), Reason::PacketTooLarge));
                continue;
            }
            self.link.set_deadline(Instant::now() + PATIENCE);
            self.link.write(&packet)?;
            in_flight.insert(packet_id, topic.as_str());
            if in_flight.len() == usize::from(self.window) {
                refusals.extend(self.settle(&mut in_flight)?);
            }
        }
        refusals.extend(self.settle(&mut in_flight)?);
        Ok(refusals)
    }

    fn settle<'a>(
        &mut self,
        in_flight: &mut BTreeMap<PacketId, &'a str>,
    ) -> Result<Vec<(&'a str, Reason)>> {
        let mut refusals = Vec::new();
        while !in_flight.is_empty() {
            let answer = self.link.receive(|packet| match packet {
                Packet::PubAck(ack) => Some(Ok(ack)),
                Packet::Disconnect(notice) => Some(Err(notice.reason)),
                _ => None,
            })?;
            let ack = answer.or_else(|reason| bail!("it has ended the connection: {reason}"))?;
            let topic = in_flight.remove(&ack.packet_id);
            refusals
                .extend(topic.filter(|_| ack.reason.is_failure()).map(|topic| (topic, ack.reason)));
        }
        Ok(refusals)
    }
}
