//! The volumes that hold one record each: the settings, the revocations and the time.

use bulkhead_disk_client::{Blocks, Volume, mirrored};
use bulkhead_disk_format::Kind;
use bulkhead_settings::MAX_EDITION_BYTES;

pub const VOLUMES: [Volume; 3] = [Volume::Settings, Volume::Revocations, Volume::TimeFloor];

pub fn name(volume: Volume) -> &'static str {
    Kind::of(volume).name().expect("a volume has a name")
}

/// The settings are the largest.
fn room() -> Vec<u8> {
    vec![0; MAX_EDITION_BYTES]
}

pub fn condition(
    disk: &mut impl Blocks,
    volume: Volume,
) -> Result<mirrored::Condition, mirrored::Error> {
    mirrored::examine(disk, volume, &mut room()).map(|(_, condition)| condition)
}

pub fn is_empty(disk: &mut impl Blocks, volume: Volume) -> bool {
    matches!(mirrored::examine(disk, volume, &mut room()), Ok((0, _)))
}

/// Does what a boot would. A record that has no sound copy is left as it is.
pub fn mend(disk: &mut impl Blocks) -> Result<(), mirrored::Error> {
    VOLUMES.into_iter().try_for_each(|volume| match mirrored::read(disk, volume, &mut room()) {
        Ok(_) | Err(mirrored::Error::Damaged | mirrored::Error::Newer) => Ok(()),
        Err(error) => Err(error),
    })
}

/// What is wrong, and what to do about it.
pub fn fault(disk: &mut impl Blocks, volume: Volume) -> Option<String> {
    use mirrored::Condition::{LacksCopy, NeverWritten, Released, Whole};
    let what = match condition(disk, volume) {
        Ok(NeverWritten | Released | Whole) => return None,
        Ok(LacksCopy) => "one copy is damaged or out of date; the next boot mends it".into(),
        Err(mirrored::Error::Damaged) if volume == Volume::TimeFloor => {
            "both copies are damaged; the appliance writes the time again".into()
        }
        Err(mirrored::Error::Damaged) => {
            "both copies are damaged; `bulkhead disk restore DISK --site SITE` writes the site's"
                .into()
        }
        Err(error) => error.to_string(),
    };
    Some(format!("{}: {what}", name(volume)))
}
