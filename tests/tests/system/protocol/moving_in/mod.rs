//! A setup and its data that come from another broker.

mod applications;
mod comparison;
mod data;
mod original;
mod peer;
mod setups;

use bulkhead_mqtt::QoS;
use bulkhead_tests::{Guest, Hardware, Site, fails_with, succeed};

use super::{mosquitto, shell};

#[test]
fn clients_of_an_imported_setup_keep_their_logins_and_their_rights() {
    let (old, site) = (Site::new(""), Site::new(""));
    shell(
        &old,
        r"$BULKHEAD cert issue reader --site .
          echo secret | $BULKHEAD user add lamp --site . --password-stdin
          printf 'user reader\ntopic read plant/#\npattern write plant/%%u\n' > acl
          printf 'acl_file acl\npassword_file passwords\nlistener 1883\nlistener 8883\ncafile ca.crt
              certfile server.crt\nkeyfile server.key\nrequire_certificate true
              use_identity_as_username true\n' > mosquitto.conf",
    );
    succeed(site.command(&["import", "mosquitto"]).arg(old.path.join("mosquitto.conf")));
    let guest = Guest::boot(&site, Hardware { ports: &[1883], ..Hardware::default() });
    let as_old = |name: &str| {
        let old = old.path.display();
        format!(
            "--cafile {old}/ca.crt --cert {old}/clients/{name}.crt --key {old}/clients/{name}.key"
        )
    };
    let text =
        |port, line: String| String::from_utf8(mosquitto(&guest, port, &line).stdout).unwrap();
    let lamp = "-u lamp -P secret -i any-id";
    text(1883, format!("pub -r -q 1 -t plant/lamp -m own {lamp}"));
    text(1883, format!("pub -r -q 1 -t plant/lamp/more -m forged {lamp}"));
    text(8883, format!("pub -r -q 1 -t plant/lamp -m forged {}", as_old("backend")));
    text(8883, format!("pub -r -q 1 -t plant/operator -m ordinary {}", as_old("operator")));
    let read = text(8883, format!("sub -t plant/# -C 2 -v {}", as_old("reader")));
    let mut lines = Vec::from_iter(read.lines());
    lines.sort_unstable();
    assert_eq!(lines, ["plant/lamp own", "plant/operator ordinary"]);
    assert!(guest.status()["components"].is_array());
}

#[test]
fn retained_messages_are_copied_with_their_properties_and_refusals_are_named() {
    const COUNT: usize = 300;
    let site = Site::new("");
    let source = Guest::boot(&site, Hardware::default());
    site.configure("role.backend.deny = ['secret']");
    let target = Guest::boot(&site, Hardware::default());
    let mut writer = source.client();
    for number in 0..COUNT {
        writer.publish_retained(&format!("many/{number}"), &number.to_le_bytes()).unwrap();
    }
    writer.publish_retained("secret", b"stays").unwrap();
    let login =
        "-V 5 --cafile ca.crt --cert clients/backend.crt --key clients/backend.key -t typed";
    let typed = format!("pub {login} -r -q 1 -m 21 -D publish content-type text/plain");
    assert!(mosquitto(&source, 8883, &typed).status.success());

    let mut copy = site.command(&["import", "retained", "--quiet=10"]);
    copy.args([
        format!("--from={}", source.address_of(8883)),
        format!("--broker={}", target.address_of(8883)),
    ]);
    fails_with(&mut copy, "has refused 1 of 302 messages");
    let mut reader = target.client();
    reader.subscribe("many/#", QoS::AtLeastOnce).unwrap();
    let copies = (0..COUNT).map(|_| reader.receive().unwrap());
    let mut copies = Vec::from_iter(copies.map(|it| (it.topic, it.payload)));
    copies.sort_by_key(|(topic, _)| topic["many/".len()..].parse::<usize>().unwrap());
    assert!(
        copies
            .into_iter()
            .eq((0..COUNT).map(|it| (format!("many/{it}"), it.to_le_bytes().to_vec())))
    );
    assert_eq!(
        mosquitto(&target, 8883, &format!("sub {login} -C 1 -F %C:%p")).stdout,
        b"text/plain:21\n"
    );
}
