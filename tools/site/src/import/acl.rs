//! Mosquitto's `acl_file`.
//!
//! A grant that has no equal here is left out. A denial that has none is an error.

use std::collections::{BTreeMap, BTreeSet};

use super::lines::{self, Line, first_word};
use super::report::Report;
use super::rights::{Access, Direction, Rights, Rule, User, Way, check_topic, with_placeholders};
use crate::Finding;

/// One user's lines, or all patterns, with the denials first.
#[derive(Default)]
struct Section {
    publish: Vec<Rule>,
    read: Vec<Rule>,
}

pub(super) fn read(path: &str, bytes: &[u8], admits_nameless: bool, report: &mut Report) -> Access {
    let (mut nameless, mut patterns) = (Section::default(), Section::default());
    let (mut users, mut user) = (BTreeMap::new(), None);
    for line in report.stops.note(lines::split(path, bytes)).unwrap_or_default() {
        let outcome = match (line.key.as_str(), &user) {
            _ if line.value.contains(char::REPLACEMENT_CHARACTER) => {
                Err(line.error("is in an unknown encoding; save the file as UTF-8"))
            }
            ("user", _) if !line.value.is_empty() => {
                user = Some(line.value.clone());
                users.entry(line.value.clone()).or_insert((line, Section::default()));
                Ok(())
            }
            ("pattern", _) => patterns.add(&line, report),
            ("topic", None) => {
                if !admits_nameless {
                    let why = "is for clients without a user name, which no listener lets in";
                    report.trivia.push(line.warning(why));
                }
                nameless.add(&line, report)
            }
            ("topic", Some(name)) => {
                users.get_mut(name).expect("it was named").1.add(&line, report)
            }
            _ => Err(line.error("a line must be `user NAME`, `topic ...` or `pattern ...`")),
        };
        report.stops.note(outcome);
    }

    let (mut losses, none) = (BTreeSet::new(), Section::default());
    let mut rights = |own: &Section, user: Option<&str>| {
        // Mosquitto pastes the name into a pattern, so it applies none to a name with a wildcard.
        let patterns =
            if user.is_some_and(|it| it.contains(['+', '#'])) { &none } else { &patterns };
        let mut direction =
            |own: &[Rule], rest: &[Rule]| Direction::new(&[own, rest].concat(), user, &mut losses);
        Rights {
            publish: direction(&own.publish, &patterns.publish),
            subscribe: direction(&own.read, &patterns.read),
            narrows: true,
            binds_client_id: false,
        }
    };
    let (nameless, unlisted) = (rights(&nameless, None), rights(&none, Some("{id}")));
    let users = users.into_iter().map(|(name, (line, own))| {
        let has_denial = own.read.iter().any(|rule| !rule.allows);
        let user = User { line, rights: rights(&own, Some(&name)), has_denial };
        (name, user)
    });
    let access = Access { nameless, unlisted, users: users.collect() };
    losses.into_iter().for_each(|loss| report.stops.push(Finding::warning(path, loss)));
    access
}

impl Section {
    fn add(&mut self, line: &Line, report: &mut Report) -> Result<(), Finding> {
        let (access, topic) = match first_word(&line.value) {
            (topic, "") => ("readwrite", topic),
            both => both,
        };
        let (ways, allows): (&[Way], _) = match access {
            "read" => (&[Way::Read], true),
            "write" => (&[Way::Publish], true),
            "readwrite" => (&[Way::Read, Way::Publish], true),
            "deny" => (&[Way::Read, Way::Publish], false),
            _ => return Err(line.error("the access must be read, write, readwrite or deny")),
        };
        check_topic(topic).map_err(|(is_malformed, why)| match is_malformed || !allows {
            true => line.error(why),
            false => line.warning(why),
        })?;
        let filter = if line.key == "pattern" { with_placeholders(topic) } else { topic.into() };
        for &way in ways {
            let rules = if way == Way::Read { &mut self.read } else { &mut self.publish };
            match Rule::new(&filter, allows, way) {
                Some(rule) => rules.insert(if allows { rules.len() } else { 0 }, rule),
                None => report.trivia.push(line.warning(match way {
                    Way::Read => "grants no reading, as Mosquitto has only $SYS/broker/ there",
                    Way::Publish => "grants no writing, which Mosquitto forbids there too",
                })),
            }
        }
        Ok(())
    }
}
