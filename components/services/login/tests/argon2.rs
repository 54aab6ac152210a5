//! Users with Argon2id hashes, beside others. The test is the one shard.

use std::net::SocketAddr;

use bulkhead_harness::{Host, connect};
use bulkhead_ipc::{Arrival, BufferedChannel, Context, Wiring};
use bulkhead_login::Logins;
use bulkhead_protocol_mqtt::login::{FromLogin, ToLogin, Verdict};
use bulkhead_protocol_mqtt::shard::{ConnectionId, Slot};
use bulkhead_settings::{Scheme, User, encode_users};
use ring::digest::{SHA512, digest};

const SALT: &[u8] = b"saltsaltsalt";
const ARGON2: Scheme = Scheme::Argon2id { memory_kib: 64, passes: 2, lanes: 2 };
/// Of `secret`, as OpenSSL computes it.
const HASH: [u8; 32] = [
    0x77, 0xf3, 0xf6, 0xb6, 0xe9, 0x03, 0x73, 0x77, 0x71, 0x2c, 0x12, 0x18, 0x40, 0x35, 0xdb, 0xdf,
    0x0c, 0xa7, 0x09, 0x2f, 0x42, 0x77, 0x61, 0xf1, 0x8a, 0xce, 0x23, 0x4c, 0xfb, 0xfc, 0xf0, 0x84,
];

struct Rig {
    host: Host<Logins>,
    shard: BufferedChannel<ToLogin, FromLogin>,
    asked: u8,
}

impl Rig {
    /// `fan` and `pump` have Argon2id and `lamp` has not. All have the password `secret`.
    fn with_memory(kib: u32) -> Self {
        let quick = digest(&SHA512, &[b"secret", SALT].concat());
        let users = vec![
            User { name: "fan", scheme: ARGON2, salt: SALT, hash: &HASH },
            User { name: "pump", scheme: ARGON2, salt: SALT, hash: &HASH },
            User { name: "lamp", scheme: Scheme::Sha512, salt: SALT, hash: quick.as_ref() },
        ];
        let mut wiring = Wiring::new(0, 1);
        wiring.add_blob("passwords", encode_users(users).leak());
        wiring.add_blob("login-heap", kib.to_le_bytes().to_vec().leak());
        let link = connect(&mut wiring, "logins", 16);
        let host = Host::start(wiring, (), Context::seeded(1), 8 << 20);
        Self { shard: BufferedChannel::new(link, &host.context.heap), host, asked: 0 }
    }

    /// Each attempt comes from an address of its own. Gives its number.
    fn ask(&mut self, name: &str, password: &str) -> u32 {
        self.asked += 1;
        let check = ToLogin::Check {
            connection: ConnectionId { slot: Slot(0), serial: self.asked.into() },
            peer: SocketAddr::from(([192, 0, 2, self.asked], 1)).into(),
            client: 0,
            user_bytes: name.len() as u8,
        };
        self.shard.send(check, Some(&[name, password].concat().into_bytes().into()));
        self.asked.into()
    }

    /// One poll makes one check.
    fn next_answer(&mut self) -> (u32, Verdict) {
        self.host.poll();
        match self.shard.receive(&mut self.host.context.inbox) {
            Some(Arrival::Message(FromLogin::Checked { connection, verdict }, _)) => {
                (connection.serial, verdict)
            }
            _ => panic!("nothing was checked"),
        }
    }

    fn verdict(&mut self, name: &str, password: &str) -> Verdict {
        self.ask(name, password);
        self.next_answer().1
    }
}

#[test]
fn only_the_right_password_of_a_known_user_gets_in() {
    let mut rig = Rig::with_memory(64);
    assert_eq!(rig.verdict("fan", "Secret"), Verdict::Wrong);
    assert_eq!(rig.verdict("fan", "secret"), Verdict::Right);
    assert_eq!(rig.verdict("fan", ""), Verdict::Wrong);
    assert_eq!(rig.verdict("nobody", "secret"), Verdict::Wrong);
}

#[test]
fn a_hash_that_is_too_large_for_the_image_shuts_out_only_its_user() {
    let mut rig = Rig::with_memory(32);
    assert_eq!(rig.verdict("fan", "secret"), Verdict::Wrong);
    assert_eq!(rig.verdict("lamp", "secret"), Verdict::Right);
}

#[test]
fn other_users_and_remembered_passwords_do_not_wait_for_a_crowd_with_argon2id() {
    let mut rig = Rig::with_memory(64);
    rig.verdict("pump", "secret");
    (0..20).for_each(|_| _ = rig.ask("fan", "guess"));
    let quick = [rig.ask("lamp", "secret"), rig.ask("pump", "secret")];
    let mut first = [rig.next_answer().0, rig.next_answer().0];
    first.sort_unstable();
    assert_eq!(first, quick);
}

#[test]
fn a_crowd_of_other_users_does_not_keep_out_one_with_argon2id() {
    let mut rig = Rig::with_memory(64);
    let slow = rig.ask("fan", "secret");
    (0..30).for_each(|_| _ = rig.ask("lamp", "guess"));
    assert_eq!((0..31).position(|_| rig.next_answer() == (slow, Verdict::Right)), Some(16));
}

#[test]
fn another_login_waits_for_one_check_with_argon2id_at_most_unless_that_would_run_out_of_time() {
    for (waited_s, place) in [(0, 40), (5, 16)] {
        let mut rig = Rig::with_memory(64);
        rig.ask("fan", "guess");
        let second = rig.ask("pump", "secret");
        rig.next_answer();
        rig.host.context.now += std::time::Duration::from_secs(waited_s);
        (0..40).for_each(|_| _ = rig.ask("lamp", "secret"));
        assert_eq!((0..41).position(|_| rig.next_answer().0 == second), Some(place));
    }
}

#[test]
fn a_right_guess_does_not_overtake_the_wrong_ones_before_it() {
    let mut rig = Rig::with_memory(64);
    rig.verdict("fan", "secret");
    let wrong = rig.ask("fan", "guess");
    rig.ask("fan", "secret");
    assert_eq!(rig.next_answer(), (wrong, Verdict::Wrong));
}
