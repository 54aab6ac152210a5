//! How a client of any broker knows it, and proves who it is.

use std::io::BufRead;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bulkhead_site::{Finding, layout};
use clap::{Args, ValueEnum};
use rustls::client::danger::ServerCertVerifier;
use rustls::client::{Resumption, WebPkiServerVerifier};
use rustls::crypto::CryptoProvider;
use rustls::crypto::ring::{cipher_suite, kx_group};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::{ClientConfig, RootCertStore};

use crate::folder::{Folder, outside};
use crate::operate::{SiteVerifier, der};

#[derive(Clone, Copy, ValueEnum)]
enum Cipher {
    Aes128,
    Aes256,
    Chacha20,
}

#[derive(Clone, Copy, ValueEnum)]
enum Group {
    X25519,
    P256,
    P384,
}

#[derive(Args)]
pub struct Login {
    /// Know the broker by this site, and log in with one of its certificates
    #[arg(long, global = true, conflicts_with_all = ["cafile", "plain"])]
    site: Option<PathBuf>,
    /// Which one
    #[arg(long, global = true, value_name = "NAME", default_value = layout::BACKEND)]
    identity: String,
    /// Without a site: the authorities that vouch for the broker
    #[arg(long, global = true, value_name = "FILE", conflicts_with = "plain")]
    cafile: Option<String>,
    /// The clients' certificate, if it is none of the site's
    #[arg(long, global = true, value_name = "FILE", requires = "key", conflicts_with = "plain")]
    cert: Option<PathBuf>,
    /// Its key
    #[arg(long, global = true, value_name = "FILE", requires = "cert")]
    key: Option<PathBuf>,
    /// Use no TLS
    #[arg(long, global = true)]
    plain: bool,
    /// Log in as this user, with the password on standard input
    #[arg(long, global = true, value_name = "NAME")]
    user: Option<String>,
    /// The one cipher of TLS 1.3 that is offered
    #[arg(long, global = true, value_enum, default_value_t = Cipher::Aes128)]
    cipher: Cipher,
    /// The one key exchange that is offered
    #[arg(long, global = true, value_enum, default_value_t = Group::X25519)]
    group: Group,
}

impl Login {
    pub fn password(&self) -> Result<Option<(String, Vec<u8>)>> {
        let Some(user) = self.user.clone() else { return Ok(None) };
        let line = std::io::stdin().lock().lines().next().transpose()?;
        let password =
            line.context("--user takes the password from standard input, which is empty")?;
        let is_short = user.len().max(password.len()) <= u16::MAX.into();
        ensure!(is_short, "a user name or a password has at most 65,535 bytes");
        Ok(Some((user, password.into())))
    }

    pub fn tls(&self) -> Result<Option<ClientConfig>> {
        if self.plain {
            return Ok(None);
        }
        let provider = Arc::new(self.provider());
        let folder = Folder::open(self.site.as_deref().unwrap_or(Path::new(".")))?;
        let located = |fault: Finding| folder.locate(&fault);
        let given = match (&self.cert, &self.key) {
            (Some(certificate), Some(key)) => Some((outside(certificate)?, outside(key)?)),
            _ => None,
        };
        let (verifier, own): (Arc<dyn ServerCertVerifier>, _) = if self.site.is_some() {
            let login = bulkhead_site::operator_login(&folder).map_err(located)?;
            let own =
                (layout::client_certificate(&self.identity), layout::client_key(&self.identity));
            (
                Arc::new(SiteVerifier::new(&login, provider.signature_verification_algorithms)),
                given.or(Some(own)),
            )
        } else {
            let cafile = self.cafile.as_ref().context("give --site, --cafile or --plain")?;
            let mut roots = RootCertStore::empty();
            let authorities = bulkhead_site::certificates(&folder, cafile).map_err(located)?;
            roots.add_parsable_certificates(authorities.iter().map(der));
            let builder =
                WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone());
            (builder.build()?, given)
        };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(verifier);
        let mut settings = match own {
            None => builder.with_no_client_auth(),
            Some((certificate, key)) => {
                let (chain, key) =
                    bulkhead_site::credentials(&folder, &certificate, &key).map_err(located)?;
                let (chain, key) = (chain.iter().map(der).collect(), PrivatePkcs8KeyDer::from(key));
                let settings = builder.with_client_auth_cert(chain, key.into());
                settings.with_context(|| format!("cannot log in with {certificate}"))?
            }
        };
        settings.resumption = Resumption::disabled();
        Ok(Some(settings))
    }

    fn provider(&self) -> CryptoProvider {
        let suite = match self.cipher {
            Cipher::Aes128 => cipher_suite::TLS13_AES_128_GCM_SHA256,
            Cipher::Aes256 => cipher_suite::TLS13_AES_256_GCM_SHA384,
            Cipher::Chacha20 => cipher_suite::TLS13_CHACHA20_POLY1305_SHA256,
        };
        let group = match self.group {
            Group::X25519 => kx_group::X25519,
            Group::P256 => kx_group::SECP256R1,
            Group::P384 => kx_group::SECP384R1,
        };
        #[allow(deprecated, reason = "ring is the provider that the project builds")]
        let all = rustls::crypto::ring::default_provider();
        CryptoProvider { cipher_suites: vec![suite], kx_groups: vec![group], ..all }
    }
}
