//! The TLS side of a server that a link connects to. While there are faults, it is often hostile.

use std::collections::VecDeque;
use std::io::{Read, Write};
use std::sync::Arc;

use bulkhead_site::layout;
use rustls::{ServerConnection, version};

use crate::chance::Dice;
use crate::site::{DEVICES, SITE};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mischief {
    /// It shows a device's certificate, from the authority that the link trusts, and has its key.
    Impostor,
    NotTls,
    /// It begins a ServerHello, and sends more than any handshake may have.
    Endless,
    /// It changes one bit of what it sends, after so many bytes.
    Garble(usize),
    /// It ends without close_notify.
    Truncate,
}

pub struct TlsFront {
    session: ServerConnection,
    mischief: Option<Mischief>,
    updates_keys: bool,
    pub unsent: VecDeque<u8>,
    pub has_failed: bool,
}

impl TlsFront {
    /// It demands the link's certificate.
    pub fn new(is_calm: bool, dice: &mut Dice) -> Self {
        use Mischief::{Endless, Garble, Impostor, NotTls, Truncate};
        let kinds = [Impostor, Impostor, NotTls, Endless, Garble(dice.below(3000)), Truncate];
        let mischief = (!is_calm && dice.one_in(3)).then(|| dice.pick(&kinds));
        let files = match mischief {
            Some(Impostor) => {
                [layout::client_certificate, layout::client_key].map(|it| it(DEVICES[0]))
            }
            _ => [layout::SERVER_CERTIFICATE, layout::SERVER_KEY].map(String::from),
        };
        let version = dice.pick(&[&version::TLS13, &version::TLS12]);
        let mut config = SITE.tls_server(files, version, true);
        config.max_fragment_size = dice.one_in(4).then_some(100);
        let mut session = ServerConnection::new(Arc::new(config)).expect("its settings are sound");
        session.set_buffer_limit(None);
        let unsent = match mischief {
            Some(NotTls) => dice.bytes(100),
            Some(Endless) => {
                let filler = [&[22, 3, 3, 0x3e, 0x80][..], &[0; 16_000]].concat();
                [&[22, 3, 3, 0, 4, 2, 0, 0xfd, 0xe8][..], &filler.repeat(4)].concat()
            }
            _ => Vec::new(),
        };
        let updates_keys = dice.one_in(2);
        Self { session, mischief, updates_keys, unsent: unsent.into(), has_failed: false }
    }

    /// Gives the plaintext.
    pub fn open(&mut self, mut bytes: &[u8]) -> Vec<u8> {
        let mut plaintext = Vec::new();
        while !bytes.is_empty() && !self.has_failed {
            self.has_failed = !matches!(self.session.read_tls(&mut bytes), Ok(1..))
                || self.session.process_new_packets().is_err();
            self.session.reader().read_to_end(&mut plaintext).ok();
        }
        let is_false = matches!(
            self.mischief,
            Some(Mischief::Impostor | Mischief::NotTls | Mischief::Endless)
        );
        assert!(!is_false || self.session.is_handshaking(), "a link has accepted a false server");
        plaintext
    }

    pub fn seal(&mut self, plaintext: &[u8], is_last: bool) {
        if !plaintext.is_empty() && self.updates_keys {
            // TLS 1.2 cannot.
            self.session.refresh_traffic_keys().ok();
        }
        self.session.writer().write_all(plaintext).expect("its buffer has no limit");
        if is_last && self.mischief != Some(Mischief::Truncate) {
            self.session.send_close_notify();
        }
        let mut records = Vec::new();
        while self.session.wants_write() {
            self.session.write_tls(&mut records).expect("a vector has room");
        }
        if let Some(Mischief::Garble(after)) = self.mischief {
            records.iter_mut().skip(after).take(1).for_each(|byte| *byte ^= 1);
            self.mischief = after.checked_sub(records.len()).map(Mischief::Garble);
        }
        self.unsent.extend(records);
    }
}
