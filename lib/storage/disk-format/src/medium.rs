//! A whole disk, as the caller lends it.

use alloc::vec;
use alloc::vec::Vec;

/// Every partition and extent is aligned to this.
pub const MIB: u64 = 1 << 20;

/// So much may be lost, at any place, without losing anything that was acknowledged.
pub const LOSS_BYTES: u64 = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    /// A multiple of `sector_bytes`.
    pub bytes: u64,
    /// For a file, 512 will do to examine it, and the table's `geometry` then tells the truth.
    pub sector_bytes: u32,
}

/// A whole disk. Offsets and lengths are in bytes, and multiples of the sector size. A write that
/// was not flushed may be lost, or torn at any 512 bytes.
pub trait Medium {
    type Error;

    fn geometry(&self) -> Geometry;
    fn read(&mut self, offset: u64, into: &mut [u8]) -> Result<(), Self::Error>;
    fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<(), Self::Error>;
    fn flush(&mut self) -> Result<(), Self::Error>;

    /// False for an error that says nothing about the sectors that were asked for.
    fn may_be_bad_spot(_: &Self::Error) -> bool {
        true
    }
}

/// A medium that reads zeros where the disk cannot be read, as long as one loss explains that.
pub struct Tolerant<'a, M: Medium> {
    medium: &'a mut M,
    /// Where the first sector that could not be read lies, and why it could not.
    failure: Option<(u64, M::Error)>,
}

impl<'a, M: Medium> Tolerant<'a, M> {
    pub fn new(medium: &'a mut M) -> Self {
        Self { medium, failure: None }
    }

    /// Fails if any zeros have been made up.
    pub fn finish(self) -> Result<(), M::Error> {
        self.failure.map_or(Ok(()), |(_, error)| Err(error))
    }
}

impl<M: Medium> Medium for Tolerant<'_, M> {
    type Error = M::Error;

    fn geometry(&self) -> Geometry {
        self.medium.geometry()
    }

    fn read(&mut self, offset: u64, into: &mut [u8]) -> Result<(), M::Error> {
        match self.medium.read(offset, into) {
            Err(error) if M::may_be_bad_spot(&error) => {}
            outcome => return outcome,
        }
        let sector_bytes = self.geometry().sector_bytes as usize;
        for (at, sector) in (offset..).step_by(sector_bytes).zip(into.chunks_mut(sector_bytes)) {
            let Err(error) = self.medium.read(at, sector) else { continue };
            let first = self.failure.as_ref().map_or(at, |(first, _)| *first);
            if !M::may_be_bad_spot(&error) || first.abs_diff(at) > LOSS_BYTES {
                return Err(error);
            }
            self.failure.get_or_insert((at, error));
            sector.fill(0);
        }
        Ok(())
    }

    fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<(), M::Error> {
        self.medium.write(offset, bytes)
    }

    fn flush(&mut self) -> Result<(), M::Error> {
        self.medium.flush()
    }
}

pub fn read_vec<M: Medium>(medium: &mut M, offset: u64, bytes: usize) -> Result<Vec<u8>, M::Error> {
    let mut content = vec![0; bytes];
    medium.read(offset, &mut content)?;
    Ok(content)
}

/// Bytes, and where on the disk they belong.
pub(crate) struct Patch {
    pub offset: u64,
    pub bytes: Vec<u8>,
}

impl Patch {
    pub fn is_on<M: Medium>(&self, medium: &mut M) -> Result<bool, M::Error> {
        let mut medium = Tolerant::new(medium);
        let found = read_vec(&mut medium, self.offset, self.bytes.len())?;
        Ok(medium.finish().is_ok() && found == self.bytes)
    }

    pub fn commit<M: Medium>(&self, medium: &mut M) -> Result<(), M::Error> {
        medium.write(self.offset, &self.bytes)?;
        medium.flush()
    }
}
