//! The dates and the revocation of trusted authorities, and the path that a shard is told.

use std::time::Duration;

use bulkhead_settings::{CertificateId, Chain, KeyKind, Mark};
use bulkhead_trust::fields::{id, validity};
use rustls::{AlertDescription as Alert, ClientConfig, Error};

use crate::pki::{Authority, ClientOptions, Credentials, named};
use crate::rig::Rig;

const P256: KeyKind = KeyKind::EcdsaP256;
const HOUR: u64 = 3600;

fn showing(rig: &Rig, credentials: Credentials) -> ClientConfig {
    ClientOptions::new(Some(credentials)).trusting(&rig.authority)
}

fn revoking(authorities: &[&Authority], revoked: CertificateId) -> Rig {
    Rig::adjusted(P256, authorities, |settings, _| {
        settings.tls.revocations.certificates = vec![revoked]
    })
}

#[test]
fn an_authority_that_has_expired_admits_nobody_and_ends_its_tickets() {
    let mut params = named("factory");
    params.not_after = rcgen::date_time_ymd(2030, 1, 1) + Duration::from_secs(HOUR);
    let factory = Authority::with(params, P256, None);
    let mut rig = Rig::with(P256, &[&factory]);
    let config = showing(&rig, factory.issue(named("oven"), P256));
    assert!(!rig.resumes(&config, 0));
    rig.wait(HOUR - 1);
    assert!(rig.resumes(&config, 0));
    rig.wait(2);
    assert_eq!(rig.connect(&config).err(), Some(Error::AlertReceived(Alert::CertificateExpired)));
    assert_eq!(rig.counter("refused_expired_authority"), 1);
    rig.connect(&rig.device("oven")).unwrap();
}

#[test]
fn a_revoked_intermediate_admits_nobody_though_it_is_trusted_itself() {
    let root = Authority::new("maker", P256, None);
    let branch = Authority::new("branch", P256, Some(&root));
    let mut rig = revoking(&[&root, &branch], id(&branch.chain[0]).unwrap());
    let mut alone = branch.issue(named("oven"), P256);
    alone.chain.truncate(1);
    let refusal = rig.connect(&showing(&rig, alone)).err();
    assert_eq!(refusal, Some(Error::AlertReceived(Alert::CertificateRevoked)));
}

#[test]
fn a_device_that_shares_its_roots_serial_number_is_revoked_alone() {
    let first = |name| {
        let mut params = named(name);
        params.serial_number = Some(1.into());
        params
    };
    let root = Authority::with(first("maker"), P256, None);
    let stolen = root.issue(first("stolen"), P256);
    let mut rig = revoking(&[&root], id(&stolen.chain[0]).unwrap());
    assert!(rig.connect(&showing(&rig, stolen)).is_err());
    rig.connect(&showing(&rig, root.issue(named("oven"), P256))).unwrap();
}

#[test]
fn a_shard_is_told_the_verified_path_alone_also_after_a_resumption() {
    let root = Authority::new("maker", P256, None);
    let branch = Authority::new("branch", P256, Some(&root));
    let mut rig = Rig::with(P256, &[&root]);
    let mut padded = branch.issue(named("oven"), P256);
    padded.chain.insert(1, rig.authority.chain[0].clone());
    let config = showing(&rig, padded);
    let path = Chain {
        authorities: branch.chain.iter().map(|der| Mark::authority(der)).collect(),
        certificates: vec![id(&branch.chain[0]).unwrap().into()],
        ends_unix_s: branch.chain.iter().map(|der| *validity(der).unwrap().end()).min().unwrap(),
    };
    for resumed in 0..2 {
        let client = rig.connect(&config).unwrap();
        assert_eq!(rig.stream(&client).credential.as_ref().unwrap().chain, path);
        assert_eq!(rig.counter("handshakes_resumed"), resumed);
    }
}
