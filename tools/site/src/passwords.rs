//! The password file, as `mosquitto_passwd` writes it: a line `NAME:HASH` for each user.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;
use std::ops::RangeInclusive;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use bulkhead_settings::{
    Login, MAX_ARGON2_WORK_KIB, MAX_ITERATIONS, MAX_MEMBER_BYTES, MAX_PASSWORD_BYTES, MAX_USERS,
    Scheme, User, encode_users,
};
use ring::digest::SHA512_OUTPUT_LEN;
use ring::pbkdf2;
use ring::rand::{SecureRandom, SystemRandom};

use crate::config::{Config, NamedFile};
use crate::{Files, Finding, Findings, MAX_FILE_BYTES, NewFile, files, layout, text};

/// Ten times what Mosquitto takes, which still lets a fleet log in within minutes.
const ITERATIONS: NonZeroU32 = NonZeroU32::new(10_000).unwrap();
/// The only length that every version of Mosquitto reads.
const SALT_BYTES: usize = 12;
/// That of Mosquitto 2.1.
const MAX_SALT_BYTES: usize = 64;
/// Argon2 takes no shorter salt, and a shorter hash is too easy to hit by chance.
const MIN_ARGON2_SALT_BYTES: usize = 8;
const MIN_ARGON2_HASH_BYTES: usize = 16;
const SET_AGAIN: &str = "set the password again with `bulkhead user add`";

struct Hash {
    scheme: Scheme,
    salt: Vec<u8>,
    hash: Vec<u8>,
}

/// The name and the rest of a line, unless that is blank or a comment.
pub(crate) fn split(line: &str) -> Option<(&str, &str)> {
    let line = Some(line.trim()).filter(|line| !line.is_empty() && !line.starts_with('#'))?;
    Some(line.split_once(':').map_or(("", ""), |(name, hash)| (name.trim(), hash.trim())))
}

/// What a bare name can mean in a site. A revocation must not wait until other faults are mended.
pub struct Logins {
    pub users: BTreeSet<String>,
    pub has_certificate_with_password: bool,
}

impl Logins {
    pub fn read(files: &dyn Files, findings: &mut Findings) -> Option<Self> {
        let config = Config::read(files, findings)?;
        let mut users = BTreeSet::new();
        if let Some(file) = config.password_file.filter(|it| files::exists(files, &it.path)) {
            let text = text::decode(&findings.note(file.read(files))?);
            users.extend(text.lines().filter_map(split).map(|(name, _)| name.to_owned()));
        }
        let mut logins = config.listeners.iter().map(|listener| listener.login);
        Some(Self { users, has_certificate_with_password: logins.any(|it| it == Login::Both) })
    }
}

/// Says why a password file could not hold that user.
pub(crate) fn check_user(name: &str, hash: &str) -> Result<(), String> {
    check_name(name)?;
    parse_hash(hash).map(|_| ())
}

fn check_name(name: &str) -> Result<(), &'static str> {
    Err(if name.is_empty() || name.len() > MAX_MEMBER_BYTES {
        "a user's name has 1 to 255 bytes, and a colon follows it"
    } else if name.contains(char::REPLACEMENT_CHARACTER) {
        "the name is in an unknown encoding; save the file as UTF-8"
    } else if name.contains(|c: char| c == ':' || c.is_control())
        || name.starts_with('#')
        || name.trim() != name
    {
        "a user's name holds no colon or control character, no # at its start and no space at an end"
    } else {
        return Ok(());
    })
}

/// No message quotes the text, which may be a password.
fn parse_hash(text: &str) -> Result<Hash, String> {
    let (scheme, salt, hash) = match text.split('$').collect::<Vec<_>>()[..] {
        ["", "6", salt, hash] => (Scheme::Sha512, salt, hash),
        ["", "7", count, salt, hash] => {
            let scheme = count.parse().ok().map(|iterations| Scheme::Pbkdf2 { iterations });
            let why = || format!("the hash must have 1 to {MAX_ITERATIONS} iterations");
            (scheme.filter(|it| it.is_within_limits()).ok_or_else(why)?, salt, hash)
        }
        ["", "argon2id", "v=19", costs, salt, hash] => (parse_argon2id(costs)?, salt, hash),
        ["", "argon2id", ..] => return Err(format!("the argon2id hash is damaged, or not of version 19; {SET_AGAIN}")),
        _ => return Err("the password is not hashed as $6$, $7$ or $argon2id$; run `mosquitto_passwd -U` on a file of plain passwords".into()),
    };
    let (salt_bytes, hash_bytes) = match scheme {
        Scheme::Sha512 | Scheme::Pbkdf2 { .. } => (1, SHA512_OUTPUT_LEN),
        Scheme::Argon2id { .. } => (MIN_ARGON2_SALT_BYTES, MIN_ARGON2_HASH_BYTES),
    };
    let decode = |digits: &str, lengths: RangeInclusive<usize>| {
        let bytes = STANDARD_NO_PAD.decode(digits.trim_end_matches('=')).ok();
        let bytes = bytes.filter(|bytes| lengths.contains(&bytes.len()));
        bytes.ok_or("the hash is damaged; set the password again")
    };
    let salt = decode(salt, salt_bytes..=MAX_SALT_BYTES)?;
    Ok(Hash { scheme, salt, hash: decode(hash, hash_bytes..=SHA512_OUTPUT_LEN)? })
}

/// `costs` is such as `m=47104,t=1,p=1`.
fn parse_argon2id(costs: &str) -> Result<Scheme, String> {
    let number = |text: &str, key| text.strip_prefix(key)?.parse().ok();
    let parse = || {
        let [memory, passes, lanes] = costs.split(',').collect::<Vec<_>>().try_into().ok()?;
        Some(Scheme::Argon2id {
            memory_kib: number(memory, "m=")?,
            passes: number(passes, "t=")?,
            lanes: number(lanes, "p=")?,
        })
    };
    parse().filter(|it| it.is_within_limits()).ok_or_else(|| {
        format!(
            "the argon2id hash must have valid costs m, t and p, and m times t at most \
             {MAX_ARGON2_WORK_KIB}; {SET_AGAIN}"
        )
    })
}

pub(crate) struct Passwords {
    pub secret: Vec<u8>,
    /// The most that one hash needs.
    pub memory_kib: u32,
}

pub(crate) fn read(
    files: &dyn Files,
    file: Option<&NamedFile>,
    findings: &mut Findings,
) -> Passwords {
    let Some(file) = file else {
        return Passwords { secret: encode_users(Vec::new()), memory_kib: 0 };
    };
    let bytes = file.read(files).map_err(|fault| Finding {
        message: format!("{}; `bulkhead user add` makes one", fault.message),
        ..fault
    });
    let text = findings.note(bytes.and_then(|it| text::read(&file.path, &it))).unwrap_or_default();
    let mut users = BTreeMap::new();
    for (line, number) in text.lines().zip(1..) {
        let Some((name, hash)) = split(line) else { continue };
        let outcome = check_name(name)
            .map_err(String::from)
            .and_then(|()| parse_hash(hash))
            .and_then(|hash| match users.insert(name, (hash, number)) {
                Some((_, earlier)) => Err(format!("{name:?} is on line {earlier} too; keep one")),
                None => Ok(()),
            });
        findings.note(outcome.map_err(|why| Finding::error(&file.path, why).on_line(Some(number))));
    }
    if users.len() > MAX_USERS {
        let message = format!("has {} users; keep to {MAX_USERS}", users.len());
        findings.push(Finding::error(&file.path, message));
    }
    let largest = users.values().map(|(hash, line)| (hash.scheme.memory_kib(), *line)).max();
    let (memory_kib, line) = largest.unwrap_or_default();
    if memory_kib > 0 {
        let mib = memory_kib.div_ceil(1024);
        let message = format!(
            "this Argon2id hash sets {mib} MiB aside, so give the machine that much more memory \
             than it would need otherwise; `bulkhead user add` makes hashes that need none"
        );
        findings.push(Finding::warning(&file.path, message).on_line(Some(line)));
    }
    let users = users.iter().map(|(name, (Hash { scheme, salt, hash }, _))| User {
        name,
        scheme: *scheme,
        salt,
        hash,
    });
    Passwords { secret: encode_users(users.collect()), memory_kib }
}

pub struct PasswordChange {
    /// It replaces the one that is there.
    pub file: NewFile,
    pub was_known: bool,
    /// Whether the settings read the file.
    pub is_in_use: bool,
}

/// Sets a user's password, or without one removes the user. Every other line stays.
pub fn change_password(
    files: &dyn Files,
    name: &str,
    password: Option<&[u8]>,
) -> Result<PasswordChange, Finding> {
    let findings = &mut Findings::default();
    let config = Config::read(files, findings);
    let config = config.ok_or_else(|| findings.iter().next().cloned().expect("it has said why"))?;
    let path = config.password_file.as_ref().map_or(layout::PASSWORDS, |file| &file.path);
    let fault = |why: &str| Finding::error(path, why);
    check_name(name).map_err(|why| fault(&format!("cannot use {name:?}: {why}")))?;
    let text = match files::exists(files, path) {
        true => text::read(path, &files::read_whole(files, path)?)?,
        false => String::new(),
    };
    if text.contains(char::REPLACEMENT_CHARACTER) {
        return Err(fault("is in an unknown encoding; save it as UTF-8 first"));
    }
    let is_other = |line: &&str| split(line).is_none_or(|(found, _)| found != name);
    let mut lines: Vec<_> = text.lines().filter(is_other).map(String::from).collect();
    let was_known = lines.len() < text.lines().count();
    match password {
        Some(password) => lines.push(format!("{name}:{}", hash(password).map_err(fault)?)),
        None if was_known => {}
        None => return Err(fault(&format!("has no user {name:?}"))),
    }
    let contents: String = lines.iter().flat_map(|line| [line, "\n"]).collect();
    let is_full =
        contents.lines().filter_map(split).count() > MAX_USERS || contents.len() > MAX_FILE_BYTES;
    if is_full && password.is_some() {
        let most = MAX_FILE_BYTES >> 20;
        return Err(fault(&format!("is full; it holds {MAX_USERS} users and {most} MiB at most")));
    }
    let is_in_use = config.listeners.iter().any(|it| it.login.needs_password());
    Ok(PasswordChange {
        file: NewFile { path: path.into(), contents, is_secret: true },
        was_known,
        is_in_use,
    })
}

fn hash(password: &[u8]) -> Result<String, &'static str> {
    if !(1..=MAX_PASSWORD_BYTES).contains(&password.len()) {
        return Err("a password has 1 to 1024 bytes");
    }
    let (mut salt, mut hash) = ([0; SALT_BYTES], [0; SHA512_OUTPUT_LEN]);
    SystemRandom::new().fill(&mut salt).map_err(|_| "there are no random numbers for a salt")?;
    pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA512, ITERATIONS, &salt, password, &mut hash);
    Ok(format!("$7${ITERATIONS}${}${}", STANDARD.encode(salt), STANDARD.encode(hash)))
}
