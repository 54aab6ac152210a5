//! The site's one password file, from all that Mosquitto's listeners have.

use std::collections::{BTreeMap, BTreeSet};

use super::copies::Copies;
use super::dynamic_security::DynamicSecurity;
use super::listeners::Listener;
use super::origin::Origin;
use super::plugins::Source;
use super::report::Report;
use crate::passwords::{check_user, split};
use crate::{Finding, NewFile, text};

const JOINED: &str = "mosquitto/passwords";

#[derive(Default)]
pub(super) struct Passwords {
    pub path: Option<String>,
    /// If there are several files: the users of each, by its name in Mosquitto's setup.
    users: BTreeMap<String, BTreeSet<String>>,
}

impl Passwords {
    pub fn copy(
        origin: &Origin<'_>,
        listeners: &[Listener],
        copies: &mut Copies<'_>,
        report: &mut Report,
    ) -> Self {
        let mut seen = BTreeSet::new();
        let sources = listeners.iter().filter_map(|listener| listener.passwords.as_ref());
        let sources = Vec::from_iter(sources.filter(|it| seen.insert(it.line.value.clone())));
        match sources[..] {
            [] => return Self::default(),
            [Source { line, is_dynamic_security: false }] => {
                let path = report.stops.note(copies.text("passwords", line));
                return Self { path, ..Self::default() };
            }
            _ => {}
        }
        let (mut hashes, mut users) = (BTreeMap::new(), BTreeMap::new());
        for source in &sources {
            let (found, mut own) = (read(origin, source, report), BTreeSet::new());
            for (name, hash) in report.stops.note(found).unwrap_or_default() {
                let mut refuse = |why: &str| {
                    report
                        .stops
                        .push(source.line.warning(format_args!("{name:?} cannot log in: {why}")))
                };
                if let Err(why) = check_user(&name, &hash) {
                    refuse(&why);
                } else if *hashes.entry(name.clone()).or_insert_with(|| hash.clone()) != hash {
                    refuse(
                        "an earlier file has another hash for that name, and a user has one password; \
                            if it is the same password, copy that line here and import again",
                    );
                } else {
                    own.insert(name);
                }
            }
            users.extend((sources.len() > 1).then(|| (source.line.value.clone(), own)));
        }
        let lines = hashes.iter().map(|(name, hash)| format!("{name}:{hash}\n"));
        copies.files.push(NewFile::secret(JOINED, lines.collect()));
        Self { path: Some(JOINED.into()), users }
    }

    /// Those whom the listener lets in, unless that is every user.
    pub fn users_of(&self, listener: &Listener) -> Option<&BTreeSet<String>> {
        self.users.get(&listener.passwords.as_ref()?.line.value)
    }
}

fn read(
    origin: &Origin<'_>,
    source: &Source,
    report: &mut Report,
) -> Result<Vec<(String, String)>, Finding> {
    let line = &source.line;
    if source.is_dynamic_security {
        return Ok(DynamicSecurity::read(origin, line)?.passwords(line, report));
    }
    let text = text::read(&origin.resolve(line), &origin.read(line)?)?;
    Ok(text.lines().filter_map(split).map(|(name, hash)| (name.into(), hash.into())).collect())
}
