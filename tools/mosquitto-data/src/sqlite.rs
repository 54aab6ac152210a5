//! `mosquitto.sqlite3`, which the plugin `persist-sqlite` of Mosquitto 2.1 writes.

use std::cell::RefCell;
use std::ops::ControlFlow::Continue;
use std::rc::Rc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bulkhead_mqtt::Property;
use bulkhead_sqlite::{Connection, Error, File, FileError, Files, Row};
use serde::Deserialize;
use serde_json::Value;

use crate::saved::{Client, Entry, Message, Saved, Session, forwarded};

pub const MAGIC: &[u8] = b"SQLite format 3\0";

/// A database in memory that takes no writes, with an empty log.
struct ReadOnly(Vec<u8>);

impl Files for ReadOnly {
    fn length(&mut self, file: File) -> u64 {
        if file == File::Database { self.0.len() as u64 } else { 0 }
    }

    fn read(&mut self, _: File, offset: u64, into: &mut [u8]) -> Result<(), FileError> {
        let rest = self.0.get(offset as usize..).ok_or(FileError)?;
        into.copy_from_slice(rest.get(..into.len()).ok_or(FileError)?);
        Ok(())
    }

    fn write(&mut self, _: File, _: u64, _: &[u8]) -> Result<(), FileError> {
        Err(FileError)
    }

    fn truncate(&mut self, _: File, _: u64) -> Result<(), FileError> {
        Err(FileError)
    }

    fn sync(&mut self, _: File) -> Result<(), FileError> {
        Ok(())
    }
}

fn unreadable(error: Error) -> anyhow::Error {
    anyhow!("it is damaged, or not from Mosquitto's plugin persist-sqlite: {error}")
}

fn each(
    sql: &Connection,
    select: &'static str,
    mut take: impl FnMut(&Row<'_>) -> Result<()>,
) -> Result<()> {
    let outcome = sql.query(select, &[], |row| take(row).map(Continue));
    outcome.map_err(|error| error.downcast().map_or_else(|other| other, unreadable))
}

/// The row has its id, its user name and its port from that column on.
fn client(row: &Row<'_>, first: u8) -> Result<Client> {
    let (id, user) = (row.text(first)?.into(), row.text(first + 1)?);
    Ok(Client {
        id,
        user: (!user.is_empty()).then(|| user.into()),
        port: row.integer(first + 2) as u16,
    })
}

pub fn read(bytes: Vec<u8>) -> Result<Saved> {
    let sql = Connection::open(Rc::new(RefCell::new(ReadOnly(bytes)))).map_err(unreadable)?;
    sql.run_script(c"PRAGMA locking_mode = EXCLUSIVE").map_err(unreadable)?;
    let version = "SELECT major FROM version_info WHERE component = 'database_schema'";
    let [major] = sql.integers(version, &[]).map_err(unreadable)?.unwrap_or_default();
    ensure!(
        major == 1,
        "its schema has version {major}, and this command knows that of Mosquitto 2.1"
    );

    let mut saved = Saved::default();
    let sessions = "SELECT session_expiry_time, session_expiry_interval, client_id, username, \
                    listener_port FROM clients ORDER BY rowid";
    each(&sql, sessions, |row| {
        let (expires_s, expiry_interval_s) = (row.integer(0), row.integer(1) as u32);
        saved.add_session(Session {
            client: client(row, 2)?,
            expires_s,
            expiry_interval_s,
            ..Session::default()
        })
    })?;
    let subscriptions = "SELECT subscription_options, subscription_identifier, client_id, topic \
                         FROM subscriptions ORDER BY rowid";
    each(&sql, subscriptions, |row| {
        let [flags, id] = row.integers();
        saved.add_subscription(row.text(2)?, row.text(3)?.into(), flags as u8, id as u32)
    })?;
    let messages = "SELECT store_id, expiry_time, qos, retain, topic, payload, properties, \
                    source_id, source_username, source_port FROM base_msgs";
    each(&sql, messages, |row| {
        let [id, expires_s, qos, retain] = row.integers();
        let (topic, payload) = (row.text(4)?.into(), row.bytes(5)?.into());
        let properties = properties(row.text(6)?).context("a message's properties are invalid")?;
        let (qos, retain, publisher) = (qos as u8, retain != 0, client(row, 7)?);
        saved.add_message(
            id,
            Message { topic, payload, qos, retain, expires_s, properties, publisher },
        )
    })?;
    let entries = "SELECT store_id, mid, qos, retain, state, subscription_identifier, direction, \
                   client_id FROM client_msgs ORDER BY rowid";
    each(&sql, entries, |row| {
        let [message, packet_id, qos, retain, state, id, direction] = row.integers();
        let (packet_id, qos, state) = (packet_id as u16, qos as u8, state as u8);
        let entry = Entry {
            message,
            packet_id,
            qos,
            retain: retain != 0,
            state,
            subscription_id: id as u32,
        };
        saved.add_entry(row.text(7)?, entry, direction as u8)
    })?;
    each(&sql, "SELECT store_id FROM retains ORDER BY store_id", |row| {
        saved.retained.push(row.integer(0));
        Ok(())
    })?;
    // The plugin's first schema lacks the table.
    let table = "SELECT 1 FROM sqlite_master WHERE name = 'wills'";
    if sql.integers::<1>(table, &[]).map_err(unreadable)?.is_some() {
        each(&sql, "SELECT client_id FROM wills", |row| {
            saved.wills.push(row.text(0)?.into());
            Ok(())
        })?;
    }
    Ok(saved)
}

#[derive(Deserialize)]
struct JsonProperty {
    identifier: String,
    #[serde(default)]
    name: String,
    value: Value,
}

/// From JSON to their wire form.
fn properties(json: &str) -> Result<Vec<u8>> {
    let all: Vec<JsonProperty> =
        if json.is_empty() { Vec::new() } else { serde_json::from_str(json)? };
    let mut encoded = Vec::new();
    for JsonProperty { identifier, name, value } in &all {
        let text = || {
            value.as_str().filter(|it| it.len() <= u16::MAX.into()).context("a value is no text")
        };
        let binary;
        let property = match identifier.as_str() {
            "payload-format-indicator" => Property::PayloadIsText(*value == 1),
            "content-type" => Property::ContentType(text()?),
            "response-topic" => Property::ResponseTopic(text()?),
            "user-property" if name.len() <= u16::MAX.into() => Property::User((name, text()?)),
            "correlation-data" => {
                binary = from_hex(value).context("correlation data is not in hex digits")?;
                Property::CorrelationData(&binary)
            }
            "message-expiry-interval" | "topic-alias" | "subscription-identifier" => continue,
            other => bail!("no message has {other:?}"),
        };
        property.append_to(&mut encoded);
    }
    forwarded(&encoded)
}

fn from_hex(value: &Value) -> Option<Vec<u8>> {
    let digits = value.as_str().filter(|it| it.len() / 2 <= u16::MAX.into())?;
    let byte = |at: usize| u8::from_str_radix(digits.get(at..at + 2)?, 16).ok();
    (0..digits.len()).step_by(2).map(byte).collect()
}
