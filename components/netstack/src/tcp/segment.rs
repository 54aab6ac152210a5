//! TCP's header and options, as bytes (RFC 9293, 3.1).

use bitflags::bitflags;
use zerocopy::network_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::seq::{Seq, Span};
use crate::host::Host;
use crate::net::Remote;

const OPTION_END: u8 = 0;
const OPTION_PADDING: u8 = 1;
const OPTION_MSS: u8 = 2;
/// RFC 7323, 2.2.
const OPTION_WINDOW_SCALE: u8 = 3;
/// RFC 2018, 2 and 3.
const OPTION_SACK_PERMITTED: u8 = 4;
const OPTION_SACK: u8 = 5;
const MAX_SACK_BLOCKS: usize = 4;
const SACK_BLOCK_BYTES: usize = 8;

bitflags! {
    #[derive(Clone, Copy, PartialEq, Eq)]
    pub struct Control: u8 {
        const FIN = 1;
        const SYN = 2;
        const RST = 4;
        const PSH = 8;
        const ACK = 16;
    }
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Fixed {
    source_port: U16,
    destination_port: U16,
    seq: U32,
    ack: U32,
    words: u8,
    control: u8,
    window: U16,
    checksum: U16,
    urgent: U16,
}

/// A header that is sent has the first three or SACK blocks, never both.
#[derive(Clone, Copy, Default)]
pub struct Options {
    pub mss: Option<u16>,
    pub window_scale: Option<u8>,
    pub sack_permitted: bool,
    pub sacks: Sacks,
}

#[derive(Clone, Copy, Default)]
pub struct Sacks {
    blocks: [Span; MAX_SACK_BLOCKS],
    count: usize,
}

impl Sacks {
    pub fn blocks(&self) -> &[Span] {
        &self.blocks[..self.count]
    }

    /// What they take in a header.
    pub fn bytes(&self) -> usize {
        if self.count == 0 { 0 } else { 4 + self.count * SACK_BLOCK_BYTES }
    }
}

impl FromIterator<Span> for Sacks {
    /// Takes as many as a header holds.
    fn from_iter<T: IntoIterator<Item = Span>>(spans: T) -> Self {
        let mut sacks = Self::default();
        for (block, span) in sacks.blocks.iter_mut().zip(spans) {
            *block = span;
            sacks.count += 1;
        }
        sacks
    }
}

impl Options {
    fn parse(mut bytes: &[u8]) -> Option<Self> {
        let mut options = Self::default();
        loop {
            let (kind, value);
            (kind, value, bytes) = match *bytes {
                [] | [OPTION_END, ..] => return Some(options),
                [OPTION_PADDING, ref rest @ ..] => (OPTION_PADDING, &[][..], rest),
                [kind, length, ref rest @ ..] => {
                    let (value, rest) = rest.split_at_checked(length.checked_sub(2)?.into())?;
                    (kind, value, rest)
                }
                [_] => return None,
            };
            match (kind, value) {
                (OPTION_MSS, &[high, low]) => options.mss = Some(u16::from_be_bytes([high, low])),
                (OPTION_WINDOW_SCALE, &[shift]) => options.window_scale = Some(shift),
                (OPTION_SACK_PERMITTED, []) => options.sack_permitted = true,
                (OPTION_SACK, _) => {
                    let blocks = <[[U32; 2]]>::ref_from_bytes(value).ok()?.iter();
                    let seq = |number: &U32| Seq(number.get());
                    options.sacks = blocks
                        .map(|[start, end]| Span { start: seq(start), end: seq(end) })
                        .collect();
                }
                _ => {}
            }
        }
    }

    fn encode(&self, mut append: impl FnMut([u8; 4])) {
        if let Some([high, low]) = self.mss.map(u16::to_be_bytes) {
            append([OPTION_MSS, 4, high, low]);
        }
        if let Some(shift) = self.window_scale {
            append([OPTION_PADDING, OPTION_WINDOW_SCALE, 3, shift]);
        }
        if self.sack_permitted {
            append([OPTION_PADDING, OPTION_PADDING, OPTION_SACK_PERMITTED, 2]);
        }
        if self.sacks.count > 0 {
            append([OPTION_PADDING, OPTION_PADDING, OPTION_SACK, self.sacks.bytes() as u8 - 2]);
            for block in self.sacks.blocks() {
                append(block.start.0.to_be_bytes());
                append(block.end.0.to_be_bytes());
            }
        }
    }
}

/// Its ports are named from this side, whichever way it travels.
pub struct Header {
    pub local_port: u16,
    pub remote_port: u16,
    pub seq: Seq,
    pub ack: Seq,
    pub control: Control,
    pub window: u16,
    pub options: Options,
}

impl Header {
    pub const MAX_BYTES: usize = 60;

    /// A segment that finds no room is lost, as it might be on the wire.
    pub fn send(&self, to: Remote, payload: [&[u8]; 2], host: &mut Host) {
        let mut bytes = [0; Self::MAX_BYTES];
        let header = self.encode(&mut bytes);
        host.interface.send_tcp(to, header, payload, host.now, &mut host.counters);
    }

    /// Leaves the checksum zero.
    pub fn encode<'a>(&self, bytes: &'a mut [u8; Self::MAX_BYTES]) -> &'a mut [u8] {
        let mut length = size_of::<Fixed>();
        self.options.encode(|word| {
            bytes[length..length + word.len()].copy_from_slice(&word);
            length += word.len();
        });
        let fixed = Fixed {
            source_port: self.local_port.into(),
            destination_port: self.remote_port.into(),
            seq: self.seq.0.into(),
            ack: self.ack.0.into(),
            words: (length as u8 / 4) << 4,
            control: self.control.bits(),
            window: self.window.into(),
            checksum: 0.into(),
            urgent: 0.into(),
        };
        bytes[..size_of::<Fixed>()].copy_from_slice(fixed.as_bytes());
        &mut bytes[..length]
    }
}

/// A segment that has arrived. Urgent data is data like any other (RFC 6093).
pub struct Segment<'a> {
    pub header: Header,
    pub payload: &'a [u8],
}

impl<'a> Segment<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (fixed, rest) = Fixed::ref_from_prefix(bytes).ok()?;
        let option_bytes = (usize::from(fixed.words >> 4) * 4).checked_sub(size_of::<Fixed>())?;
        let (options, payload) = rest.split_at_checked(option_bytes)?;
        let header = Header {
            local_port: fixed.destination_port.get(),
            remote_port: fixed.source_port.get(),
            seq: Seq(fixed.seq.get()),
            ack: Seq(fixed.ack.get()),
            control: Control::from_bits_truncate(fixed.control),
            window: fixed.window.get(),
            options: Options::parse(options)?,
        };
        (header.remote_port != 0).then_some(Self { header, payload })
    }

    pub fn has(&self, control: Control) -> bool {
        self.header.control.contains(control)
    }

    /// The sequence numbers that it occupies.
    pub fn span(&self) -> Span {
        let controls = u32::from(self.has(Control::SYN)) + u32::from(self.has(Control::FIN));
        Span { start: self.header.seq, end: self.header.seq + self.payload.len() as u32 + controls }
    }
}
