//! What the user names in Mosquitto's saved data mean, on its ports for certificates.
//!
//! The settings cannot tell, since Bulkhead knows all such clients by their common names.

use std::collections::BTreeMap;

use crate::{Files, NewFile, files};

/// Has a line for each of those ports: its number, and a word of [`WORDS`].
const FILE: &str = "mosquitto/user-names";
const WORDS: [(UserName, &str); 3] = [
    (UserName::CommonName, "common-name"),
    (UserName::Subject, "subject"),
    (UserName::Unchecked, "unchecked"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UserName {
    CommonName,
    /// As RFC 2253 writes it.
    Subject,
    /// Whatever the client gave, if anything.
    Unchecked,
}

/// By port. It is empty for a site that was not imported.
pub fn user_names_of_mosquitto(site: &dyn Files) -> BTreeMap<u16, UserName> {
    let entry = |line: &str| {
        let (port, word) = line.trim().split_once(' ')?;
        Some((port.parse().ok()?, WORDS.iter().find(|(_, it)| *it == word)?.0))
    };
    let bytes = files::read_whole(site, FILE).unwrap_or_default();
    crate::text::decode(&bytes).lines().filter_map(entry).collect()
}

/// Gives `None` if there is nothing to record, and no earlier record to replace.
pub(super) fn record(
    site: &dyn Files,
    ports: impl Iterator<Item = (u16, UserName)>,
) -> Option<NewFile> {
    let line = |(port, kind)| {
        WORDS.iter().find(|(it, _)| *it == kind).map(|(_, word)| format!("{port} {word}\n"))
    };
    let lines = String::from_iter(ports.filter_map(line));
    (!lines.is_empty() || site.read(FILE).is_ok()).then(|| NewFile::public(FILE, lines))
}
