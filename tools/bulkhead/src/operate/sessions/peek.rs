//! `bulkhead sessions peek`.

use anyhow::{Context, Result, bail};
use bulkhead_ipc::abi::Timestamp;
use bulkhead_ipc::admin::{
    AdminRequest, AdminResponse, Bytes, MAX_PEEKED_MESSAGES, ShownMessage, StoredSession,
};
use clap::{ArgGroup, Args, value_parser};
use serde_json::json;

use super::find::{Naming, to_json};
use crate::operate::client::UNASKED;
use crate::operate::commander::Commander;
use crate::operate::options::Signed;
use crate::operate::words::{self, PayloadOption, cell, counted, message_json};
use crate::options::Format;
use crate::terminal::{self, align};

#[derive(Args)]
#[command(group = ArgGroup::new("which").required(true))]
pub struct Options {
    #[command(flatten)]
    naming: Naming,
    /// The most messages that are shown
    #[arg(long, value_name = "N", default_value_t = 10)]
    #[arg(value_parser = value_parser!(u16).range(1..=i64::from(MAX_PEEKED_MESSAGES)))]
    limit: u16,
    #[command(flatten)]
    payload: PayloadOption,
    #[command(flatten)]
    signed: Signed,
}

pub fn run(options: &Options) -> Result<()> {
    let (session, messages) = peek(options).context("cannot look into the queue")?;
    if options.signed.target.format == Format::Json {
        let messages = Vec::from_iter(messages.iter().map(message_json));
        return terminal::say(json!({ "session": to_json(&session), "messages": messages }));
    }
    if messages.is_empty() {
        return terminal::say("Its queue is empty.");
    }
    let mut rows = vec![["STORED", "QOS", "SIZE", "TOPIC", "PAYLOAD"].map(String::from)];
    rows.extend(messages.iter().map(|it| {
        [
            Timestamp(it.unix_ms / 1000).to_string(),
            it.qos.to_string(),
            Bytes(it.payload_bytes).to_string(),
            cell(&it.topic),
            words::payload(it),
        ]
    }));
    let mut lines = align(&rows, [false, true, true, false, false]);
    let all = counted(session.queued_messages.max(messages.len() as u64), "queued message");
    lines.push(format!("The first {} of {all}", messages.len()));
    terminal::show_frame(&lines, false).map(drop)
}

fn peek(options: &Options) -> Result<(StoredSession, Vec<ShownMessage>)> {
    let mut commander = Commander::new(&options.signed)?;
    let session = options.naming.find(&mut commander.client)?;
    let request = AdminRequest::Peek {
        session: session.id,
        messages: options.limit,
        payload_bytes: options.payload.payload_bytes,
    };
    let AdminResponse::Messages(messages) = commander.send(request)? else { bail!(UNASKED) };
    Ok((session, messages))
}
