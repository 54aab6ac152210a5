//! A data disk in a file or on a device.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::{File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::rc::Rc;

use anyhow::{Result, bail, ensure};
use bulkhead_database::{Budget, Database};
use bulkhead_disk_client::{BLOCK_BYTES, Blocks, DiskError, Span, Volume};
use bulkhead_disk_format::{Content, Disk, Geometry, MIB, Medium, examine};

const BUDGET: Budget = Budget { cache_bytes: 64 << 20, log_bytes: 4 << 20 };

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// What recovery writes stays in memory.
    Read,
    Write,
}

pub struct RawDisk {
    file: File,
    bytes: u64,
    access: Access,
}

impl RawDisk {
    pub fn open(path: &Path, access: Access) -> Result<Self> {
        let mut file = OpenOptions::new().read(true).write(access == Access::Write).open(path)?;
        ensure!(!file.metadata()?.is_dir(), "it is a folder");
        claim(&file, access)?;
        let bytes = file.seek(SeekFrom::End(0))? / 512 * 512;
        Ok(Self { file, bytes, access })
    }

    /// The error says what it holds instead.
    pub fn expect_ours(mut self, content: Content) -> Result<DataDisk> {
        let mut magic = [0; 4];
        let is_qcow = self.read(0, &mut magic).is_ok() && magic == *b"QFI\xfb";
        match content {
            Content::Ours(found) => {
                let volumes = Volumes { raw: self, found: found.clone(), overlay: BTreeMap::new() };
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
        self.file.seek(SeekFrom::Start(offset))?;
        self.file.read_exact(into)
    }

    fn write(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.file.seek(SeekFrom::Start(offset))?;
        self.file.write_all(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        if self.access == Access::Write { self.file.sync_data() } else { Ok(()) }
    }
}

pub struct DataDisk {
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

    pub fn database(&self) -> Result<Database, bulkhead_database::Error> {
        Database::open(&(self.volumes.clone() as _), BUDGET)
    }
}

pub struct Volumes {
    raw: RawDisk,
    found: Disk,
    overlay: BTreeMap<u64, Vec<u8>>,
}

impl Volumes {
    /// Where on the disk each block of `buffer` lies.
    fn places(&self, volume: Volume, block: u64, buffer: &[u8]) -> Result<Vec<u64>, DiskError> {
        let Span { start, end, .. } = Span::of_buffer(self, volume, block, buffer)?;
        let places = (start..end).map(|block| self.found.table.locate(volume, block));
        places.collect::<Option<_>>().ok_or(DiskError::OutOfRange)
    }
}

impl Blocks for Volumes {
    fn read(&mut self, volume: Volume, block: u64, into: &mut [u8]) -> Result<(), DiskError> {
        for (place, into) in
            self.places(volume, block, into)?.iter().zip(into.chunks_mut(BLOCK_BYTES))
        {
            match self.overlay.get(place) {
                Some(content) => into.copy_from_slice(content),
                None => self.raw.read(*place, into).map_err(|_| DiskError::Failed)?,
            }
        }
        Ok(())
    }

    fn write(&mut self, volume: Volume, block: u64, from: &[u8]) -> Result<(), DiskError> {
        for (place, from) in
            self.places(volume, block, from)?.into_iter().zip(from.chunks(BLOCK_BYTES))
        {
            match self.raw.access {
                Access::Read => _ = self.overlay.insert(place, from.into()),
                Access::Write => self.raw.write(place, from).map_err(|_| DiskError::Failed)?,
            }
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<(), DiskError> {
        self.raw.flush().map_err(|_| DiskError::Failed)
    }

    fn discard(&mut self, _: Volume, _: u64, _: u64) -> Result<(), DiskError> {
        Ok(())
    }

    fn blocks(&self, volume: Volume) -> u64 {
        self.found.table.blocks(volume)
    }

    fn salt(&self) -> [u8; 16] {
        self.found.table.salt
    }

    fn is_durable(&self) -> bool {
        true
    }
}
