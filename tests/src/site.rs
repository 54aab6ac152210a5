//! A site in a temporary folder.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use tempfile::TempDir;

use crate::{bulkhead, succeed};

pub struct Site {
    folder: TempDir,
    pub path: PathBuf,
}

impl Site {
    /// A new site, with these settings as [`Self::configure`] writes them.
    pub fn new(settings: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("site");
        succeed(Command::new(bulkhead()).arg("init").arg(&path));
        let site = Self { folder, path };
        site.configure(settings);
        site
    }

    /// Replaces `bulkhead.toml`. Unless the settings mention `storage`, a guest needs no disk.
    pub fn configure(&self, settings: &str) {
        let storage =
            if settings.contains("storage") { "" } else { "\n[storage]\nmode = 'auto'\n" };
        fs::write(self.path.join("bulkhead.toml"), format!("{settings}{storage}")).unwrap();
    }

    /// A place for files that go when the site does.
    pub fn scratch(&self) -> &Path {
        self.folder.path()
    }

    /// A sparse file among those.
    pub fn blank_disk(&self, name: &str, mib: u64) -> PathBuf {
        let path = self.scratch().join(name);
        fs::File::create(&path).unwrap().set_len(mib << 20).unwrap();
        path
    }

    /// `bulkhead ARGUMENTS --site SITE`
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(bulkhead());
        command.args(arguments).arg("--site").arg(&self.path);
        command
    }

    pub fn image(&self) -> PathBuf {
        self.image_with("image.iso", &[])
    }

    pub fn image_with(&self, name: &str, options: &[&str]) -> PathBuf {
        let image = self.scratch().join(name);
        succeed(self.command(&["image"]).args(options).arg("--output").arg(&image));
        image
    }

    /// The certificate and the key of `identity`, which are issued if need be.
    pub fn credentials(&self, identity: &str) -> (PathBuf, PathBuf) {
        let file = |ending| self.path.join(format!("clients/{identity}.{ending}"));
        if !file("crt").exists() {
            succeed(&mut self.command(&["cert", "issue", identity]));
        }
        (file("crt"), file("key"))
    }

    pub fn tls(&self, identity: &str) -> Arc<ClientConfig> {
        let (certificate, key) = self.credentials(identity);
        self.tls_with(&fs::read(certificate).unwrap(), &fs::read(key).unwrap())
    }

    /// For a certificate and a key in PEM.
    pub fn tls_with(&self, certificate: &[u8], key: &[u8]) -> Arc<ClientConfig> {
        let mut authorities = RootCertStore::empty();
        let all = CertificateDer::pem_file_iter(self.path.join("ca.crt")).unwrap();
        authorities.add_parsable_certificates(all.map(Result::unwrap));
        let chain = vec![CertificateDer::from_pem_slice(certificate).unwrap()];
        #[allow(deprecated, reason = "ring is the provider that the project builds")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(authorities)
            .with_client_auth_cert(chain, PrivateKeyDer::from_pem_slice(key).unwrap());
        Arc::new(config.unwrap())
    }
}
