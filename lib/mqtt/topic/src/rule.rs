//! The rules of roles: filters in which `{id}` and `{client_id}` stand for a client's names.
//!
//! A name is compared in place and never pasted into a filter, so it cannot become syntax.

use crate::matching::{Fit, covers_by};
use crate::{TopicError, validate_filter};

const IDENTITY: &str = "{id}";
const CLIENT_ID: &str = "{client_id}";

/// Checks a filter of a role's `publish`, `subscribe` or `deny`.
pub fn validate_rule(rule: &str) -> Result<(), TopicError> {
    validate_filter(rule)?;
    let mut rest = rule;
    while let Some(at) = rest.find(['{', '}']) {
        rest = [IDENTITY, CLIENT_ID]
            .iter()
            .find_map(|placeholder| rest[at..].strip_prefix(placeholder))
            .ok_or(TopicError::UnknownPlaceholder)?;
    }
    Ok(())
}

/// Whether a rule has `{id}` or `{client_id}`, and so means other topics for each client.
pub fn has_placeholder(rule: &str) -> bool {
    rule.contains(IDENTITY) || rule.contains(CLIENT_ID)
}

/// Whether some topic falls under both. Without `names`, a placeholder stands for any level.
pub fn overlaps(rule: &str, names: Option<Names<'_>>, filter: &str) -> bool {
    let is_reserved_from =
        |one: &str, other: &str| one.starts_with('$') && other.starts_with(['+', '#']);
    if is_reserved_from(rule, filter) || is_reserved_from(filter, rule) {
        return false;
    }
    let (mut rule, mut filter) = (rule.split('/'), filter.split('/'));
    loop {
        let fits = match (rule.next(), filter.next()) {
            (Some("#"), _) | (_, Some("#")) | (None, None) => return true,
            (None, Some(_)) | (Some(_), None) => false,
            (Some("+"), Some(_)) | (Some(_), Some("+")) => true,
            (Some(rule), Some(level)) if rule.contains('{') => {
                names.is_none_or(|names| names.is_granted(rule, level))
            }
            (Some(rule), Some(level)) => rule == level,
        };
        if !fits {
            return false;
        }
    }
}

/// What a client is called.
///
/// A name is *odd* if it is empty, starts with `$`, or holds `+`, `#` or `/`. A rule that needs an
/// odd name grants nothing, and denies everything from that level on.
#[derive(Clone, Copy, Debug)]
pub struct Names<'a> {
    pub identity: &'a str,
    pub client_id: &'a str,
}

impl Names<'_> {
    /// Whether `rule` lets this client use all of `topic`, which is a name or a filter.
    pub fn is_granted(&self, rule: &str, topic: &str) -> bool {
        covers_by(rule, topic, |rule, level| self.fit(rule, level).unwrap_or(Fit::No))
    }

    /// Whether `rule` keeps this client from all of `topic`, which is a name or a filter.
    pub fn is_denied(&self, rule: &str, topic: &str) -> bool {
        covers_by(rule, topic, |rule, level| self.fit(rule, level).unwrap_or(Fit::AllTheRest))
    }

    /// Compares one level, or gives `None` if that needs an odd name.
    fn fit(&self, mut rule: &str, level: &str) -> Option<Fit> {
        let mut unmatched = Some(level);
        while let Some(at) = rule.find('{') {
            let (literal, rest) = rule.split_at(at);
            let (name, rest) = match rest.strip_prefix(IDENTITY) {
                Some(rest) => (self.identity, rest),
                None => (self.client_id, rest.strip_prefix(CLIENT_ID)?),
            };
            if name.is_empty() || name.starts_with('$') || name.contains(['+', '#', '/']) {
                return None;
            }
            unmatched = unmatched.and_then(|level| level.strip_prefix(literal)?.strip_prefix(name));
            rule = rest;
        }
        Some(if unmatched == Some(rule) { Fit::Level } else { Fit::No })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_known_placeholders_are_valid() {
        assert_eq!(validate_rule("a/{id}/x-{client_id}-{id}/#"), Ok(()));
        for rule in ["a/{name}", "a/{id", "a/id}", "{}", "{ID}"] {
            assert_eq!(validate_rule(rule), Err(TopicError::UnknownPlaceholder), "{rule}");
        }
        assert_eq!(validate_rule("{id}#"), Err(TopicError::MisplacedHash));
    }

    #[test]
    fn a_placeholder_stands_for_the_name_alone() {
        let names = Names { identity: "oven", client_id: "{id}" };
        assert!(names.is_granted("devices/{id}/#", "devices/oven/+/heat"));
        assert!(names.is_granted("x-{id}-{client_id}.", "x-oven-{id}."));
        for topic in ["devices/ovens/x", "devices/+/x", "devices/#", "devices/{id}/x"] {
            assert!(!names.is_granted("devices/{id}/#", topic), "{topic}");
            assert!(!names.is_denied("devices/{id}/#", topic), "{topic}");
        }
    }

    #[test]
    fn an_odd_name_widens_no_grant_and_escapes_no_deny() {
        for odd in ["+", "#", "a/b", "$SYS", "", "a+"] {
            let names = Names { identity: odd, client_id: odd };
            for rule in ["{id}/x", "d/{client_id}/x"] {
                let pasted = rule.replace(IDENTITY, odd).replace(CLIENT_ID, odd);
                assert!(!names.is_granted(rule, &pasted), "{pasted}");
                assert!(names.is_denied(rule, &pasted), "{pasted}");
            }
            assert!(!names.is_denied("d/{id}/x", "elsewhere/a/x"));
        }
    }
}
