//! Makes an image by packing files beside a prebuilt template. It needs no compiler, reads no clock
//! and does no I/O, so the same input gives the same bytes anywhere.
//!
//! The ISO has two El Torito entries. UEFI gets a FAT volume with its loaders and the bundle. The
//! BIOS gets a boot sector that is told where that same bundle lies, so a secret is stored once.

mod read;

use bulkhead_bundle::{Architecture, BiosLoad, BiosLoads, Bundle, CD_SECTOR_BYTES, names};
use hadris_fat::{FatOptions, VolumeLabel};
use hadris_fs::{Content, Node, Report, Tree};
use hadris_iso::{BootEntry, ElTorito, IsoId, IsoOptions};
use zerocopy::IntoBytes;

pub use read::{Found, ReadError, read};

const LABEL: &str = "BULKHEAD";
/// For each architecture.
const UEFI_LOADER_PATHS: [&str; 2] = ["EFI/BOOT/BOOTX64.EFI", "EFI/BOOT/BOOTAA64.EFI"];
const BIOS_PATH: &str = "BOOT/BIOS.IMG";
const FAT_PATH: &str = "BOOT/EFI.IMG";

/// For the FAT volume's tables and directories, and its files' last clusters.
const FAT_OVERHEAD_BYTES: usize = 256 << 10;
/// El Torito counts in sectors of 512 bytes.
const BOOT_SECTOR_LOAD_SIZE: u16 = (CD_SECTOR_BYTES / 512) as u16;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the template cannot be read: {0}")]
    BadTemplate(#[from] bulkhead_bundle::Error),
    #[error("the template has no {0}")]
    Missing(&'static str),
    #[error("the image would hold {0} bytes, but the limit is {max}", max = bulkhead_bundle::MAX_BYTES)]
    TooLarge(usize),
    #[error("the image cannot be laid out: {0}")]
    Layout(String),
}

fn layout_error(error: impl ToString) -> Error {
    Error::Layout(error.to_string())
}

/// What an image holds of its site.
#[derive(Clone, Copy, Default)]
pub struct Contents<'a> {
    pub settings: &'a [u8],
    /// In PKCS#8 DER.
    pub server_key: &'a [u8],
    /// The seed of an Ed25519 key.
    pub answer_key: &'a [u8],
}

pub fn iso(template: &[u8], contents: Contents<'_>) -> Result<Vec<u8>, Error> {
    let own = [
        (names::blob("settings"), contents.settings),
        (names::secret("server-key"), contents.server_key),
        (names::secret("answer-key"), contents.answer_key),
    ];
    let mut bundle = Bundle::parse(template)?;
    let mut take = |name| bundle.entries.remove(name).ok_or(Error::Missing(name));
    let [x86_64, aarch64] = Architecture::ALL.map(|it| take(names::uefi_loader(it)));
    let (bios_loader, uefi_loaders) = (take(names::BIOS_LOADER)?, [x86_64?, aarch64?]);
    if bios_loader.len() <= CD_SECTOR_BYTES {
        return Err(Error::Missing(names::BIOS_LOADER));
    }
    bundle.entries.extend(own.iter().map(|(name, content)| (&**name, *content)));
    let bundle = bundle.to_bytes();
    if bundle.len() > bulkhead_bundle::MAX_BYTES {
        return Err(Error::TooLarge(bundle.len()));
    }

    let (fat, bundle_in_fat) = fat_volume(uefi_loaders, &bundle)?;
    let el_torito = ElTorito::new()
        .with_entry(BootEntry::bios(BIOS_PATH).with_load_size(BOOT_SECTOR_LOAD_SIZE))
        .with_entry(BootEntry::uefi(FAT_PATH));
    let options = IsoOptions::default().with_id(IsoId::Volume, LABEL).with_el_torito(el_torito);
    let files = tree([(BIOS_PATH, bios_loader), (FAT_PATH, &fat)])?;
    let mut iso = Vec::new();
    let report = hadris_iso::sync::write(&mut iso, &files, &options).map_err(layout_error)?;

    let boot_sector = offset(&report, BIOS_PATH)?;
    let loads = BiosLoads {
        loader: sectors(boot_sector + CD_SECTOR_BYTES, bios_loader.len() - CD_SECTOR_BYTES)?,
        bundle: sectors(offset(&report, FAT_PATH)? + bundle_in_fat, bundle.len())?,
    };
    loads.write_to_prefix(&mut iso[boot_sector + BiosLoads::OFFSET..]).map_err(layout_error)?;
    Ok(iso)
}

/// The volume, and where the bundle lies in it. Its clusters are whole CD sectors.
fn fat_volume(uefi_loaders: [&[u8]; 2], bundle: &[u8]) -> Result<(Vec<u8>, usize), Error> {
    let loader_bytes: usize = uefi_loaders.iter().map(|loader| loader.len()).sum();
    let bytes = (loader_bytes + bundle.len() + FAT_OVERHEAD_BYTES).next_multiple_of(64 << 10);
    let options = FatOptions::new()
        .with_label(VolumeLabel::new(LABEL).map_err(layout_error)?)
        .with_cluster_size(4 * CD_SECTOR_BYTES as u32)
        .with_alignment(CD_SECTOR_BYTES as u32);
    let files = tree(
        UEFI_LOADER_PATHS.into_iter().zip(uefi_loaders).chain([(bulkhead_bundle::PATH, bundle)]),
    )?;
    let mut volume = vec![0; bytes];
    hadris_fat::sync::write(&mut volume, &files, &options).map_err(layout_error)?;
    // The writer does not say where a file went. Finding all of it shows that it is in one piece.
    let found = (0..bytes).step_by(CD_SECTOR_BYTES).find(|&at| volume[at..].starts_with(bundle));
    Ok((volume, found.ok_or_else(|| layout_error("the bundle does not lie in one piece"))?))
}

fn tree<'a>(files: impl IntoIterator<Item = (&'a str, &'a [u8])>) -> Result<Tree, Error> {
    let mut tree = Tree::new();
    for (path, content) in files {
        tree.insert(path, Node::file(Content::bytes(content.to_vec()))).map_err(layout_error)?;
    }
    Ok(tree)
}

fn offset(report: &Report, path: &str) -> Result<usize, Error> {
    match report.extents(path) {
        Some([extent]) => Ok(extent.offset() as usize),
        _ => Err(Error::Layout(format!("{path} does not lie in one piece"))),
    }
}

fn sectors(offset: usize, bytes: usize) -> Result<BiosLoad, Error> {
    if !offset.is_multiple_of(CD_SECTOR_BYTES) {
        return Err(Error::Layout(format!("offset {offset} is not the start of a sector")));
    }
    Ok(BiosLoad {
        first_sector: ((offset / CD_SECTOR_BYTES) as u32).into(),
        sectors: (bytes.div_ceil(CD_SECTOR_BYTES) as u32).into(),
    })
}
