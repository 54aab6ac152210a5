//! A block of the log: a header for the index, and then pieces of messages.
//!
//! A *position* counts the bytes of all blocks that the log has ever had, so it names a place in
//! the ring and a lap at once. Every checksum covers its own position.

use core::hash::Hasher;

use bulkhead_protocol_storage::block::{BLOCK_BYTES, Volume};
use siphasher::sip::SipHasher13;
use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The longest MQTT packet (MQTT 3.1.1, 2.2.3), rounded up.
pub const MAX_MESSAGE_BYTES: usize = 1 << 28;

pub const VOLUME: Volume = Volume::Telemetry;
pub const BLOCK: u64 = BLOCK_BYTES as u64;
pub const CHECKSUM_BYTES: usize = size_of::<u64>();
pub const BLOCK_HEADER_BYTES: usize = CHECKSUM_BYTES + size_of::<BlockHeader>();
pub const PIECE_HEADER_BYTES: usize = CHECKSUM_BYTES + size_of::<PieceHeader>();

/// What a checksum is of, so that one kind of thing never passes for another.
#[derive(Clone, Copy)]
pub enum Domain {
    Checkpoint = b'C' as isize,
    Block = b'B' as isize,
    Piece = b'P' as isize,
}

#[derive(Clone, Copy)]
pub struct Salt(pub [u8; 16]);

impl Salt {
    pub fn checksum(&self, domain: Domain, position: u64, bytes: &[u8]) -> [u8; CHECKSUM_BYTES] {
        let mut hasher = SipHasher13::new_with_key(&self.0);
        hasher.write(b"bh-log-");
        hasher.write(&[domain as u8]);
        hasher.write(&position.to_le_bytes());
        hasher.write(bytes);
        hasher.finish().to_le_bytes()
    }

    /// Puts the checksum of the rest at the start of `bytes`.
    pub fn seal(&self, domain: Domain, position: u64, bytes: &mut [u8]) {
        let (checksum, rest) = bytes.split_at_mut(CHECKSUM_BYTES);
        checksum.copy_from_slice(&self.checksum(domain, position, rest));
    }

    fn unseal<'a>(&self, domain: Domain, position: u64, bytes: &'a [u8]) -> Option<&'a [u8]> {
        let (checksum, rest) = bytes.split_first_chunk()?;
        (*checksum == self.checksum(domain, position, rest)).then_some(rest)
    }
}

/// The log as it was when the block began. Neither of the first two ever falls.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct BlockHeader {
    pub next_offset: U64,
    pub latest_ms: U64,
    /// Where the message began that goes on in this block, or zero.
    pub unfinished_at: U64,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct PieceHeader {
    pub bytes: U16,
    pub at: U32,
    pub total_bytes: U32,
    /// These two are zero but in a message's last piece.
    pub offset: U64,
    pub unix_ms: U64,
}

/// What makes a message a record. It comes with the last piece.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub offset: u64,
    pub unix_ms: u64,
}

/// A part of a message, or all of it, whose checksum was right.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Piece<'a> {
    pub bytes: &'a [u8],
    /// Where in the message it lies.
    pub at: u32,
    pub total_bytes: u32,
    pub stamp: Option<Stamp>,
}

pub enum Part<'a> {
    Piece(Piece<'a>),
    /// The header or the padding, which hold nothing of a message.
    Frame {
        is_sound: bool,
    },
    Damage,
}

impl Part<'_> {
    pub fn is_sound(&self) -> bool {
        matches!(self, Self::Piece(_) | Self::Frame { is_sound: true })
    }
}

pub struct Block<'a> {
    pub salt: &'a Salt,
    pub position: u64,
    /// The log's last block may be short.
    pub bytes: &'a [u8],
}

impl<'a> Block<'a> {
    pub fn header(&self) -> Option<BlockHeader> {
        let sealed = self.bytes.get(..BLOCK_HEADER_BYTES)?;
        BlockHeader::read_from_bytes(self.salt.unseal(Domain::Block, self.position, sealed)?).ok()
    }

    pub fn is_sound(&self) -> bool {
        self.parts(0).all(|(part, _)| part.is_sound())
    }

    /// The parts from byte `at` on, each with the position at which it ends.
    pub fn parts(&self, mut at: usize) -> impl Iterator<Item = (Part<'a>, u64)> {
        core::iter::from_fn(move || {
            let part;
            (part, at) = (at < self.bytes.len()).then(|| self.part(at))?;
            Some((part, self.position + at as u64))
        })
    }

    fn part(&self, at: usize) -> (Part<'a>, usize) {
        let end = self.bytes.len();
        if at == 0 {
            (Part::Frame { is_sound: self.header().is_some() }, BLOCK_HEADER_BYTES.min(end))
        } else if room_for_piece(at) == 0 {
            (Part::Frame { is_sound: self.bytes[at..].iter().all(|&byte| byte == 0) }, end)
        } else if let Some(piece) = self.piece(at) {
            (Part::Piece(piece), at + PIECE_HEADER_BYTES + piece.bytes.len())
        } else {
            // The search passes over payloads, but no client can make a checksum.
            (Part::Damage, (at + 1..end).find(|&at| self.piece(at).is_some()).unwrap_or(end))
        }
    }

    fn piece(&self, at: usize) -> Option<Piece<'a>> {
        let rest = &self.bytes[at..];
        let (header, _) = PieceHeader::read_from_prefix(rest.get(CHECKSUM_BYTES..)?).ok()?;
        let (length, total_bytes) = (header.bytes.get(), header.total_bytes.get());
        let through = header.at.get().checked_add(length.into())?;
        if length == 0 || through > total_bytes || total_bytes as usize > MAX_MESSAGE_BYTES {
            return None;
        }
        let sealed = rest.get(..PIECE_HEADER_BYTES + usize::from(length))?;
        self.salt.unseal(Domain::Piece, self.position + at as u64, sealed)?;
        let stamp = Stamp { offset: header.offset.get(), unix_ms: header.unix_ms.get() };
        Some(Piece {
            bytes: &sealed[PIECE_HEADER_BYTES..],
            at: header.at.get(),
            total_bytes,
            stamp: (through == total_bytes).then_some(stamp),
        })
    }
}

/// How much of a message a piece can hold that starts at byte `at` of a block.
pub fn room_for_piece(at: usize) -> usize {
    BLOCK_BYTES.saturating_sub(at + PIECE_HEADER_BYTES)
}
