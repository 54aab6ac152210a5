//! What the signer gives to links and to tls-client, and what it does not.

use std::time::Duration;

use bulkhead_control::{Holder, SealKey};
use bulkhead_harness::{Host, connect};
use bulkhead_ipc::services::settings::Attachment;
use bulkhead_ipc::{Channel, Delivery, Event, Frame, Inbox, Link, Peer, Socket, Wake, Wiring};
use bulkhead_link_secrets::{Login, SignerClient, SignerEvent};
use bulkhead_protocol_net::secrets::{FromLink, ToLink};
use bulkhead_protocol_net::tls::{FromSigner, SIGNED_PREFIX, Scheme, SignRequest};
use bulkhead_protocol_net::tls_client::{
    CLIENT_SIGNED_PREFIX, ClientSignRequest, ClientSignature, LinkNumber,
};
use bulkhead_settings::{KeyKind, LinkKind};
use bulkhead_signer::Signer;
use ring::signature::{Ed25519KeyPair, KeyPair};

use crate::rig::{Site, instance, root, start};

const SEAL: SealKey = SealKey([7; 32]);
const SEED: [u8; 32] = [9; 32];
const NONCE: &[u8] = b"h1Xb0-_AbCdEfGh";

fn login(password: &str) -> Login {
    Login { password: Some(password.into()), ..Login::default() }
}

/// The first link has a password, a key and a seed, and the second a long password.
fn site() -> Site {
    let authority = root();
    let mut site = Site::trusting(&authority);
    site.add("other", &authority.chain[0]);
    site.certify(0, &authority, KeyKind::Ed25519);
    (site.secrets[0].login, site.secrets[0].nats_seed) = (login("first"), Some(SEED));
    site.secrets[1].login = login(&"second".repeat(1000));
    site
}

struct Rig {
    signer: Host<Signer>,
    /// The ends of three instances, which have not started.
    instances: Vec<(Socket, Option<Link>)>,
    tls_client: Channel<Frame<ClientSignRequest>, Frame<ClientSignature>>,
    handshake: Channel<SignRequest, FromSigner>,
    inbox: Inbox,
}

impl Rig {
    fn new(site: &Site) -> Self {
        let mut wiring = Wiring::new(0, 1);
        wiring.add_blob("server-key", site.signer_secret().leak());
        wiring.add_blob(Holder::Signer.secret(), &SEAL.0);
        let end = |number| {
            let (near, far) = Link::pair(4096);
            let (name, program) = (instance(number).to_string(), LinkKind::Http.program().into());
            wiring.add_link_to("secrets", Peer { name, program, core: 0 }, near);
            let (socket, link) = Socket::adopt(far);
            (socket, Some(link))
        };
        Self {
            instances: (0..3).map(end).collect(),
            tls_client: Channel::new(connect(&mut wiring, "client-signing", 8)),
            handshake: Channel::new(connect(&mut wiring, "signing", 4)),
            signer: start(wiring, site.signer_part()),
            inbox: Inbox::default(),
        }
    }

    fn start_link(&mut self, number: usize) -> SignerClient {
        let mut wiring = Wiring::new(0, 1);
        wiring.add_link("secrets", "signer", 0, self.instances[number].1.take().unwrap());
        SignerClient::new(&mut wiring).unwrap()
    }

    fn step(&mut self) {
        self.signer.context.now += Duration::from_millis(100);
        self.signer.step(self.signer.context.now);
    }

    fn events(&mut self, link: &mut SignerClient) -> Vec<SignerEvent> {
        let mut events = Vec::new();
        for _ in 0..20 {
            events.extend(std::iter::from_fn(|| link.poll(&mut self.inbox)));
            self.step();
        }
        events
    }

    fn apply(&mut self, site: &Site) {
        let mut delivery = Delivery::default();
        let sealed = SEAL.seal(&site.signer_secret(), &[], [1; 12]);
        delivery.attachments.insert(Attachment::Sealed, vec![sealed]);
        self.signer.reconfigure(site.signer_part(), delivery);
    }

    fn ask(&mut self, request: ClientSignRequest, tail: &[u8]) -> Option<Vec<u8>> {
        self.tls_client.send(Frame::Last(request), tail).unwrap();
        self.step();
        match self.tls_client.receive(&mut self.inbox).unwrap() {
            Event::Message(Frame::Last(ClientSignature::Signed { .. }), tail) => Some(tail.into()),
            _ => None,
        }
    }
}

#[test]
fn each_instance_gets_its_own_login_and_one_without_a_link_gets_none() {
    let site = site();
    let mut rig = Rig::new(&site);
    for number in 0..3 {
        let mut link = rig.start_link(number);
        assert_eq!(rig.events(&mut link), []);
        assert_eq!(link.login(), site.secrets.get(number).map(|it| &it.login));
    }
}

#[test]
fn secrets_that_were_sealed_for_another_destination_are_withheld() {
    let mut site = site();
    site.links.all[0].endpoints[0].destination.port += 1;
    let mut rig = Rig::new(&site);
    let mut link = rig.start_link(0);
    link.sign_nonce(NONCE);
    assert_eq!(rig.events(&mut link), [SignerEvent::NonceRefused]);
    assert_eq!(link.login(), Some(&Login::default()));
}

#[test]
fn a_link_hears_of_a_new_login_or_key_and_of_no_other_change() {
    let mut site = site();
    let mut rig = Rig::new(&site);
    let mut link = rig.start_link(0);
    rig.events(&mut link);
    site.secrets[1].login = login("another's");
    rig.apply(&site);
    assert_eq!(rig.events(&mut link), []);
    site.secrets[0].login = login("new");
    rig.apply(&site);
    assert_eq!(rig.events(&mut link), [SignerEvent::LoginChanged]);
    assert_eq!(link.login(), Some(&login("new")));
    // A key that cannot be used stops neither the signer nor the login.
    site.secrets[0].client_key = Some(vec![1, 2, 3]);
    rig.apply(&site);
    assert_eq!(rig.events(&mut link), [SignerEvent::LoginChanged]);

    link.sign_nonce(NONCE);
    rig.signer.restart_with(site.signer_part(), |it| {
        it.add_blob("server-key", site.signer_secret().leak())
    });
    assert!(matches!(rig.events(&mut link)[..], [SignerEvent::NonceSigned(_)]));
}

#[test]
fn a_life_of_an_instance_gets_the_secrets_of_one_link() {
    let mut site = site();
    let mut rig = Rig::new(&site);
    let [mut stays, mut restarts] = [1, 0].map(|number| rig.start_link(number));
    rig.events(&mut stays);
    rig.events(&mut restarts);
    // As in an `apply`, the restart comes before the signer's new settings.
    drop(restarts);
    rig.instances[0].1 = Some(rig.instances[0].0.plug(1));
    (0..5).for_each(|_| rig.step());
    (site.links.all[0].number, site.links.all[1].number) = (1, 0);
    rig.apply(&site);

    let mut restarted = rig.start_link(0);
    assert_eq!(rig.events(&mut restarted), []);
    assert_eq!(restarted.login(), Some(&site.secrets[1].login));
    stays.sign_nonce(NONCE);
    assert_eq!(rig.events(&mut stays), [SignerEvent::NonceRefused]);
    assert_eq!(stays.login(), Some(&site.secrets[1].login));
}

#[test]
fn only_a_nonce_is_signed_with_the_seed_and_only_for_its_link() {
    let mut rig = Rig::new(&site());
    let mut other = rig.start_link(1);
    other.sign_nonce(NONCE);
    assert_eq!(rig.events(&mut other), [SignerEvent::NonceRefused]);

    let mut link =
        Channel::<Frame<FromLink>, Frame<ToLink>>::new(rig.instances[0].1.take().unwrap());
    link.send(Frame::Last(FromLink::Subscribe), &[]).unwrap();
    let mut sign = |nonce: &[u8]| {
        link.send(Frame::Last(FromLink::SignNonce { request: 1 }), nonce).unwrap();
        loop {
            rig.step();
            match link.receive(&mut rig.inbox) {
                Some(Event::Message(Frame::Last(ToLink::NonceSigned { .. }), it)) => {
                    return Some(it.to_vec());
                }
                Some(Event::Message(Frame::Last(ToLink::NonceRefused { .. }), _)) => return None,
                _ => {}
            }
        }
    };
    let expected = Ed25519KeyPair::from_seed_unchecked(&SEED).unwrap().sign(NONCE);
    assert_eq!(sign(NONCE).unwrap(), expected.as_ref());
    for other in [&b"eyJ0eXAi.eyJqdGki"[..], b"{\"nonce\":1}", b"short", &[b'a'; 65], &[1; 32]] {
        assert_eq!(sign(other), None);
    }
}

#[test]
fn a_links_key_signs_only_what_a_client_signs() {
    let site = site();
    let mut rig = Rig::new(&site);
    let key =
        Ed25519KeyPair::from_pkcs8_maybe_unchecked(site.secrets[0].client_key.as_ref().unwrap());
    let public = key.unwrap().public_key().as_ref().to_vec();
    let public = ring::signature::UnparsedPublicKey::new(&ring::signature::ED25519, public);
    let link = |number| LinkNumber { kind: LinkKind::Http as u8, number };
    let (request, scheme) = (1, Scheme::Ed25519);
    let newer = |number| ClientSignRequest::Tls13 { request, link: link(number), scheme };
    let older = ClientSignRequest::Tls12 { request, link: link(0), scheme };

    let signature = rig.ask(newer(0), &[5; 32]).unwrap();
    public.verify(&[&CLIENT_SIGNED_PREFIX.concat()[..], &[5; 32]].concat(), &signature).unwrap();
    assert_eq!(
        [rig.ask(newer(0), &[5; 33]), rig.ask(newer(1), &[5; 32]), rig.ask(newer(2), &[5; 32])],
        [None, None, None]
    );

    let transcript = [&[1, 0, 0, 200, 3, 3][..], &[0; 400]].concat();
    public.verify(&transcript, &rig.ask(older, &transcript).unwrap()).unwrap();
    let key_exchange = [&transcript[..64], &[3, 0, 24, 97], &[4; 97]].concat();
    let certificate = [&[0x30, 0x82, 1, 0x90][..], &[0; 400]].concat();
    for other in [key_exchange, certificate, [&SIGNED_PREFIX.concat()[..], &[5; 400]].concat()] {
        assert_eq!(rig.ask(older, &other), None);
    }
}

#[test]
fn greedy_links_get_a_fixed_rate_and_servers_go_first() {
    let mut rig = Rig::new(&site());
    let mut greedy =
        Channel::<Frame<FromLink>, Frame<ToLink>>::new(rig.instances[0].1.take().unwrap());
    greedy.send(Frame::Last(FromLink::Subscribe), &[]).unwrap();
    let link = LinkNumber { kind: LinkKind::Http as u8, number: 0 };
    let for_link = ClientSignRequest::Tls13 { request: 1, link, scheme: Scheme::Ed25519 };
    for _ in 0..50 {
        greedy.send(Frame::Last(FromLink::SignNonce { request: 1 }), NONCE).unwrap();
        rig.tls_client.send(Frame::Last(for_link), &[5; 32]).unwrap();
    }
    let for_server =
        SignRequest::CertificateVerify { request: 1, server: 0, scheme: Scheme::EcdsaP256Sha256 };
    let counts = |rig: &Rig| ["signatures", "link_signatures"].map(|it| rig.signer.counter(it));
    (0..10).for_each(|_| rig.handshake.send(for_server, &[5; 32]).unwrap());
    (0..10).for_each(|_| _ = rig.signer.poll());
    assert_eq!(counts(&rig), [10, 0]);
    while rig.signer.poll() == Wake::Now {}
    assert_eq!(counts(&rig), [10, 8 + 7]);

    // Nor do the servers shut the links out.
    for _ in 0..10 {
        rig.handshake.send(for_server, &[5; 32]).unwrap();
        rig.step();
    }
    assert_eq!(counts(&rig), [20, 15 + 2 * 3]);
}
