//! A link as the operator is shown it, in the same words in the log and in the command's output.

use alloc::format;
use alloc::string::String;
use core::fmt;

use serde::{Deserialize, Serialize};

use crate::{Bytes, Seconds};

/// A shorter outage is no news.
const DOWN_WARNING_S: u64 = 60;
/// A link that is up and this far behind is too slow, or the other side is.
const LAG_WARNING_S: u64 = 600;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LinkStatus {
    pub name: String,
    /// `bridge` or `export`. It is empty for a link that was removed.
    pub kind: String,
    pub instance: Option<String>,
    /// The one that it uses or tries.
    pub url: Option<String>,
    pub condition: Condition,
    /// How long it has been up or down.
    pub for_s: Option<u64>,
    pub last_error: Option<PastError>,
    /// These three start from zero when its instance restarts.
    pub failures: u64,
    pub sent_messages: u64,
    pub received_messages: u64,
    /// It is unknown while the store does not run.
    pub backlog: Option<Backlog>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Condition {
    /// Its instance does not run yet.
    Starting,
    Connecting,
    Up,
    Down,
    /// The machine has fewer instances than the settings have links.
    NoInstance,
    /// The settings no longer have it, and its queue is kept.
    Removed,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PastError {
    /// It may quote the other side, so whoever shows it escapes it.
    pub text: String,
    pub ago_s: u64,
}

/// As in a [`LinkQueue`](crate::LinkQueue).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Backlog {
    pub messages: u64,
    pub bytes: u64,
    pub oldest_age_s: Option<u64>,
    pub set_aside_messages: u64,
    pub is_full: bool,
}

impl Condition {
    pub fn name(self) -> &'static str {
        ["starting", "connecting", "up", "down", "no-instance", "removed"][self as usize]
    }
}

impl LinkStatus {
    pub fn new(name: &str, condition: Condition) -> Self {
        Self {
            name: name.into(),
            kind: String::new(),
            instance: None,
            url: None,
            condition,
            for_s: None,
            last_error: None,
            failures: 0,
            sent_messages: 0,
            received_messages: 0,
            backlog: None,
        }
    }

    /// The worst of what needs an operator. The store itself warns of a link that was removed.
    pub fn warning(&self) -> Option<String> {
        let (Self { kind, name, .. }, backlog) = (self, self.backlog.unwrap_or_default());
        let lag_s = backlog.oldest_age_s.unwrap_or(0);
        let trouble = match self.condition {
            Condition::Removed => return None,
            Condition::NoInstance => {
                "has no instance to run in; give the machine more memory, or `bulkhead upgrade` it"
                    .into()
            }
            _ if backlog.is_full => format!(
                "has filled its share of the store, so publishes on its topics are refused; see \
                 `bulkhead why {name}`"
            ),
            Condition::Down if self.for_s >= Some(DOWN_WARNING_S) => {
                let cause = self.last_error.as_ref().map_or("", |error| &error.text);
                format!("has been down for {}: {cause}", Seconds(self.for_s.unwrap_or(0)))
            }
            _ if lag_s >= LAG_WARNING_S => {
                format!("is {} behind; see `bulkhead why {name}`", Seconds(lag_s))
            }
            _ if backlog.set_aside_messages > 0 => format!(
                "has set aside {} message(s) that the other side refuses; see \
                 `bulkhead links refused {name}`",
                backlog.set_aside_messages
            ),
            Condition::Starting | Condition::Connecting | Condition::Up | Condition::Down => {
                return None;
            }
        };
        Some(format!("the {kind} {name} {trouble}"))
    }
}

/// All but its name and its URL, on one line.
impl fmt::Display for LinkStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.condition {
            Condition::NoInstance => "has no instance to run in",
            Condition::Removed => "removed from the settings",
            Condition::Starting | Condition::Connecting | Condition::Up | Condition::Down => {
                self.condition.name()
            }
        })?;
        if let Some(seconds) = self.for_s {
            write!(f, " for {}", Seconds(seconds))?;
        }
        if let Some(backlog) = self.backlog {
            write!(f, "; {backlog}")?;
        }
        match &self.last_error {
            Some(PastError { text, ago_s }) => {
                write!(f, "; last error {} ago: {text}", Seconds(*ago_s))
            }
            None => Ok(()),
        }
    }
}

impl fmt::Display for Backlog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.messages {
            0 => f.write_str("nothing waits")?,
            1 => write!(f, "1 message waits ({})", Bytes(self.bytes))?,
            count => write!(f, "{count} messages wait ({})", Bytes(self.bytes))?,
        }
        if let Some(seconds) = self.oldest_age_s.filter(|_| self.messages > 0) {
            write!(f, ", the oldest for {}", Seconds(seconds))?;
        }
        if self.is_full {
            f.write_str(", and the queue is full")?;
        }
        if self.set_aside_messages > 0 {
            write!(f, "; {} set aside", self.set_aside_messages)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_outage_a_full_queue_a_lag_and_refused_messages_are_warned_of_and_a_blip_is_not() {
        let warning = |condition, for_s, backlog| {
            let last_error = Some(PastError { text: "refused".into(), ago_s: 1 });
            let (kind, for_s, backlog) = ("export".into(), Some(for_s), Some(backlog));
            let status = LinkStatus::new("lake", condition);
            LinkStatus { kind, for_s, backlog, last_error, ..status }.warning().unwrap_or_default()
        };
        let none = Backlog::default();
        assert_eq!(warning(Condition::Down, 59, none), "");
        assert_eq!(warning(Condition::Up, 999, none), "");
        assert_eq!(
            warning(Condition::Down, 60, none),
            "the export lake has been down for 60 s: refused"
        );
        for (backlog, words) in [
            (Backlog { is_full: true, ..none }, "are refused"),
            (Backlog { oldest_age_s: Some(600), ..none }, "10 min behind"),
            (Backlog { set_aside_messages: 2, ..none }, "set aside 2"),
        ] {
            assert!(warning(Condition::Up, 1, backlog).contains(words), "{words}");
        }
    }
}
