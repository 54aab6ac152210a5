//! Certificates as the `openssl` command makes them: of version 1, self-signed, or with P-521.

use bulkhead_settings::{
    Authorities, CertificateHash, Exceptions, KeyKind, Mark, Revocations, TlsSettings,
};
use bulkhead_trust::{Fault, Trust, fields, possible_issuers};
use der::asn1::AnyRef;
use der::{Decode, Encode, Tag};
use rustls::pki_types::UnixTime;

use crate::peers::{Folder, P256};
use crate::pki::{Authority, named};
use crate::rig::Rig;

const VERSIONS: [&str; 2] = ["-tls1_2", "-tls1_3"];
const YEAR_SECONDS: u64 = 366 * 86_400;

fn trusting(folder: &Folder, authorities: &[&str], adjust: impl FnOnce(&mut TlsSettings)) -> Rig {
    Rig::adjusted(KeyKind::EcdsaP256, &[], |settings, _| {
        settings.tls.client_authorities.extend(authorities.iter().map(|it| folder.der(it)));
        settings.tls.allows_tls_1_2 = true;
        adjust(&mut settings.tls);
    })
}

fn listing(folder: &Folder, names: &[&str]) -> Exceptions {
    let mut hashes = Vec::from_iter(names.iter().map(|it| CertificateHash::of(&folder.der(it))));
    hashes.sort_unstable();
    Exceptions { allows_x509_v1: true, self_signed_clients: hashes }
}

#[track_caller]
fn assert_refused(folder: &Folder, rig: &mut Rig, name: &str, options: &str, words: &str) {
    assert_eq!(folder.s_client(rig, name, options).identity, None);
    assert!(rig.why().contains(words), "{}", rig.why());
}

#[test]
fn a_device_of_version_1_gets_in_once_the_site_allows_it() {
    let folder = Folder::new();
    folder.issue_version_1("ca", "ca");
    let as_authority = "-config /dev/null -addext basicConstraints=CA:TRUE";
    folder.certify("line", P256, &format!("-CA ca.crt -CAkey ca.key {as_authority}"));
    folder.issue_version_1("pump", "ca");
    folder.issue_version_1("valve", "line");
    let mut strict = trusting(&folder, &["ca"], |_| {});
    assert_refused(&folder, &mut strict, "pump", "", "tls.allow_x509_v1 = true");

    let mut rig = trusting(&folder, &["ca"], |tls| tls.exceptions.allows_x509_v1 = true);
    for version in VERSIONS {
        let with_root = format!("{version} -cert_chain ca.crt");
        folder.s_client(&mut rig, "pump", &with_root).assert_in_as("pump");
        let with_line = format!("{version} -cert_chain line.crt");
        folder.s_client(&mut rig, "valve", &with_line).assert_in_as("valve");
    }
}

#[test]
fn a_device_of_version_1_issues_nothing() {
    let folder = Folder::new();
    folder.certify("ca", P256, "");
    folder.issue_version_1("pump", "ca");
    folder.issue_version_1("backend", "pump");
    folder.issue("operator", P256, "pump", "-config /dev/null");
    let mut rig = trusting(&folder, &["ca"], |tls| tls.exceptions.allows_x509_v1 = true);
    for name in ["backend", "operator"] {
        assert_refused(&folder, &mut rig, name, "-cert_chain pump.crt", "unknown authority");
    }
}

/// The certificate with other content in the part that is signed, and with its old signature.
fn edited(certificate: &[u8], edit: impl FnOnce(&[u8]) -> Vec<u8>) -> Vec<u8> {
    let sequence = |content: &[u8]| AnyRef::new(Tag::Sequence, content).unwrap().to_der().unwrap();
    let content = AnyRef::from_der(certificate).unwrap().value();
    let signed = AnyRef::decode(&mut der::SliceReader::new(content).unwrap()).unwrap();
    let signature = &content[signed.to_der().unwrap().len()..];
    sequence(&[&sequence(&edit(signed.value())), signature].concat())
}

#[test]
fn a_certificate_of_version_1_is_held_to_every_rule() {
    let folder = Folder::new();
    folder.certify("ca", P256, "");
    folder.issue_version_1("pump", "ca");
    folder.issue("modern", P256, "ca", "");
    let (pump, modern) = (folder.der("pump"), folder.der("modern"));
    let (start, end) = fields::validity(&pump).unwrap().into_inner();
    let judge = |certificate: &[u8], now_unix_s, revoked| {
        let revocations = Revocations { certificates: Vec::from_iter(revoked), due_unix_s: None };
        let mut trust = Trust::new(listing(&folder, &[]), revocations);
        trust.add_authority(&folder.der("ca")).unwrap();
        let now = UnixTime::since_unix_epoch(std::time::Duration::from_secs(now_unix_s));
        trust.verify(certificate, &[], now).err()
    };
    let now = start + YEAR_SECONDS;
    assert_eq!(judge(&pump, now, None), None);
    assert_eq!(judge(&pump, start - 1, None), Some(Fault::NotYetValid));
    assert_eq!(judge(&pump, end + 1, None), Some(Fault::Expired));
    assert_eq!(judge(&pump, now, fields::id(&pump)), Some(Fault::Revoked));

    let mut renamed = pump.clone();
    renamed[pump.windows(4).position(|it| it == b"pump").unwrap()] = b'd';
    assert_eq!(judge(&renamed, now, None), Some(Fault::BadSignature));
    let with_version = edited(&pump, |fields| [&[0xa0, 3, 2, 1, 2], fields].concat());
    assert_eq!(judge(&with_version, now, None), Some(Fault::BadSignature));
    let with_extensions = edited(&modern, |fields| fields[5..].to_vec());
    assert_eq!(judge(&with_extensions, now, None), Some(Fault::OtherVersion));
}

#[test]
fn a_self_signed_device_gets_in_once_it_is_listed() {
    let folder = Folder::new();
    folder.certify("pump", "rsa:2048", "");
    folder.issue_version_1("valve", "valve");
    let mut strict = trusting(&folder, &[], |_| {});
    let mut rig =
        trusting(&folder, &[], |tls| tls.exceptions = listing(&folder, &["pump", "valve"]));
    for (name, version) in ["pump", "valve"].into_iter().zip(VERSIONS) {
        assert_refused(&folder, &mut strict, name, version, "tls.self_signed_clients");
        let visit = folder.s_client(&mut rig, name, version);
        visit.assert_in_as(name);
        visit.assert_said("No client certificate CA names sent");
    }
    folder.certify("pump", P256, "");
    assert_refused(&folder, &mut rig, "pump", "", "tls.self_signed_clients");
}

#[test]
fn a_listed_device_issues_nothing_and_has_no_role_that_names_authorities() {
    let folder = Folder::new();
    folder.certify("backend", P256, "");
    folder.issue("operator", P256, "backend", "");
    let mut rig = trusting(&folder, &[], |tls| tls.exceptions = listing(&folder, &["backend"]));
    for options in ["", "-cert_chain backend.crt"] {
        assert_refused(&folder, &mut rig, "operator", options, "unknown authority");
    }
    let chain = folder.s_client(&mut rig, "backend", "").credential.unwrap().chain;
    let own = Mark::authority(&folder.der("backend"));
    assert!(!Authorities::Under(vec![own]).vouch_for(&chain));
    assert!(chain.marks().any(|mark| mark == own), "`revoke --cert` would miss it");
}

#[test]
fn a_listed_device_needs_its_key_and_is_held_to_its_dates_and_to_revocations() {
    let folder = Folder::new();
    folder.certify("pump", P256, "");
    let (pump, exceptions) = (folder.der("pump"), listing(&folder, &["pump"]));
    let mut rig = trusting(&folder, &[], |tls| tls.exceptions = exceptions.clone());
    for version in [&rustls::version::TLS12, &rustls::version::TLS13] {
        let mut thief = rig.options("thief");
        thief.credentials.as_mut().unwrap().chain = vec![pump.clone().into()];
        thief.version = version;
        assert!(rig.connect(&thief.trusting(&rig.authority)).is_err());
    }
    assert_eq!(rig.counter("refused_bad_signature"), 2);
    rig.wait(101 * YEAR_SECONDS);
    assert_refused(&folder, &mut rig, "pump", "", "has expired");

    let mut rig = trusting(&folder, &[], |tls| {
        (tls.exceptions, tls.revocations.certificates) =
            (exceptions, Vec::from_iter(fields::id(&pump)));
    });
    assert_refused(&folder, &mut rig, "pump", "", "revoked");
}

#[test]
fn p_521_and_sha_512_serve_for_authorities_and_for_devices() {
    let folder = Folder::new();
    let key = |curve: &str| format!("ec -pkeyopt ec_paramgen_curve:{curve}");
    let curves = ["P-256", "P-384", "P-521"];
    curves.iter().for_each(|curve| folder.certify(curve, &key(curve), ""));
    let mut rig = trusting(&folder, &curves, |_| {});
    for (authority, digest, device, options) in [
        ("P-256", "sha512", "P-256", "-tls1_2 -client_sigalgs ECDSA+SHA512"),
        ("P-384", "sha512", "P-384", "-tls1_2 -client_sigalgs ECDSA+SHA512"),
        ("P-521", "sha256", "P-521", "-tls1_2 -client_sigalgs ECDSA+SHA256"),
        ("P-521", "sha384", "P-521", "-tls1_2 -client_sigalgs ECDSA+SHA512"),
        ("P-521", "sha512", "P-521", "-tls1_3"),
    ] {
        folder.issue("pump", &key(device), authority, &format!("-{digest}"));
        folder.s_client(&mut rig, "pump", options).assert_in_as("pump");
    }
    let mut forged = folder.der("pump");
    let at = forged.windows(4).position(|it| it == b"pump").unwrap();
    forged[at] = b'd';
    folder.write("pump.crt", &forged);
    assert_refused(&folder, &mut rig, "pump", "", "badly signed");
}

#[test]
fn one_chain_can_have_only_so_many_slow_signatures_checked() {
    let folder = Folder::new();
    folder.certify("ca", P256, "");
    let rival = folder.der("ca");
    folder.certify("ca", P256, "");
    folder.issue("pump", P256, "ca", "-sha512");
    let (authority, pump) = (folder.der("ca"), folder.der("pump"));
    let is_trusted_after = |rivals| {
        let mut trust = Trust::new(Exceptions::default(), Revocations::default());
        let all = std::iter::repeat_n(&rival, rivals).chain([&authority]);
        all.for_each(|it| trust.add_authority(it).unwrap());
        trust.verify(&pump, &[], UnixTime::now()).is_ok()
    };
    assert_eq!([11, 12].map(is_trusted_after), [true, false]);
}

/// Any of them could have issued any other, and no signature tells before a path reaches an anchor.
#[test]
fn a_strangers_intermediates_of_one_name_make_few_paths() {
    let mut authority = Authority::new("line", KeyKind::Ed25519, None);
    let mut trust = Trust::new(Exceptions::default(), Revocations::default());
    trust.add_authority(&authority.chain[0]).unwrap();
    let mut verdicts = Vec::new();
    for _ in 0..8 {
        authority = Authority::new("line", KeyKind::Ed25519, Some(&authority));
        let chain = authority.issue(named("pump"), KeyKind::Ed25519).chain;
        assert!(possible_issuers(&chain[1..]).len() <= 3);
        verdicts.push(trust.verify(&chain[0], &chain[1..], UnixTime::now()).is_ok());
    }
    assert_eq!(verdicts, [true, true, true, false, false, false, false, false]);
}
