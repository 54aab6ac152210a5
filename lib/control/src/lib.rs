//! Operators' requests and the appliance's answers, as they travel in MQTT payloads.
//!
//! A payload is a version byte, a [`RequestId`] and a postcard body. The first two keep their
//! places in every version, so a request from a newer tool can still be refused by its id. Enums
//! only grow at their ends: a challenge and a signed command are further [`Request`]s, a signed
//! result is a further [`Answer`], and the id is what makes a retried command act once.
//!
//! The tool and the appliance may be of different releases, so these types borrow nothing from
//! the messages inside the image. This crate trusts no payload.

#![cfg_attr(not(test), no_std)]

extern crate alloc;

use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub const VERSION: u8 = 1;

/// Chosen at random by the tool, kept across retries, and repeated in the answer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RequestId(pub [u8; 16]);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request {
    /// Changes nothing, so an operator's certificate is proof enough.
    Status,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Answer {
    Refused(Reason),
    Status(Status),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    /// The request is malformed, or this release does not know it.
    NotUnderstood,
    /// Too many requests are waiting. Ask again.
    Busy,
    AnswerTooLarge,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    pub components: Vec<ComponentStatus>,
    /// MQTT connections, over all cores.
    pub connections: u64,
    /// A word: `disk`, `memory`, `starting`, `full`, `failing` or `damaged`.
    pub storage: String,
    /// The SHA-256 that names the settings in force.
    pub settings_fingerprint: [u8; 32],
}

impl Status {
    pub const ON_DISK: &str = "disk";

    /// Whether messages are being stored so that they outlive a power cut.
    pub fn is_durable(&self) -> bool {
        self.storage == Self::ON_DISK
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ComponentStatus {
    pub name: String,
    pub program: String,
    pub core: u32,
    /// A word such as `running`, so that a new state needs no new version.
    pub state: String,
    pub restarts: u32,
    /// All the private memory that it was given.
    pub memory_bytes: u64,
    pub heap_used_bytes: u64,
    /// The kind of its last fault, such as `panic`.
    pub last_fault: Option<String>,
    pub counters: Vec<(String, u64)>,
}

/// Why a payload cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unreadable {
    Version(u8),
    Malformed,
}

impl fmt::Display for Unreadable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Version(version) => write!(f, "it has version {version}, not {VERSION}"),
            Self::Malformed => f.write_str("it is malformed"),
        }
    }
}

impl core::error::Error for Unreadable {}

/// What a payload carries: a [`Request`] or an [`Answer`].
pub trait Body: Serialize + DeserializeOwned {
    fn encode(&self, id: RequestId) -> Vec<u8> {
        postcard::to_allocvec(&(VERSION, id, self)).expect("bodies are plain data")
    }

    /// The id, which is all zeros in a payload too short to hold one, and the body.
    fn decode(payload: &[u8]) -> (RequestId, Result<Self, Unreadable>) {
        match postcard::take_from_bytes::<(u8, RequestId)>(payload) {
            Ok(((VERSION, id), body)) => match postcard::take_from_bytes(body) {
                Ok((body, [])) => (id, Ok(body)),
                _ => (id, Err(Unreadable::Malformed)),
            },
            Ok(((version, id), _)) => (id, Err(Unreadable::Version(version))),
            Err(_) => (RequestId::default(), Err(Unreadable::Malformed)),
        }
    }
}

impl Body for Request {}
impl Body for Answer {}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: RequestId = RequestId([7; 16]);

    fn payload(version: u8, body: &[u8]) -> Vec<u8> {
        [&[version][..], &ID.0, body].concat()
    }

    #[test]
    fn version_1_keeps_its_bytes() {
        assert_eq!(Request::Status.encode(ID), payload(1, &[0]));
        assert_eq!(Answer::Refused(Reason::Busy).encode(ID), payload(1, &[0, 1]));
        let answer = Answer::Status(Status {
            components: vec![ComponentStatus {
                name: "a".into(),
                program: "b".into(),
                core: 2,
                state: "c".into(),
                restarts: 3,
                memory_bytes: 4,
                heap_used_bytes: 5,
                last_fault: Some("d".into()),
                counters: vec![("e".into(), 6)],
            }],
            connections: 8,
            storage: "f".into(),
            settings_fingerprint: [9; 32],
        });
        let fields = b"\x01\x01\x01a\x01b\x02\x01c\x03\x04\x05\x01\x01d\x01\x01e\x06\x08\x01f";
        let bytes = payload(1, &[&fields[..], &[9; 32]].concat());
        assert_eq!(answer.encode(ID), bytes);
        assert_eq!(Answer::decode(&bytes), (ID, Ok(answer)));
    }

    #[test]
    fn a_request_from_a_newer_tool_still_gives_its_id() {
        assert_eq!(Request::decode(&payload(2, &[0])), (ID, Err(Unreadable::Version(2))));
        assert_eq!(Request::decode(&payload(1, &[99])), (ID, Err(Unreadable::Malformed)));
    }

    #[test]
    fn a_payload_that_is_cut_short_or_too_long_is_malformed() {
        let whole = Request::Status.encode(ID);
        for length in 0..whole.len() {
            assert_eq!(Request::decode(&whole[..length]).1, Err(Unreadable::Malformed));
        }
        assert_eq!(Request::decode(&payload(1, &[0, 0])).1, Err(Unreadable::Malformed));
    }
}
