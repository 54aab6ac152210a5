//! Pages for the shards. Each shard gets one in a poll, and one that does not read gets none.

use alloc::vec::Vec;

use bulkhead_disk_client::{BLOCK_BYTES, Blocks};
use bulkhead_ipc::{Channel, Context, Event, Instant, Wake};
use bulkhead_protocol_mqtt::message::Message;
use bulkhead_protocol_mqtt::replay::{
    Cursor, FromReplay, MAX_FILTER_BYTES, PAGE_BYTES, PAGE_PIECES, Then, ToReplay,
};
use bulkhead_telemetry_format::{Error, Found, Log, Next, Piece, Progress};
use bulkhead_topic::{matches, validate_filter};

use crate::RETRY_INTERVAL;
use crate::counters::Counters;

const PAGE_BLOCKS: u64 = (PAGE_BYTES / BLOCK_BYTES) as u64;

struct Shard {
    channel: Channel<FromReplay, ToReplay>,
    /// One of its readers has been told to wait.
    is_waiting: bool,
    is_owed_change: bool,
}

pub struct Readers {
    shards: Vec<Shard>,
    /// When those who met a disk error may try again.
    retry_at: Option<Instant>,
}

impl Readers {
    pub fn new(channels: Vec<Channel<FromReplay, ToReplay>>) -> Self {
        let shard = |channel| Shard { channel, is_waiting: false, is_owed_change: false };
        Self { shards: channels.into_iter().map(shard).collect(), retry_at: None }
    }

    pub fn note_change(&mut self) {
        for shard in &mut self.shards {
            shard.is_owed_change |= core::mem::take(&mut shard.is_waiting);
        }
    }

    pub fn serve(
        &mut self,
        log: &Log,
        disk: &mut impl Blocks,
        context: &mut Context,
        counters: &mut Counters,
    ) -> Wake {
        if self.retry_at.take_if(|at| *at <= context.now).is_some() {
            self.note_change();
        }
        let mut wake = Wake::OnEvent;
        for shard in &mut self.shards {
            if shard.is_owed_change {
                shard.is_owed_change = shard.channel.send(FromReplay::Changed, &[]).is_err();
            }
            if !shard.channel.has_room(2, PAGE_BYTES) && !shard.channel.peer_has_restarted() {
                continue;
            }
            let Some(event) = shard.channel.receive(&mut context.inbox) else { continue };
            wake = Wake::Now;
            let Event::Message(ToReplay::Read { mut cursor }, filter) = event else {
                (shard.is_waiting, shard.is_owed_change) = (false, false);
                continue;
            };
            let Some(filter) = check_filter(filter) else {
                counters.peer_violations += 1;
                shard.channel.reject_peer();
                continue;
            };
            counters.pages += 1;
            counters.readers_overtaken += u64::from(log.has_overtaken(&cursor));
            let progress = shard.send_pieces(log, disk, &mut cursor, filter, counters);
            if progress.is_err() {
                counters.disk_errors += 1;
                self.retry_at.get_or_insert(context.now + RETRY_INTERVAL);
            }
            let then = if progress == Ok(Progress::More) { Then::ReadOn } else { Then::Wait };
            shard.is_waiting |= then == Then::Wait;
            // There is room for it, unless the shard has broken its ring.
            shard.channel.send(FromReplay::End { cursor, then }, &[]).ok();
        }
        wake.min(self.retry_at.into())
    }
}

impl Shard {
    fn send_pieces(
        &mut self,
        log: &Log,
        disk: &mut impl Blocks,
        cursor: &mut Cursor,
        filter: &str,
        counters: &mut Counters,
    ) -> Result<Progress, Error> {
        let (mut pieces, offset) = (0, cursor.next_offset);
        log.read(disk, cursor, PAGE_BLOCKS, |found| {
            let Found::Piece(piece) = found else {
                counters.damage_met += 1;
                if counters.damage_met.is_power_of_two() {
                    log::error!("a replay has passed over damage in the telemetry log, after offset {offset}");
                }
                return Next::Continue;
            };
            if is_known_not_to_match(&piece, filter) {
                return Next::SkipMessage;
            }
            let Piece { bytes, at, total_bytes, stamp } = piece;
            let offset = stamp.map_or(0, |stamp| stamp.offset);
            if pieces == PAGE_PIECES
                || !self.channel.has_room(2, bytes.len())
                || self.channel.send(FromReplay::Piece { at, total_bytes, offset }, bytes).is_err()
            {
                return Next::Stop;
            }
            pieces += 1;
            Next::Continue
        })
    }
}

fn check_filter(tail: &[u8]) -> Option<&str> {
    let filter = str::from_utf8(tail).ok()?;
    (filter.len() <= MAX_FILTER_BYTES && validate_filter(filter).is_ok()).then_some(filter)
}

/// A first piece that holds all of the topic reads as a message with a shorter payload.
fn is_known_not_to_match(piece: &Piece<'_>, filter: &str) -> bool {
    piece.at == 0
        && Message::parse_start(piece.bytes).is_some_and(|(it, _)| !matches(filter, it.topic))
}
