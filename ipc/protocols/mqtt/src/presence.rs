//! Who comes and goes, as messages under `$SYS/presence/`. A shard makes them, and the store makes
//! those for the connections with a will that a crash has ended.

use alloc::format;
use alloc::string::String;
use core::fmt::{self, Write};
use core::net::SocketAddr;

use bulkhead_ipc::admin::MAX_LISTED_ID_BYTES;

/// It has two levels, so that no identity's topic can be the same.
pub const RESTARTED_TOPIC: &str = "$SYS/presence/restarted";

/// One life of a shard. Events show the low 48 bits of its incarnation, which the store keeps.
#[derive(Clone, Copy)]
pub struct Instance {
    pub core: usize,
    pub incarnation: u64,
}

impl Instance {
    /// For [`RESTARTED_TOPIC`]: every earlier life's connections have ended.
    pub fn restarted_payload(self, shards: usize, unix_ms: u64) -> String {
        format!(r#"{{"unix_ms":{unix_ms},{self},"shards":{shards}}}"#)
    }
}

/// As fields of JSON.
impl fmt::Display for Instance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, r#""shard":{},"instance":"{:012x}""#, self.core, self.incarnation % (1 << 48))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The client has sent DISCONNECT.
    Disconnect,
    /// The connection has broken or fallen silent.
    Lost,
    /// The broker has closed it.
    Closed,
    /// Its shard or the machine has stopped without warning.
    Crash,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WillOutcome {
    /// There was none, or it was taken back, or the rules denied it.
    None,
    Published,
    Delayed,
}

#[derive(Clone, Copy)]
pub struct Disconnection {
    pub cause: &'static str,
    pub ending: Ending,
    pub will: WillOutcome,
}

pub struct Event<'a> {
    pub identity: &'a str,
    pub client_id: &'a str,
    /// The name of its kind of login.
    pub login: &'static str,
    pub address: SocketAddr,
    pub unix_ms: u64,
    pub instance: Instance,
    /// Without one, the client has connected.
    pub disconnection: Option<Disconnection>,
}

impl Event<'_> {
    pub fn topic(&self) -> String {
        let event = if self.disconnection.is_some() { "disconnected" } else { "connected" };
        format!("$SYS/presence/{}/{event}", Level(self.identity))
    }

    pub fn payload(&self) -> String {
        let Self { identity, client_id, login, address, unix_ms, instance, disconnection } = *self;
        let mut payload = format!(
            r#"{{"identity":{},"client_id":{},"login":"{login}","address":"{address}","unix_ms":{unix_ms}"#,
            Quoted(identity),
            Quoted(&client_id[..client_id.floor_char_boundary(MAX_LISTED_ID_BYTES)]),
        );
        if let Some(Disconnection { cause, ending, will }) = disconnection {
            let ending = match ending {
                Ending::Disconnect => "disconnect",
                Ending::Lost => "lost",
                Ending::Closed => "closed",
                Ending::Crash => "crash",
            };
            let will = match will {
                WillOutcome::None => "none",
                WillOutcome::Published => "published",
                WillOutcome::Delayed => "delayed",
            };
            payload +=
                &format!(r#","cause":{},"ending":"{ending}","will":"{will}""#, Quoted(cause));
        }
        payload + &format!(",{instance}}}")
    }
}

/// Text as a string of JSON.
struct Quoted<'a>(&'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_char('"')?;
        self.0.chars().try_for_each(|character| match character {
            '"' | '\\' => write!(f, "\\{character}"),
            _ if character.is_control() => write!(f, "\\u{:04x}", u32::from(character)),
            _ => f.write_char(character),
        })?;
        f.write_char('"')
    }
}

/// Text as one level of a topic.
struct Level<'a>(&'a str);

impl fmt::Display for Level<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|character| match character {
            '/' | '+' | '#' | '%' | '\0' => write!(f, "%{:02X}", u32::from(character)),
            _ => f.write_char(character),
        })
    }
}
