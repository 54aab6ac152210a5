//! Floods from clients that have a key.

use std::io::ErrorKind;
use std::time::Duration;

use bulkhead_mqtt::{Connect, Packet, Publish, QoS, Version};
use bulkhead_tests::{Client, Guest};

use super::Witness;

fn clients(guest: &Guest<'_>, count: usize) -> Vec<Client> {
    let tls = guest.site.tls("backend");
    let connect = Connect { clean_session: true, ..Connect::default() };
    (0..count).map(|_| Client::connect(guest.address, tls.clone(), connect).unwrap()).collect()
}

/// A connection that sits on memory may be closed for its identity's share before it has stalled.
fn closed_for(guest: &Guest<'_>, counter: &str) -> u64 {
    guest.counter("broker", counter) + guest.counter("broker", "refused_over_share")
}

/// Packets of all sizes that lack their ends, and together need more than the broker has.
pub fn slow_packets(guest: &Guest<'_>, witness: &Witness) {
    let packet = |bytes| {
        let (topic, payload) = ("slow", &vec![0; bytes]);
        Packet::Publish(Publish { topic, payload, ..Publish::default() }).to_vec(Version::V3)
    };
    let (mut writer, mut slow) = (guest.client(), clients(guest, 600));
    let (large, small) = slow.split_at_mut(8);
    for client in large {
        client.link().write(&packet(250_000)[..100]).unwrap();
    }
    for client in small {
        client.link().write(&packet(32_000)[..31_000]).ok();
    }
    witness.is_served();
    // It may have to wait for room, which the slowest must then give up.
    writer.publish("slow", &[0; 250_000]).unwrap();
    witness.is_served();
    assert!(closed_for(guest, "stalled_senders") > 0);
}

pub fn deaf_readers(guest: &Guest<'_>, witness: &Witness) {
    let (mut writer, mut readers) = (guest.client(), clients(guest, 40));
    for (number, reader) in readers.iter_mut().enumerate() {
        socket2::SockRef::from(reader.link().socket()).set_recv_buffer_size(4096).unwrap();
        let qos = [QoS::AtMostOnce, QoS::AtLeastOnce][number % 2];
        reader.subscribe(&format!("deaf/{}", number % 4), qos).unwrap();
    }
    // 40 MB, and ten times as much for the readers.
    for round in 0..4 {
        (0..200)
            .for_each(|it| writer.publish(&format!("deaf/{}", it % 4), &[round; 50_000]).unwrap());
        witness.is_served();
    }
    assert!(guest.counter("broker", "dropped_qos0") > 0);
    assert!(closed_for(guest, "stalled_subscribers") > 0);
}

/// Each filter has a hundred levels of its own.
pub fn subscriptions(guest: &Guest<'_>, witness: &Witness) {
    let (mut client, levels) = (guest.client(), "/level".repeat(100));
    let refusal = (0..60_000)
        .find_map(|number| client.subscribe(&format!("{number}{levels}"), QoS::AtLeastOnce).err());
    assert_eq!(refusal.expect("memory has no end").kind(), ErrorKind::PermissionDenied);
    witness.is_served();
    client.ping().unwrap();
    client.disconnect();
}

/// They fill their identity's share, and then many ask for all of them at once.
pub fn retained_messages(guest: &Guest<'_>, witness: &Witness) {
    let (mut writer, topic) = (guest.client(), |number: usize| format!("kept/{number}"));
    let is_kept = |&number: &usize| writer.publish_retained(&topic(number), &[7; 20_000]).is_ok();
    let count = (0..10_000).take_while(is_kept).count();
    assert!((30..10_000).contains(&count) && guest.status()["storage"] == "memory", "{count}");
    witness.is_served();

    let mut readers = clients(guest, 50);
    readers.iter_mut().for_each(|it| it.subscribe("kept/#", QoS::AtMostOnce).unwrap());
    witness.is_served();
    (0..count).for_each(|_| assert!(readers[0].receive().unwrap().retain));
    assert_eq!(readers[0].drain(Duration::from_millis(100)), []);
    drop(readers);

    let mut cleaner = guest.client();
    (0..count).for_each(|number| cleaner.publish_retained(&topic(number), b"").unwrap());
    cleaner.publish_retained("kept/again", &[7; 20_000]).unwrap();
}
