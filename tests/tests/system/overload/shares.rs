//! One device takes all that it can get. While it holds that, newcomers and the operator get in.

use std::io;

use bulkhead_mqtt::{Connect, Packet, Property, Publish, QoS, Version, Will};
use bulkhead_tests::{Client, Guest};

use super::Witness;

fn connect(guest: &Guest<'_>, connect: Connect<'_>) -> io::Result<Client> {
    Client::connect(
        guest.address,
        guest.site.tls("hog"),
        Connect { clean_session: true, ..connect },
    )
}

fn assert_harms_nobody(guest: &Guest<'_>, witness: &Witness) {
    witness.is_served();
    guest.assert_serves();
    guest.client().subscribe("$share/ingest/devices/+/reading", QoS::AtLeastOnce).unwrap();
    let why = guest.operate(&["why", "hog"]).output().unwrap();
    assert!(String::from_utf8_lossy(&why.stdout).contains("max_share_percent"), "{why:?}");
}

pub fn deep_filters(guest: &Guest<'_>, witness: &Witness) {
    let (mut hog, levels) = (connect(guest, Connect::default()).unwrap(), "/+".repeat(125));
    let mut subscribe =
        |number| hog.subscribe(&format!("devices/hog/{number}{levels}"), QoS::AtMostOnce);
    assert!((0..5000).any(|number| subscribe(number).is_err()));
    assert_harms_nobody(guest, witness);
}

pub fn wills_and_aliases(guest: &Guest<'_>, witness: &Witness) {
    let topic = format!("devices/hog/{}", "x".repeat(4000));
    let will = Will { topic: "devices/hog/will", payload: &[0; 65_000], ..Will::default() };
    let open = || -> io::Result<Client> {
        let with_will = Connect { version: Version::V5, will: Some(will), ..Connect::default() };
        let mut hog = connect(guest, with_will)?;
        for alias in 1..=64 {
            let properties = [Property::TopicAlias(alias)];
            let (topic, properties) = (&topic[..], properties[..].into());
            hog.send(Packet::Publish(Publish { topic, properties, ..Publish::default() }))?;
        }
        hog.ping().map(|()| hog)
    };
    let hogs = Vec::from_iter((0..100).map_while(|_| open().ok()));
    assert!((2..43).contains(&hogs.len()), "{}", hogs.len());
    assert_harms_nobody(guest, witness);
}

pub fn group_names(guest: &Guest<'_>, witness: &Witness) {
    let mut hogs = Vec::new();
    let is_refused = |number: usize| {
        if number.is_multiple_of(256) {
            let Ok(hog) = connect(guest, Connect::default()) else { return true };
            hogs.push(hog);
        }
        let filter = format!("$share/{number}/devices/hog/x");
        hogs[number / 256].subscribe(&filter, QoS::AtMostOnce).is_err()
    };
    assert!((0..4096).any(is_refused));
    assert_harms_nobody(guest, witness);
}
