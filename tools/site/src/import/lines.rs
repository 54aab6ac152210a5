//! The lines of Mosquitto's files: a keyword, and the rest.

use std::fmt::Display;
use std::str::FromStr;

use crate::{Finding, text};

#[derive(Clone)]
pub(super) struct Line {
    file: String,
    number: Option<usize>,
    pub key: String,
    pub value: String,
}

pub(super) fn split(file: &str, bytes: &[u8]) -> Result<Vec<Line>, Finding> {
    let text = text::read(file, bytes)?;
    let lines = text.lines().map(str::trim).zip(1..);
    let lines = lines.filter(|(line, _)| !line.is_empty() && !line.starts_with('#'));
    let line = |(line, number)| {
        let (key, value) = first_word(line);
        Line { file: file.into(), number: Some(number), key: key.into(), value: value.into() }
    };
    Ok(lines.map(line).collect())
}

/// The first word, and all that follows its blanks.
pub(super) fn first_word(text: &str) -> (&str, &str) {
    let (word, rest) = text.split_once([' ', '\t']).unwrap_or((text, ""));
    (word, rest.trim_start_matches([' ', '\t']))
}

impl Line {
    /// For what Mosquitto does by default.
    pub fn implied(file: &str, key: &str, value: &str) -> Self {
        Self { file: file.into(), number: None, key: key.into(), value: value.into() }
    }

    /// `message` never quotes the value of an unknown key, which may be a password.
    pub fn error(&self, message: impl Display) -> Finding {
        Finding::error(&self.file, format!("{}: {message}", self.key)).on_line(self.number)
    }

    pub fn warning(&self, message: impl Display) -> Finding {
        self.error(message).into_warning()
    }

    /// Mosquitto reads no further for a number or a choice, so a comment may follow.
    pub fn word(&self) -> &str {
        first_word(&self.value).0
    }

    pub fn boolean(&self) -> Result<bool, Finding> {
        match self.word() {
            "true" | "1" => Ok(true),
            "false" | "0" => Ok(false),
            _ => Err(self.error("must be true or false")),
        }
    }

    pub fn number<T: FromStr>(&self) -> Result<T, Finding> {
        self.word().parse().map_err(|_| self.error("must be a number in its range"))
    }
}
