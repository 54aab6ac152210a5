//! The files that hold a link's password, token, headers or NATS credentials. No complaint quotes one.

use base64::prelude::{BASE64_STANDARD, Engine};
use bulkhead_link_secrets::{Login, MAX_LOGIN_BYTES, nkey};
use bulkhead_settings::{Link, LinkKind};
use ring::signature::{Ed25519KeyPair, KeyPair};

use crate::config::{LoginFiles, NamedFile};
use crate::{Files, Finding, Findings, layout, text};

const MAX_HEADERS: usize = 32;
/// They frame a request or say what its body is, so the export alone writes them.
const OWN_HEADERS: [&str; 9] = [
    "connection",
    "expect",
    "host",
    "idempotency-key",
    "keep-alive",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

type NatsSeed = [u8; 32];

pub(super) fn read(
    files: &dyn Files,
    link: &Link,
    named: &LoginFiles,
    findings: &mut Findings,
) -> Result<(Login, Option<NatsSeed>), Finding> {
    let user = link.login.user.clone();
    let password = named.password.as_ref().map(|file| read_line(files, file)).transpose()?;
    let token = named.token.as_ref().map(|file| read_token(files, file)).transpose()?;
    for (file, secret) in [(&named.password, &password), (&named.token, &token)] {
        if let (Some(file), Some(secret)) = (file, secret) {
            warn_of_wrapping(file, secret, findings);
        }
    }
    let (mut login, mut seed) = (Login::default(), None);
    if link.kind() == LinkKind::Http {
        let basic = user.map(|user| format!("{user}:{}", password.unwrap_or_default()));
        let basic = basic.map(|pair| format!("Basic {}", BASE64_STANDARD.encode(pair)));
        let authorization = basic.or(token.map(|token| format!("Bearer {token}")));
        login.headers.extend(authorization.map(|value| ("Authorization".into(), value)));
        if let Some(file) = &named.headers {
            read_headers(files, file, &mut login.headers)?;
        }
    } else {
        (login.user, login.password, login.token) = (user, password.map(Vec::from), token);
        if let Some(file) = &named.credentials {
            seed = Some(read_credentials(files, file, &mut login)?);
        }
    }
    if login.bytes() > MAX_LOGIN_BYTES {
        let (table, name) = (link.kind().table(), &link.name);
        let why = format!("{table}: the login of {name:?} has more than {MAX_LOGIN_BYTES} bytes");
        return Err(Finding::error(layout::SETTINGS, why + "; are these the right files?"));
    }
    Ok((login, seed))
}

fn read_text(files: &dyn Files, file: &NamedFile) -> Result<String, Finding> {
    let text = text::read(&file.path, &file.read(files)?)?;
    if text.contains(char::REPLACEMENT_CHARACTER) {
        let why = "holds a character in an unknown encoding; save the file as UTF-8";
        return Err(Finding::error(&file.path, why));
    }
    Ok(text)
}

/// Spaces are kept, because a password may have them anywhere.
fn read_line(files: &dyn Files, file: &NamedFile) -> Result<String, Finding> {
    let text = read_text(files, file)?;
    match Vec::from_iter(text.lines().filter(|line| !line.trim().is_empty()))[..] {
        [line] => Ok(line.into()),
        [] => Err(Finding::error(&file.path, "is empty; put the secret on its first line")),
        _ => Err(Finding::error(&file.path, "has several lines; it must hold the secret alone")),
    }
}

/// `echo "secret" > FILE` on Windows writes the quotes and the space. Either may also be meant.
fn warn_of_wrapping(file: &NamedFile, secret: &str, findings: &mut Findings) {
    let is_between = |quote: char| secret.starts_with(quote) && secret.ends_with(quote);
    let what = if secret.trim() != secret {
        "starts or ends with white space, which is"
    } else if is_between('"') || is_between('\'') {
        "is in quotes, which are"
    } else {
        return;
    };
    let why = format!("{what} sent as part of the secret; if that is not meant, edit the file");
    findings.push(Finding::warning(&file.path, why));
}

fn read_token(files: &dyn Files, file: &NamedFile) -> Result<String, Finding> {
    let line = read_line(files, file)?;
    if !line.trim().bytes().all(|byte| byte.is_ascii_graphic()) {
        let why = "must hold the token alone, in ASCII and with no space; for HTTP, `Bearer` is \
                   added, and any other header goes into a headers_file";
        return Err(Finding::error(&file.path, why));
    }
    Ok(line.trim().into())
}

fn read_headers(
    files: &dyn Files,
    file: &NamedFile,
    headers: &mut Vec<(String, String)>,
) -> Result<(), Finding> {
    let (text, before) = (read_text(files, file)?, headers.len());
    let lines = text.lines().map(str::trim).zip(1..);
    for (line, number) in lines.filter(|(line, _)| !line.is_empty() && !line.starts_with('#')) {
        let header = parse_header(line, headers);
        headers.push(header.map_err(|why| Finding::error(&file.path, why).on_line(Some(number)))?);
    }
    if headers.len() == before {
        return Err(Finding::error(&file.path, "has no header; write lines of `Name: value`"));
    }
    Ok(())
}

/// RFC 9110, 5.1, 5.5 and 5.6.2.
fn parse_header(line: &str, earlier: &[(String, String)]) -> Result<(String, String), String> {
    let is_token = |byte: u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
    let header = line.split_once(':').filter(|(it, _)| !it.is_empty() && it.bytes().all(is_token));
    let (name, value) = header.ok_or("is no header; write `Name: value`")?;
    let lower = name.to_ascii_lowercase();
    if !value.bytes().all(|byte| matches!(byte, b' '..=b'~' | b'\t')) {
        Err("a header's value has only printable ASCII".into())
    } else if OWN_HEADERS.contains(&&*lower) || lower.starts_with("content-") {
        Err(format!("the export writes {name} itself; remove this line"))
    } else if earlier.iter().any(|(other, _)| other.eq_ignore_ascii_case(name)) {
        Err("this header is given already, on an earlier line or by user or token_file".into())
    } else if earlier.len() == MAX_HEADERS {
        Err(format!("an export sends up to {MAX_HEADERS} headers of its own"))
    } else {
        Ok((name.into(), value.trim().into()))
    }
}

/// As `nsc generate creds` writes them, or a user's seed alone.
fn read_credentials(
    files: &dyn Files,
    file: &NamedFile,
    login: &mut Login,
) -> Result<NatsSeed, Finding> {
    let text = read_text(files, file)?;
    let (lines, fault) = (|| text.lines().map(str::trim), |why| Finding::error(&file.path, why));
    let seed = lines().find_map(nkey::parse_user_seed).ok_or_else(|| {
        fault("has no user's seed, which is a line that starts with SU; copy the whole file again")
    })?;
    let is_base64 = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.=".contains(&byte);
    let is_jwt = |line: &&str| line.matches('.').count() == 2 && line.bytes().all(is_base64);
    login.nats_jwt = lines().find(is_jwt).map(String::from);
    if login.nats_jwt.is_none() {
        if text.contains("USER JWT") {
            return Err(fault("its JWT is damaged; copy the whole file again"));
        }
        let pair = Ed25519KeyPair::from_seed_unchecked(&seed).expect("any 32 bytes are a seed");
        let public = pair.public_key().as_ref().try_into().expect("it has 32 bytes");
        login.nats_public_key = Some(nkey::user_public_key(public));
    }
    Ok(seed)
}
