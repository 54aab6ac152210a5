//! What is in force: an edition of the settings, and the revocations. A change is on the disk before
//! anybody is told of it.

use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;

use bulkhead_control::{Answer, Reason, Upload, digest};
use bulkhead_disk_client::{Blocks, Volume, mirrored};
use bulkhead_ipc::Kept;
use bulkhead_ipc::services::Headline;
use bulkhead_ipc::services::settings::{Attachment, Stamp};
use bulkhead_settings::{
    Edition, Fingerprint, Lineage, LinkInstance, Login, MARK_BYTES, MAX_MARKS, Mark,
    STORED_LIST_HEAD_BYTES, Settings,
};

use crate::memory::{Index, Memory};

/// The image's blobs.
#[derive(Clone, Copy)]
pub struct Image {
    pub settings: &'static [u8],
    pub lineage: &'static [u8],
    pub allowed: &'static [u8],
    pub revoked: &'static [u8],
    /// It came by `bulkhead upgrade`, which has brought the disk's revocations up to date.
    pub is_upgrade: bool,
}

impl Image {
    fn edition(self) -> Edition<'static> {
        let (settings, allowed) = (self.settings, self.allowed);
        let lineage = Lineage::parse(self.lineage).unwrap_or_default();
        Edition { lineage, settings, allowed, server_keys: &[], passwords: &[] }
    }
}

/// What follows from an edition.
struct Reading {
    settings: Settings,
    fingerprint: Fingerprint,
    /// Packed marks.
    listed: Vec<u8>,
    authorities: Vec<u8>,
}

impl Reading {
    fn of(edition: &Edition<'_>, booted: Option<&[u8]>) -> Result<Self, String> {
        let open = |blob| Settings::from_blob(blob).map_err(|error| error.to_string());
        let (mut settings, fingerprint) = open(edition.settings)?;
        if !Mark::is_packed(edition.allowed) {
            return Err("the allow-list is damaged".into());
        }
        if let Some(booted) = booted {
            settings = settings.on_top_of(&open(booted)?.0);
        }
        Ok(Self {
            listed: settings.tls.listed_marks(),
            authorities: settings.tls.authority_marks(),
            settings,
            fingerprint,
        })
    }
}

pub struct RunningConfig {
    image: Image,
    memory: Memory,
    reading: Reading,
    is_loaded: bool,
    /// So much of the upload is the marks of those who are to leave no will.
    muted_bytes: usize,
}

fn failed(cause: impl ToString) -> Answer {
    Answer::Failed(cause.to_string())
}

/// The RAM disk has none of `config`'s volumes.
fn durable<D: Blocks>(disk: Option<&mut D>) -> Option<&mut D> {
    disk.filter(|disk| disk.blocks(Volume::Revocations) > 0)
}

fn marks_of(list: &[u8]) -> &[u8] {
    list.get(STORED_LIST_HEAD_BYTES..).unwrap_or_default()
}

/// Gives the list's length, unless there are too many marks.
fn fill(list: &mut [u8], head: &[u8], marks: impl Iterator<Item = Mark>) -> Option<usize> {
    let (start, room) = list.split_at_mut(STORED_LIST_HEAD_BYTES);
    start.copy_from_slice(head);
    let (mut places, mut bytes) = (room.as_chunks_mut().0.iter_mut(), STORED_LIST_HEAD_BYTES);
    for mark in marks {
        *places.next()? = mark.0;
        bytes += MARK_BYTES;
    }
    Some(bytes)
}

impl RunningConfig {
    /// After a restart it is loaded already. `boot` is random.
    pub fn new(image: Image, kept: Kept, boot: [u8; 16]) -> Result<Self, String> {
        let reading = Reading::of(&image.edition(), None)?;
        if !Mark::is_packed(image.revoked) {
            return Err("the revocations are damaged".into());
        }
        let (mut memory, has_index) = Memory::open(kept).ok_or("the kept memory is too small")?;
        let list = memory.list();
        let is_sound = list.len() >= STORED_LIST_HEAD_BYTES && Mark::is_packed(marks_of(list));
        let edition = Edition::parse(memory.edition()).filter(|_| has_index && is_sound);
        let kept = edition.and_then(|it| Reading::of(&it, Some(memory.booted())).ok());
        if kept.is_none() {
            memory.index = Index { boot, ..Index::default() };
        }
        let is_loaded = kept.is_some();
        let running =
            Self { image, memory, reading: kept.unwrap_or(reading), is_loaded, muted_bytes: 0 };
        if is_loaded {
            running.announce();
        }
        Ok(running)
    }

    fn announce(&self) {
        let (fingerprint, target) = (self.reading.fingerprint, Headline::Settings.target());
        log::info!(target: target, "settings fingerprint {fingerprint}");
    }

    /// Of the image's settings and the disk's, the higher generation wins, and the image's among
    /// equals. The image's revocations are added to the disk's, once.
    pub fn load<D: Blocks>(&mut self, disk: Option<&mut D>) -> Result<(), mirrored::Error> {
        let (mut disk, mut index) = (durable(disk), self.memory.index);
        index.list = index.list.next(self.load_revocations(disk.as_deref_mut())?);

        let room = self.memory.upload_room();
        let mut bytes = disk.map_or(Ok(0), |disk| mirrored::read(disk, Volume::Settings, room))?;
        let own = self.image.edition();
        let stored = Edition::parse(&room[..bytes]);
        if bytes > 0 && stored.is_none() {
            return Err(mirrored::Error::Newer);
        }
        match stored.filter(|it| it.lineage.generation > own.lineage.generation) {
            Some(stored) if stored.lineage.site == own.lineage.site => {
                let mut reading = Reading::of(&stored, None).map_err(|_| mirrored::Error::Newer)?;
                // It was needed to find the disk.
                reading.settings.storage = self.reading.settings.storage;
                // The loader has set aside what the image asks for.
                reading.settings.password_memory_kib = self.reading.settings.password_memory_kib;
                log::info!(
                    "using the disk's settings, of generation {}",
                    stored.lineage.generation
                );
                self.reading = reading;
            }
            newer => {
                if newer.is_some() {
                    log::warn!("the disk's settings are another site's, and are not used");
                }
                let encoded = own.to_bytes();
                bytes = encoded.len();
                room[..bytes].copy_from_slice(&encoded);
            }
        }
        let (booted, _) = self.reading.settings.to_blob().map_err(|_| mirrored::Error::Damaged)?;
        self.memory.booted_room()[..booted.len()].copy_from_slice(&booted);
        (index.edition, index.booted_bytes) = (index.edition.next(bytes), booted.len() as u32);
        self.memory.commit(index);
        self.is_loaded = true;
        self.announce();
        Ok(())
    }

    /// Fills the place of the next list, and gives its length.
    fn load_revocations(
        &mut self,
        mut disk: Option<&mut impl Blocks>,
    ) -> Result<usize, mirrored::Error> {
        let room = self.memory.upload_room();
        let bytes =
            disk.as_mut().map_or(Ok(0), |it| mirrored::read(it, Volume::Revocations, room))?;
        let (upload, _, next) = self.memory.for_next_list();
        let stored = &upload[..bytes];
        // The system before must find its own list taken over, if this one is not kept.
        let kept_head = stored.first_chunk().copied().filter(|_| self.image.is_upgrade);
        let head = kept_head.unwrap_or_else(|| digest(self.image.revoked));
        let added = if stored.starts_with(&head) { &[] } else { self.image.revoked };
        Mark::is_packed(marks_of(stored)).then_some(()).ok_or(mirrored::Error::Damaged)?;
        let length = fill(next, &head, Mark::union(marks_of(stored), added));
        let length = length.ok_or(mirrored::Error::Damaged)?;
        if let Some(disk) = disk.filter(|_| !added.is_empty()) {
            mirrored::write(disk, Volume::Revocations, &next[..length])?;
        }
        Ok(length)
    }

    pub fn is_loaded(&self) -> bool {
        self.is_loaded
    }

    /// Until it is loaded, these are the image's.
    pub fn settings(&self) -> &Settings {
        &self.reading.settings
    }

    pub fn fingerprint(&self) -> Fingerprint {
        self.reading.fingerprint
    }

    pub fn edition(&self) -> Edition<'_> {
        Edition::parse(self.memory.edition()).unwrap_or_else(|| self.image.edition())
    }

    pub fn booted(&self) -> &[u8] {
        self.memory.booted()
    }

    pub fn boot(&self) -> [u8; 16] {
        self.memory.index.boot
    }

    pub fn revoked(&self) -> &[u8] {
        marks_of(self.memory.list())
    }

    pub fn revocations(&self) -> u32 {
        (self.revoked().len() / MARK_BYTES) as u32
    }

    /// An instance that must be restarted before anybody gets the settings in force.
    pub fn next_reassigned(&self) -> Option<LinkInstance> {
        self.memory.index.reassigned.first()
    }

    pub fn note_restarted(&mut self, instance: LinkInstance) {
        let mut index = self.memory.index;
        index.reassigned.remove(instance);
        self.memory.commit(index);
    }

    /// That of what the program is due, if anything is known yet.
    pub fn stamp_for(&self, program: &str) -> Option<Stamp> {
        let stamp = self.memory.index.stamp;
        match (program, self.is_loaded) {
            // It finds the disk.
            ("volumes", false) => Some(Stamp { settings: u32::MAX, revocations: 0 }),
            (_, false) => None,
            ("broker", true) => Some(stamp),
            (_, true) => Some(Stamp { revocations: 0, ..stamp }),
        }
    }

    pub fn attachments_for(&self, program: &str) -> Vec<(Attachment, &[u8])> {
        let edition = self.edition();
        let mut all = match program {
            "signer" => Vec::from([(Attachment::Sealed, edition.server_keys)]),
            "login" => Vec::from([(Attachment::Sealed, edition.passwords)]),
            "broker" => Vec::from([
                (Attachment::Revoked, self.revoked()),
                (Attachment::Listed, &self.reading.listed),
                (Attachment::Authorities, &self.reading.authorities),
                (Attachment::Allowed, edition.allowed),
                (Attachment::Muted, &self.memory.upload()[..self.muted_bytes]),
            ]),
            _ => Vec::new(),
        };
        all.retain(|(_, bytes)| !bytes.is_empty());
        all
    }

    pub fn upload(&mut self, at: u32, bytes: &[u8]) -> Result<(), Answer> {
        self.muted_bytes = 0;
        let room = self.memory.upload_room().get_mut(at as usize..);
        let room = room.and_then(|it| it.get_mut(..bytes.len()));
        room.ok_or_else(|| failed("the upload is too large"))?.copy_from_slice(bytes);
        Ok(())
    }

    fn uploaded(&self, upload: Upload) -> Result<&[u8], Answer> {
        let bytes = self.memory.upload().get(..upload.bytes as usize);
        bytes.filter(|it| digest(it) == upload.digest).ok_or(Answer::Refused(Reason::Overwritten))
    }

    /// A repeat changes nothing.
    pub fn apply<D: Blocks>(&mut self, upload: Upload, disk: Option<&mut D>) -> Result<(), Answer> {
        if digest(self.memory.edition()) == upload.digest {
            return Ok(());
        }
        let (bytes, present) = (self.uploaded(upload)?, self.edition().lineage);
        let edition = Edition::parse(bytes).ok_or(Answer::Refused(Reason::NotUnderstood))?;
        let Lineage { generation, site, .. } = edition.lineage;
        if generation <= present.generation {
            return Err(Answer::Refused(Reason::StaleSettings));
        }
        if site != present.site || edition.server_keys.is_empty() {
            return Err(failed("its image was made with another seal.key or answer.key"));
        }
        let reading = Reading::of(&edition, Some(self.booted())).map_err(failed)?;
        if let Some(disk) = durable(disk) {
            // The system before would find settings that it may be unable to read, and not serve.
            if disk.is_on_trial() {
                return Err(failed(
                    "it is on trial after an upgrade that was not confirmed; \
                     `bulkhead reboot --wait` goes back to the old system",
                ));
            }
            mirrored::write(disk, Volume::Settings, bytes).map_err(failed)?;
        }
        let mut index = self.memory.index;
        index.edition = index.edition.next(bytes.len());
        // A listener that later settings drop goes on with these rules, and not with those of the boot.
        if let Ok((live, _)) = reading.settings.to_blob() {
            self.memory.booted_room()[..live.len()].copy_from_slice(&live);
            index.booted_bytes = live.len() as u32;
        }
        index.reassigned.add_changes(self.settings(), &reading.settings);
        index.stamp.settings = index.stamp.settings.wrapping_add(1);
        self.memory.commit(index);
        (self.reading, self.muted_bytes) = (reading, 0);
        log::info!("an operator has applied the settings of generation {generation}");
        self.announce();
        Ok(())
    }

    pub fn revoke<D: Blocks>(
        &mut self,
        marks: Upload,
        drops_wills: bool,
        disk: Option<&mut D>,
    ) -> Result<(), Answer> {
        let (added, broker) = (self.uploaded(marks)?, &self.settings().broker);
        let is_revoked = |name: &String| {
            let mark = Mark::name(Login::Certificate, name);
            mark.is_in(added) || mark.is_in(self.revoked())
        };
        if broker.roles[usize::from(broker.operator_role)].members.iter().all(is_revoked) {
            return Err(failed("that would revoke the last operator"));
        }
        self.change_list(marks, true, disk)?;
        self.muted_bytes = if drops_wills { marks.bytes as usize } else { 0 };
        Ok(())
    }

    pub fn readmit<D: Blocks>(
        &mut self,
        marks: Upload,
        disk: Option<&mut D>,
    ) -> Result<(), Answer> {
        self.uploaded(marks)?;
        self.change_list(marks, false, disk)
    }

    fn change_list<D: Blocks>(
        &mut self,
        marks: Upload,
        adds: bool,
        disk: Option<&mut D>,
    ) -> Result<(), Answer> {
        let (upload, present, next) = self.memory.for_next_list();
        let (given, (head, old)) =
            (&upload[..marks.bytes as usize], present.split_at(STORED_LIST_HEAD_BYTES));
        Mark::is_packed(given).then_some(()).ok_or(Answer::Refused(Reason::NotUnderstood))?;
        let length = match adds {
            true => fill(next, head, Mark::union(old, given)),
            false => fill(next, head, Mark::unpack(old).filter(|mark| !mark.is_in(given))),
        };
        let length =
            length.ok_or_else(|| failed(format!("it keeps at most {MAX_MARKS} revocations")))?;
        if length == present.len() {
            return Ok(());
        }
        if let Some(disk) = durable(disk) {
            mirrored::write(disk, Volume::Revocations, &next[..length]).map_err(failed)?;
        }
        let mut index = self.memory.index;
        index.list = index.list.next(length);
        index.stamp.revocations = index.stamp.revocations.wrapping_add(1);
        self.memory.commit(index);
        log::info!(
            "an operator has changed the revocations, which now number {}",
            self.revocations()
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use alloc::boxed::Box;
    use alloc::vec;

    use bulkhead_disk_client::model::ModelDisk;

    use super::*;
    use crate::KEPT_BYTES;

    #[test]
    fn no_settings_are_applied_that_the_system_before_an_upgrade_might_have_to_read() {
        let settings = include_bytes!("../../../lib/control/settings/tests/version-4.blob");
        let image = Image { settings, lineage: &[], allowed: &[], revoked: &[], is_upgrade: true };
        let mut disk = ModelDisk::new(&[(Volume::Settings, 1024), (Volume::Revocations, 512)]);
        disk.set_on_trial(true);
        let mut running =
            RunningConfig::new(image, Box::new(vec![0; KEPT_BYTES]), [1; 16]).unwrap();
        running.load(Some(&mut disk)).unwrap();

        let lineage = Lineage { generation: 1, ..Lineage::default() };
        let bytes = Edition { lineage, server_keys: b"sealed", ..image.edition() }.to_bytes();
        let upload = Upload { bytes: bytes.len() as u32, digest: digest(&bytes) };
        running.upload(0, &bytes).unwrap();
        let written = disk.counts().writes;
        assert!(running.apply(upload, Some(&mut disk)).is_err());
        assert_eq!(disk.counts().writes, written);

        disk.set_on_trial(false);
        assert!(running.apply(upload, Some(&mut disk)).is_ok());
    }
}
