//! QoS 2, through reconnects and restarts.

use std::collections::BTreeMap;

use bulkhead_disk_client::model::Operation;
use bulkhead_mqtt::{Delivery, Packet, PacketId, Property, Publish, QoS, Reason, Version};
use rand_chacha::rand_core::RngCore;

use crate::rig::{Id, Rig, lasting, settings, up_to};

const ID: PacketId = PacketId::new(9).unwrap();

fn publish(rig: &mut Rig, id: Id, packet_id: PacketId, text: &str, duplicate: bool) {
    let delivery = Delivery::ExactlyOnce { packet_id, duplicate };
    rig[id].send(Packet::Publish(Publish {
        topic: "t",
        payload: text.as_bytes(),
        delivery,
        ..Publish::default()
    }));
}

#[test]
fn a_packet_id_names_one_message_until_it_is_released() {
    let mut rig = Rig::new(2);
    let readers = [0, 1, 2].map(|qos| rig.reader(0, "t", qos));
    let writer = rig.modern(1, "writer", &[]);
    [("first", true), ("again", true)]
        .iter()
        .for_each(|&(text, dup)| publish(&mut rig, writer, ID, text, dup));
    rig.run();
    (0..2).for_each(|_| rig[writer].send(Packet::PubRel(ID.into())));
    publish(&mut rig, writer, ID, "second", false);
    rig.run();
    let (received, completed) = ((0x50, Reason::Success), (0x70, Reason::Success));
    assert_eq!(
        rig[writer].reasons(),
        [received, received, completed, (0x70, Reason::PacketIdNotFound), received]
    );
    for (reader, qos) in readers.into_iter().zip(0..) {
        let deliveries = rig[reader]
            .messages
            .iter()
            .map(|it| (it.delivery.qos() as u8, it.delivery.is_duplicate()));
        assert!(deliveries.eq([(qos, false); 2]) && rig[reader].unreleased.is_empty());
        assert_eq!(rig[reader].texts(), ["first", "second"]);
    }
}

#[test]
fn a_resumed_session_is_sent_the_step_that_it_had_not_answered() {
    let mut rig = Rig::new(2);
    let (reader, writer) = (rig.connect(0, "backend", lasting("a")), rig.backend(1));
    rig.subscribe(reader, "t", 2);
    rig[reader].acknowledges = false;
    ["received", "unanswered"].iter().for_each(|text| rig[writer].publish("t", text, 2, false));
    rig.run();
    let [received, unanswered] =
        [0, 1].map(|at| rig[reader].messages[at].delivery.packet_id().unwrap());
    rig.store().is_frozen = true;
    rig[reader].send(Packet::PubRec(received.into()));
    rig.run();
    assert!(rig[reader].replies.is_empty(), "the PUBREL waits for the disk");
    rig.store().is_frozen = false;
    rig.run();
    let release = Packet::PubRel(received.into()).to_vec(Version::V3);
    assert_eq!(rig[reader].replies, std::slice::from_ref(&release));

    rig.restart_shard(0);
    rig.restart_store();
    let back = rig.open(1, "backend");
    rig[back].acknowledges = false;
    rig.greet(back, lasting("a"));
    rig.run();
    assert_eq!(rig[back].replies, [release]);
    let [message] = &rig[back].messages[..] else { panic!() };
    assert_eq!(message.delivery, Delivery::new(QoS::ExactlyOnce, unanswered, true));
}

#[test]
fn a_message_that_was_committed_but_never_routed_goes_out_when_it_is_repeated() {
    for core in 0..3 {
        let mut rig = Rig::new(3);
        let readers = [1, 2].map(|core| rig.reader(core, "t", 2));
        let writer = rig.connect(0, "backend", lasting("writer"));
        rig.store().is_frozen = true;
        publish(&mut rig, writer, ID, "once", false);
        rig.run();
        (rig.shards[0].is_frozen, rig.store().is_frozen) = (true, false);
        rig.run();
        rig.restart_shard(0);
        for _ in 0..2 {
            let writer = rig.connect(core, "backend", lasting("writer"));
            publish(&mut rig, writer, ID, "once", true);
            rig.run();
            assert_eq!(rig[writer].reasons(), [(0x50, Reason::Success)]);
        }
        readers.iter().for_each(|&reader| assert_eq!(rig[reader].texts(), ["once"]));
    }
}

#[test]
fn a_session_that_has_changed_its_shard_gets_no_second_copy_at_qos_0() {
    for core in 0..2 {
        let mut rig = Rig::new(2);
        let reader = rig.connect(0, "backend", lasting("reader"));
        rig.subscribe(reader, "t", 0);
        let writer = rig.connect(0, "backend", lasting("writer"));
        publish(&mut rig, writer, ID, "once", false);
        rig.run();
        assert_eq!(rig[reader].texts(), ["once"]);

        let reader = rig.connect(1, "backend", lasting("reader"));
        let writer = rig.connect(core, "backend", lasting("writer"));
        publish(&mut rig, writer, ID, "once", true);
        rig.run();
        assert_eq!(rig[writer].reasons(), [(0x50, Reason::Success)]);
        assert!(rig[reader].messages.is_empty());
    }
}

#[test]
fn a_packet_id_whose_write_may_have_landed_is_not_given_back_to_its_client() {
    let mut rig = Rig::new(1);
    let (reader, lasts) = (rig.reader(0, "t", 2), [Property::SessionExpiry(600)]);
    let writer = rig.modern(0, "writer", &lasts);
    rig.disk.lock().fail(Operation::Flush, 0, u64::MAX);
    publish(&mut rig, writer, ID, "in doubt", false);
    rig[writer].publish("t", "behind it", 1, false);
    rig.run();
    assert_eq!(rig[writer].reasons(), [(0xe0, Reason::QuotaExceeded)]);

    rig.disk.lock().heal();
    rig.restart_store();
    let writer = rig.modern(0, "writer", &lasts);
    publish(&mut rig, writer, ID, "in doubt", true);
    rig.run();
    assert_eq!(rig[writer].reasons(), [(0x50, Reason::Success)]);
    assert_eq!(rig[reader].texts(), ["in doubt"]);
}

/// A publisher that keeps its session's side of each exchange.
struct Writer {
    id: Id,
    /// By packet id, which is the number plus one: whether it has been received.
    unfinished: BTreeMap<PacketId, bool>,
}

impl Writer {
    fn repeat(&self, rig: &mut Rig, packet_id: PacketId) {
        match self.unfinished[&packet_id] {
            true => rig[self.id].send(Packet::PubRel(packet_id.into())),
            false => publish(rig, self.id, packet_id, &(packet_id.get() - 1).to_string(), true),
        }
    }

    fn hear(&mut self, rig: &mut Rig) {
        for bytes in std::mem::take(&mut rig[self.id].replies) {
            match Packet::parse(&bytes, Version::V3).unwrap().unwrap().0 {
                Packet::PubRec(ack) => {
                    self.unfinished.insert(ack.packet_id, true);
                    self.repeat(rig, ack.packet_id);
                }
                Packet::PubComp(ack) => assert!(self.unfinished.remove(&ack.packet_id).is_some()),
                _ => {}
            }
        }
    }
}

#[test]
fn every_message_arrives_once_and_in_order_whatever_restarts_or_reconnects() {
    const COUNT: usize = 60;
    for seed in 0..40 {
        let mut rig = Rig::with(3, settings(), seed);
        let (bystander, mut keeper) =
            (rig.reader(2, "t", 2), rig.connect(1, "backend", lasting("keeper")));
        rig.subscribe(keeper, "t", 2);
        let mut writer = Writer {
            id: rig.connect(0, "backend", lasting("writer")),
            unfinished: BTreeMap::new(),
        };
        let (mut sent, mut kept) = (0, Vec::new());
        for turn in 0.. {
            assert!(turn < 100_000, "seed {seed} never ends");
            let [roll, core] = [60, 2].map(|sides| rig.chance.next_u32() as usize % sides);
            match roll {
                _ if sent == COUNT => {}
                0 => rig.restart_shard(core),
                1 => rig.restart_store(),
                2 => rig[writer.id].hang_up(),
                3 => rig[keeper].hang_up(),
                4..20 => {
                    sent += 1;
                    let packet_id = PacketId::new(sent as u16).unwrap();
                    writer.unfinished.insert(packet_id, false);
                    writer.repeat(&mut rig, packet_id);
                }
                _ => {}
            }
            let is_busy = rig.step();
            let is_heard = rig[writer.id].replies.is_empty();
            writer.hear(&mut rig);
            kept.extend(rig[keeper].numbers());
            if rig[writer.id].is_closed {
                writer.id = rig.open(core, "backend");
                rig[writer.id].send(Packet::Connect(lasting("writer")));
                writer.unfinished.keys().for_each(|&packet_id| writer.repeat(&mut rig, packet_id));
            } else if rig[keeper].is_closed {
                rig[keeper].appetite_bytes = 0;
                let unreleased = std::mem::take(&mut rig[keeper].unreleased);
                keeper = rig.open(core, "backend");
                rig[keeper].unreleased = unreleased;
                rig[keeper].send(Packet::Connect(lasting("keeper")));
            } else if sent == COUNT && !is_busy && is_heard {
                break;
            }
        }
        assert!(writer.unfinished.is_empty(), "seed {seed}");
        assert_eq!(kept, up_to(COUNT), "seed {seed}");
        assert_eq!(rig[bystander].numbers(), up_to(COUNT), "seed {seed}");
        assert_eq!(rig.store_counter("queued_messages"), 0, "seed {seed}");
    }
}
