//! From lists of rules in which the first match decides, as Mosquitto has them, to Bulkhead's
//! grants and denials, of which a denial always wins.

use std::collections::{BTreeMap, BTreeSet};

use bulkhead_topic::{covers, overlaps, validate_filter};

use super::lines::Line;

/// All of `$SYS` that Mosquitto has, and all of it that a client may write.
const STATISTICS: &str = "$SYS/broker/#";
const BRIDGE_STATES: &str = "$SYS/broker/connection/+/state";
const IDENTITY: &str = "{id}";

/// What one listener's clients may do.
#[derive(Default)]
pub(super) struct Access {
    pub nameless: Rights,
    /// For a user that is not among `users`.
    pub unlisted: Rights,
    pub users: BTreeMap<String, User>,
}

impl Access {
    /// What Mosquitto allows without rules.
    pub fn open() -> Self {
        let direction = |way| Direction::new(&Rule::everything(way), None, &mut BTreeSet::new());
        let (publish, subscribe) = (direction(Way::Publish), direction(Way::Read));
        let all = Rights { publish, subscribe, narrows: true, binds_client_id: false };
        Self { nameless: all.clone(), unlisted: all, users: BTreeMap::new() }
    }
}

pub(super) struct User {
    /// Where it is first named.
    pub line: Line,
    pub rights: Rights,
    /// It may lack a right that an unlisted user has.
    pub has_denial: bool,
}

#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Rights {
    pub publish: Direction,
    pub subscribe: Direction,
    /// It may subscribe to more than it may read.
    pub narrows: bool,
    pub binds_client_id: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Way {
    Publish,
    Read,
}

#[derive(Clone)]
pub(super) struct Rule {
    pub filter: String,
    pub allows: bool,
}

impl Rule {
    /// Gives nothing if it grants only topics under `$SYS` that Mosquitto has no such use for.
    pub fn new(filter: &str, allows: bool, way: Way) -> Option<Self> {
        let filter = match way {
            _ if !allows || !filter.starts_with("$SYS") => filter.into(),
            Way::Publish => intersect(filter, BRIDGE_STATES)?,
            Way::Read => intersect(filter, STATISTICS)?,
        };
        Some(Self { filter, allows })
    }

    pub fn everything(way: Way) -> Vec<Self> {
        ["#", "$SYS/#"].into_iter().filter_map(|filter| Self::new(filter, true, way)).collect()
    }
}

/// Says why no rule can have that topic. The error is `true` if Mosquitto could not use it either.
pub(super) fn check_topic(topic: &str) -> Result<(), (bool, String)> {
    validate_filter(topic).map_err(|why| (true, why.to_string()))?;
    match topic.contains(['{', '}']) {
        true => Err((false, "is not carried over, as no rule can hold { or }".into())),
        false => Ok(()),
    }
}

pub(super) fn with_placeholders(pattern: &str) -> String {
    pattern.replace("%u", IDENTITY).replace("%c", "{client_id}")
}

#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Direction {
    pub granted: BTreeSet<String>,
    pub denied: BTreeSet<String>,
}

impl Direction {
    /// Adds to `losses` where it has to deny more than the rules do. A level that is the user's own
    /// name becomes `{id}`, so that like users can share a role.
    pub fn new(rules: &[Rule], user: Option<&str>, losses: &mut BTreeSet<String>) -> Self {
        let name =
            user.filter(|it| !it.starts_with('$') && !it.contains(['+', '#', '/', '{', '}']));
        let own =
            |rule: &Rule| name.map_or(rule.filter.clone(), |it| swap(&rule.filter, IDENTITY, it));
        let general = |filter: &str| name.map_or(filter.into(), |it| swap(filter, it, IDENTITY));

        let mut effective: Vec<Rule> = Vec::new();
        for rule in rules.iter().filter(|it| user.is_some() || !it.filter.contains(IDENTITY)) {
            let filter = own(rule);
            if !effective.iter().any(|earlier| covers(&earlier.filter, &filter)) {
                effective.push(Rule { filter, allows: rule.allows });
            }
        }
        let mut direction = Self::default();
        for (index, rule) in effective.iter().enumerate() {
            let is_rival = |other: &&Rule| other.allows && may_overlap(&other.filter, &rule.filter);
            if rule.allows {
                direction.granted.insert(general(&rule.filter));
            } else if effective[index..].iter().any(|it| is_rival(&it)) {
                direction.denied.insert(general(&rule.filter));
                losses.extend(effective[..index].iter().filter(is_rival).map(|grant| {
                    let [denial, grant] = [rule, grant].map(|it| general(&it.filter));
                    format!("the denial of {denial:?} now also wins over the grant of {grant:?}")
                }));
            }
        }
        direction
    }

    /// What both allow.
    pub fn and(&self, other: &Self) -> Self {
        let pairs = self.granted.iter().flat_map(|a| other.granted.iter().map(move |b| (a, b)));
        Self {
            granted: pairs.filter_map(|(a, b)| intersect(a, b)).collect(),
            denied: &self.denied | &other.denied,
        }
    }
}

fn swap(filter: &str, old: &str, new: &str) -> String {
    Vec::from_iter(filter.split('/').map(|level| if level == old { new } else { level })).join("/")
}

fn may_overlap(one: &str, other: &str) -> bool {
    let widest = other.split('/').map(|level| if level.contains('{') { "+" } else { level });
    overlaps(one, None, &Vec::from_iter(widest).join("/"))
}

/// The filter that matches what both do. A placeholder equals only itself.
fn intersect(one: &str, other: &str) -> Option<String> {
    if one.starts_with('$') != other.starts_with('$') {
        return None;
    }
    let (mut one, mut other, mut levels) = (one.split('/'), other.split('/'), Vec::new());
    loop {
        match (one.next(), other.next()) {
            (Some("#"), level) => break levels.extend(level.into_iter().chain(other)),
            (level, Some("#")) => break levels.extend(level.into_iter().chain(one)),
            (None, None) => break,
            (Some("+"), Some(level)) | (Some(level), Some("+")) => levels.push(level),
            (Some(a), Some(b)) if a == b => levels.push(a),
            (Some(_) | None, _) => return None,
        }
    }
    Some(levels.join("/")).filter(|filter| !filter.is_empty())
}
