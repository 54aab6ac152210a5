//! The keys, certificates and passwords that are copied into the site's `mosquitto/`.

use bulkhead_settings::Login;

use super::acl::Acl;
use super::lines::Line;
use super::listeners::{Listener, Server};
use super::origin::Origin;
use super::trust;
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
}

pub(super) struct Copies<'a> {
    origin: &'a Origin<'a>,
    pub files: Vec<NewFile>,
    /// Each copy's path, and that of its original.
    originals: Vec<(String, String)>,
}

impl<'a> Copies<'a> {
    pub fn new(origin: &'a Origin<'a>) -> Self {
        Self { origin, files: Vec::new(), originals: Vec::new() }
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

    /// Gives the paths of the chain and the key.
    pub fn server(&mut self, listener: &Listener, server: &Server) -> Result<[String; 2], Finding> {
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

    fn certificates(&self, line: &Line) -> Result<Vec<Certificate>, Finding> {
        Certificate::read_all(&self.origin.resolve(line), &self.origin.read(line)?)
    }

    /// Of `capath`, OpenSSL trusts only the files that are named by a hash, as `1a2b3c4d.0` is.
    fn authorities(&self, listener: &Listener) -> Result<Vec<Certificate>, Finding> {
        let (file, folder) = (&listener.trust.file, &listener.trust.folder);
        let mut all =
            file.as_ref().map(|it| self.certificates(it)).transpose()?.unwrap_or_default();
        let mut paths =
            folder.as_ref().map(|it| self.origin.list(it)).transpose()?.unwrap_or_default();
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

    pub fn client_trust(
        &mut self,
        site: &dyn Files,
        listener: &Listener,
        findings: &mut Findings,
    ) -> Result<ClientTrust, Finding> {
        let (own, mut all) =
            (read_optional(site, layout::CA_CERTIFICATE), self.authorities(listener)?);
        let line = listener.trust.file.as_ref().or(listener.trust.folder.as_ref());
        let line = line.filter(|_| !all.is_empty()).ok_or_else(|| listener.missing_authority())?;
        all.retain(|authority| !authority.is_among(&own));

        // The faults of these two files are told where they are imported.
        let server =
            listener.server.as_ref().and_then(|it| self.certificates(&it.certificate).ok());
        let acl = listener.acl.as_ref().and_then(|it| self.origin.read(it).ok());
        let acl = Acl::read("", &acl.unwrap_or_default(), &mut Findings::default());
        let is_user =
            |name: &str| listener.login == Login::Certificate && acl.users.contains_key(name);
        let trusted = trust::sort(&all, &server.unwrap_or_default(), is_user, findings);

        let mut copy = |name, certificates: &[Certificate], more: &[Certificate]| {
            let contents = Certificate::join_as_pem(certificates.iter().chain(more));
            (!certificates.is_empty())
                .then(|| self.add(name, line, |path| NewFile::public(path, contents)))
        };
        Ok(ClientTrust {
            client_ca: copy("authorities.crt", &trusted.authorities, &own),
            self_signed_clients: copy("self-signed.crt", &trusted.self_signed, &[]),
        })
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
