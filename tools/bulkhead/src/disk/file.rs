//! A data disk in a file or on a device.

use std::cell::RefCell;
use std::fs::{File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;

use anyhow::{Result, bail, ensure};
use bulkhead_database::{Budget, Database, Root};
use bulkhead_disk_client::{BLOCK_BYTES, Blocks, DiskError, Span, Volume};
use bulkhead_disk_format::{Content, Disk, Geometry, MIB, Medium, Table, examine};

use super::overlay::{CHUNK_BYTES, Chunk, Overlay};
use crate::random::random;

const BUDGET: Budget = Budget { cache_bytes: 64 << 20, log_bytes: 4 << 20 };

/// For a chunk that some bytes touch: its offset, their part of it, and its part of them.
type Piece = (u64, Range<usize>, Range<usize>);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// What is written can be read back, but never reaches the disk.
    Read,
    Write,
}

pub struct RawDisk {
    file: File,
    bytes: u64,
    /// With [`Access::Read`].
    overlay: Option<Overlay>,
}

impl RawDisk {
    pub fn open(path: &Path, access: Access) -> Result<Self> {
        let mut file = OpenOptions::new().read(true).write(access == Access::Write).open(path)?;
        ensure!(!file.metadata()?.is_dir(), "it is a folder");
        claim(&file, access)?;
        let bytes = file.seek(SeekFrom::End(0))? / 512 * 512;
        Ok(Self { file, bytes, overlay: (access == Access::Read).then(Overlay::new) })
    }

    /// The one that starts at `offset`, with what the overlay has.
    fn chunk(&mut self, offset: u64) -> io::Result<Chunk> {
        if let Some(chunk) = self.overlay.as_mut().map(|it| it.get(offset)).transpose()?.flatten() {
            return Ok(chunk);
        }
        let mut chunk = [0; CHUNK_BYTES];
        self.file.seek(SeekFrom::Start(offset))?;
        self.file
            .read_exact(&mut chunk[..(self.bytes - offset).min(CHUNK_BYTES as u64) as usize])?;
        Ok(chunk)
    }

    fn pieces(&self, offset: u64, bytes: usize) -> io::Result<Vec<Piece>> {
        if offset.saturating_add(bytes as u64) > self.bytes {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let (mut pieces, mut done) = (Vec::new(), 0);
        while done < bytes {
            let at = offset + done as u64;
            let within = (at % CHUNK_BYTES as u64) as usize;
            let length = (CHUNK_BYTES - within).min(bytes - done);
            pieces.push((at - within as u64, within..within + length, done..done + length));
            done += length;
        }
        Ok(pieces)
    }

    /// The error says what it holds instead.
    pub fn expect_ours(mut self, content: Content) -> Result<DataDisk> {
        let mut magic = [0; 4];
        let is_qcow = self.read(0, &mut magic).is_ok() && magic == *b"QFI\xfb";
        match content {
            Content::Ours(found) => {
                // As at a boot. A raw image's first boot would otherwise replace the salt.
                let ready = found.clone().guarded(&mut self)?.salted(&mut self, random()?)?;
                let volumes = Volumes { raw: self, table: ready.table, failure: None };
                Ok(DataDisk { found, volumes: Rc::new(RefCell::new(volumes)) })
            }
            Content::Blank if self.bytes < MIB => bail!("it is no Bulkhead data disk"),
            Content::Blank => bail!("it is blank"),
            Content::Unfinished(_) => {
                bail!("its formatting was cut short, so it holds nothing yet")
            }
            Content::Damaged(damage) => bail!("it is Bulkhead's, but {damage}"),
            Content::Newer { version } => bail!("it has format {version}; use a newer release"),
            Content::Foreign if is_qcow => {
                bail!("it is qcow2; use `qemu-img convert -O raw` first")
            }
            Content::Foreign => bail!("it is no Bulkhead data disk; name the whole disk, raw"),
        }
    }
}

/// QEMU holds locks on a disk that it has open, and respects another's.
#[cfg(unix)]
fn claim(file: &File, access: Access) -> Result<()> {
    use rustix::fs::{FlockOperation, fcntl_lock};
    use rustix::process::{Flock, FlockType, fcntl_getlk};
    let is_held =
        fcntl_getlk(file, &Flock::from(FlockType::WriteLock)).is_ok_and(|it| it.is_some());
    ensure!(!is_held, "it is in use; stop the machine first");
    if access == Access::Write {
        // Some file systems have no locks.
        fcntl_lock(file, FlockOperation::NonBlockingLockExclusive).ok();
    }
    Ok(())
}

#[cfg(not(unix))]
fn claim(_: &File, _: Access) -> Result<()> {
    Ok(())
}

impl Medium for RawDisk {
    type Error = io::Error;

    fn geometry(&self) -> Geometry {
        Geometry { bytes: self.bytes, sector_bytes: 512 }
    }

    fn read(&mut self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        for (chunk, within, part) in self.pieces(offset, into.len())? {
            into[part].copy_from_slice(&self.chunk(chunk)?[within]);
        }
        Ok(())
    }

    fn write(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        if self.overlay.is_none() {
            self.file.seek(SeekFrom::Start(offset))?;
            return self.file.write_all(bytes);
        }
        for (start, within, part) in self.pieces(offset, bytes.len())? {
            let mut chunk = self.chunk(start)?;
            chunk[within].copy_from_slice(&bytes[part]);
            self.overlay.as_mut().map_or(Ok(()), |overlay| overlay.put(start, &chunk))?;
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        if self.overlay.is_none() { self.file.sync_data() } else { Ok(()) }
    }
}

pub struct DataDisk {
    /// As it was before it was opened.
    pub found: Disk,
    pub volumes: Rc<RefCell<Volumes>>,
}

impl DataDisk {
    pub fn read_only(path: &Path) -> Result<Self> {
        Self::open(path, Access::Read)
    }

    pub fn open(path: &Path, access: Access) -> Result<Self> {
        let mut raw = RawDisk::open(path, access)?;
        let content = examine(&mut raw)?;
        raw.expect_ours(content)
    }

    /// False for a disk that only the first release has used, which has no spare records.
    pub fn was_guarded(&self) -> bool {
        self.found.table.unguarded().next().is_none()
    }

    /// The database's root as it is now, or `None` on a disk that has never had a database.
    pub fn root(&self) -> Result<Option<Root>, bulkhead_database::Error> {
        Ok(Root::read(&mut *self.volumes.borrow_mut())?.0)
    }

    /// The cause of a disk error, if there was one. The appliance's code does not carry it.
    pub fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        match self.volumes.borrow_mut().failure.take() {
            Some(failure) => failure.into(),
            None => error,
        }
    }

    pub fn database(&self) -> Result<Database, bulkhead_database::Error> {
        Database::open(&(self.volumes.clone() as _), BUDGET)
    }
}

pub struct Volumes {
    raw: RawDisk,
    table: Table,
    /// The first of a write or a flush.
    failure: Option<io::Error>,
}

impl Volumes {
    fn note(&mut self, failure: io::Error) -> DiskError {
        self.failure.get_or_insert(failure);
        DiskError::Failed
    }

    /// Where on the disk each block of `buffer` lies.
    fn places(&self, volume: Volume, block: u64, buffer: &[u8]) -> Result<Vec<u64>, DiskError> {
        let Span { start, end, .. } = Span::of_buffer(self, volume, block, buffer)?;
        let places = (start..end).map(|block| self.table.locate(volume, block));
        places.collect::<Option<_>>().ok_or(DiskError::OutOfRange)
    }
}

impl Blocks for Volumes {
    fn read(&mut self, volume: Volume, block: u64, into: &mut [u8]) -> Result<(), DiskError> {
        for (place, into) in
            self.places(volume, block, into)?.iter().zip(into.chunks_mut(BLOCK_BYTES))
        {
            // It may be a bad spot that another copy makes up for, and so explains no later error.
            self.raw.read(*place, into).map_err(|_| DiskError::Failed)?;
        }
        Ok(())
    }

    fn write(&mut self, volume: Volume, block: u64, from: &[u8]) -> Result<(), DiskError> {
        for (place, from) in
            self.places(volume, block, from)?.into_iter().zip(from.chunks(BLOCK_BYTES))
        {
            self.raw.write(place, from).map_err(|failure| self.note(failure))?;
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<(), DiskError> {
        self.raw.flush().map_err(|failure| self.note(failure))
    }

    fn discard(&mut self, _: Volume, _: u64, _: u64) -> Result<(), DiskError> {
        Ok(())
    }

    fn blocks(&self, volume: Volume) -> u64 {
        self.table.blocks(volume)
    }

    fn salt(&self) -> [u8; 16] {
        self.table.salt
    }

    fn is_durable(&self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use bulkhead_disk_format::{Recipe, format};

    use super::*;

    #[test]
    fn a_folder_for_temporary_files_that_fails_is_not_blamed_on_the_disk() {
        let file = tempfile::NamedTempFile::new().unwrap();
        file.as_file().set_len(128 * MIB).unwrap();
        let mut raw = RawDisk::open(file.path(), Access::Read).unwrap();
        raw.overlay = Some(Overlay::spilling(1 << 20, file.path().join("absent")));
        let recipe = Recipe::new(raw.geometry(), [1; 16], [2; 16]).unwrap();
        let formatted = format(&mut raw, &recipe, false).unwrap();
        let disk = raw.expect_ours(Content::Ours(formatted)).unwrap();
        let error = disk.volumes.borrow_mut().write(Volume::Database, 0, &vec![1; 1 << 20]);
        assert!(disk.explain(error.unwrap_err().into()).to_string().contains("set TMPDIR"));
    }
}
