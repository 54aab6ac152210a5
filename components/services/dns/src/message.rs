//! A question for one name's addresses, and its answer, as bytes (RFC 1035, 4.1).

use alloc::vec::Vec;
use core::net::{IpAddr, Ipv6Addr};

use bulkhead_protocol_net::names::LookupError;

pub const PORT: u16 = 53;

const HEADER_BYTES: usize = 12;
const IS_RESPONSE: u16 = 0x8000;
const OPCODE: u16 = 0x7800;
const IS_AUTHORITATIVE: u16 = 0x0400;
const IS_TRUNCATED: u16 = 0x0200;
const WANTS_RECURSION: u16 = 0x0100;
const HAS_RECURSION: u16 = 0x0080;
const RCODE: u16 = 0x000f;
const NO_ERROR: u16 = 0;
const NAME_ERROR: u16 = 3;

const CNAME: u16 = 5;
const SOA: u16 = 6;
const OPT: u16 = 41;
const INTERNET: u16 = 1;

/// It fits the smallest MTU of IPv6. The netstack reassembles no fragments.
const LONG_ANSWER_BYTES: u16 = 1232;
const MAX_NAME_BYTES: usize = 255;
const MAX_ALIASES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u16)]
pub enum Kind {
    A = 1,
    /// RFC 3596, 2.1.
    Aaaa = 28,
}

#[derive(Clone, Copy)]
pub struct Question<'a> {
    pub id: u16,
    /// A valid host name, without a final dot.
    pub name: &'a str,
    pub kind: Kind,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    /// At least one.
    Found { addresses: Vec<IpAddr>, seconds: u32 },
    /// There are none (RFC 2308). Without an SOA record, `seconds` is zero.
    Absent { error: LookupError, seconds: u32 },
    /// This server cannot tell, but another may.
    Failed(LookupError),
}

/// In the form of the wire, uncompressed, and in lower case.
type Name = Vec<u8>;

impl Question<'_> {
    /// With `takes_long_answer`, it lifts the limit of 512 bytes (RFC 6891). Some firewalls drop such
    /// a question, so it is only for after a truncated answer.
    pub fn encode(&self, takes_long_answer: bool) -> Vec<u8> {
        let words = |words: &[u16]| Vec::from_iter(words.iter().flat_map(|it| it.to_be_bytes()));
        let mut bytes = words(&[self.id, WANTS_RECURSION, 1, 0, 0, takes_long_answer.into()]);
        bytes.extend(self.wire_name());
        bytes.extend(words(&[self.kind as u16, INTERNET]));
        if takes_long_answer {
            bytes.push(0);
            bytes.extend(words(&[OPT, LONG_ANSWER_BYTES, 0, 0, 0]));
        }
        bytes
    }

    fn wire_name(&self) -> Name {
        let mut name = Vec::new();
        for label in self.name.split('.').chain([""]) {
            name.push(label.len() as u8);
            name.extend(label.bytes().map(|byte| byte.to_ascii_lowercase()));
        }
        name
    }

    /// Gives `None` for a message that is malformed, or answers another question (RFC 5452, 9.1).
    pub fn answer(&self, message: &[u8]) -> Option<Answer> {
        let mut reader = Reader { message, at: 0 };
        let [id, flags, questions, answers, authorities, _] = reader.words()?;
        if id != self.id || flags & (IS_RESPONSE | OPCODE) != IS_RESPONSE || questions != 1 {
            return None;
        }
        let name = self.wire_name();
        if reader.name()? != name || reader.words()? != [self.kind as u16, INTERNET] {
            return None;
        }
        let error = match flags & RCODE {
            NO_ERROR => LookupError::NoAddress,
            NAME_ERROR => LookupError::NoSuchName,
            _ => return Some(Answer::Failed(LookupError::ServerFailure)),
        };

        // Any address will do, so the whole records of a truncated answer count.
        let is_truncated = flags & IS_TRUNCATED != 0;
        let records = reader.records(answers);
        if records.len() < answers.into() && !is_truncated {
            return None;
        }
        let Some((owner, alias_seconds)) = follow_aliases(name, &records) else {
            return Some(Answer::Failed(LookupError::ServerFailure));
        };
        let (mut addresses, mut seconds) = (Vec::new(), alias_seconds);
        for record in records.iter().filter(|it| it.is(self.kind as u16) && it.owner == owner) {
            addresses.extend(self.kind.address(record.data)?);
            seconds = seconds.min(record.seconds);
        }
        if error == LookupError::NoAddress && !addresses.is_empty() {
            return Some(Answer::Found { addresses, seconds });
        }
        if is_truncated {
            return Some(Answer::Failed(LookupError::Truncated));
        }
        // A server that does not recurse refers to others, and so denies nothing.
        if flags & (HAS_RECURSION | IS_AUTHORITATIVE) == 0 {
            return Some(Answer::Failed(LookupError::ServerFailure));
        }
        let seconds = reader.records(authorities).iter().find_map(Record::negative_seconds);
        Some(Answer::Absent { error, seconds: seconds.unwrap_or(0).min(alias_seconds) })
    }
}

impl Kind {
    /// The outer `None` is for a wrong length. An address that would pass for IPv4's is left out.
    fn address(self, data: &[u8]) -> Option<Option<IpAddr>> {
        let address = match self {
            Self::A => IpAddr::from(<[u8; 4]>::try_from(data).ok()?),
            Self::Aaaa => Ipv6Addr::from(<[u8; 16]>::try_from(data).ok()?).into(),
        };
        let is_usable = address.to_canonical() == address && !address.is_unspecified();
        Some(is_usable.then_some(address))
    }
}

/// The name at the end of the chain, and the shortest life along it. The server has followed the
/// chain already, so no other name is ever asked for. Gives `None` for a chain without an end.
fn follow_aliases(mut name: Name, records: &[Record]) -> Option<(Name, u32)> {
    let mut seconds = u32::MAX;
    for _ in 0..=MAX_ALIASES {
        let Some(alias) = records.iter().find(|it| it.is(CNAME) && it.owner == name) else {
            return Some((name, seconds));
        };
        name = alias.data_reader.clone().name()?;
        seconds = seconds.min(alias.seconds);
    }
    None
}

struct Record<'a> {
    owner: Name,
    kind: u16,
    class: u16,
    seconds: u32,
    data: &'a [u8],
    /// For a name in the data, which may point to earlier ones.
    data_reader: Reader<'a>,
}

impl Record<'_> {
    fn is(&self, kind: u16) -> bool {
        (self.kind, self.class) == (kind, INTERNET)
    }

    /// RFC 2308, 5.
    fn negative_seconds(&self) -> Option<u32> {
        let minimum = u32::from_be_bytes(*self.data.last_chunk()?);
        self.is(SOA).then_some(self.seconds.min(minimum))
    }
}

#[derive(Clone)]
struct Reader<'a> {
    message: &'a [u8],
    at: usize,
}

impl<'a> Reader<'a> {
    fn bytes(&mut self, count: usize) -> Option<&'a [u8]> {
        let bytes = self.message.get(self.at..self.at + count)?;
        self.at += count;
        Some(bytes)
    }

    fn words<const N: usize>(&mut self) -> Option<[u16; N]> {
        let (pairs, _) = self.bytes(2 * N)?.as_chunks();
        Some(core::array::from_fn(|index| u16::from_be_bytes(pairs[index])))
    }

    /// Each pointer must lead further back than the last, so none can loop (RFC 9267, 2).
    fn name(&mut self) -> Option<Name> {
        let (mut name, mut cursor, mut earliest) = (Vec::new(), self.clone(), self.at);
        let mut end = None;
        while name.len() < MAX_NAME_BYTES {
            match cursor.bytes(1)?[0] {
                0 => {
                    name.push(0);
                    self.at = end.unwrap_or(cursor.at);
                    return Some(name);
                }
                length @ 1..64 => {
                    name.push(length);
                    name.extend(cursor.bytes(length.into())?.iter().map(u8::to_ascii_lowercase));
                }
                high @ 0xc0.. => {
                    let target = u16::from_be_bytes([high & 0x3f, cursor.bytes(1)?[0]]).into();
                    if !(HEADER_BYTES..earliest).contains(&target) {
                        return None;
                    }
                    end.get_or_insert(cursor.at);
                    (cursor.at, earliest) = (target, target);
                }
                64..0xc0 => return None,
            }
        }
        None
    }

    /// They end early at one that is malformed or cut short.
    fn records(&mut self, count: u16) -> Vec<Record<'a>> {
        (0..count).map_while(|_| self.record()).collect()
    }

    fn record(&mut self) -> Option<Record<'a>> {
        let owner = self.name()?;
        let [kind, class, high, low, length] = self.words()?;
        // RFC 2181, 8.
        let seconds = if high < 0x8000 { u32::from(high) << 16 | u32::from(low) } else { 0 };
        let start = self.at;
        let data = self.bytes(length.into())?;
        let data_reader = Self { message: &self.message[..self.at], at: start };
        Some(Record { owner, kind, class, seconds, data, data_reader })
    }
}
