//! A template whose signature holds. Nothing else can make an image.

use anyhow::{Context, Result};
use bulkhead_audit::Report;
use bulkhead_bundle::{Architecture, BootMode, names};
use bulkhead_image::{Contents, ReleaseKey};
use bulkhead_site::Site;

/// The name under which the page offers the image.
const ISO: &str = "bulkhead.iso";

pub struct Release {
    template: Vec<u8>,
    signature: Vec<u8>,
    /// What the signer has said of it.
    pub comment: String,
}

impl Release {
    pub fn checked(template: Vec<u8>, signature: Vec<u8>, key: &str) -> Result<Self> {
        let comment = check(key, &template, &signature)?;
        Ok(Self { template, signature, comment })
    }

    pub fn check_signed_by(&self, key: &str) -> Result<()> {
        check(key, &self.template, &self.signature).map(drop)
    }

    pub fn iso(&self, site: &Site, boot_default: BootMode) -> Result<Vec<u8>> {
        let mut entries = site.entries();
        entries.push((names::TEMPLATE_SIGNATURE.into(), self.signature.clone()));
        Ok(bulkhead_image::iso(&self.template, Contents { entries: &entries, boot_default })?)
    }

    /// As a page. It is read back from the image, as the command's is.
    pub fn audit(
        &self,
        site: &Site,
        boot: BootMode,
        architecture: Architecture,
        cores: u16,
    ) -> Result<String> {
        let iso = self.iso(site, boot)?;
        let found = bulkhead_image::read(&iso)?;
        let machine = bulkhead_audit::Machine { architecture, cpus: cores, pool: 1 };
        let report = Report::of(ISO, &found.bundle, &found.loaders, machine, boot)?;
        Ok(bulkhead_audit::html(&report))
    }
}

fn check(key: &str, template: &[u8], signature: &[u8]) -> Result<String> {
    let key = ReleaseKey::in_text(key).context("that is no minisign public key")?;
    Ok(key.check(template, signature)?)
}
