//! Marks: the short hashes by which lists know a name, a certificate or an authority.

use alloc::vec::Vec;

use der::asn1::AnyRef;
use der::{Decode, Reader, SliceReader};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::Login;

pub const MARK_BYTES: usize = 10;
/// Of the revocations, and of an allow-list.
pub const MAX_MARKS: usize = 100_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Mark(pub [u8; MARK_BYTES]);

impl Mark {
    /// A user is the same with a certificate or without.
    pub fn name(login: Login, identity: &str) -> Self {
        let login = if login == Login::Both { Login::Password } else { login };
        Self::of(login as u8, identity.as_bytes())
    }

    /// An authority stays the same when it is certified again, with its name and its key.
    pub fn authority(der: &[u8]) -> Self {
        Self::of(0, &subject_and_key(der).map_or_else(|_| der.into(), |parts| parts.concat()))
    }

    fn of(kind: u8, bytes: &[u8]) -> Self {
        let hash = Sha256::new_with_prefix([kind]).chain_update(bytes).finalize();
        Self(core::array::from_fn(|at| hash[at]))
    }

    /// The form in which a list travels and is stored: in order, and each once.
    pub fn pack(marks: impl IntoIterator<Item = Self>) -> Vec<u8> {
        let mut marks = Vec::from_iter(marks.into_iter().map(|mark| mark.0));
        marks.sort_unstable();
        marks.dedup();
        marks.into_flattened()
    }

    pub fn unpack(packed: &[u8]) -> impl Iterator<Item = Self> {
        packed.as_chunks().0.iter().copied().map(Self)
    }

    pub fn is_packed(bytes: &[u8]) -> bool {
        let (marks, rest) = bytes.as_chunks::<MARK_BYTES>();
        rest.is_empty() && marks.len() <= MAX_MARKS && marks.is_sorted_by(|one, next| one < next)
    }

    pub fn is_in(self, packed: &[u8]) -> bool {
        packed.as_chunks().0.binary_search(&self.0).is_ok()
    }

    /// The marks of either packed list, in order.
    pub fn union(one: &[u8], other: &[u8]) -> impl Iterator<Item = Self> {
        let (mut one, mut other) = (Self::unpack(one).peekable(), Self::unpack(other).peekable());
        core::iter::from_fn(move || {
            let least = *one.peek().into_iter().chain(other.peek()).min()?;
            one.next_if_eq(&least).or(other.next_if_eq(&least))
        })
    }
}

/// RFC 5280, 4.1.
fn subject_and_key(certificate: &[u8]) -> der::Result<[&[u8]; 2]> {
    let signed = AnyRef::decode(&mut SliceReader::new(AnyRef::from_der(certificate)?.value())?)?;
    let mut reader = SliceReader::new(signed.value())?;
    let has_version = reader.peek_tag()?.is_context_specific();
    // The serial number, the algorithm, the issuer and the validity.
    (0..4 + usize::from(has_version)).try_for_each(|_| reader.tlv_bytes().map(drop))?;
    Ok([reader.tlv_bytes()?, reader.tlv_bytes()?])
}

/// A packed list, in pieces.
#[derive(Default)]
pub struct MarkSet(Vec<Vec<u8>>);

impl MarkSet {
    pub fn new(mut pieces: Vec<Vec<u8>>) -> Self {
        pieces.retain(|piece| piece.len() >= MARK_BYTES);
        Self(pieces)
    }

    pub fn count(&self) -> usize {
        self.0.iter().map(|piece| piece.len() / MARK_BYTES).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether a mark begins with these bytes.
    pub fn has(&self, start: &[u8]) -> bool {
        let is_before = |mark: &[u8; MARK_BYTES]| &mark[..] < start;
        let piece = self.0.partition_point(|it| it.as_chunks().0.last().is_some_and(is_before));
        self.0.get(piece).is_some_and(|piece| {
            let marks = piece.as_chunks().0;
            marks[marks.partition_point(is_before)].starts_with(start)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_set_in_pieces_finds_each_mark_and_no_other() {
        let mark = |number: u32| Mark::name(Login::Certificate, &number.to_string());
        let packed = Mark::pack((0..500).map(mark));
        assert!(Mark::is_packed(&packed) && !Mark::is_packed(&packed[1..]));
        let set = MarkSet::new(packed.chunks(7 * MARK_BYTES).map(Vec::from).collect());
        for number in 0..1000 {
            let found = [set.has(&mark(number).0), set.has(&mark(number).0[..6])];
            assert_eq!(found, [number < 500; 2], "{number}");
        }
        assert!(!set.has(&Mark::name(Login::Password, "1").0));
    }
}
