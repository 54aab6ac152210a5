//! Records from dbworker. A long one goes into the log piece by piece, as it arrives.

use bulkhead_ipc::{Channel, Event, Frame, Inbox, WORK_PER_PASS, Wake};
use bulkhead_protocol_mqtt::telemetry::{FromLog, ToLog};
use bulkhead_telemetry_format::{Log, Stamp};

use crate::counters::Counters;

/// A message of which some pieces have come.
struct Arriving {
    missing_bytes: usize,
    /// Otherwise it is larger than the log, and its pieces are only counted.
    fits: bool,
}

pub struct Journal {
    channel: Channel<Frame<FromLog>, Frame<ToLog>>,
    arriving: Option<Arriving>,
    durable_offset: Option<u64>,
    /// What dbworker has been told in its present life.
    told_offset: Option<u64>,
}

impl Journal {
    pub fn new(channel: Channel<Frame<FromLog>, Frame<ToLog>>) -> Self {
        Self { channel, arriving: None, durable_offset: None, told_offset: None }
    }

    pub fn durable_offset(&self) -> Option<u64> {
        self.durable_offset
    }

    pub fn note_durable(&mut self, next_offset: u64) {
        self.durable_offset = Some(next_offset);
    }

    /// The first `Durable` should cover all that the log has, so that no offset is given out twice.
    pub fn owes_greeting(&self) -> bool {
        self.told_offset.is_none()
    }

    pub fn announce(&mut self) {
        if let Some(next_offset) = self.durable_offset
            && self.told_offset != self.durable_offset
            && self.channel.send(Frame::Last(FromLog::Durable { next_offset }), &[]).is_ok()
        {
            self.told_offset = self.durable_offset;
        }
    }

    /// Takes nothing while a commit is overdue, so a failing disk fills the ring and not the heap.
    pub fn take(&mut self, log: &mut Log, inbox: &mut Inbox, counters: &mut Counters) -> Wake {
        for _ in 0..WORK_PER_PASS {
            let is_full = log.needs_commit();
            if is_full && !self.channel.peer_has_restarted() {
                return Wake::OnEvent;
            }
            match self.channel.receive(inbox) {
                None => return Wake::OnEvent,
                Some(Event::PeerRestarted) => (self.arriving, self.told_offset) = (None, None),
                Some(Event::Message(frame, part)) => {
                    if is_full || self.add(log, frame, part, counters).is_none() {
                        counters.peer_violations += 1;
                        self.channel.reject_peer();
                    }
                }
            }
        }
        Wake::Now
    }

    /// Gives `None` for what no correct dbworker sends.
    fn add(
        &mut self,
        log: &mut Log,
        frame: Frame<ToLog>,
        part: &[u8],
        counters: &mut Counters,
    ) -> Option<()> {
        let (total_bytes, stamp) = match frame {
            Frame::Piece { tail_bytes } => (tail_bytes as usize, None),
            Frame::Last(ToLog::Append { offset, unix_ms }) => {
                (part.len(), Some(Stamp { offset, unix_ms }))
            }
        };
        let Arriving { missing_bytes, fits } = self.arriving.take().unwrap_or_else(|| Arriving {
            missing_bytes: total_bytes,
            fits: log.begin(total_bytes).is_ok(),
        });
        let missing_bytes = missing_bytes.checked_sub(part.len())?;
        if part.is_empty() || (missing_bytes == 0) != stamp.is_some() {
            return None;
        }
        match stamp {
            None => self.arriving = Some(Arriving { missing_bytes, fits }),
            // Without its last piece, a message that the log has already is no record.
            Some(stamp) if stamp.offset < log.next_offset() => return Some(()),
            Some(stamp) if !fits => {
                log.skip_to(stamp.offset.checked_add(1)?);
                counters.oversized += 1;
                log::warn!("the message at offset {} is larger than the log", stamp.offset);
            }
            Some(Stamp { offset, .. }) if offset > log.next_offset() && log.next_offset() > 0 => {
                log::error!(
                    "the telemetry log lacks the offsets {} to {}",
                    log.next_offset(),
                    offset - 1
                );
            }
            Some(_) => {}
        }
        if fits {
            log.extend(part, stamp).ok()?;
            counters.appended += u64::from(stamp.is_some());
        }
        Some(())
    }
}
