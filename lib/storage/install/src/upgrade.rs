//! Putting a system on trial in the slot that is not in use, while the other one serves.

use bulkhead_bundle::{SlotHeader, Trial};
use bulkhead_disk_format::{Extent, Kind, Medium, Table, Tolerant, read_vec};
use zerocopy::IntoBytes;

use crate::{BLOCK_BYTES, Error, PIECE_BYTES, boot_record, checksum, generation, put};

fn slots(table: &Table) -> Option<[Extent; 2]> {
    Some([*table.runs(Kind::BOOT_A).next()?, *table.runs(Kind::BOOT_B).next()?])
}

/// The slot that is on trial, or has failed one.
///
/// The running system was read from one of the slots, so a bad spot is likely in the other.
fn tried<M: Medium>(
    medium: &mut Tolerant<'_, M>,
    table: &Table,
) -> Result<Option<(Extent, Trial)>, M::Error> {
    for slot in slots(table).into_iter().flatten() {
        if let Some(trial) = Trial::in_slot(&read_vec(medium, slot.offset, BLOCK_BYTES)?) {
            return Ok(Some((slot, trial)));
        }
    }
    Ok(None)
}

/// What the slots say of a system that has come by an upgrade.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    OnTrial,
    Confirmed,
    /// Its slot's header is gone or cannot be read, so nothing tells whether it was confirmed.
    Lost,
}

/// Of the system with that number.
pub fn standing<M: Medium>(
    medium: &mut M,
    table: &Table,
    id: [u8; 16],
) -> Result<Standing, M::Error> {
    if tried(&mut Tolerant::new(medium), table)?.is_some_and(|(_, trial)| trial.id == id) {
        return Ok(Standing::OnTrial);
    }
    let Some(slots) = slots(table) else { return Ok(Standing::Confirmed) };
    let mut found = [None; 2];
    for (found, slot) in found.iter_mut().zip(slots) {
        let first = read_vec(&mut Tolerant::new(medium), slot.offset, BLOCK_BYTES)?;
        // Its own trial, which a read that has failed for a moment hid above.
        if Trial::in_slot(&first).is_some_and(|trial| trial.id == id) {
            return Ok(Standing::OnTrial);
        }
        *found = SlotHeader::parse(&first).map(|header| (slot, header));
    }
    let is_confirmed = match found {
        [Some(_), Some(_)] => true,
        [Some((slot, header)), None] | [None, Some((slot, header))] => {
            holds(&mut Tolerant::new(medium), &slot, &header, id)?
        }
        [None, None] => false,
    };
    Ok(if is_confirmed { Standing::Confirmed } else { Standing::Lost })
}

/// Whether the slot has the system with that number, which is random, and is a blob of its bundle.
fn holds<M: Medium>(
    medium: &mut M,
    slot: &Extent,
    header: &SlotHeader,
    id: [u8; 16],
) -> Result<bool, M::Error> {
    let end = slot.bytes.min(2 * BLOCK_BYTES as u64 + u64::from(header.content_bytes.get()));
    let end = end / BLOCK_BYTES as u64 * BLOCK_BYTES as u64;
    // The pieces overlap, as the number may lie across the end of one.
    for at in (BLOCK_BYTES as u64..end).step_by(PIECE_BYTES - BLOCK_BYTES) {
        let piece = read_vec(medium, slot.offset + at, PIECE_BYTES.min((end - at) as usize))?;
        if piece.windows(id.len()).any(|bytes| bytes == id) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Makes the system with that number the one that boots, if it is on trial.
pub fn confirm<M: Medium>(
    medium: &mut M,
    table: &Table,
    id: [u8; 16],
) -> Result<(), Error<M::Error>> {
    let found = tried(&mut Tolerant::new(medium), table)?;
    let Some((slot, trial)) = found.filter(|(_, it)| it.id == id) else {
        // The disk is migrated once this succeeds, so a lost slot must not pass for confirmed.
        return match standing(medium, table, id)? {
            Standing::Confirmed => Ok(()),
            Standing::OnTrial | Standing::Lost => Err(Error::SlotLost),
        };
    };
    let header = SlotHeader::parse(&read_vec(medium, slot.offset, BLOCK_BYTES)?);
    let header = header.ok_or(Error::ReadBack { offset: slot.offset })?;
    put(medium, slot.offset, SlotHeader { generation: trial.generation, ..header }.as_bytes())
}

/// A slot that is being filled.
pub struct Upgrade {
    slot: Extent,
    generation: u32,
}

impl Upgrade {
    /// Empties the slot. Gives `None` for a disk without a system. None must be running on trial.
    pub fn begin<M: Medium>(
        medium: &mut M,
        table: &Table,
    ) -> Result<Option<Self>, Error<M::Error>> {
        let (Some([a, b]), Some(_)) = (slots(table), boot_record(medium)?) else { return Ok(None) };
        if let Some((slot, _)) = tried(&mut Tolerant::new(medium), table)? {
            put(medium, slot.offset, &[0])?;
        }
        let (in_a, in_b) = (generation(medium, &a)?, generation(medium, &b)?);
        let slot = if in_a > in_b { b } else { a };
        put(medium, slot.offset, &[0])?;
        Ok(Some(Self { slot, generation: in_a.max(in_b).saturating_add(1) }))
    }

    /// Where on the disk the content goes, and how much fits.
    pub fn room(&self) -> (u64, u64) {
        (self.slot.offset + BLOCK_BYTES as u64, self.slot.bytes - BLOCK_BYTES as u64)
    }

    pub fn write<M: Medium>(
        &self,
        medium: &mut M,
        at: u32,
        blocks: &[u8],
    ) -> Result<(), Error<M::Error>> {
        let (start, room) = self.room();
        if !(at as usize | blocks.len()).is_multiple_of(BLOCK_BYTES)
            || u64::from(at) + blocks.len() as u64 > room
        {
            return Err(Error::NoRoom);
        }
        Ok(medium.write(start + u64::from(at), blocks)?)
    }

    /// Checks the content, and has the next boot try it.
    pub fn finish<M: Medium>(
        &self,
        medium: &mut M,
        header: &[u8],
        id: [u8; 16],
    ) -> Result<(), Error<M::Error>> {
        let ((offset, room), generation) = (self.room(), self.generation.into());
        let header =
            SlotHeader::parse(header).filter(|it| u64::from(it.content_bytes.get()) <= room);
        let header = SlotHeader { generation, ..header.ok_or(Error::NoRoom)? };
        medium.flush()?;
        if header.content_checksum != checksum(medium, offset, header.content_bytes.get())? {
            return Err(Error::ReadBack { offset });
        }
        let mut sector = header.as_bytes().to_vec();
        sector.resize(Trial::OFFSET, 0);
        sector.extend(Trial { signature: Trial::SIGNATURE, generation, id }.as_bytes());
        put(medium, self.slot.offset, &sector)
    }
}
