//! The export between a model of the store and a server: a real one, or one that the test plays.

mod credentials;
mod real;
mod scripted;

use bulkhead_harness::{Host, connect};
use bulkhead_ipc::admin::LinkReport;
use bulkhead_ipc::{Context, Instant, Wiring};
use bulkhead_link_secrets::{FakeSigner, Login};
use bulkhead_protocol_mqtt::export::model::ModelStore;
use bulkhead_protocol_mqtt::message::Message;
use bulkhead_settings::{Endpoint, Link, LinkPart, LinkProtocol, NatsExport};

use crate::ExportNats;

fn link() -> Link {
    let endpoint = Endpoint::new(bulkhead_settings::Host::Name("nats.example".into()), 4222, "");
    Link::new("lake", endpoint, LinkProtocol::Nats(NatsExport::new(vec!["#".into()])))
}

struct Rig<C> {
    host: Host<ExportNats>,
    store: ModelStore,
    signer: FakeSigner,
    connector: C,
    part: Option<LinkPart>,
    now: Instant,
}

impl<C> Rig<C> {
    fn start(link: Link, login: Login, attach: impl FnOnce(&mut Wiring) -> C) -> Self {
        let mut wiring = Wiring::new(0, 1);
        let store = ModelStore::new(connect(&mut wiring, "queue", 64));
        let (signer, connector) = (FakeSigner::new(&mut wiring, login), attach(&mut wiring));
        let part = Some(LinkPart { link, max_packet_bytes: 1 << 20 });
        let host = Host::start_in(wiring, part.clone(), Context::seeded(1));
        Self { host, store, signer, connector, part, now: Instant::ZERO }
    }

    fn push(&mut self, topic: &str, payload: impl AsRef<[u8]>) {
        self.store.push(&Message {
            topic,
            payload: payload.as_ref(),
            qos: 1,
            ..Message::default()
        });
    }

    /// Says whether anything but the connector had work.
    fn step(&mut self) -> bool {
        self.host.step(self.now) | self.store.poll() | self.signer.poll()
    }

    fn report(&self) -> LinkReport {
        self.host.report().link.unwrap()
    }

    fn error(&self) -> String {
        self.report().last_error.map(|error| error.text).unwrap_or_default()
    }
}
