//! One record in a volume of its own, kept in several copies, so that neither a power cut nor lost
//! blocks undo it.
//!
//! Blocks 0 and 1 are the headers of two copies, and the two halves of the rest hold their content.
//! The last block repeats the second header, so the second copy needs nothing near the first. A
//! record that leaves room has a third copy between them. A change is flushed to one copy after
//! another, so two are whole at any time. Of the sound ones, that with the highest sequence counts.

use alloc::vec::Vec;
use core::cmp::Reverse;
use core::hash::Hasher;

use bulkhead_disk_format::{BLANK_MARKER, record_block, spare_block};
use bulkhead_protocol_storage::block::{BLOCK_BYTES, Volume};
use siphasher::sip::SipHasher13;

use crate::blocks::{Block, Blocks, DiskError, LOSS_BLOCKS};

const FORMAT_VERSION: u8 = 2;
/// It has no sequence and no third copy.
const RELEASED_VERSION: u8 = 1;
const MIN_BLOCKS_FOR_THREE: u64 = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Disk(#[from] DiskError),
    #[error("both copies are damaged")]
    Damaged,
    #[error("a newer release has written them")]
    Newer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    NeverWritten,
    Whole,
    /// It is whole, in the first release's format.
    Released,
    /// One is damaged, or a power cut has left it behind.
    LacksCopy,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Header {
    // These three lie in the same place in every version.
    version: u8,
    length: u32,
    checksum: [u8; 8],
    sequence: u64,
}

impl Header {
    fn of(record: &[u8], version: u8, sequence: u64, layout: &Layout) -> Self {
        let checksum = layout.checksum(version, record);
        Self { version, length: record.len() as u32, checksum, sequence }
    }

    fn parse(block: &Block, layout: &Layout) -> Option<Self> {
        let header = Self {
            version: block[0],
            length: u32::from_le_bytes(*block[1..].first_chunk()?),
            checksum: *block[5..].first_chunk()?,
            sequence: u64::from_le_bytes(*block[13..].first_chunk()?),
        };
        match header.version {
            0 => None,
            RELEASED_VERSION | FORMAT_VERSION => {
                (header.to_block(layout) == *block).then_some(header)
            }
            _ => Some(Self { sequence: u64::MAX, ..header }),
        }
    }

    fn to_block(self, layout: &Layout) -> Block {
        let mut block = [0; BLOCK_BYTES];
        block[0] = self.version;
        block[1..5].copy_from_slice(&self.length.to_le_bytes());
        block[5..13].copy_from_slice(&self.checksum);
        if self.version != RELEASED_VERSION {
            block[13..21].copy_from_slice(&self.sequence.to_le_bytes());
            let checksum = layout.checksum(0, &block[..21]);
            block[21..29].copy_from_slice(&checksum);
        }
        block
    }
}

/// Where one copy lies.
struct Place {
    headers: Vec<u64>,
    content: u64,
}

struct Layout {
    volume: Volume,
    salt: [u8; 16],
    blocks: u64,
    spare: u64,
}

impl Layout {
    fn of(disk: &impl Blocks, volume: Volume) -> Result<Self, DiskError> {
        let blocks = disk.blocks(volume);
        let spare = spare_block(volume, blocks).ok_or(DiskError::OutOfRange)?;
        Ok(Self { volume, salt: disk.salt(), blocks, spare })
    }

    fn checksum(&self, version: u8, bytes: &[u8]) -> [u8; 8] {
        let mut hasher = SipHasher13::new_with_key(&self.salt);
        hasher.write(&[version, self.volume as u8]);
        hasher.write(bytes);
        hasher.finish().to_le_bytes()
    }

    fn content(&self, copy: u64) -> u64 {
        record_block(self.blocks, copy)
    }

    fn third_header(&self) -> Option<u64> {
        (self.blocks >= MIN_BLOCKS_FOR_THREE).then_some(self.blocks / 4)
    }

    fn has_third_copy(&self, header: Header) -> bool {
        let first_end = self.content(0) + blocks_of(header);
        header.version != RELEASED_VERSION
            && self.third_header().is_some_and(|third| first_end + LOSS_BLOCKS <= third)
    }

    /// In the order in which they are written. The third goes first, as it may be a new one.
    fn places(&self, header: Header) -> Vec<Place> {
        let third = self.third_header().filter(|_| self.has_third_copy(header));
        let third = third.map(|block| Place { headers: [block].into(), content: block + 1 });
        let first = Place { headers: [0].into(), content: self.content(0) };
        let second = Place { headers: [1, self.spare].into(), content: self.content(1) };
        third.into_iter().chain([first, second]).collect()
    }
}

fn blocks_of(header: Header) -> u64 {
    u64::from(header.length).div_ceil(BLOCK_BYTES as u64)
}

/// The headers that a volume holds, each with its block.
struct Headers {
    sound: Vec<(u64, Header)>,
    is_blank: bool,
    failure: Option<DiskError>,
}

impl Headers {
    fn read(disk: &mut impl Blocks, layout: &Layout) -> Self {
        let mut headers = Self { sound: Vec::new(), is_blank: true, failure: None };
        for block in [0, 1, layout.spare].into_iter().chain(layout.third_header()) {
            let mut found = [0; BLOCK_BYTES];
            if let Err(error) = disk.read(layout.volume, block, &mut found) {
                headers.failure = Some(error);
                continue;
            }
            headers.sound.extend(Header::parse(&found, layout).map(|header| (block, header)));
            // The other two may hold anything, if the very first write was cut short.
            if block == 1 {
                headers.is_blank &= found == [0; BLOCK_BYTES];
            } else if block == layout.spare {
                headers.is_blank &= found == BLANK_MARKER;
            }
        }
        headers.sound.sort_by_key(|(_, header)| Reverse(header.sequence));
        headers
    }

    /// The system that an upgrade may go back to must be able to read what is written.
    fn next(&self, record: &[u8], is_on_trial: bool, layout: &Layout) -> Header {
        let mut headers = self.sound.iter().map(|(_, header)| header);
        match headers.find(|header| header.version == FORMAT_VERSION) {
            Some(last) => Header::of(record, FORMAT_VERSION, last.sequence + 1, layout),
            None if is_on_trial => Header::of(record, RELEASED_VERSION, 0, layout),
            None => Header::of(record, FORMAT_VERSION, 1, layout),
        }
    }
}

/// Reads the record to the start of `into`, and gives its length: zero if there has never been one.
/// A copy that is behind or damaged is mended.
pub fn read(disk: &mut impl Blocks, volume: Volume, into: &mut [u8]) -> Result<usize, Error> {
    let layout = Layout::of(disk, volume)?;
    let Some((header, behind)) = find(disk, &layout, into)? else {
        // An empty record is kept several times, where the marker of a blank volume is kept once.
        write(disk, volume, &[]).ok();
        return Ok(0);
    };
    let record = &into[..header.length as usize];
    // If either of these fails, the copies that are sound are enough for now.
    let is_mended = behind.iter().all(|it| write_copy(disk, &layout, it, header, record).is_ok());
    if is_mended && header.version == RELEASED_VERSION && !disk.is_on_trial() {
        write(disk, volume, record).ok();
    }
    if is_mended && !behind.is_empty() {
        log::warn!("a copy in the volume {volume:?} was damaged or out of date, and is mended");
    }
    Ok(record.len())
}

/// Like [`read`], but it writes nothing.
pub fn examine(
    disk: &mut impl Blocks,
    volume: Volume,
    into: &mut [u8],
) -> Result<(usize, Condition), Error> {
    let layout = Layout::of(disk, volume)?;
    let Some((header, behind)) = find(disk, &layout, into)? else {
        return Ok((0, Condition::NeverWritten));
    };
    let condition = match header.version {
        _ if !behind.is_empty() => Condition::LacksCopy,
        RELEASED_VERSION => Condition::Released,
        _ => Condition::Whole,
    };
    Ok((header.length as usize, condition))
}

/// Reads the newest sound record, and gives its header with the copies that do not hold it.
fn find(
    disk: &mut impl Blocks,
    layout: &Layout,
    into: &mut [u8],
) -> Result<Option<(Header, Vec<Place>)>, Error> {
    let Headers { sound, is_blank, mut failure } = Headers::read(disk, layout);
    let mut holds = |header, halves| {
        read_content(disk, layout, header, halves, into)
            .inspect_err(|&error| failure = Some(error))
            .unwrap_or(false)
    };
    for &(_, header) in &sound {
        let (mut sources, mut behind) = (Vec::new(), Vec::new());
        for place in layout.places(header) {
            let has_content = holds(header, [place.content; 2]);
            // The first release wrote no spare.
            let is_wanted = |&&at: &&u64| at != layout.spare || header.version != RELEASED_VERSION;
            let has_headers =
                place.headers.iter().filter(is_wanted).all(|&at| sound.contains(&(at, header)));
            sources.extend(has_content.then_some([place.content; 2]));
            behind.extend((!has_content || !has_headers).then_some(place));
        }
        // A record that fills its half may lose the end of one copy with the start of the other.
        sources.push([layout.content(0), layout.content(1)]);
        if sources.into_iter().any(|halves| holds(header, halves)) {
            if header.version > FORMAT_VERSION {
                return Err(Error::Newer);
            }
            return Ok(Some((header, behind)));
        }
    }
    match failure {
        Some(error) => Err(error.into()),
        None if is_blank => Ok(None),
        None => Err(Error::Damaged),
    }
}

/// Says whether it is the header's record. `halves` has the copy that each half is taken from.
fn read_content(
    disk: &mut impl Blocks,
    layout: &Layout,
    header: Header,
    halves: [u64; 2],
    into: &mut [u8],
) -> Result<bool, DiskError> {
    let fits = halves[1] + blocks_of(header) <= layout.blocks;
    let Some(record) = into.get_mut(..header.length as usize).filter(|_| fits) else {
        return Ok(false);
    };
    let (blocks, rest) = record.as_chunks_mut::<BLOCK_BYTES>();
    let (whole, half) = (blocks.len(), blocks.len() / 2);
    disk.read(layout.volume, halves[0], blocks[..half].as_flattened_mut())?;
    disk.read(layout.volume, halves[1] + half as u64, blocks[half..].as_flattened_mut())?;
    if !rest.is_empty() {
        let mut last = [0; BLOCK_BYTES];
        disk.read(layout.volume, halves[1] + whole as u64, &mut last)?;
        rest.copy_from_slice(&last[..rest.len()]);
    }
    Ok(layout.checksum(header.version, record) == header.checksum)
}

/// After an error the disk holds the record before, or this one.
pub fn write(disk: &mut impl Blocks, volume: Volume, record: &[u8]) -> Result<(), DiskError> {
    let layout = Layout::of(disk, volume)?;
    if layout.content(1) + record.len().div_ceil(BLOCK_BYTES) as u64 > layout.spare {
        return Err(DiskError::OutOfRange);
    }
    let headers = Headers::read(disk, &layout);
    if let (Some(error), []) = (headers.failure, &headers.sound[..]) {
        return Err(error);
    }
    let header = headers.next(record, disk.is_on_trial(), &layout);
    if let Some(third) = layout.third_header()
        && !layout.has_third_copy(header)
        && headers.sound.iter().any(|&(block, _)| block == third)
    {
        // It would bring an earlier record back if the other two were lost.
        disk.write(volume, third, &[0; BLOCK_BYTES])?;
    }
    layout.places(header).iter().try_for_each(|it| write_copy(disk, &layout, it, header, record))
}

fn write_copy(
    disk: &mut impl Blocks,
    layout: &Layout,
    place: &Place,
    header: Header,
    record: &[u8],
) -> Result<(), DiskError> {
    let (blocks, rest) = record.as_chunks::<BLOCK_BYTES>();
    disk.write(layout.volume, place.content, blocks.as_flattened())?;
    if !rest.is_empty() {
        let mut last = [0; BLOCK_BYTES];
        last[..rest.len()].copy_from_slice(rest);
        disk.write(layout.volume, place.content + blocks.len() as u64, &last)?;
    }
    for &block in &place.headers {
        disk.write(layout.volume, block, &header.to_block(layout))?;
    }
    disk.flush()
}
