//! A site as it goes into an image, or to an appliance that is running.

use bulkhead_bundle::names;
use bulkhead_control::Holder;
use bulkhead_settings::{Edition, Lineage, LinkKind, MAX_EDITION_BYTES};

use crate::pki::authority::random;
use crate::{Finding, Site, layout};

impl Site {
    /// The blobs and secrets of an image, by their names in its bundle.
    pub fn entries(&self) -> Vec<(String, Vec<u8>)> {
        let mut entries = vec![
            (names::blob("settings"), self.blob.clone()),
            (names::blob("lineage"), self.lineage.to_bytes()),
            (names::secret("server-key"), self.signer_secret.clone()),
            (names::secret("answer-key"), self.answer_key.into()),
            (names::secret("passwords"), self.passwords.clone()),
        ];
        let lists = [("allowed", self.allowed.clone()), ("revoked", self.revoked.packed())];
        let lists = lists.into_iter().filter(|(_, content)| !content.is_empty());
        entries.extend(lists.map(|(name, content)| (names::blob(name), content)));
        let kib = self.settings.password_memory_kib;
        let heap = (names::blob(&names::extra_heap("login")), kib.to_le_bytes().into());
        entries.extend((kib > 0).then_some(heap));
        for kind in LinkKind::ALL {
            // Every machine has one.
            if let needed @ 2.. = self.settings.links.of_kind(kind).count() {
                entries.push((names::instances(kind.program()), vec![needed as u8]));
            }
        }
        // With these, their holders open what is sealed.
        let seal = |it: Holder| Some((names::secret(it.secret()), self.seal?.of(it).0.into()));
        entries.extend(Holder::ALL.into_iter().filter_map(seal));
        entries
    }

    /// So that only `holder` can open it, and only with `context`.
    pub fn sealed(
        &self,
        holder: Holder,
        secret: &[u8],
        context: &[u8],
    ) -> Result<Vec<u8>, Finding> {
        let remedy =
            "`openssl genpkey -algorithm ed25519` makes one, and a new image must then be booted";
        let fault = |why| Finding::error(layout::SEAL_KEY, why);
        let seal = self.seal.ok_or_else(|| fault(format!("does not exist; {remedy}")))?;
        Ok(seal.of(holder).seal(
            secret,
            context,
            random().map_err(|error| fault(error.to_string()))?,
        ))
    }

    pub fn edition(&self, generation: u64) -> Result<Vec<u8>, Finding> {
        let edition = Edition {
            lineage: Lineage { generation, ..self.lineage },
            settings: &self.blob,
            allowed: &self.allowed,
            server_keys: &self.sealed(Holder::Signer, &self.signer_secret, &[])?,
            passwords: &self.sealed(Holder::Login, &self.passwords, &[])?,
        };
        let bytes = edition.to_bytes();
        let why = format!(
            "with the passwords and the allow-list, it takes {} bytes, but only {MAX_EDITION_BYTES} can be applied; boot a new image instead",
            bytes.len()
        );
        (bytes.len() <= MAX_EDITION_BYTES)
            .then_some(bytes)
            .ok_or_else(|| Finding::error(layout::SETTINGS, why))
    }
}
