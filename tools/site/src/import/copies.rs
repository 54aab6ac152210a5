//! The keys, certificates and passwords that are copied into the site's `mosquitto/`.

use std::collections::BTreeMap;

use bulkhead_settings::Login;

use super::lines::Line;
use super::listeners::{Listener, Server};
use super::origin::Origin;
use super::report::Report;
use super::trust::{self, Evidence, Trusted};
use crate::certificate_files::read_optional;
use crate::create::{failure, open_authority, pair};
use crate::pki::authority::random;
use crate::{Certificate, Files, Finding, Findings, Life, NewFile, layout, text};

/// The paths of the files that say whose certificates get in.
#[derive(Default)]
pub(super) struct ClientTrust {
    /// With a listener's authorities and the site's, if `ca.crt` is not that.
    pub client_ca: Option<String>,
    pub self_signed_clients: Option<String>,
    pub crl: Option<String>,
    /// By port, if the listeners have different authorities.
    of_ports: BTreeMap<u16, String>,
}

impl ClientTrust {
    pub fn authorities_of(&self, listener: &Listener) -> Option<&String> {
        self.of_ports.get(&listener.port)
    }
}

pub(super) struct Copies<'a> {
    origin: &'a Origin<'a>,
    pub files: Vec<NewFile>,
    /// The files that stay where they are, as the check has to see them.
    pub referenced: Vec<NewFile>,
    /// Each copy's path, and that of its original.
    originals: Vec<(String, String)>,
}

impl<'a> Copies<'a> {
    pub fn new(origin: &'a Origin<'a>) -> Self {
        Self { origin, files: Vec::new(), referenced: Vec::new(), originals: Vec::new() }
    }

    /// A fault in a copy is the user's to mend in the original.
    pub fn at_original(&self, finding: &Finding) -> Finding {
        let original = self.originals.iter().find(|(copy, _)| *copy == finding.file);
        Finding { file: original.map_or(&finding.file, |(_, it)| it).clone(), ..finding.clone() }
    }

    fn add(&mut self, name: &str, line: &Line, file: impl FnOnce(&str) -> NewFile) -> String {
        let path = format!("mosquitto/{name}");
        self.files.push(file(&path));
        self.originals.push((path.clone(), self.origin.resolve(line)));
        path
    }

    /// Gives the copy's path.
    pub fn text(&mut self, name: &str, line: &Line) -> Result<String, Finding> {
        let contents = text::read(&self.origin.resolve(line), &self.origin.read(line)?)?;
        Ok(self.add(name, line, |path| NewFile::secret(path, contents)))
    }

    /// For a secret that stands in the line itself. Gives the path of its file.
    pub fn secret(&mut self, name: &str, line: &Line) -> String {
        let path = format!("mosquitto/{name}");
        self.files.push(NewFile::secret(&path, format!("{}\n", line.value)));
        path
    }

    /// Joins the certificates of a bridge's `cafile` and `capath`, and gives the copy's path.
    pub fn authorities_of_peer(
        &mut self,
        name: &str,
        file: Option<&Line>,
        folder: Option<&Line>,
    ) -> Result<String, Finding> {
        let all = Certificate::join_as_pem(&self.authorities_in(file, folder)?);
        let line = file.or(folder).expect("the bridge has one");
        Ok(self.add(name, line, |path| NewFile::public(path, all)))
    }

    /// Gives the paths of the chain and the key.
    pub fn server(
        &mut self,
        listener: &Listener,
        server: &Server,
        report: &mut Report,
    ) -> Result<[String; 2], Finding> {
        if let Some(paths) = self.refer_to_certbot(server)? {
            report.changes.push(server.certificate.warning(format_args!(
                "certbot renews {}, so the site refers to it; run `bulkhead apply` from a deploy hook of certbot's",
                paths[0]
            )));
            return Ok(paths);
        }
        let mut chain = self.certificates(&server.certificate)?;
        // OpenSSL completes a chain from `cafile`.
        let mut others = self.authorities(listener).unwrap_or_default();
        others.retain(|other| !other.is_issued_by(other) && !other.is_among(&chain));
        while let Some(at) = others.iter().position(|it| chain[chain.len() - 1].is_issued_by(it)) {
            chain.push(others.swap_remove(at));
        }
        let (stem, chain) = (format!("server-{}", listener.port), Certificate::join_as_pem(&chain));
        let path =
            self.add(&format!("{stem}.crt"), &server.certificate, |it| NewFile::public(it, chain));
        Ok([path, self.text(&format!("{stem}.key"), &server.key)?])
    }

    /// certbot keeps links with fixed names in `live/NAME/`, and a copy would expire.
    fn refer_to_certbot(&mut self, server: &Server) -> Result<Option<[String; 2]>, Finding> {
        let Some((folder, "fullchain.pem" | "cert.pem")) =
            server.certificate.value.rsplit_once('/')
        else {
            return Ok(None);
        };
        let mut chain = server.certificate.clone();
        chain.value = format!("{folder}/fullchain.pem");
        if folder.rsplit('/').nth(1) != Some("live") || self.origin.read(&chain).is_err() {
            return Ok(None);
        }
        for line in [&chain, &server.key] {
            let path = self.origin.resolve(line);
            self.referenced
                .push(NewFile::secret(&path, text::read(&path, &self.origin.read(line)?)?));
        }
        Ok(Some([&chain, &server.key].map(|line| self.origin.resolve(line))))
    }

    fn certificates(&self, line: &Line) -> Result<Vec<Certificate>, Finding> {
        Certificate::read_all(&self.origin.resolve(line), &self.origin.read(line)?)
    }

    fn authorities(&self, listener: &Listener) -> Result<Vec<Certificate>, Finding> {
        self.authorities_in(listener.trust.file.as_ref(), listener.trust.folder.as_ref())
    }

    /// Of `capath`, OpenSSL trusts only the files that are named by a hash, as `1a2b3c4d.0` is.
    fn authorities_in(
        &self,
        file: Option<&Line>,
        folder: Option<&Line>,
    ) -> Result<Vec<Certificate>, Finding> {
        let mut all = file.map(|it| self.certificates(it)).transpose()?.unwrap_or_default();
        let mut paths = folder.map(|it| self.origin.list(it)).transpose()?.unwrap_or_default();
        paths.retain(|path| {
            let name = path.rsplit('/').next().and_then(|name| name.split_once('.'));
            name.is_some_and(|(hash, number)| {
                hash.len() == 8
                    && u32::from_str_radix(hash, 16).is_ok()
                    && number.parse::<u8>().is_ok()
            })
        });
        paths.sort();
        for path in paths {
            all.extend(crate::certificates(self.origin.files, &path)?);
        }
        Ok(all)
    }

    /// `has_user` says whether a listener's rules name that user.
    pub fn client_trust<'l>(
        &mut self,
        site: &dyn Files,
        listeners: &'l [Listener],
        has_user: impl Fn(&'l Listener, &str) -> bool,
        report: &mut Report,
    ) -> Result<ClientTrust, Finding> {
        let verifiers = Vec::from_iter(listeners.iter().filter(|it| it.login.needs_certificate()));
        let (own, mut trust) =
            (read_optional(site, layout::CA_CERTIFICATE), ClientTrust::default());
        let (mut sorted, mut lines, mut named) = (Vec::new(), Vec::new(), Vec::new());
        for path in self.origin.authorities {
            named.extend(crate::certificates(self.origin.files, path)?);
        }
        for listener in &verifiers {
            let mut all = self.authorities(listener)?;
            let line = listener.trust.file.as_ref().or(listener.trust.folder.as_ref());
            lines.push(
                line.filter(|_| !all.is_empty()).ok_or_else(|| listener.missing_authority())?,
            );
            let sites = Vec::from_iter(all.extract_if(.., |authority| authority.is_among(&own)));
            // Its faults are told where it is imported.
            let server =
                listener.server.as_ref().and_then(|it| self.certificates(&it.certificate).ok());
            let is_user =
                |name: &str| listener.login == Login::Certificate && has_user(listener, name);
            let evidence = Evidence {
                origin: self.origin,
                file: listener.trust.file.as_ref().map(|line| self.origin.resolve(line)),
                server_chain: &server.unwrap_or_default(),
                named: &named,
                is_user: &is_user,
            };
            let mut trusted = trust::sort(&all, &evidence, report);
            trusted.authorities.extend(sites);
            sorted.push(trusted);
        }
        let Some(first) = lines.first() else { return Ok(trust) };

        let union = |pick: fn(&Trusted) -> &[Certificate], except: &[Certificate]| {
            let mut all: Vec<Certificate> = Vec::new();
            for certificate in sorted.iter().flat_map(pick) {
                if !certificate.is_among(&all) && !certificate.is_among(except) {
                    all.push(certificate.clone());
                }
            }
            all
        };
        let (authorities, self_signed) =
            (union(|it| &it.authorities, &own), union(|it| &it.self_signed, &[]));
        let everything = [union(|it| &it.authorities, &[]), self_signed.clone()].concat();
        let has_all = |it: &Trusted| {
            everything
                .iter()
                .all(|one| one.is_among(&it.authorities) || one.is_among(&it.self_signed))
        };
        let mut copy = |name: &str, line, certificates: &[Certificate], more: &[Certificate]| {
            let contents = Certificate::join_as_pem(certificates.iter().chain(more));
            (!certificates.is_empty())
                .then(|| self.add(name, line, |path| NewFile::public(path, contents)))
        };
        trust.client_ca = copy("authorities.crt", first, &authorities, &own);
        trust.self_signed_clients = copy("self-signed.crt", first, &self_signed, &[]);
        for ((listener, line), trusted) in
            verifiers.iter().zip(&lines).zip(&sorted).filter(|(_, it)| !has_all(it))
        {
            let why = "has self-signed devices, which only a listener that trusts all that the others do can admit";
            if trusted.self_signed.iter().any(|it| !it.is_among(&trusted.authorities)) {
                report.stops.push(line.warning(why));
            }
            let earlier = verifiers.iter().filter(|it| it.trust.paths() == listener.trust.paths());
            let path = earlier.filter_map(|it| trust.authorities_of(it)).next().cloned();
            let path = path.or_else(|| {
                copy(&format!("authorities-{}.crt", listener.port), line, &trusted.authorities, &[])
            });
            trust.of_ports.insert(listener.port, path.ok_or_else(|| line.error(why))?);
        }
        trust.crl = self.revocation_lists(&verifiers, report)?;
        Ok(trust)
    }

    fn revocation_lists(
        &mut self,
        verifiers: &[&Listener],
        report: &mut Report,
    ) -> Result<Option<String>, Finding> {
        let lines = verifiers.iter().filter_map(|listener| listener.trust.revoked.as_ref());
        let lists = BTreeMap::from_iter(lines.clone().map(|line| (&line.value, line)));
        let Some(first) = lines.clone().next() else { return Ok(None) };
        if lists.len() > 1 || lines.count() < verifiers.len() {
            report.changes.push(
                first.warning("a certificate that is revoked on one port is now revoked on all"),
            );
        }
        let mut contents = String::new();
        for line in lists.values() {
            contents +=
                text::read(&self.origin.resolve(line), &self.origin.read(line)?)?.trim_end();
            contents += "\n";
        }
        Ok(Some(self.add("revoked.crl", first, |path| NewFile::public(path, contents))))
    }

    /// Issues the operator a name that no certificate of another authority has by chance.
    pub fn rename_operator(
        &mut self,
        site: &dyn Files,
        life: Life,
        findings: &mut Findings,
    ) -> Result<String, Finding> {
        let path = layout::client_certificate(layout::OPERATOR);
        let identity =
            format!("operator-{:08x}", u32::from_be_bytes(random().map_err(failure(&path))?));
        let made = open_authority(site, life, findings)?.issue_client(&identity, life);
        self.files.extend(pair(
            &path,
            &layout::client_key(layout::OPERATOR),
            made.map_err(failure(&path))?,
        ));
        let message =
            format!("now names {identity}, so that none of Mosquitto's clients is an operator");
        findings.push(Finding::warning(&path, message));
        Ok(identity)
    }
}
