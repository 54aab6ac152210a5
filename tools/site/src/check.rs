//! Reads a whole site, and either lists its faults or gives what an image needs.

use std::net::IpAddr;

use bulkhead_control::{SealKey, SigningKey};
use bulkhead_settings::{
    ControlKey, Exceptions, Fingerprint, KeyKind, Lineage, Revocations, Services, Settings,
    TlsSettings, Validity,
};
use time::OffsetDateTime;

use crate::admission::Trusted;
use crate::certificate_files::{read_certificates, read_optional};
use crate::config::{Config, NamedFile, ServerFiles};
use crate::operator_access::OperatorAccess;
use crate::passwords::Passwords;
use crate::pki::{self, Certificate, PrivateKey, PublicKey, revocation, trust};
use crate::{
    Files, Finding, Findings, Revoked, allow_list, files, hex, layout, links, passwords,
    role_authorities, self_signed, signing, state_file,
};

/// A site without a fault. It has no `Debug`, because it holds a secret.
pub struct Site {
    pub settings: Settings,
    pub blob: Vec<u8>,
    pub fingerprint: Fingerprint,
    /// In PKCS#8 DER, one after another.
    pub server_key: Vec<u8>,
    /// Those keys, and then the secrets of the links.
    pub(crate) signer_secret: Vec<u8>,
    /// The secret of that name.
    pub passwords: Vec<u8>,
    /// The seed of an Ed25519 key.
    pub answer_key: [u8; 32],
    /// The first in the chain of the server that the operator meets.
    pub server_certificate: Certificate,
    /// A file that clients can verify the server with, unless its authority is a public one.
    pub server_authority_file: Option<String>,
    pub lineage: Lineage,
    /// Without it, nothing can be applied to an image of this site.
    pub seal: Option<SealKey>,
    /// The packed marks of `auth.allow_list`.
    pub allowed: Vec<u8>,
    pub revoked: Revoked,
    /// Why the login that commands use would not be an operator's.
    pub own_login_fault: Option<Finding>,
}

impl Site {
    /// Whether no client on another machine would accept the server's certificate.
    pub fn names_only_this_host(&self) -> bool {
        let is_local = |host: &String| match host.parse::<IpAddr>() {
            Ok(address) => address.is_loopback(),
            Err(_) => host == "localhost" || host.ends_with(".localhost"),
        };
        let hosts = self.server_certificate.hosts();
        !hosts.is_empty() && hosts.iter().all(is_local)
    }
}

/// Gives the site if no finding is an error. It reads neither `ca.key` nor `control.key`.
pub fn check(files: &dyn Files, now: OffsetDateTime, findings: &mut Findings) -> Option<Site> {
    let mut config = Config::read(files, findings)?;
    let servers = config.tls.servers.iter().map(|named| read_server(files, named, now, findings));
    let servers: Vec<_> = servers.collect();
    let Passwords { secret: passwords, memory_kib: password_memory_kib } =
        passwords::read(files, config.password_file.as_ref(), findings);
    let authorities = read_certificates(files, config.tls.client_ca.as_ref(), findings);
    let exceptions = self_signed::read_exceptions(files, &config.tls, now, findings);
    let control_keys = read_control_keys(files, &config.control_keys, findings);
    let answer_key = findings.note(signing::answer_key(files, &control_keys));
    let site_mark = answer_key.map(|seed| hex(&SigningKey::from_seed(&seed).public()[..4]));
    let links = std::mem::take(&mut config.links);
    let links = links::read(files, links, &site_mark.unwrap_or_default(), now, findings);
    let has_seal = files::exists(files, layout::SEAL_KEY);
    let seal =
        has_seal.then(|| signing::seal_key(files, answer_key)).and_then(|it| findings.note(it));
    let generation = findings.note(state_file::read_generation(files)).unwrap_or_default();
    let revoked = findings.note(Revoked::read(files)).unwrap_or_default();
    let allowed = config.allow_list.as_ref().and_then(|it| allow_list::read(files, it, findings));
    let allowed = allowed.unwrap_or_default();
    let (mut revocations, mut own_login_fault) = (Revocations::default(), None);
    if let Some(authorities) = &authorities {
        trust::check_authorities(authorities, now, findings);
        if let Some(file) = &config.tls.crl {
            revocations = revocation::read(files, file, authorities, now, findings);
        }
        // No exception counts towards an operator or a backend.
        let exceptions = &Exceptions::default();
        let trusted =
            Trusted { authorities, exceptions, listed: &revocations, revoked: &revoked, now };
        trusted.check_revoked_authorities(findings);
        role_authorities::bind(files, &mut config, &trusted, findings);
        let access = OperatorAccess { config: &config, trusted: &trusted, allowed: &allowed };
        access.check(files, findings);
        own_login_fault = access.admit(files, layout::OPERATOR).err();
    }
    let (servers, authorities) = (servers.into_iter().collect::<Option<Vec<_>>>()?, authorities?);
    let own_authorities = read_optional(files, layout::CA_CERTIFICATE);
    let holders = servers.iter().map(|server| (&server.chain[0], "server"));
    for holder in holders.chain(links.certificates.iter().map(|it| (it, "link"))) {
        check_key_is_its_own(holder, &own_authorities, &control_keys, findings);
    }
    if findings.error_count() > 0 {
        return None;
    }
    let ders = |all: &[Certificate]| all.iter().map(|one| one.der().to_vec()).collect();
    let server = &servers[config.operators_server()];
    let public = |server: &Server| bulkhead_settings::Server {
        certificate_chain: ders(&server.chain),
        key_kind: server.public_key.kind,
    };
    let settings = Settings {
        network: config.network,
        listeners: config.listeners,
        tls: TlsSettings {
            servers: servers.iter().map(public).collect(),
            client_authorities: ders(&authorities),
            allows_tls_1_2: config.tls.allows_tls_1_2,
            revocations,
            exceptions,
        },
        broker: config.broker,
        storage: config.storage,
        telemetry: config.telemetry,
        drills_enabled: config.drills_enabled,
        control_keys,
        services: with_dates(config.services, &servers, &authorities),
        password_memory_kib,
        links: links.links,
    };
    let encoded =
        settings.to_blob().map_err(|why| Finding::error(layout::SETTINGS, why.to_string()));
    let (blob, fingerprint) = findings.note(encoded)?;
    let mut candidates = own_authorities.iter().chain(&authorities).chain(&server.chain);
    let root = candidates
        .find(|root| server.chain.last().is_some_and(|top| top.is_issued_by(root)))
        // The chain may go on to an authority that has been retired.
        .or_else(|| own_authorities.iter().find(|root| server.chain[0].is_issued_by(root)));
    let (answer_key, server_key) =
        (answer_key?, Vec::from_iter(servers.iter().flat_map(|it| it.key.clone())));
    let signer_secret = bulkhead_link_secrets::join(&server_key, &links.secrets);
    Some(Site {
        lineage: lineage(seal, generation, [&answer_key, &signer_secret, &passwords]),
        signer_secret,
        seal,
        allowed,
        revoked,
        own_login_fault,
        settings,
        blob,
        fingerprint,
        server_authority_file: root.map(|root| root.file().into()),
        server_certificate: server.chain[0].clone(),
        server_key,
        passwords,
        answer_key,
    })
}

fn lineage(
    seal: Option<SealKey>,
    generation: u64,
    [answer_key, signer_secret, passwords]: [&[u8]; 3],
) -> Lineage {
    let hash = |purpose, secret| {
        seal.map_or([0; 16], |it| {
            let SealKey(hash) = it.derive(purpose, secret);
            std::array::from_fn(|at| hash[at])
        })
    };
    Lineage {
        generation,
        site: hash("site", answer_key),
        secrets: [hash("server keys", signer_secret), hash("passwords", passwords)],
    }
}

/// The appliance parses no certificate of its own, and is told when they end.
fn with_dates(services: Services, servers: &[Server], authorities: &[Certificate]) -> Services {
    let seconds = |time: OffsetDateTime| u64::try_from(time.unix_timestamp()).unwrap_or(0);
    let own = || servers.iter().map(|server| &server.chain[0]);
    let validity = own()
        .map(|it| seconds(it.not_before()))
        .max()
        .zip(own().map(|it| seconds(it.not_after())).min());
    Services {
        server_validity: validity
            .map(|(from_unix_s, until_unix_s)| Validity { from_unix_s, until_unix_s }),
        authority_ends_unix_s: authorities.iter().map(|it| seconds(it.not_after())).min(),
        ..services
    }
}

struct Server {
    chain: Vec<Certificate>,
    public_key: PublicKey,
    key: Vec<u8>,
}

fn read_server(
    files: &dyn Files,
    named: &ServerFiles,
    now: OffsetDateTime,
    findings: &mut Findings,
) -> Option<Server> {
    let chain = read_certificates(files, named.certificate.as_ref(), findings);
    let paired = named.key.as_ref().and_then(|file| {
        let bytes = findings.note(file.read(files))?;
        let keys = findings.note(PrivateKey::read_all(&file.path, &bytes))?;
        findings.note(Certificate::find_for_keys(&file.path, &keys, chain.as_ref()?))
    });
    let chain = chain?;
    trust::check_chain(&chain, paired.as_ref().map(|(index, _)| *index), now, findings);
    let (index, key) = paired?;
    Some(Server { public_key: findings.note(chain[index].public_key())?, chain, key })
}

fn read_control_keys(
    files: &dyn Files,
    named: &[NamedFile],
    findings: &mut Findings,
) -> Vec<ControlKey> {
    let read = |file: &NamedFile| pki::control_keys(&file.path, &file.read(files)?);
    named.iter().filter_map(|file| findings.note(read(file))).flatten().collect()
}

/// The site's signing keys stay out of an image under any file name.
fn check_key_is_its_own(
    (certificate, holder): (&Certificate, &str),
    own_authorities: &[Certificate],
    control_keys: &[ControlKey],
    findings: &mut Findings,
) {
    let Ok(public) = &certificate.public_key() else { return };
    let mut authorities = own_authorities.iter().filter(|found| found.is_authority());
    let owner = if authorities.any(|found| found.public_key().as_ref() == Ok(public)) {
        "the site's authority"
    } else if public.kind == KeyKind::Ed25519 && control_keys.iter().any(|k| public.bytes == k.0) {
        "a control key"
    } else {
        return;
    };
    findings.push(certificate.error(format_args!(
        "has the same key as {owner}, which must never enter an image; give the {holder} its own"
    )));
}
