//! The file that is the guest's data disk.

use std::fs::OpenOptions;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bulkhead_settings::StorageMode;

use crate::folder::Folder;
use crate::terminal;

/// In the site, for settings that need a disk when none is named.
const USUAL_FILE: &str = "data.img";
/// The file is sparse, so this costs nothing until it is used.
const NEW_DISK_BYTES: u64 = 1 << 30;

/// The disk to attach, if any. One that does not exist yet is made blank.
pub fn provide(
    named: Option<&Path>,
    mode: StorageMode,
    folder: &Folder,
) -> Result<Option<PathBuf>> {
    let path = match (named, mode) {
        (Some(path), StorageMode::Memory) => {
            let path = path.display();
            terminal::warning(format_args!("{path} is not used, as storage.mode is \"memory\""));
            return Ok(None);
        }
        (Some(path), _) => path.into(),
        (None, StorageMode::Disk) => folder.path(USUAL_FILE),
        (None, _) => return Ok(None),
    };
    make_if_absent(&path).with_context(|| format!("cannot use {} as a disk", path.display()))?;
    terminal::say(format_args!("the data disk is {}", path.display()))?;
    Ok(Some(path))
}

fn make_if_absent(path: &Path) -> std::io::Result<()> {
    let mut options = OpenOptions::new();
    // It will hold the clients' messages.
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let file = options.read(true).write(true).create(true).truncate(false).open(path)?;
    let found = file.metadata()?;
    if found.is_file() && found.len() == 0 {
        file.set_len(NEW_DISK_BYTES)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn only_settings_that_need_a_disk_get_one_unasked() {
        let root = tempfile::tempdir().unwrap();
        let folder = Folder::open(root.path()).unwrap();
        assert_eq!(provide(None, StorageMode::Auto, &folder).unwrap(), None);
        assert_eq!(provide(Some(&folder.path("x")), StorageMode::Memory, &folder).unwrap(), None);
        assert_eq!(fs::read_dir(root.path()).unwrap().count(), 0);
        let made = provide(None, StorageMode::Disk, &folder).unwrap().unwrap();
        assert_eq!(made, root.path().join("data.img"));
        assert_eq!(fs::metadata(made).unwrap().len(), NEW_DISK_BYTES);
    }

    #[test]
    fn a_disk_that_exists_is_left_as_it_is() {
        let root = tempfile::tempdir().unwrap();
        let (folder, disk) = (Folder::open(root.path()).unwrap(), root.path().join("old.img"));
        fs::write(&disk, "content").unwrap();
        provide(Some(&disk), StorageMode::Auto, &folder).unwrap();
        assert_eq!(fs::read(disk).unwrap(), b"content");
        assert!(provide(Some(root.path()), StorageMode::Auto, &folder).is_err());
    }
}
