//! Who gets in, and under which name.

use bulkhead_settings::KeyKind;
use rcgen::{CertificateParams, DnType, DnValue, ExtendedKeyUsagePurpose, SanType, date_time_ymd};
use rustls::{AlertDescription as Alert, Error};

use crate::pki::{Authority, ClientOptions, Credentials, KEY_KINDS, key, named};
use crate::rig::Rig;

const P256: KeyKind = KeyKind::EcdsaP256;

fn log_in(rig: &mut Rig, credentials: Option<Credentials>) -> Result<String, Error> {
    let client = rig.connect(&ClientOptions::new(credentials).trusting(&rig.authority))?;
    Ok(rig.stream(&client).identity.clone().expect("the broker is told"))
}

fn identity(edit: impl FnOnce(&mut CertificateParams)) -> Result<String, &'static str> {
    let (mut rig, mut params) = (Rig::new(), named("oven"));
    edit(&mut params);
    let credentials = rig.authority.issue(params, P256);
    log_in(&mut rig, Some(credentials)).map_err(|error| {
        assert!(matches!(error, Error::AlertReceived(_)));
        let counters = ["refused_no_identity", "refused_bad_identity"];
        counters.into_iter().find(|name| rig.counter(name) == 1).unwrap()
    })
}

fn common_name(value: impl Into<DnValue>) -> Result<String, &'static str> {
    identity(|params| params.distinguished_name.push(DnType::CommonName, value))
}

#[test]
fn every_kind_of_key_gets_in_through_intermediates_of_a_second_authority() {
    let second = Authority::new("second", KeyKind::Rsa, None);
    let mut rig = Rig::with(P256, &[&second]);
    let upper = Authority::new("upper", KeyKind::EcdsaP384, Some(&second));
    let lower = Authority::new("lower", KeyKind::Ed25519, Some(&upper));
    for kind in KEY_KINDS {
        assert_eq!(log_in(&mut rig, Some(lower.issue(named("oven"), kind))).unwrap(), "oven");
    }
}

#[test]
fn each_bad_certificate_gets_its_alert_and_its_count() {
    let mut rig = Rig::new();
    let issue = |edit: fn(&mut CertificateParams)| {
        let mut params = named("oven");
        edit(&mut params);
        Some(rig.authority.issue(params, P256))
    };
    let from = |name| Some(Authority::new(name, P256, None).issue(named("oven"), P256));
    let expired = issue(|it| it.not_after = date_time_ymd(2029, 12, 31));
    let early = issue(|it| it.not_before = date_time_ymd(2030, 1, 2));
    let server = issue(|it| it.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth]);
    let stolen = issue(|_| {}).map(|it| Credentials { key: key(P256), ..it });
    let garbage = Some(Credentials { chain: vec![vec![0x30, 1, 0].into()], key: key(P256) });
    let long = issue(|_| {}).map(|it| Credentials { chain: vec![it.chain[0].clone(); 10], ..it });
    for (credentials, alert, counter) in [
        (None, Alert::CertificateRequired, "refused_no_certificate"),
        (from("stranger"), Alert::UnknownCA, "refused_unknown_authority"),
        (from("root"), Alert::DecryptError, "refused_bad_signature"),
        (stolen, Alert::DecryptError, "refused_bad_signature"),
        (expired, Alert::CertificateExpired, "refused_expired"),
        (early, Alert::CertificateExpired, "refused_not_yet_valid"),
        (server, Alert::UnsupportedCertificate, "refused_wrong_purpose"),
        (garbage, Alert::BadCertificate, "refused_bad_certificate"),
        (long, Alert::BadCertificate, "refused_too_large"),
    ] {
        let before = rig.counter(counter);
        assert_eq!(log_in(&mut rig, credentials), Err(Error::AlertReceived(alert)), "{counter}");
        assert_eq!(rig.counter(counter), before + 1, "{counter}");
    }
    assert_eq!(rig.cores[0].record.counter("adopted"), 0);
    assert_eq!(rig.counter("handshake_bytes"), 0);
}

#[test]
fn a_common_name_is_read_in_each_string_type() {
    for (value, expected) in [
        (DnValue::Utf8String("caf\u{e9}/#".into()), "caf\u{e9}/#"),
        (DnValue::PrintableString("oven 1".try_into().unwrap()), "oven 1"),
        (DnValue::Ia5String("a@b".try_into().unwrap()), "a@b"),
        (DnValue::TeletexString("old_oven".try_into().unwrap()), "old_oven"),
        (DnValue::BmpString("\u{3a9}ven".try_into().unwrap()), "\u{3a9}ven"),
    ] {
        assert_eq!(common_name(value).as_deref(), Ok(expected));
    }
    assert_eq!(common_name("x".repeat(255)), Ok("x".repeat(255)));
}

#[test]
fn a_name_that_could_be_misread_is_refused() {
    for name in ["operator\0.example", "a\nb", "", &"x".repeat(256)] {
        assert_eq!(common_name(name), Err("refused_bad_identity"));
    }
    let second = DnType::CustomDnType(vec![2, 5, 4, 3]);
    let two = identity(|params| params.distinguished_name.push(second, "operator"));
    assert_eq!(two, Err("refused_bad_identity"));
}

#[test]
fn the_first_uri_counts_only_without_a_common_name() {
    let with = |common_name: bool, uris: &[&str]| {
        identity(|params| {
            let names = uris.iter().map(|&uri| SanType::URI(uri.try_into().unwrap()));
            params.subject_alt_names.extend(names);
            if !common_name {
                params.distinguished_name.remove(DnType::CommonName);
            }
        })
    };
    assert_eq!(with(true, &["urn:a"]).as_deref(), Ok("oven"));
    assert_eq!(with(false, &["urn:a", "urn:b"]).as_deref(), Ok("urn:a"));
    assert_eq!(with(false, &[]), Err("refused_no_identity"));
}
