//! Ends of channels that no component holds. Whoever runs the machine speaks there.

use bulkhead_ipc::abi::Notifications;
use bulkhead_ipc::{Channel, Doorbell, Event, Link, MAX_TAIL_BYTES, Raw};

use super::{End, Machine, far};
use crate::chance::Dice;
use crate::site::UNIX_START;

/// The kinds of a mailbox's pieces, and the length of one that fits any ring.
const MORE: u8 = 0;
const LAST: u8 = 2;
const PIECE_BYTES: usize = 1024;

pub struct Puppet {
    channel: Channel<Raw, Raw>,
    doorbell: Doorbell,
    epoch: u16,
    /// It has not yet greeted its peer's present life.
    is_new: bool,
    /// It leaves what it is sent in the ring.
    pub is_deaf: bool,
}

impl Puppet {
    pub(super) fn new(link: Link) -> Self {
        let doorbell = Doorbell::new(&link);
        Self { channel: Channel::new(link), doorbell, epoch: 0, is_new: true, is_deaf: false }
    }
}

impl Machine {
    pub fn puppet(&mut self, end: usize) -> &mut Puppet {
        self.ends[end].as_mut().and_then(|end| end.puppet.as_mut()).expect("it is a puppet's")
    }

    /// Says whether there was room.
    pub fn send(&mut self, end: usize, kind: u8, body: &[u8]) -> bool {
        let body = &body[..body.len().min(MAX_TAIL_BYTES)];
        let is_sent = self.puppet(end).channel.send(Raw(kind), body).is_ok();
        self.overhear(end);
        self.wake_peer(end);
        is_sent
    }

    pub fn corrupt(&mut self, end: usize) {
        self.puppet(end).doorbell.corrupt();
        self.wake_peer(end);
    }

    pub fn restart_puppet(&mut self, end: usize) {
        let epoch = self.puppet(end).epoch.wrapping_add(1).max(1);
        let End { socket, puppet, .. } = self.ends[end].as_mut().expect("it is a puppet's");
        *puppet = None;
        *puppet = Some(Puppet { epoch, ..Puppet::new(socket.plug(epoch)) });
        self.wake_peer(end);
    }

    fn wake_peer(&mut self, end: usize) {
        self.notify(Some(self.blueprint.ends[far(end)].task), Notifications::SIGNAL);
    }

    /// Lets each puppet read, and give the service that it stands in for.
    pub(super) fn tend_puppets(&mut self) {
        for index in 0..self.puppet_ends.len() {
            let end = self.puppet_ends[index];
            let Some(End { puppet: Some(puppet), .. }) = &mut self.ends[end] else { continue };
            while !puppet.is_deaf
                && let Some(event) = puppet.channel.receive(&mut self.inbox)
            {
                puppet.is_new |= event == Event::PeerRestarted;
            }
            let is_new = std::mem::take(&mut puppet.is_new);
            if puppet.doorbell.must_signal() {
                self.wake_peer(end);
            }
            if is_new && self.blueprint.is_service(end) {
                self.serve(end);
            }
        }
    }

    fn serve(&mut self, end: usize) {
        let client = self.blueprint.holder(far(end));
        match &*self.blueprint.ends[end].channel {
            "entropy" => _ = self.send(end, 1, &Dice::new(&client.name).bytes(32)),
            "clock" => _ = self.send(end, 1, &(UNIX_START.as_nanos() as u64).to_le_bytes()),
            _ if self.gives_settings => {
                let document = self.site.part_for(client);
                let length = (document.len() as u32).to_le_bytes();
                for piece in document.chunks(PIECE_BYTES) {
                    self.send(end, MORE, &[&length, piece].concat());
                }
                self.send(end, LAST, &[]);
            }
            _ => {}
        }
    }
}
