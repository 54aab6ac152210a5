//! The export between a model of the store and a server that the test plays.

mod answers;
mod delivery;
mod example;
mod refusals;

use std::time::Duration;

use bulkhead_harness::{Host, connect};
use bulkhead_ipc::admin::LinkReport;
use bulkhead_ipc::{Context, Instant, Wiring};
use bulkhead_link_secrets::{FakeSigner, Login};
use bulkhead_outbound::fake::FakeConnector;
use bulkhead_protocol_mqtt::export::model::ModelStore;
use bulkhead_protocol_mqtt::message::Message;
use bulkhead_settings::{Endpoint, HttpExport, Link, LinkPart, LinkProtocol};
use bulkhead_tests::Post;

use crate::ExportHttp;

struct Rig<C = FakeConnector> {
    host: Host<ExportHttp>,
    store: ModelStore,
    signer: FakeSigner,
    connector: C,
    part: Option<LinkPart>,
    now: Instant,
}

impl<C> Rig<C> {
    fn start(attach: impl FnOnce(&mut Wiring) -> C) -> Self {
        let mut wiring = Wiring::new(0, 1);
        let store = ModelStore::new(connect(&mut wiring, "queue", 64));
        let login = Login {
            headers: vec![("Authorization".into(), "Bearer the-secret-token".into())],
            ..Login::default()
        };
        let (signer, connector) = (FakeSigner::new(&mut wiring, login), attach(&mut wiring));
        let endpoint =
            Endpoint::new(bulkhead_settings::Host::Name("db.example".into()), 80, "/in?a=b");
        let link =
            Link::new("hook", endpoint, LinkProtocol::Http(HttpExport::new(vec!["#".into()])));
        let part = Some(LinkPart { link, max_packet_bytes: 1 << 20 });
        let host = Host::start_in(wiring, part.clone(), Context::seeded(1));
        Self { host, store, signer, connector, part, now: Instant::ZERO }
    }

    fn push(&mut self, payload: impl AsRef<[u8]>) {
        self.store.push(&Message {
            topic: "a",
            payload: payload.as_ref(),
            qos: 1,
            ..Message::default()
        });
    }

    fn push_numbers(&mut self, numbers: std::ops::Range<usize>) {
        numbers.for_each(|number| self.push(number.to_string()));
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

impl Rig {
    fn new() -> Self {
        Self::start(FakeConnector::attach)
    }

    /// Accepts a connection if one is wanted, and gives the request that comes.
    fn post(&mut self) -> Option<Post> {
        let mut written = Vec::new();
        while self.step() | self.connector.poll() {
            if self.connector.request().is_some() {
                self.connector.accept();
            }
            written.extend(self.connector.take());
        }
        let mut rest = &written[..];
        Post::read(&mut rest).inspect(|_| assert!(rest.is_empty(), "more than Content-Length"))
    }

    fn post_after(&mut self, seconds: u64) -> Option<Post> {
        self.now += Duration::from_secs(seconds);
        self.post()
    }

    fn answer(&mut self, status: u16, headers: &str) {
        self.connector
            .send(format!("HTTP/1.1 {status} X\r\n{headers}Content-Length: 0\r\n\r\n").as_bytes());
    }

    /// Answers requests until the export rests, and gives the payloads that were taken.
    fn serve(&mut self, judge: impl Fn(&[String]) -> u16) -> Vec<String> {
        let mut taken = Vec::new();
        while let Some(post) = self.post() {
            let status = judge(&payloads(&post));
            if status == 200 {
                taken.extend(payloads(&post));
            }
            self.answer(status, "");
        }
        taken
    }
}

fn payloads(post: &Post) -> Vec<String> {
    post.lines().iter().map(|line| line["payload"].as_str().unwrap().into()).collect()
}

fn numbers(numbers: std::ops::Range<usize>) -> Vec<String> {
    numbers.map(|number| number.to_string()).collect()
}
