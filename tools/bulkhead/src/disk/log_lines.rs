//! The telemetry log as JSON lines.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use bulkhead_protocol_mqtt::message::Message;
use bulkhead_telemetry_format::{Record, Stamp};
use serde::Deserialize;

/// The store holds no larger number.
const MAX_NUMBER: u64 = 1 << 54;

/// What `bulkhead_json_line` writes.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Line {
    offset: u64,
    unix_ms: u64,
    topic: String,
    qos: u8,
    retain: bool,
    /// One of these two: the first if the payload is UTF-8.
    payload: Option<String>,
    payload_base64: Option<String>,
    expires_unix_ms: Option<u64>,
    /// Those of MQTT 5, in their wire form.
    properties_base64: Option<String>,
}

pub fn write(into: &mut impl Write, stamp: Stamp, message: Message<'_>) -> Result<()> {
    let mut line = Vec::new();
    let sink = &mut |bytes: &[u8]| line.extend_from_slice(bytes);
    bulkhead_json_line::write(stamp.offset, stamp.unix_ms, &message, sink);
    Ok(into.write_all(&line)?)
}

/// Gives each record to `take`, whose error ends the reading too.
pub fn read(path: &Path, mut take: impl FnMut(Record) -> Result<()>) -> Result<()> {
    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    let mut next_offset = 0;
    for (line, number) in BufReader::new(file).split(b'\n').zip(1..) {
        let outcome = parse(&line?).and_then(|record| {
            let Some(record) = record else { return Ok(()) };
            ensure!(record.stamp.offset >= next_offset, "offsets must rise");
            next_offset = record.stamp.offset + 1;
            take(record)
        });
        outcome.with_context(|| format!("{}:{number}", path.display()))?;
    }
    Ok(())
}

fn parse(line: &[u8]) -> Result<Option<Record>> {
    let text = str::from_utf8(line).ok().filter(|text| !text.contains('\0'));
    let text = text.context("it is not UTF-8; save the file in that encoding")?;
    let text = text.trim_start_matches('\u{feff}').trim();
    if text.is_empty() {
        return Ok(None);
    }
    let line: Line = serde_json::from_str(text)
        .context("each line must be one object, as `export` writes it")?;
    let Line { offset, unix_ms, topic, qos, retain, .. } = line;
    let payload = match (line.payload, line.payload_base64) {
        (Some(text), None) => text.into_bytes(),
        (None, Some(encoded)) => BASE64_STANDARD.decode(encoded).context("payload_base64")?,
        _ => bail!("it needs either payload or payload_base64"),
    };
    bulkhead_topic::validate_name(&topic).map_err(|why| anyhow!("topic: {why}"))?;
    ensure!(qos <= 2, "qos must be 0, 1 or 2");
    ensure!(offset.max(unix_ms) < MAX_NUMBER, "offset and unix_ms must be below 2^54");
    let properties = BASE64_STANDARD.decode(line.properties_base64.unwrap_or_default());
    let properties = &properties.context("properties_base64")?;
    bulkhead_mqtt::Properties::of_message(properties).context("properties_base64")?;
    let (topic, payload, expires_ms) = (&topic, &payload, line.expires_unix_ms.unwrap_or(0));
    let message = Message { topic, payload, qos, retain, expires_ms, properties }.to_vec();
    Ok(Some(Record { stamp: Stamp { offset, unix_ms }, message }))
}
