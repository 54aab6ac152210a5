//! Operators' requests and the appliance's answers, as they travel in MQTT payloads.
//!
//! A payload is a version byte, a [`RequestId`] and a postcard body: a [`Request`] or a
//! [`SignedAnswer`]. The first two keep their places in every version, so a request from a newer
//! tool can still be refused by its id. Enums only grow at their ends.
//!
//! The tool and the appliance may be of different releases, so these types borrow nothing from
//! the messages inside the image but the sights of a survey. This crate trusts no payload.

#![cfg_attr(not(test), no_std)]

extern crate alloc;

mod sealing;
mod signing;
mod status;

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;

use bulkhead_abi::survey::SurveyEntry;
use bulkhead_admin::{AdminRequest, LinkStatus};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use sealing::{Holder, SealKey};
pub use signing::{PublicKey, RequestDigest, SignedAnswer, SignedCommand, SigningKey};
pub use status::{ComponentStatus, Fault, LogLine, Situation, Status};

pub const VERSION: u8 = 1;

/// What one command carries of an upload or an upgrade, in whole blocks.
pub const PIECE_BYTES: usize = 28 * 1024;

/// A SHA-256.
pub type Digest = [u8; 32];

pub fn digest(bytes: &[u8]) -> Digest {
    let hash = ring::digest::digest(&ring::digest::SHA256, bytes);
    hash.as_ref().try_into().expect("SHA-256 has 32 bytes")
}

/// Chosen at random for each request, so that no earlier answer fits it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RequestId(pub [u8; 16]);

/// Chosen at random for each command and kept across its retries, which therefore act once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CommandId(pub [u8; 16]);

/// Good for one command, for a short time, at the instance of `config` that gave it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Nonce {
    pub issuer: [u8; 16],
    pub serial: u64,
}

/// For all but a command, an operator's certificate is proof enough: they change nothing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request {
    Status,
    Nonce,
    Command(SignedCommand),
    /// What the kernel's tables hold for one subject of [`bulkhead_abi::survey`].
    Survey {
        subject: u32,
    },
    Situation,
    /// The blob that was last applied, or with `booted` the one whose ports and addresses are in use.
    Settings {
        booted: bool,
    },
    /// The marks of the revocations, from that byte on.
    Revocations {
        from: u32,
    },
    /// The lines after that time since the boot.
    Logs {
        after_ns: u64,
    },
    /// One that changes nothing, and shows no payload.
    Inquiry(AdminRequest),
    Links,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Command {
    pub nonce: Nonce,
    pub id: CommandId,
    pub action: Action,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    Restart {
        component: String,
    },
    Drill {
        component: String,
        fault: String,
    },
    /// Puts bytes into the appliance's one place for uploads.
    Upload {
        at: u32,
        bytes: Vec<u8>,
    },
    /// The upload is an edition of the settings.
    Apply(Upload),
    /// The upload is packed marks. With `drops_wills`, those who are cut off leave no will.
    Revoke {
        marks: Upload,
        drops_wills: bool,
    },
    Readmit(Upload),
    AdminRequest(AdminRequest),
    /// Closes every client, and resets the machine or switches it off, if it is still in that boot.
    Stop {
        boot: [u8; 16],
        powers_off: bool,
    },
}

/// What the place for uploads must hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Upload {
    pub bytes: u32,
    pub digest: Digest,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Answer {
    Refused(Reason),
    Status(Status),
    Nonce(Nonce),
    /// The command has been taken, and has not yet had its effect. Send it again.
    UnderWay,
    Restarted(Restarted),
    /// The supervisor is about to fail as it was told to, which resets the machine.
    Resetting,
    Survey(Vec<SurveyEntry>),
    Done,
    /// Nothing has changed, for a cause in words.
    Failed(String),
    Situation(Box<Situation>),
    Bytes(Vec<u8>),
    Logs(Vec<LogLine>),
    /// From each instance that was asked, the postcard form of a `bulkhead_admin::AdminResponse`.
    Findings(Vec<Vec<u8>>),
    Links(Vec<LinkStatus>),
}

/// The component runs again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Restarted {
    pub restarts: u32,
    /// What the kernel, the supervisor or a peer saw of a drill.
    pub fault: Option<String>,
    /// From when it was stopped, by the appliance's clock.
    pub recovery_us: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Reason {
    /// The request is malformed, or this release does not know it.
    #[error("the appliance does not understand this tool; use the release that made its image")]
    NotUnderstood,
    /// Too many requests are waiting. Ask again.
    #[error("the appliance is busy with other requests")]
    Busy,
    #[error("the answer is too large to be sent")]
    AnswerTooLarge,
    /// No control key has signed the command.
    #[error(
        "the appliance does not accept this control key; use one whose public half is in \
         the control.keys that are in force"
    )]
    NotSigned,
    /// The nonce is spent, too old, or from somewhere else. Ask for another.
    #[error("the command took too long to arrive")]
    StaleNonce,
    #[error("drills are off; set `enabled = true` under [drills], and apply that")]
    DrillsDisabled,
    #[error("no component has that name; `bulkhead status` lists them")]
    UnknownComponent,
    #[error(
        "the supervisor cannot be restarted. It takes only the drills panic and hang, \
         which reset the machine"
    )]
    IsSupervisor,
    /// The component did what the drill asks, and nothing stopped it.
    #[error(
        "it committed the fault and nothing stopped it; this machine does not isolate \
         components as it should"
    )]
    NotContained,
    /// The place for uploads holds something else.
    #[error("another operator's upload came between; try again")]
    Overwritten,
    #[error(
        "its settings are newer than this site's; `bulkhead config pull` shows what \
         somebody else has applied"
    )]
    StaleSettings,
}

/// Why a payload cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("it has version {0}, not {VERSION}")]
    Version(u8),
    #[error("it is malformed")]
    Malformed,
    #[error("its signature is wrong")]
    Forged,
}

fn to_bytes(value: &impl Serialize) -> Vec<u8> {
    postcard::to_allocvec(value).expect("bodies are plain data")
}

fn from_bytes<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Unreadable> {
    match postcard::take_from_bytes(bytes) {
        Ok((value, [])) => Ok(value),
        _ => Err(Unreadable::Malformed),
    }
}

/// What a payload carries.
pub trait Body: Serialize + DeserializeOwned {
    fn encode(&self, id: RequestId) -> Vec<u8> {
        to_bytes(&(VERSION, id, self))
    }

    /// The id, which is all zeros in a payload too short to hold one, and the body.
    fn decode(payload: &[u8]) -> (RequestId, Result<Self, Unreadable>) {
        match postcard::take_from_bytes::<(u8, RequestId)>(payload) {
            Ok(((VERSION, id), body)) => (id, from_bytes(body)),
            Ok(((version, id), _)) => (id, Err(Unreadable::Version(version))),
            Err(_) => (RequestId::default(), Err(Unreadable::Malformed)),
        }
    }
}

impl Body for Request {}
impl Body for SignedAnswer {}
