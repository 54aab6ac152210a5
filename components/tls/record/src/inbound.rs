//! From the netstack to the broker. Nothing here sends downwards, so it needs no room there.

use alloc::vec::Vec;

use bulkhead_ipc::{Context, Event, Instant, MAX_TAIL_BYTES, WORK_PER_PASS};
use bulkhead_protocol_net::stream::{Handle, MAX_DATA_BYTES, Up};
use bulkhead_protocol_net::tls::Suite;
use bulkhead_tls_records::wire::End;

use crate::counters::Counters;
use crate::framing;
use crate::peers::{Peers, send_reserved};
use crate::table::{Table, find};

#[derive(PartialEq, Eq)]
pub enum Progress {
    /// Nothing more can be done until a peer moves.
    Done,
    Unfinished,
    NetstackRestarted,
}

/// The bytes that followed the Finished of the client that was adopted last.
struct Leftover {
    connection: Handle,
    bytes: Vec<u8>,
    done: usize,
    then_ends: bool,
}

#[derive(Default)]
pub struct Inbound {
    /// These come before anything from the netstack, which is not read meanwhile.
    leftover: Option<Leftover>,
}

impl Inbound {
    pub fn pass(
        &mut self,
        table: &mut Table,
        peers: &mut Peers,
        context: &mut Context,
    ) -> Progress {
        for _ in 0..WORK_PER_PASS {
            if !peers.broker_has_room() {
                return Progress::Done;
            }
            if let Some(handle) = table.worn_out.take() {
                end(handle, End::KeyWornOut, table, peers);
                continue;
            }
            if end_one_partial(table, peers, context.now) || self.replay(table, peers, context.now)
            {
                continue;
            }
            match peers.netstack.receive(&mut context.inbox) {
                None => return Progress::Done,
                Some(Event::PeerRestarted) => return Progress::NetstackRestarted,
                Some(Event::Message(message, tail)) => {
                    on_up(message, tail, table, peers, context.now)
                }
            }
        }
        Progress::Unfinished
    }

    /// Only when the last leftover has been replayed.
    pub fn begin_replay(&mut self, connection: Handle, bytes: Vec<u8>, then_ends: bool) {
        self.leftover = Some(Leftover { connection, bytes, done: 0, then_ends });
    }

    /// Treats the next leftover bytes as if the netstack had sent them, if there are any.
    pub fn replay(&mut self, table: &mut Table, peers: &mut Peers, now: Instant) -> bool {
        let Some(Leftover { connection, bytes, done, then_ends }) = &mut self.leftover else {
            return false;
        };
        let piece = *done..bytes.len().min(*done + MAX_DATA_BYTES);
        *done = piece.end;
        on_ciphertext(*connection, &mut bytes[piece], table, peers, now);
        if *done == bytes.len() {
            if *then_ends {
                end(*connection, End::StreamClosed, table, peers);
            }
            self.leftover = None;
        }
        true
    }
}

fn on_up(message: Up, tail: &mut [u8], table: &mut Table, peers: &mut Peers, now: Instant) {
    match message {
        Up::Data { connection } => on_ciphertext(connection, tail, table, peers, now),
        Up::Credit { connection, .. } => {
            if find(&mut table.connections, connection).is_some() {
                send_reserved(&mut peers.broker, message, &[]);
            }
        }
        Up::Closed { connection } => end(connection, End::StreamClosed, table, peers),
        Up::Open { .. } | Up::Certified { .. } | Up::Released { .. } | Up::AllClosed => {
            peers.netstack.reject_peer()
        }
    }
}

fn on_ciphertext(
    handle: Handle,
    piece: &mut [u8],
    table: &mut Table,
    peers: &mut Peers,
    now: Instant,
) {
    if let Err(why) = decrypt(handle, piece, table, peers, now) {
        end(handle, why, table, peers);
    }
}

fn decrypt(
    handle: Handle,
    mut piece: &mut [u8],
    table: &mut Table,
    peers: &mut Peers,
    now: Instant,
) -> Result<(), End> {
    let Some(connection) = find(&mut table.connections, handle) else { return Ok(()) };
    if connection.end.is_some() {
        return Ok(());
    }
    let mut deliver = |plaintext: &[u8]| {
        for chunk in plaintext.chunks(MAX_DATA_BYTES) {
            send_reserved(&mut peers.broker, Up::Data { connection: handle }, chunk);
        }
    };

    let suite = connection.protection.suite();
    if suite == Suite::Plain {
        deliver(piece);
        return Ok(());
    }
    if table.partials.contains(handle.slot) {
        let mut rest = &*piece;
        if let Some(mut record) = table.partials.fill(handle.slot, suite, &mut rest)? {
            let data = connection.open(&mut record, &mut table.keys)?;
            table.counters.records_opened += 1;
            deliver(&record[data]);
        }
        let used = piece.len() - rest.len();
        piece = &mut piece[used..];
    }

    // Whole records are opened where they lie, and their data is packed into one message.
    let (mut read, mut data) = (0, 0..0);
    let mut open_whole_records = || {
        while let Some(length) = framing::record_bytes(&piece[read..], suite)? {
            let Some(record) = piece.get_mut(read..read + length) else { break };
            let more = connection.open(record, &mut table.keys)?;
            table.counters.records_opened += 1;
            if data.is_empty() {
                data = read + more.start..read + more.end;
            } else {
                piece.copy_within(read + more.start..read + more.end, data.end);
                data.end += more.len();
            }
            read += length;
        }
        Ok(())
    };
    let outcome = open_whole_records();
    deliver(&piece[data]);
    outcome?;

    if read < piece.len() {
        let is_paused = connection.paused;
        if !table.partials_fit(0) {
            return Err(End::OutOfMemory);
        }
        table.partials.begin(handle.slot, is_paused, now)?;
        table.partials.fill(handle.slot, suite, &mut &piece[read..])?;
    }
    Ok(())
}

/// Ends the connection with the oldest partial record, if that is late or memory is short.
fn end_one_partial(table: &mut Table, peers: &mut Peers, now: Instant) -> bool {
    let is_short = !table.partials_fit(2 * MAX_TAIL_BYTES);
    let (slot, why) = match (table.partials.first_deadline(), table.partials.oldest()) {
        (Some((deadline, slot)), _) if now >= deadline => (slot, End::SlowRecord),
        (_, Some(slot)) if is_short => (slot, End::OutOfMemory),
        _ => return false,
    };
    table.partials.remove(slot);
    if let Some(connection) = table.connections.get(slot) {
        end(connection.handle, why, table, peers);
    }
    true
}

/// Stops reading a connection. Its alert goes out when the broker has closed it in turn.
fn end(handle: Handle, why: End, table: &mut Table, peers: &mut Peers) {
    let Some(connection) = find(&mut table.connections, handle) else { return };
    if connection.end.is_none() {
        connection.end = Some(why);
        *counter_of(&mut table.counters, why) += 1;
        table.partials.remove(handle.slot);
        send_reserved(&mut peers.broker, Up::Closed { connection: handle }, &[]);
    }
}

fn counter_of(counters: &mut Counters, why: End) -> &mut u64 {
    match why {
        End::CloseNotify => &mut counters.ended_close_notify,
        End::StreamClosed => &mut counters.ended_stream_closed,
        End::PeerAlert => &mut counters.ended_peer_alert,
        End::BadMac => &mut counters.ended_bad_mac,
        End::Overflow => &mut counters.ended_record_overflow,
        End::UnexpectedRecord => &mut counters.ended_unexpected_record,
        End::MalformedMessage => &mut counters.ended_malformed_message,
        End::IllegalKeyUpdate => &mut counters.ended_illegal_key_update,
        End::NoProgress => &mut counters.ended_no_progress,
        End::KeyWornOut => &mut counters.ended_key_worn_out,
        End::SlowRecord => &mut counters.ended_slow_record,
        End::OutOfMemory => &mut counters.ended_out_of_memory,
    }
}
