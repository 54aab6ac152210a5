//! Finds what an image would boot, by the ways that firmware and the loaders take.

use std::io::Read;

use bulkhead_bundle::{BiosLoad, BiosLoads, Bundle, CD_SECTOR_BYTES};
use hadris_fat::sync::FatFs;
use hadris_fs::sync::Volume;
use hadris_fs::{MountOptions, OpenOptions};
use hadris_storage::{BlockSize, MemDevice};
use zerocopy::FromBytes;

use crate::UEFI_LOADER_PATHS;

// El Torito 1.0, section 2.
const BOOT_RECORD_SECTOR: u32 = 17;
const BOOT_RECORD_START: &[u8] = b"\0CD001\x01EL TORITO SPECIFICATION";
const CATALOG_POINTER: usize = 0x47;
const BOOTABLE: u8 = 0x88;
const LAST_SECTION: u8 = 0x91;
const UEFI_PLATFORM: u8 = 0xef;

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("it is no image from `bulkhead image`, or it is cut short")]
    NotAnImage,
    #[error("{0}")]
    Bundle(#[from] bulkhead_bundle::Error),
    #[error("it boots one system under BIOS and another under UEFI")]
    TwoSystems,
}

pub struct Found<'a> {
    pub bundle: Bundle<'a>,
    /// The code that runs before the kernel, by name.
    pub loaders: Vec<(&'static str, Vec<u8>)>,
}

pub fn read(image: &[u8]) -> Result<Found<'_>, ReadError> {
    let (boot_sector, fat) = boot_entries(image).ok_or(ReadError::NotAnImage)?;
    let loads =
        boot_sector.get(BiosLoads::OFFSET..).and_then(|at| BiosLoads::read_from_prefix(at).ok());
    let (loads, after_loads) = loads.ok_or(ReadError::NotAnImage)?;
    let load = |load: BiosLoad| {
        let bytes = load.sectors.get() as usize * CD_SECTOR_BYTES;
        from_sector(image, load.first_sector.get())
            .and_then(|it| it.get(..bytes))
            .ok_or(ReadError::NotAnImage)
    };
    let bundle = Bundle::parse(load(loads.bundle)?)?;
    let bios = [&boot_sector[..BiosLoads::OFFSET], after_loads, load(loads.loader)?].concat();

    let [x86_64, aarch64] = UEFI_LOADER_PATHS;
    let [x86_64, aarch64, uefi_bundle] =
        files(fat, [x86_64, aarch64, bulkhead_bundle::PATH]).ok_or(ReadError::NotAnImage)?;
    if Bundle::parse(&uefi_bundle)? != bundle {
        return Err(ReadError::TwoSystems);
    }
    Ok(Found {
        bundle,
        loaders: vec![("BIOS loader", bios), ("UEFI loader", x86_64), ("Arm loader", aarch64)],
    })
}

fn from_sector(image: &[u8], sector: u32) -> Option<&[u8]> {
    image.get((sector as usize).checked_mul(CD_SECTOR_BYTES)?..)
}

/// The BIOS's boot sector and UEFI's volume, if the catalogue lists those and nothing else.
fn boot_entries(image: &[u8]) -> Option<(&[u8], &[u8])> {
    let follow = |at: &[u8]| from_sector(image, u32::from_le_bytes(*at.first_chunk()?));
    let record =
        from_sector(image, BOOT_RECORD_SECTOR).filter(|it| it.starts_with(BOOT_RECORD_START))?;
    match follow(record.get(CATALOG_POINTER..)?)?.as_chunks::<32>().0 {
        [
            _,
            bios @ [BOOTABLE, ..],
            [LAST_SECTION, UEFI_PLATFORM, 1, 0, ..],
            uefi @ [BOOTABLE, ..],
            ..,
        ] => Some((follow(&bios[8..])?.get(..CD_SECTOR_BYTES)?, follow(&uefi[8..])?)),
        _ => None,
    }
}

fn files<const N: usize>(volume: &[u8], paths: [&str; N]) -> Option<[Vec<u8>; N]> {
    let device = MemDevice::new(volume[..volume.len() / 512 * 512].to_vec(), BlockSize::new(512)?);
    let volume = Volume::new(FatFs::mount(device, MountOptions::new()).ok()?);
    let read = |path| {
        let (file, mut content) = (volume.open(path, OpenOptions::new().read()).ok()?, Vec::new());
        file.take(bulkhead_bundle::MAX_BYTES as u64).read_to_end(&mut content).ok().map(|_| content)
    };
    paths.into_iter().map(read).collect::<Option<Vec<_>>>()?.try_into().ok()
}
