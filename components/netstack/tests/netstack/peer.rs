//! A client or a server whose every segment is scripted. smoltcp writes and checks the headers.

use std::net::Ipv4Addr;

use bulkhead_protocol_net::stream::{Down, Ending, Handle, Up};
use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{
    EthernetFrame, EthernetProtocol, IpProtocol, Ipv4Packet, Ipv4Repr, TcpControl, TcpPacket,
    TcpRepr, TcpSeqNumber,
};

use crate::rig::{ADDRESS, MAC, PORT, Rig};

pub const PEER_MAC: [u8; 6] = [2, 0, 0, 0, 0, 9];
pub const PEER_ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 9);
pub const ETHERNET_BYTES: usize = 14;
/// The peer's first byte, close to the wrap.
const FIRST_SEQ: u32 = u32::MAX - 150;

pub fn ethernet_frame(protocol: EthernetProtocol, payload: &[u8]) -> Vec<u8> {
    [&MAC[..], &PEER_MAC, &u16::from(protocol).to_be_bytes(), payload].concat()
}

pub fn ip_frame(from: Ipv4Addr, next_header: IpProtocol, payload: &[u8]) -> Vec<u8> {
    let payload_len = payload.len();
    let header =
        Ipv4Repr { src_addr: from, dst_addr: ADDRESS, next_header, payload_len, hop_limit: 9 };
    let mut packet = [&vec![0; header.buffer_len()], payload].concat();
    header.emit(&mut Ipv4Packet::new_unchecked(&mut packet), &ChecksumCapabilities::default());
    ethernet_frame(EthernetProtocol::Ipv4, &packet)
}

/// The header and the payload of an IPv4 frame.
pub fn ip_packet(frame: &[u8]) -> Option<(Ipv4Repr, &[u8])> {
    let frame = EthernetFrame::new_checked(frame).unwrap();
    (frame.ethertype() == EthernetProtocol::Ipv4).then(|| {
        let packet = Ipv4Packet::new_checked(frame.payload()).unwrap();
        (Ipv4Repr::parse(&packet, &ChecksumCapabilities::default()).unwrap(), packet.payload())
    })
}

/// A segment from the netstack. Its numbers count from the first byte of each stream.
#[derive(Debug)]
pub struct Seen {
    pub control: TcpControl,
    pub seq: u32,
    pub ack: u32,
    pub window: u16,
    pub sacks: Vec<(u32, u32)>,
    pub payload: Vec<u8>,
    /// The MSS, the window scale and whether SACK is permitted.
    pub offers: (Option<u16>, Option<u8>, bool),
}

pub struct Peer {
    pub address: Ipv4Addr,
    pub port: u16,
    pub listener_port: u16,
    /// Its SYN answers the netstack's.
    pub is_server: bool,
    pub mss: Option<u16>,
    pub window_scale: Option<u8>,
    pub sack: bool,
    pub window: u16,
    /// What its segments carry, counted like those of [`Seen`].
    pub seq: u32,
    pub ack: u32,
    pub connection: Handle,
    /// The number of the netstack's first byte.
    pub their_first: u32,
}

impl Peer {
    pub fn new(port: u16) -> Self {
        Self {
            address: PEER_ADDRESS,
            port,
            listener_port: PORT,
            is_server: false,
            mss: Some(1460),
            window_scale: Some(2),
            sack: true,
            window: u16::MAX,
            seq: 0,
            ack: 0,
            connection: Handle::default(),
            their_first: 0,
        }
    }

    /// Like QEMU's user networking.
    pub fn plain(port: u16) -> Self {
        Self { window_scale: None, sack: false, ..Self::new(port) }
    }

    pub fn frame(
        &self,
        control: TcpControl,
        seq: u32,
        sacks: &[(u32, u32)],
        payload: &[u8],
    ) -> Vec<u8> {
        let syn = control == TcpControl::Syn;
        let theirs = |offset: u32| self.their_first.wrapping_add(offset);
        let segment = TcpRepr {
            src_port: self.port,
            dst_port: self.listener_port,
            control,
            seq_number: TcpSeqNumber(FIRST_SEQ.wrapping_add(seq).cast_signed()),
            ack_number: (!syn || self.is_server)
                .then(|| TcpSeqNumber(theirs(self.ack).cast_signed())),
            window_len: self.window,
            window_scale: self.window_scale.filter(|_| syn),
            max_seg_size: self.mss.filter(|_| syn),
            sack_permitted: self.sack && syn,
            sack_ranges: [0, 1, 2].map(|at| sacks.get(at).map(|&(a, b)| (theirs(a), theirs(b)))),
            timestamp: None,
            payload,
        };
        let mut bytes = vec![0; segment.buffer_len()];
        let (from, to) = (self.address.into(), ADDRESS.into());
        let mut packet = TcpPacket::new_unchecked(&mut bytes);
        segment.emit(&mut packet, &from, &to, &ChecksumCapabilities::default());
        ip_frame(self.address, IpProtocol::Tcp, &bytes)
    }

    /// The segments that the netstack has sent to this peer. It discards all other frames.
    pub fn seen(&self, rig: &mut Rig) -> Vec<Seen> {
        let ours = |number: u32| number.wrapping_sub(FIRST_SEQ);
        let frames = rig.frames();
        let segments = frames.iter().filter_map(|frame| ip_packet(frame)).map(|(ip, bytes)| {
            let (packet, checks) =
                (TcpPacket::new_unchecked(bytes), ChecksumCapabilities::default());
            TcpRepr::parse(&packet, &ip.src_addr.into(), &ip.dst_addr.into(), &checks).unwrap()
        });
        let seen = segments.filter(|segment| segment.dst_port == self.port).map(|segment| Seen {
            control: segment.control,
            seq: segment.seq_number.0.cast_unsigned().wrapping_sub(self.their_first),
            ack: segment.ack_number.map_or(0, |ack| ours(ack.0.cast_unsigned())),
            window: segment.window_len,
            sacks: segment.sack_ranges.iter().flatten().map(|&(a, b)| (ours(a), ours(b))).collect(),
            payload: segment.payload.to_vec(),
            offers: (segment.max_seg_size, segment.window_scale, segment.sack_permitted),
        });
        seen.collect()
    }

    #[track_caller]
    pub fn sees_one(&self, rig: &mut Rig) -> Seen {
        let [one] = self.seen(rig).try_into().unwrap();
        one
    }

    /// The start and the length of each segment.
    pub fn spans(&self, rig: &mut Rig) -> Vec<(u32, usize)> {
        self.seen(rig).iter().map(|seen| (seen.seq, seen.payload.len())).collect()
    }

    pub fn syn(&mut self, rig: &mut Rig) -> Option<Seen> {
        self.their_first = 0;
        rig.receive(&self.frame(TcpControl::Syn, u32::MAX, &[], &[]));
        self.seen(rig).pop().inspect(|answer| self.their_first = answer.seq.wrapping_add(1))
    }

    /// Connects, and leaves the connection with the handshake layer.
    pub fn open(mut self, rig: &mut Rig) -> Self {
        self.syn(rig).unwrap();
        self.acknowledge(rig, 0, &[]);
        rig.settle();
        let [Up::Open { connection, .. }] = rig.handshake.messages()[..] else { panic!("no Open") };
        Self { connection, ..self }
    }

    /// Connects, and hands the connection to the record layer.
    pub fn establish(self, rig: &mut Rig) -> Self {
        let peer = self.open(rig);
        let connection = peer.connection;
        rig.handshake.send(Down::Release { connection }, &[]);
        rig.settle();
        assert_eq!(rig.handshake.messages(), [Up::Released { connection }]);
        rig.record.send(Down::Claim { connection }, &[]);
        rig.settle();
        peer
    }

    /// Shows the netstack a round trip of 10 ms, with the first `count` bytes of its stream.
    pub fn warm_up(mut self, rig: &mut Rig, count: u32) -> Self {
        for _ in 0..count {
            self.is_sent(rig, b"w");
            rig.wait_ms(10);
            self.acknowledge(rig, self.ack + 1, &[]);
        }
        rig.frames();
        (self.their_first, self.ack) = (self.their_first.wrapping_add(count), 0);
        self
    }

    pub fn send(&mut self, rig: &mut Rig, payload: &[u8]) {
        self.send_at(rig, self.seq, payload);
        self.seq += payload.len() as u32;
    }

    pub fn send_at(&self, rig: &mut Rig, seq: u32, payload: &[u8]) {
        rig.receive(&self.frame(TcpControl::None, seq, &[], payload));
    }

    pub fn send_control(&self, rig: &mut Rig, control: TcpControl, seq: u32) {
        rig.receive(&self.frame(control, seq, &[], &[]));
    }

    pub fn acknowledge(&mut self, rig: &mut Rig, ack: u32, sacks: &[(u32, u32)]) {
        self.ack = ack;
        rig.receive(&self.frame(TcpControl::None, self.seq, sacks, &[]));
        rig.settle();
    }

    /// Takes up the numbers of a segment from the netstack.
    pub fn follow(&mut self, segment: &TcpPacket<&[u8]>) {
        if !segment.rst() {
            self.seq = segment.ack_number().0.cast_unsigned().wrapping_sub(FIRST_SEQ);
            self.ack = segment.seq_number().0.cast_unsigned().wrapping_sub(self.their_first);
        }
    }

    /// The record layer writes to this peer.
    pub fn is_sent(&self, rig: &mut Rig, bytes: &[u8]) {
        rig.record
            .send(Down::Data { connection: self.connection, cost: bytes.len() as u32 }, bytes);
        rig.settle();
    }

    pub fn is_closed(&self, rig: &mut Rig, ending: Ending) {
        rig.record.send(Down::Close { connection: self.connection, ending }, &[]);
        rig.settle();
    }
}
