//! Mosquitto's `connection` blocks.

use bulkhead_settings::{Bridge, BridgeTopic, Link, LinkProtocol, MqttVersion};
use bulkhead_site::bridge_of_mosquitto_client;

use crate::fixture::{Fixture, resaved};
use crate::importing::{MUTUAL, import};

/// With what the import has said.
fn links_of(site: &Fixture, blocks: &str) -> (Vec<Link>, String) {
    let said = import(site, format!("{MUTUAL}{blocks}")).unwrap();
    (site.valid().settings.links.all, said)
}

fn bridge(link: &Link) -> &Bridge {
    let LinkProtocol::Bridge(bridge) = &link.protocol else { panic!("{link:?}") };
    bridge
}

fn urls(link: &Link) -> Vec<String> {
    link.endpoints.iter().map(|endpoint| link.url(endpoint)).collect()
}

#[test]
fn a_bridge_keeps_its_addresses_topics_and_options_however_its_file_was_saved() {
    let block = "connection hub\naddresses 10.0.0.1 hub.lan:1884 fd00::1:1885 # spare\n\
                 topic a/#\ntopic # in 1 \"\" edge/ # all\ntopic \"\" both 2 here there\n\
                 topic a/# out 1\nremote_clientid edge\ncleansession true\ntry_private false\n\
                 keepalive_interval 2\nbridge_protocol_version mqttv311\n\
                 bridge_outgoing_retain false\n";
    let topic = |pattern, qos, local: &str, remote: &str| BridgeTopic {
        local_prefix: local.into(),
        remote_prefix: remote.into(),
        ..BridgeTopic::new(pattern, qos)
    };
    let status = Some("$SYS/broker/connection/edge/state".to_owned());
    let expected = Bridge {
        outgoing: vec![topic("a/#", 1, "", ""), topic("", 2, "here", "there")],
        incoming: vec![topic("#", 1, "", "edge/"), topic("", 2, "here", "there")],
        version: MqttVersion::V311,
        keep_alive_s: 5,
        clean_session: true,
        try_private: false,
        sends_retain: false,
        local_status_topic: status.clone(),
        remote_status_topic: status,
        ..Bridge::new("hub", "edge")
    };
    // Each import replaces the bridge of the one before.
    let site = Fixture::new();
    for conf in resaved(&format!("{MUTUAL}{block}")) {
        assert_eq!(import(&site, conf).unwrap(), "");
        let [link] = &site.valid().settings.links.all[..] else { panic!("not one") };
        assert_eq!(bridge(link), &expected);
        let expected = ["mqtt://10.0.0.1:1883", "mqtt://hub.lan:1884", "mqtt://[fd00::1]:1885"];
        assert_eq!(urls(link), expected);
    }
}

#[test]
fn a_bridges_secrets_go_into_files_and_into_no_message() {
    let site = Fixture::new();
    let (links, said) = links_of(
        &site,
        "connection cloud\naddress hub.example.com:8883\ntopic #\nbridge_cafile ../ca.crt\n\
         bridge_certfile ../clients/backend.crt\nbridge_keyfile ../clients/backend.key\n\
         bridge_alpn mqtt\nusername edge\nremote_password hunter2 x\nlocal_password hunter2\n",
    );
    let tls = links[0].tls.as_ref().unwrap();
    assert!(tls.client.is_some() && tls.alpn.as_deref() == Some("mqtt"));
    assert_eq!(links[0].login.user.as_deref(), Some("edge"));
    assert_eq!(site.text("mosquitto/bridge-cloud.password"), "hunter2 x\n");
    assert!(!said.contains("hunter2") && !site.text("bulkhead.toml").contains("hunter2"));
}

#[test]
fn each_option_that_is_not_carried_is_named() {
    let options = [
        "start_type lazy",
        "idle_timeout 9",
        "round_robin true",
        "restart_timeout 5",
        "bridge_insecure true",
        "bridge_bind_address 10.0.0.2",
        "bridge_max_packet_size 100",
        "bridge_tls_version tlsv1.1",
        "bridge_protocol_version mqttv31",
        "bridge_capath /etc/ssl/certs/",
        "local_cleansession true",
    ];
    let block = format!("connection up\naddress hub.example.com\ntopic #\n{}", options.join("\n"));
    let (links, said) = links_of(&Fixture::new(), &block);
    assert_eq!(urls(&links[0]), ["mqtts://hub.example.com:1883"]);
    for key in options.map(|option| option.split(' ').next().unwrap()) {
        assert!(said.contains(&format!(" {key}:")), "{key} is missing in {said}");
    }
}

#[test]
fn a_bridge_that_cannot_be_carried_is_named_and_leaves_the_others() {
    for (lines, why) in [
        ("address 203.0.113.9\ntopic #", "no private address"),
        ("address localhost\ntopic #", "cannot reach that host"),
        ("address 10.0.0.1\ntopic # sideways", "direction"),
        ("address 10.0.0.1\ntopic #\nbridge_psk 00ff", "pre-shared key"),
        ("address 10.0.0.1\ntopic #\nbridge_cafile gone", "does not exist"),
        ("topic #", "has no address"),
    ] {
        let site = Fixture::new();
        let blocks = format!(
            "connection bad\nremote_username u\nremote_password p\n{lines}\n\
             connection good\naddress 10.0.0.2\ntopic #\n"
        );
        let (links, said) = links_of(&site, &blocks);
        assert!(links.len() == 1 && links[0].name == "good");
        let first = said.lines().next().unwrap();
        assert!(first.contains(why) && first.ends_with("is not carried over"), "{said}");
        assert!(first.contains("old/mosquitto.conf:"), "{said}");
    }
}

#[test]
fn a_bridges_queue_is_found_under_mosquittos_name_for_it() {
    let (site, common) = (Fixture::new(), "address 10.0.0.1\ntopic #");
    links_of(
        &site,
        &format!(
            "connection to.hub\n{common}\nconnection hub\n{common}\n\
             connection b\n{common}\nremote_clientid edge\n\
             connection to-hub\n{common}\nlocal_clientid mine\n"
        ),
    );
    for (client_id, name) in [
        ("local.pi.to.hub", Some("to-hub")),
        ("local.pi.hub", Some("hub")),
        ("local.edge", Some("b")),
        ("mine", Some("to-hub-2")),
        ("pi.hub", None),
    ] {
        assert_eq!(bridge_of_mosquitto_client(&site, client_id).as_deref(), name, "{client_id}");
    }
}
