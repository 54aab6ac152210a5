//! Exports from a booted image to a real nats-server and to a web server, over TLS.

use std::collections::BTreeSet;
use std::fs;
use std::sync::Arc;

use bulkhead_tests::{Guest, Hardware, NatsServer, OUTSIDE, Site, Webhook, eventually, succeed};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::{Value, json};

const TOKEN: &str = "a-token-of-the-link";

/// Both servers borrow the site's own certificate, which names `localhost`.
fn settings() -> String {
    let common = "topics = ['readings/#']\nauthority = 'ca.crt'\nserver_name = 'localhost'\ntoken_file = 'token'";
    format!(
        "storage = {{ mode = 'disk' }}\n\
         [[export]]\nname = 'lake'\nto = 'tls://{OUTSIDE}:4222'\n{common}\n\
         [[export]]\nname = 'hook'\nto = 'https://{OUTSIDE}:8443/in'\n{common}\n"
    )
}

fn nats_server(site: &Site) -> NatsServer {
    let keys = site.path.display();
    let mut server = NatsServer::start(&format!(
        "tls {{ cert_file: \"{keys}/server.crt\", key_file: \"{keys}/server.key\", timeout: 60 }}\n\
         allow_non_tls: true\nauthorization {{ token: {TOKEN}, timeout: 60 }}"
    ));
    server.login = json!({ "auth_token": TOKEN });
    server
}

/// It refuses the payload `bad` for as long as the file `strict` exists.
fn webhook(site: &Site) -> Webhook {
    let chain = CertificateDer::pem_file_iter(site.path.join("server.crt")).unwrap();
    let key = PrivateKeyDer::from_pem_file(site.path.join("server.key")).unwrap();
    #[allow(deprecated, reason = "ring is the provider that the project builds")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let tls = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let tls = tls.unwrap().with_no_client_auth().with_single_cert(chain.flatten().collect(), key);
    let strict = site.scratch().join("strict");
    fs::write(&strict, "").unwrap();
    Webhook::start(Some(tls.unwrap()), move |post| {
        if post.header("Authorization") != Some(&format!("Bearer {TOKEN}")) {
            return 401;
        }
        let has_bad = post.lines().iter().any(|line| line["payload"] == "bad");
        if has_bad && strict.exists() { 422 } else { 200 }
    })
}

/// The payloads that a receiver has which knows a repeated batch by its key.
fn posted(webhook: &Webhook) -> Vec<String> {
    let (mut keys, mut posts) = (BTreeSet::new(), webhook.taken());
    posts.retain(|post| keys.insert(post.header("Idempotency-Key").unwrap().to_owned()));
    let lines = posts.iter().flat_map(|post| post.lines());
    lines.map(|line| line["payload"].as_str().unwrap().into()).collect()
}

fn link(guest: &Guest<'_>, name: &str) -> Value {
    let links = guest.order(&["links"]);
    links["links"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap().clone()
}

#[test]
fn both_exports_deliver_each_message_once_and_in_order_across_a_power_cut() {
    let site = Site::new(&settings());
    fs::write(site.path.join("token"), format!("{TOKEN}\r\n")).unwrap();
    let (server, webhook) = (nats_server(&site), webhook(&site));
    let hardware = Hardware { cpus: 1, memory_mib: 128, ..Hardware::default() }
        .with_disk(&site.blank_disk("data.img", 256))
        .reaching(4222, server.address().port())
        .reaching(8443, webhook.address().port());
    let mut guest = Guest::boot(&site, hardware);
    let mut payloads = Vec::from_iter((0..300).map(|number| number.to_string()));
    payloads[200] = "large ".repeat(40_000);

    guest.client().publish_all("readings/a", &payloads[..150]).unwrap();
    eventually("the missing stream is reported", || {
        link(&guest, "lake")["last_error"] == "no stream takes the subject 'mqtt.readings.a'"
    });
    server.create_stream(
        &json!({ "name": "S", "subjects": ["mqtt.>"], "duplicate_window": 3_600_000_000_000_u64 }),
    );
    eventually("the stream has a message", || server.count("S") > 0);
    guest.client().publish_all("readings/a", &payloads[150..]).unwrap();
    guest.cut_power();
    let has_drained = |guest: &Guest<'_>, name| link(guest, name)["backlog_messages"] == 0;
    eventually("both queues are empty", || {
        has_drained(&guest, "lake") && has_drained(&guest, "hook")
    });
    let stored = server.stored("S").into_iter().map(|it| String::from_utf8(it.payload).unwrap());
    assert!(Vec::from_iter(stored) == payloads && posted(&webhook) == payloads);

    guest.client().publish_all("readings/a", ["bad", "after"]).unwrap();
    eventually("it is set aside", || link(&guest, "hook")["set_aside_messages"] == 1);
    fs::remove_file(site.scratch().join("strict")).unwrap();
    succeed(&mut guest.operate(&["links", "resend", "hook", "--all"]));
    eventually("it is taken after all", || posted(&webhook)[300..] == ["after", "bad"]);
    assert!(!guest.console().contains(TOKEN));
}
