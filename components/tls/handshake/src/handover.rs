//! Passes finished handshakes to the record layer, and leaves no secret behind.

use alloc::vec::Vec;

use bulkhead_ipc::{Channel, Context, Event, Full, WORK_PER_PASS};
use bulkhead_protocol_net::stream::{Down, Ending, Handle};
use bulkhead_protocol_net::tls::{Handover, Receipt};

use crate::outbox::Outbox;
use crate::places::{Place, Places, Stage};

/// A ring holds two of its longest messages and little more, so three overwrite all of it.
const BLANKS_PER_RING: usize = 3;

pub struct KeysLink {
    channel: Channel<Handover, Receipt>,
    /// The connection whose leftover bytes are on their way, and how many of them have gone.
    progress: Option<(Handle, usize)>,
    blanks_owed: usize,
    /// As long as the longest tail.
    zeros: Vec<u8>,
    has_handled_a_key: bool,
}

impl KeysLink {
    pub fn new(channel: Channel<Handover, Receipt>) -> Self {
        let zeros = alloc::vec![0; channel.max_tail_bytes()];
        Self { channel, progress: None, blanks_owed: 0, zeros, has_handled_a_key: false }
    }

    /// Since this was last asked.
    pub fn has_handled_a_key(&mut self) -> bool {
        core::mem::take(&mut self.has_handled_a_key)
    }

    /// Sends as much of a place's handover as fits, and returns whether its stream had ended.
    fn send(&mut self, place: &Place) -> Result<bool, Full> {
        let Place { connection, listener, peer, .. } = *place;
        let Stage::HandingOver { ref established, ended } = place.stage else {
            unreachable!("only such places are in the queue of handovers");
        };
        // The record layer drops what it has gathered when another connection comes between.
        let resumed = self.progress.filter(|&(handle, _)| handle == connection);
        let mut sent = resumed.map_or(0, |(_, sent)| sent);
        for piece in place.input[sent..].chunks(self.channel.max_tail_bytes()) {
            self.channel.send(Handover::Leftover { connection }, piece)?;
            sent += piece.len();
            self.progress = Some((connection, sent));
        }
        let adopt = Handover::Adopt {
            connection,
            listener,
            peer,
            suite: established.suite,
            record_limit: established.record_limit,
            client_sequence: established.client_sequence,
            server_sequence: established.server_sequence,
            credential_bytes: established.credential.len() as u16,
            handshake_s: place.since.since(place.opened).as_secs().try_into().unwrap_or(u16::MAX),
            ended,
        };
        let (identity, credential) = (established.identity.as_bytes(), &established.credential);
        let tail = [&established.client_secret, &established.server_secret, identity, credential];
        self.channel.send_parts(adopt, &tail)?;
        self.progress = None;
        self.blanks_owed = BLANKS_PER_RING;
        Ok(ended)
    }

    fn scrub(&mut self) {
        while self.blanks_owed > 0 && self.channel.send(Handover::Blank, &self.zeros).is_ok() {
            self.blanks_owed -= 1;
        }
    }

    /// Returns whether work is left.
    pub fn hand_over(
        &mut self,
        places: &mut Places,
        netstack: &mut Outbox,
        context: &mut Context,
    ) -> bool {
        let more_receipts =
            (0..WORK_PER_PASS).all(|_| self.take_receipt(places, netstack, context));
        while let Some(index) = places.next_handover() {
            self.has_handled_a_key = true;
            match self.send(places.get(index)) {
                Err(Full) => return more_receipts,
                Ok(false) => drop(places.remove(index)),
                Ok(true) => places.update(index, |place| {
                    place.stage = Stage::Lent;
                    place.input = Vec::new();
                }),
            }
        }
        self.scrub();
        more_receipts
    }

    fn take_receipt(
        &mut self,
        places: &mut Places,
        netstack: &mut Outbox,
        context: &mut Context,
    ) -> bool {
        let is_lent = |place: &Place| matches!(place.stage, Stage::Lent);
        match self.channel.receive(&mut context.inbox) {
            None => return false,
            Some(Event::Message(Receipt::Vacated { connection }, _)) => {
                let found = places.find(connection);
                if let Some(index) = found.filter(|&index| is_lent(places.get(index))) {
                    close_lent(index, places, netstack);
                }
            }
            Some(Event::PeerRestarted) => {
                self.progress = None;
                self.blanks_owed = BLANKS_PER_RING;
                let lent = places.iter().filter(|(_, place)| is_lent(place));
                for index in lent.map(|(index, _)| index).collect::<Vec<_>>() {
                    close_lent(index, places, netstack);
                }
            }
        }
        true
    }
}

pub fn close_lent(index: u32, places: &mut Places, netstack: &mut Outbox) {
    let connection = places.remove(index).connection;
    netstack.send(Down::Close { connection, ending: Ending::Graceful });
}
