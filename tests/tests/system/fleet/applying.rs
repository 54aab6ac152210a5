//! `bulkhead apply` and `bulkhead config pull`.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use bulkhead_mqtt::{Connect, QoS};
use bulkhead_tests::{Client, Guest, Hardware, Site, fails_with, succeed};
use serde_json::json;

use super::{assert_closed, configure, copy_of, device, enter, operate, replace_control_key, text};

const DENY: &str = "[role.device]\ndeny = ['devices/+/firmware']\n";

fn shown_certificate(guest: &Guest<'_>) -> Vec<u8> {
    guest.client().link().tls().as_ref().unwrap().peer_certificates().unwrap()[0].to_vec()
}

#[test]
fn settings_change_live_by_generations_and_lock_no_operator_out() {
    let site = Site::new("");
    let hardware =
        Hardware { ports: &[8884], ..Hardware::default() }.with_disk(&site.blank_disk("data", 128));
    let (mut guest, colleague) = (Guest::boot(&site, hardware), copy_of(&site));
    let (mut pump, mut writer) = (device(&guest, "pump"), guest.client());
    pump.subscribe("devices/pump/#", QoS::AtLeastOnce).unwrap();
    let mut is_delivered = || {
        writer.publish("devices/pump/firmware", b"new").unwrap();
        writer.publish("devices/pump/end", b"end").unwrap();
        let is_delivered = pump.texts(1) == ["new"];
        pump.texts(is_delivered.into());
        is_delivered
    };
    configure(&site, DENY);
    let changes = json!(["+ role.device.deny has \"devices/+/firmware\""]);
    assert_eq!(guest.order(&["apply", "--dry-run"])["changes"], changes);
    assert!(is_delivered());
    assert_eq!(guest.order(&["apply"])["generation"], 1);
    assert!(!is_delivered());
    assert_eq!(guest.order(&["apply"])["changes"], json!([]));

    fails_with(&mut operate(&colleague, &guest, &["apply"]), "config pull");
    succeed(&mut operate(&colleague, &guest, &["config", "pull"]));
    fs::copy(colleague.path.join("in-force/bulkhead.toml"), colleague.path.join("bulkhead.toml"))
        .unwrap();
    assert!(succeed(&mut operate(&colleague, &guest, &["apply"])).contains("in force already"));

    for (settings, cause) in [
        ("[[listener]]\nallow_from = ['192.0.2.0/24']", "who comes from 10.0.2.2"),
        ("[[listener]]\nproxy_from = ['10.0.0.0/8']", "who comes from 10.0.2.2"),
        ("role.operator.members = ['boss']", "no way in"),
        ("control.keys = ['answer.pub']", "control key"),
    ] {
        configure(&site, settings);
        fails_with(&mut guest.operate(&["apply"]), cause);
    }
    configure(&site, &format!("{DENY}[[listener]]\n[[listener]]\nport = 8884"));
    assert_eq!(guest.order(&["apply"])["needs_reboot"], json!(["listener"]));
    guest.order(&["restart", "config"]);
    assert!(!is_delivered());
    guest.cut_power();
    let connect = Connect { clean_session: true, ..Connect::default() };
    Client::connect(guest.address_of(8884), site.tls("pump"), connect).unwrap();

    // A listener that is dropped closes at once, and opens again when it is put back.
    let enter_second = || Client::connect(guest.address_of(8884), site.tls("pump"), connect);
    let dropped = enter_second().unwrap();
    configure(&site, DENY);
    assert_eq!(guest.order(&["apply"])["needs_reboot"], json!([]));
    assert_closed(dropped);
    assert!(enter_second().is_err());
    configure(&site, &format!("{DENY}[[listener]]\n[[listener]]\nport = 8884"));
    guest.order(&["apply"]);
    enter_second().unwrap();

    // A new image of the same generation wins over the disk.
    configure(&site, "");
    site.image();
    guest.cut_power();
    assert!(
        succeed(&mut site.command(&["check"]))
            .contains(guest.status()["settings_fingerprint"].as_str().unwrap())
    );
}

fn set_password(site: &Site, user: &str, password: &str) {
    let mut command = site.command(&["user", "add", user, "--password-stdin"]);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(password.as_bytes()).unwrap();
    assert!(child.wait().unwrap().success());
}

#[test]
fn passwords_authorities_and_keys_change_under_clients_that_stay() {
    let site = Site::new("[[listener]]\n[[listener]]\nport = 8884\nlogin = 'password'");
    ["ann", "bob"].into_iter().for_each(|user| set_password(&site, user, "old"));
    let hardware =
        Hardware { ports: &[8884], ..Hardware::default() }.with_disk(&site.blank_disk("data", 128));
    let mut guest = Guest::boot(&site, hardware);
    let log_in = |guest: &Guest<'_>, user, password: &str| {
        let connect = Connect {
            user_name: Some(user),
            password: Some(password.as_bytes()),
            clean_session: true,
            ..Connect::default()
        };
        Client::connect(guest.address_of(8884), site.tls("backend"), connect)
    };
    let (ann, mut bob) =
        (log_in(&guest, "ann", "old").unwrap(), log_in(&guest, "bob", "old").unwrap());
    set_password(&site, "ann", "new");
    let causes = guest.order(&["apply", "--dry-run"])["cut_off"]["causes"].take();
    let cause = "their password is changed or removed";
    assert_eq!(causes, json!([{ "cause": cause, "clients": 1, "examples": ["ann"] }]));
    assert_eq!(guest.order(&["apply"])["changes"], json!(["~ the passwords"]));
    assert_closed(ann);
    assert!(log_in(&guest, "ann", "old").is_err());

    let (before, first) = (site.tls("pump"), shown_certificate(&guest));
    let mut unrenewed = enter(&guest, &before).unwrap();
    succeed(&mut site.command(&["cert", "authority", "new"]));
    guest.order(&["apply"]);
    succeed(&mut site.command(&["cert", "renew", "--all"]));
    let mut renewed = device(&guest, "pump");
    succeed(&mut site.command(&["cert", "server"]));
    guest.order(&["apply"]);
    unrenewed.ping().unwrap();
    let second = shown_certificate(&guest);
    assert_ne!(first, second);
    succeed(&mut site.command(&["cert", "authority", "retire"]));
    guest.order(&["apply"]);
    assert_closed(unrenewed);
    assert!(enter(&guest, &before).is_err());
    guest.order(&["restart", "signer"]);
    guest.order(&["restart", "login"]);
    renewed.ping().unwrap();
    assert_eq!(bob.drain(Duration::from_millis(100)), []);
    bob.ping().unwrap();

    assert_eq!(guest.order(&["clients", "password:bob"])["clients"][0]["identity"], "bob");
    // A fault elsewhere in the site must not hide that he is a user.
    let (certificate, aside) = (site.path.join("server.crt"), site.scratch().join("aside"));
    fs::rename(&certificate, &aside).unwrap();
    guest.order(&["revoke", "bob"]);
    fs::rename(&aside, &certificate).unwrap();
    assert_closed(bob);
    fs::write(&aside, "Name\nbob\n").unwrap();
    guest.order(&["revoke", "--from", text(&aside), "--undo"]);
    log_in(&guest, "bob", "old").unwrap();

    let lost = replace_control_key(&site);
    fails_with(&mut guest.operate(&["apply", "--dry-run"]), "does not accept this control key");
    fails_with(&mut guest.operate(&["apply"]), "does not accept this control key");
    guest.order(&["apply", "--key", text(&lost)]);
    guest.cut_power();
    fails_with(
        &mut guest.operate(&["kick", "pump", "--key", text(&lost)]),
        "does not accept this control key",
    );
    guest.order(&["kick", "pump"]);
    assert_eq!(shown_certificate(&guest), second);
    log_in(&guest, "ann", "new").unwrap();
}

#[test]
fn neither_a_hasty_rotation_nor_an_outdated_site_loses_the_settings() {
    let site = Site::new("");
    let disk = site.blank_disk("data", 128);
    let (mut guest, outdated) =
        (Guest::boot(&site, Hardware::default().with_disk(&disk)), copy_of(&site));
    succeed(&mut site.command(&["cert", "authority", "new"]));
    succeed(&mut site.command(&["cert", "renew", "--all"]));
    let forgetful = copy_of(&site);
    fs::remove_dir_all(forgetful.path.join("renewed")).unwrap();
    fails_with(&mut operate(&forgetful, &guest, &["status"]), "does not trust the authority");
    assert!(enter(&guest, &site.tls("pump")).is_err());
    assert_eq!(guest.order(&["apply"])["generation"], 1);
    device(&guest, "pump").ping().unwrap();

    guest.kill();
    let restore = |site: &Site| site.command(&["disk", "restore", text(&disk)]);
    let stranger = Site::new("");
    fails_with(&mut restore(&stranger), "another site");
    assert!(succeed(restore(&outdated).arg("--force")).contains("generation 1"));
    guest.cut_power();
    device(&guest, "pump").ping().unwrap();
    guest.kill();
    assert!(succeed(restore(&stranger).arg("--force")).contains("generation 0"));
}

#[test]
fn an_authority_is_its_name_and_its_key() {
    let site = Site::new("tls.client_ca = 'trusted.crt'");
    let (ca, twin) = (|name: &str| site.path.join(name), Site::new(""));
    let certify = |key: &Path, output: &Path| {
        let mut openssl = Command::new("openssl");
        succeed(openssl.args([
            "x509",
            "-in",
            text(&ca("ca.crt")),
            "-signkey",
            text(key),
            "-days",
            "99",
            "-out",
            text(output),
        ]));
    };
    certify(&twin.path.join("ca.key"), &twin.path.join("ca.crt"));
    let trust = |files: &[PathBuf]| {
        fs::write(
            ca("trusted.crt"),
            String::from_iter(files.iter().map(|it| fs::read_to_string(it).unwrap())),
        )
        .unwrap();
    };
    trust(&[twin.path.join("ca.crt"), ca("ca.crt")]);
    twin.credentials("lamp");
    fs::copy(ca("ca.crt"), twin.path.join("ca.crt")).unwrap();
    let guest = Guest::boot(&site, Hardware::default());
    let (mut pump, lamp) = (device(&guest, "pump"), enter(&guest, &twin.tls("lamp")).unwrap());

    certify(&ca("ca.key"), &ca("again.crt"));
    trust(&[ca("again.crt")]);
    guest.order(&["apply"]);
    assert_closed(lamp);
    pump.ping().unwrap();
}
