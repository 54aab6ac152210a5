//! Seeds for tls-client: whole handshakes with a real server, of which no tour has any.

use std::sync::Arc;
use std::time::Duration;

use bulkhead_ipc::services::settings::{FromConfig, Stamp};
use bulkhead_protocol_net::tls_client::{Answer, LinkNumber, Request};
use bulkhead_settings::{
    Endpoint, Host, HttpExport, Link, LinkProtocol, LinkTls, Links, TrustAnchor,
};
use bulkhead_simulator::chance::{Dice, stand_in_for_the_system};
use bulkhead_simulator::site::SITE;
use bulkhead_site::layout;
use rustls::{RootCertStore, ServerConfig, ServerConnection, version};

use super::servers::send;
use super::{Setting, perform};
use crate::script::{Script, Step};

const TARGET: &str = "tls-client";
/// TLS 1.2 takes two flights of the server.
const ROUNDS: usize = 2;

pub fn seeds() -> Vec<Script> {
    let before = stand_in_for_the_system(Some(Dice::new(TARGET)));
    let files = || [layout::SERVER_CERTIFICATE, layout::SERVER_KEY].map(String::from);
    let scripts = [&version::TLS13, &version::TLS12]
        .map(|it| handshake(SITE.tls_server(files(), it, false).into()));
    stand_in_for_the_system(before);
    scripts.into()
}

fn handshake(config: Arc<ServerConfig>) -> Script {
    let (setting, moment) = (Setting::new(TARGET, 0), Step::wait(Duration::from_millis(100)));
    let (connector, links) = (setting.place("handshakes"), links());
    let link = LinkNumber { kind: links.all[0].kind() as u8, number: 0 };
    let bytes = postcard::to_allocvec(&links).expect("it is plain data");
    let part = FromConfig::Part { stamp: Stamp { settings: 1, revocations: 0 }, bytes };
    let steps = vec![
        moment.clone(),
        Step::document(setting.place("settings"), &part),
        moment.clone(),
        send(connector, &Request::Begin { slot: 0, serial: 1, link, destination: 0 }, &[]),
        moment.clone(),
    ];
    let mut server = ServerConnection::new(config).expect("its configuration is sound");
    let (mut script, mut answered) = (Script { variant: 0, steps }, 0);
    for _ in 0..=ROUNDS {
        // Each performance draws the same keys.
        let performance = perform(TARGET, &script);
        for (_, answer, mut tail) in performance.messages("handshakes", false).skip(answered) {
            if matches!(answer, Answer::Established { .. }) {
                return script;
            }
            answered += 1;
            while !tail.is_empty() {
                server.read_tls(&mut tail).expect("it has room");
                server.process_new_packets().expect("the client is sound");
            }
        }
        let mut flight = Vec::new();
        while server.wants_write() {
            server.write_tls(&mut flight).expect("a vector has room");
        }
        let mut rest = &flight[..];
        while let &[_, _, _, high, low, ..] = rest {
            let record;
            (record, rest) = rest.split_at(5 + usize::from(u16::from_be_bytes([high, low])));
            script.steps.push(send(connector, &Request::Record { slot: 0, serial: 1 }, record));
        }
        script.steps.push(moment.clone());
    }
    panic!("the seed completes no handshake");
}

/// One link, which trusts the site's own authority.
fn links() -> Links {
    let mut roots = RootCertStore::empty();
    roots.add(SITE.certificate(layout::CA_CERTIFICATE)).expect("it is an authority");
    let authorities = roots.roots.iter().map(|root| TrustAnchor {
        subject: root.subject.to_vec(),
        subject_public_key_info: root.subject_public_key_info.to_vec(),
        name_constraints: None,
    });
    let endpoint = Endpoint::new(Host::Name("localhost".into()), 443, "/");
    let link = Link::new("hook", endpoint, LinkProtocol::Http(HttpExport::new(vec!["#".into()])));
    let tls = LinkTls { authorities: 0, server_name: None, alpn: None, client: None };
    Links { all: vec![Link { tls: Some(tls), ..link }], authorities: vec![authorities.collect()] }
}
