//! tls-client and the signer. The test is the rest of the connector, and the server.

use std::cell::RefCell;
use std::io::{Read, Write};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bulkhead_connector_tls::{State, Stream, Tls};
use bulkhead_harness::{Host, connect, local_waiter};
use bulkhead_ipc::arena::Arena;
use bulkhead_ipc::{Component, Context, Instant, Wake, Wiring};
use bulkhead_link_secrets::LinkSecrets;
use bulkhead_settings::{
    self as settings, ClientCertificate, Endpoint, HttpExport, KeyKind, Link, LinkInstance,
    LinkKind, LinkProtocol, LinkTls, Links, SignerPart, TrustAnchor,
};
use bulkhead_signer::Signer;
use bulkhead_tls_client::TlsClient;
use rustls::crypto::CryptoProvider;
use rustls::crypto::ring::sign::any_supported_type;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    RootCertStore, ServerConfig, ServerConnection, SupportedCipherSuite, SupportedProtocolVersion,
    version,
};

use crate::pki::{Authority, ClientOptions, Credentials, key, named};

/// 2030-01-01, 00:00 UTC.
const START: Duration = Duration::from_secs(1_893_456_000);
pub const VERSIONS: [&SupportedProtocolVersion; 2] = [&version::TLS13, &version::TLS12];

pub fn start<C: Component>(wiring: Wiring, settings: C::Settings) -> Host<C> {
    let mut context = Context::seeded(1);
    context.unix_time_at_zero = START;
    Host::start(wiring, settings, context, 2 << 20)
}

pub fn instance(number: u8) -> LinkInstance {
    LinkInstance { kind: LinkKind::Http, number }
}

#[derive(Default)]
pub struct Site {
    pub links: Links,
    pub secrets: Vec<LinkSecrets>,
}

impl Site {
    /// With one link, to `localhost`.
    pub fn trusting(authority: &Authority) -> Self {
        let mut site = Self::default();
        site.add("localhost", &authority.chain[0]);
        site
    }

    pub fn add(&mut self, host: &str, authority: &CertificateDer<'_>) {
        let host = host.parse().map_or(settings::Host::Name(host.into()), settings::Host::Address);
        let number = self.links.all.len() as u8;
        let protocol = LinkProtocol::Http(HttpExport::new(vec!["#".into()]));
        let mut link = Link::new(&format!("link{number}"), Endpoint::new(host, 443, "/"), protocol);
        link.number = number;
        link.tls =
            Some(LinkTls { authorities: number, server_name: None, alpn: None, client: None });
        let anchor = webpki::anchor_from_trusted_cert(authority).unwrap();
        self.links.authorities.push(vec![TrustAnchor {
            subject: anchor.subject.to_vec(),
            subject_public_key_info: anchor.subject_public_key_info.to_vec(),
            name_constraints: anchor.name_constraints.map(|it| it.to_vec()),
        }]);
        let (name, binding) = (link.name.clone(), self.links.binding(&link));
        self.secrets.push(LinkSecrets { link: name, binding, ..LinkSecrets::default() });
        self.links.all.push(link);
    }

    pub fn tls(&mut self, link: usize) -> &mut LinkTls {
        self.links.all[link].tls.as_mut().unwrap()
    }

    pub fn certify(&mut self, link: usize, authority: &Authority, key_kind: KeyKind) {
        let Credentials { chain, key } = authority.issue(named("edge"), key_kind);
        let certificate_chain = chain.iter().map(|der| der.to_vec()).collect();
        self.tls(link).client = Some(ClientCertificate { certificate_chain, key_kind });
        self.secrets[link].client_key = Some(key.serialize_der());
    }

    pub fn signer_secret(&self) -> Vec<u8> {
        bulkhead_link_secrets::join(&key(KeyKind::EcdsaP256).serialize_der(), &self.secrets)
    }

    pub fn signer_part(&self) -> SignerPart {
        SignerPart::from(&self.links)
    }
}

pub struct Server {
    pub credentials: Credentials,
    pub version: &'static SupportedProtocolVersion,
    pub provider: CryptoProvider,
    /// The authority of the client certificates that it demands.
    pub client_authority: Option<CertificateDer<'static>>,
}

impl Server {
    pub fn new(credentials: Credentials) -> Self {
        let provider = ClientOptions::new(None).provider;
        Self { credentials, version: &version::TLS13, provider, client_authority: None }
    }

    pub fn of(authority: &Authority, version: &'static SupportedProtocolVersion) -> Self {
        Self { version, ..Self::new(authority.issue(named("hub"), KeyKind::EcdsaP256)) }
    }

    pub fn with_suite(authority: &Authority, suite: SupportedCipherSuite) -> Self {
        let mut server = Self::of(authority, suite.version());
        server.provider.cipher_suites = vec![suite];
        server
    }

    pub fn config(self) -> ServerConfig {
        let provider = Arc::new(self.provider);
        let builder = ServerConfig::builder_with_provider(provider.clone());
        let builder = builder.with_protocol_versions(&[self.version]).unwrap();
        let builder = match self.client_authority {
            None => builder.with_no_client_auth(),
            Some(authority) => {
                let mut roots = RootCertStore::empty();
                roots.add(authority).unwrap();
                let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider);
                builder.with_client_cert_verifier(verifier.build().unwrap())
            }
        };
        let Credentials { chain, key } = self.credentials;
        let key = any_supported_type(&PrivateKeyDer::Pkcs8(key.serialize_der().into())).unwrap();
        let certified = SingleCertAndKey::from(CertifiedKey::new(chain, key));
        let mut config = builder.with_cert_resolver(Arc::new(certified));
        config.enable_secret_extraction = true;
        config
    }

    pub fn accept(self) -> ServerConnection {
        accept(self.config())
    }
}

pub fn accept(config: ServerConfig) -> ServerConnection {
    let mut server = ServerConnection::new(config.into()).unwrap();
    server.set_buffer_limit(None);
    server
}

pub struct Rig {
    pub tls: Tls,
    pub context: Context,
    pub client: Host<TlsClient>,
    /// None while it hangs.
    pub signer: Rc<RefCell<Option<Host<Signer>>>>,
    /// What the link has read.
    pub received: Vec<u8>,
    /// What the server has read, and why it has stopped.
    pub at_server: Vec<u8>,
    pub server_error: Option<rustls::Error>,
    /// TCP delivers the server's bytes in pieces of this size.
    pub segment_bytes: usize,
    /// The heap of tls-client, if that is bounded.
    arena: Option<&'static Arena>,
}

impl Rig {
    pub fn new(site: &Site) -> Self {
        Self::in_arena(site, None)
    }

    pub fn in_arena(site: &Site, arena: Option<&'static Arena>) -> Self {
        let [mut connector, mut client, mut wiring] = [(); 3].map(|()| Wiring::new(0, 1));
        connector.add_link("handshakes", "tls-client", 0, connect(&mut client, "handshakes", 40));
        client.add_link("client-signing", "signer", 0, connect(&mut wiring, "client-signing", 8));
        wiring.add_blob("server-key", site.signer_secret().leak());
        let signer = Rc::new(RefCell::new(Some(start::<Signer>(wiring, site.signer_part()))));
        let waited_for = signer.clone();
        client.waiter = local_waiter(move |deadline| {
            let Some(signer) = &mut *waited_for.borrow_mut() else { return deadline };
            // The time passes only if the signer has nothing else to do.
            let now = match signer.wake {
                Wake::At(due) if due <= deadline => due,
                Wake::At(_) | Wake::Now | Wake::OnEvent => signer.context.now,
            };
            signer.poll_at(now);
            now
        });
        Self {
            tls: Tls::new(&mut connector).unwrap(),
            context: Context::seeded(2),
            client: within(arena, || start(client, site.links.clone())),
            signer,
            received: Vec::new(),
            at_server: Vec::new(),
            server_error: None,
            segment_bytes: 1460,
            arena,
        }
    }

    pub fn settle(&mut self) {
        for _ in 0..10_000 {
            let is_busy = self.tls.poll(&mut self.context) == Wake::Now;
            if !(within(self.arena, || self.client.step(self.context.now)) | is_busy) {
                return;
            }
        }
        panic!("they never come to rest");
    }

    pub fn wait(&mut self, time: Duration) {
        self.context.now += time;
        self.settle();
    }

    /// The link with that number uses the slot with that number.
    pub fn begin(&mut self, link: u8) {
        self.tls.begin(link.into(), instance(link), 0, self.now());
        self.settle();
    }

    pub fn now(&self) -> Instant {
        self.context.now
    }

    pub fn stream(&mut self, link: u8) -> &mut Stream {
        self.tls.stream(link.into()).unwrap()
    }

    pub fn take_ciphertext(&mut self, link: u8) -> Vec<u8> {
        let stream = self.stream(link);
        let bytes = stream.ciphertext().to_vec();
        stream.sent(bytes.len());
        bytes
    }

    /// The link reads all that comes of it.
    pub fn deliver(&mut self, link: u8, bytes: &[u8]) {
        for segment in bytes.chunks(self.segment_bytes) {
            self.stream(link).receive(segment);
            self.settle();
            let stream = self.tls.stream(link.into()).unwrap();
            while !stream.plaintext().is_empty() {
                self.received.extend(stream.plaintext());
                stream.consume(stream.plaintext().len());
            }
        }
    }

    /// Until neither side has more to say.
    pub fn exchange(&mut self, link: u8, server: &mut ServerConnection) {
        loop {
            let sent = self.take_ciphertext(link);
            let mut unread = &sent[..];
            while !unread.is_empty() && self.server_error.is_none() {
                server.read_tls(&mut unread).unwrap();
                self.server_error = server.process_new_packets().err();
                server.reader().read_to_end(&mut self.at_server).ok();
            }
            let answer = output_of(server);
            self.deliver(link, &answer);
            if sent.is_empty() && answer.is_empty() {
                return;
            }
        }
    }

    pub fn connect(&mut self, link: u8, mut server: ServerConnection) -> ServerConnection {
        self.server_error = None;
        self.begin(link);
        self.exchange(link, &mut server);
        server
    }

    pub fn failure(&mut self, link: u8) -> String {
        match self.stream(link).state() {
            State::Failed(sentence) => sentence.into(),
            state => panic!("it is {state:?}"),
        }
    }

    #[track_caller]
    pub fn assert_fails(&mut self, link: u8, words: &str) {
        let failure = self.failure(link);
        assert!(failure.contains(words), "{failure}");
    }

    /// More than one record goes each way.
    #[track_caller]
    pub fn assert_carries_data(&mut self, link: u8, server: &mut ServerConnection) {
        assert_eq!(self.stream(link).state(), State::Open);
        let data = Vec::from_iter((0..20_000).map(|it| (it % 251) as u8));
        (self.received, self.at_server) = Default::default();
        self.stream(link).send(&data);
        server.writer().write_all(&data).unwrap();
        self.exchange(link, server);
        assert!(self.received == data && self.at_server == data, "{:?}", self.server_error);
    }
}

fn within<T>(arena: Option<&'static Arena>, work: impl FnOnce() -> T) -> T {
    match arena {
        Some(arena) => arena.enter(work),
        None => work(),
    }
}

pub fn output_of(server: &mut ServerConnection) -> Vec<u8> {
    let mut output = Vec::new();
    while server.wants_write() {
        server.write_tls(&mut output).unwrap();
    }
    output
}

pub fn root() -> Authority {
    Authority::new("root", KeyKind::EcdsaP256, None)
}
