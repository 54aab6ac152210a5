//! Logins to a real nats-server for which the signer signs a nonce.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use bulkhead_link_secrets::Login;
use bulkhead_tests::NatsServer;
use ring::signature::{Ed25519KeyPair, KeyPair};
use serde_json::{Value, json};

use super::Rig;

const BASE32: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZ234567";

struct Nkey {
    pair: Ed25519KeyPair,
    public: String,
}

impl Nkey {
    /// `kind` is the first letter of its public key.
    fn new(kind: u8, seed: u8) -> Self {
        let pair = Ed25519KeyPair::from_seed_unchecked(&[seed; 32]).unwrap();
        let mut bytes = [&[(kind - b'A') << 3], pair.public_key().as_ref()].concat();
        let shift = |crc: u16, _| (crc << 1) ^ if crc >> 15 == 1 { 0x1021 } else { 0 };
        let crc =
            bytes.iter().fold(0, |crc, &byte| (0..8).fold(crc ^ (u16::from(byte) << 8), shift));
        bytes.extend(crc.to_le_bytes());
        let bit = |at: usize| usize::from((bytes[at / 8] >> (7 - at % 8)) & 1);
        let letter = |at: usize| BASE32[(at * 5..at * 5 + 5).fold(0, |sum, at| 2 * sum + bit(at))];
        Self { public: (0..56).map(letter).map(char::from).collect(), pair }
    }

    fn issue(&self, subject: &Self, mut nats: Value) -> String {
        nats["version"] = 2.into();
        let claims = json!({ "iss": self.public, "sub": subject.public, "iat": 1, "nats": nats });
        let parts = [json!({ "typ": "JWT", "alg": "ed25519-nkey" }), claims];
        let signed = parts.map(|it| BASE64_URL_SAFE_NO_PAD.encode(it.to_string())).join(".");
        format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(self.pair.sign(signed.as_bytes())))
    }
}

fn assert_delivers(server: &NatsServer, login: Login, user: Nkey) {
    server.create_stream(&json!({ "name": "S", "subjects": ["mqtt.>"] }));
    let mut rig = Rig::to(server, login);
    rig.signer.sign = Box::new(move |nonce| user.pair.sign(nonce).as_ref().try_into().ok());
    rig.push("a", "x");
    rig.drain();
    assert_eq!(server.count("S"), 1);
}

#[test]
fn it_logs_in_with_a_bare_nkey() {
    let (user, mut login) = (Nkey::new(b'U', 1), Login::default());
    let users = format!("[{{ nkey: {} }}, {{ user: u, password: p }}]", user.public);
    let mut server = NatsServer::start(&format!("authorization {{ users: {users} }}"));
    server.login = json!({ "user": "u", "pass": "p" });
    login.nats_public_key = Some(user.public.clone());
    assert_delivers(&server, login, user);
}

#[test]
fn it_logs_in_with_the_jwt_of_a_credentials_file() {
    let [operator, system, account, user, tester] =
        [(b'O', 1), (b'A', 2), (b'A', 3), (b'U', 4), (b'U', 5)]
            .map(|(kind, seed)| Nkey::new(kind, seed));
    let limits = ["subs", "data", "payload", "conn", "disk_storage", "streams"].map(|it| (it, -1));
    let unlimited = json!({ "type": "account", "limits": Value::from_iter(limits) });
    let mut server = NatsServer::start(&format!(
        "operator: {}\nsystem_account: {system_key}\nresolver: MEMORY\n\
         resolver_preload {{ {system_key}: {}, {}: {} }}",
        operator.issue(&operator, json!({ "type": "operator" })),
        operator.issue(&system, json!({ "type": "account" })),
        account.public,
        operator.issue(&account, unlimited),
        system_key = system.public,
    ));
    let claims = |is_bearer| json!({ "type": "user", "subs": -1, "data": -1, "payload": -1, "bearer_token": is_bearer });
    server.login = json!({ "jwt": account.issue(&tester, claims(true)) });
    let login = Login { nats_jwt: Some(account.issue(&user, claims(false))), ..Login::default() };
    assert_delivers(&server, login, user);
}
