//! The first byte says what the rest is. Whatever the tool accepts, the image opens.

use bulkhead_settings::{
    Edition, Exceptions, Lineage, Login, Mark, Revocations, Settings, decode_users, encode_users,
};
use bulkhead_simulator::site::{SITE, UNIX_START};
use bulkhead_site::{Findings, OffsetDateTime, check, layout};
use bulkhead_tls_handshake::certificate;
use bulkhead_trust::{Trust, fields};
use rustls_pki_types::UnixTime;
use sha2::{Digest, Sha256};

const BLOB: u8 = 0;
const USERS: u8 = 1;
const CERTIFICATE: u8 = 2;
const EDITION: u8 = 3;
const FIRST_FILE: u8 = 4;
const FILES: [&str; 8] = [
    layout::SETTINGS,
    layout::PASSWORDS,
    layout::SERVER_CERTIFICATE,
    layout::SERVER_KEY,
    layout::CA_CERTIFICATE,
    layout::CONTROL_PUBLIC_KEY,
    layout::REVOKED,
    layout::GENERATION,
];

/// The fields of a certificate of version 1, most of them empty.
const VERSION_1: &[u8] =
    b"\x30\x17\x30\x10\x02\x01\x01\x30\0\x30\x03\x0c\x01a\x30\0\x30\0\x30\0\x30\0\x03\x01\0";

pub fn seeds() -> Vec<Vec<u8>> {
    let unsummed = |blob: &[u8]| blob[..blob.len() - 32].to_vec();
    let der = |path: &str| SITE.certificate(path).to_vec();
    let manual =
        include_str!("../../../../docs/reference/configuration.md").split("```toml\n").nth(1);
    let defaults = manual.and_then(|text| text.split("```").next()).expect("the manual has them");
    let seeds = [
        (BLOB, unsummed(SITE.blob("settings"))),
        (BLOB, unsummed(include_bytes!("../../../../lib/control/settings/tests/version-3.blob"))),
        (EDITION, SITE.editions[0].clone()),
        (USERS, SITE.blob("passwords").into()),
        (USERS, b"\x02\x01\x01a\x02\x40\x02\x01\x01s\x01h".into()),
        (CERTIFICATE, der(&layout::client_certificate("meter"))),
        (CERTIFICATE, VERSION_1.into()),
        (FIRST_FILE, defaults.replace("# ", "").into()),
        (FIRST_FILE + 2, der(layout::SERVER_CERTIFICATE)),
        (FIRST_FILE + 4, der(layout::CA_CERTIFICATE)),
        (FIRST_FILE + 6, b"version 1\nname a\nserial 0F 00112233445566778899\n".into()),
        (FIRST_FILE + 7, b"version 1\n7\n".into()),
    ];
    let files = (FIRST_FILE..)
        .zip(FILES)
        .filter_map(|(kind, path)| Some((kind, SITE.files.get(path)?.clone())));
    seeds.into_iter().chain(files).map(|(kind, content)| [vec![kind], content].concat()).collect()
}

pub fn run(input: &[u8]) {
    match *input {
        [] => {}
        [BLOB, ref content @ ..] => {
            match Settings::from_blob(&[content, &Sha256::digest(content)].concat()) {
                Ok((settings, _)) => {
                    let (blob, fingerprint) = settings.to_blob().expect("they are valid");
                    assert_eq!(Settings::from_blob(&blob), Ok((settings, fingerprint)));
                }
                Err(error) => assert!(!error.to_string().is_empty()),
            }
        }
        [USERS, ref content @ ..] => {
            if let Some(users) = decode_users(content) {
                for user in &users {
                    assert_eq!(Mark(user.trace()[0]), Mark::name(Login::Both, user.name));
                }
                assert!(decode_users(&encode_users(users.clone())) == Some(users));
            }
        }
        [EDITION, ref content @ ..] => {
            if let Some(edition) = Edition::parse(content) {
                assert_eq!(Edition::parse(&edition.to_bytes()), Some(edition));
                assert_eq!(Lineage::parse(&edition.lineage.to_bytes()), Some(edition.lineage));
                assert_eq!(Edition::parse(&content[..content.len() - 1]), None);
            }
        }
        [CERTIFICATE, ref content @ ..] => {
            // Only the site's own certificates may pass, also where version 1 is allowed.
            let exceptions = Exceptions { allows_x509_v1: true, ..Exceptions::default() };
            let mut trust = Trust::new(exceptions, Revocations::default());
            trust.add_authority(&SITE.certificate(layout::CA_CERTIFICATE)).expect("it is sound");
            if trust.verify(content, &[], UnixTime::since_unix_epoch(UNIX_START)).is_ok() {
                let issued = SITE.files.keys().filter(|path| path.ends_with(".crt"));
                let mut issued = issued.map(|path| SITE.certificate(path));
                assert!(issued.any(|it| fields::subject(&it) == fields::subject(content)));
            }
            if let Ok(identity) = certificate::identity(&content.into()) {
                assert!(!identity.is_empty() && !identity.contains(char::is_control));
            }
        }
        [kind, ref content @ ..] => {
            let (mut files, findings) = (SITE.files.clone(), &mut Findings::default());
            files
                .insert(FILES[usize::from(kind - FIRST_FILE) % FILES.len()].into(), content.into());
            match check(&files, OffsetDateTime::UNIX_EPOCH + UNIX_START, findings) {
                Some(site) => {
                    assert_eq!(Settings::from_blob(&site.blob).map(|(it, _)| it), Ok(site.settings))
                }
                None => assert!(findings.iter().next().is_some(), "a refusal names its cause"),
            }
        }
    }
}
