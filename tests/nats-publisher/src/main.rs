//! The peer of the export to NATS: a plain pipelined publisher with `async-nats`.
//!
//! `nats-publisher ADDRESS SUBJECT MESSAGES PAYLOAD_BYTES [ids]`

use std::collections::VecDeque;

use async_nats::header::NATS_MESSAGE_ID;
use async_nats::jetstream::context::PublishAckFuture;
use async_nats::{Error, HeaderMap, jetstream};

/// As many as an export has by default.
const IN_FLIGHT: usize = 1024;

fn main() -> Result<(), Error> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(publish())
}

async fn publish() -> Result<(), Error> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [address, subject, messages, payload_bytes, ids @ ..] = &arguments[..] else {
        return Err("usage: nats-publisher ADDRESS SUBJECT MESSAGES PAYLOAD_BYTES [ids]".into());
    };
    let stream = jetstream::new(async_nats::connect(address).await?);
    let (subject, payload) =
        (async_nats::Subject::from(&**subject), vec![0; payload_bytes.parse()?]);
    let mut unanswered = VecDeque::<PublishAckFuture>::new();
    for number in 0..messages.parse::<u64>()? {
        if unanswered.len() == IN_FLIGHT {
            unanswered.pop_front().expect("it is full").await?;
        }
        let (subject, payload) = (subject.clone(), payload.clone().into());
        unanswered.push_back(if ids.is_empty() {
            stream.publish(subject, payload).await?
        } else {
            let mut headers = HeaderMap::new();
            headers.insert(NATS_MESSAGE_ID, format!("{number:032x}"));
            stream.publish_with_headers(subject, headers, payload).await?
        });
    }
    for answer in unanswered {
        answer.await?;
    }
    Ok(())
}
