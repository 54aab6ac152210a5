//! The one way to change the store. Its tables follow from the sequence of its records alone.
//!
//! What depends on the machine decides only which records are made: its real heap and database
//! file as the [`Room`] in each record, and its timing as the moments at which jobs get a step. A
//! record that fails is undone whole, and counts as never made.

use alloc::rc::Rc;
use alloc::string::String;

use bulkhead_ipc::admin::{NumberRange, Purged};
use bulkhead_settings::StoreSettings;

use crate::store::columns::SessionRow;
use crate::store::imports::Step;
use crate::store::links::exports::ExportChange;
use crate::store::links::refused::Decision;
use crate::store::reply::Reply;
use crate::store::request::Request;
use crate::store::sweep::Job;
use crate::store::transaction::{Capacity, Room};

#[derive(Clone)]
pub struct Record {
    pub unix_ms: u64,
    pub room: Room,
    pub action: Action,
}

#[derive(Clone)]
pub enum Action {
    Request(Request),
    /// One step of the work that no request asks for.
    Sweep(Job),
    /// One step of an operator's purge, from where the last one has come to.
    Purge {
        login: u8,
        identity: String,
        done: Purged,
    },
    Delete(Deletion),
    /// Makes, changes and retires the links' queues, as the settings are.
    FollowLinks,
    /// One step of what the export with that key has asked for.
    Export {
        key: Rc<[u8]>,
        change: ExportChange,
    },
    /// One step of an operator's decision on the messages that a link has set aside.
    Decide {
        link: SessionRow,
        range: NumberRange,
        decision: Decision,
    },
    /// One step of an import. If it finds no room, it fails.
    Import(Step),
    Condition(Condition),
}

/// By an operator. It does nothing if there is no such thing.
#[derive(Clone)]
pub enum Deletion {
    Session(SessionRow),
    Retained(String),
}

/// It writes nothing, and holds until the next of its kind. The tables do not have it, so a store
/// that has restarted is given the last of each kind again.
#[derive(Clone)]
pub enum Condition {
    Settings(Rc<StoreSettings>),
    Capacity(Capacity),
    /// Which life of a shard runs on that core, if one has said hello.
    Shard {
        core: usize,
        incarnation: Option<u64>,
    },
    /// That shard is served from now on.
    Welcome {
        core: usize,
        incarnation: u64,
    },
    /// The telemetry log has flushed all below this offset.
    LogFlushed(u64),
    /// A random number, which goes into the ids of the messages that are queued for exports.
    Nonce(u64),
}

/// What comes of a record, for whoever has made it.
pub enum Effect {
    Reply(Reply),
    /// Of one step of long work.
    Stepped {
        rows: u32,
        is_last: bool,
    },
    Purged {
        done: Purged,
        is_last: bool,
    },
    None,
}
