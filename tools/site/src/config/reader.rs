//! Walks a TOML document, noting each fault with its line and carrying on.

use std::cell::RefCell;
use std::fmt::Display;
use std::ops::RangeInclusive;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::text::Lines;
use crate::{Finding, layout};

/// How alike an unknown word and a known one must be for the one to be offered for the other.
const SUGGESTION_SIMILARITY: f64 = 0.6;
/// A line with one of these may hold a link's secret, and no complaint of its syntax quotes it.
const SIGNS_OF_A_LOGIN: [&str; 7] =
    ["://", "passw", "token", "header", "credential", "authorization", "secret"];

pub(super) struct Document<'a> {
    text: &'a str,
    lines: Lines,
    root: DeTable<'a>,
    findings: RefCell<Vec<Finding>>,
}

impl<'a> Document<'a> {
    /// Fails with one fault for each line that is not TOML.
    pub fn parse(text: &'a str) -> Result<Self, Vec<Finding>> {
        let lines = Lines::of(text);
        let (root, errors) = DeTable::parse_recoverable(text);
        let mut faults: Vec<_> = errors.iter().map(|e| syntax_fault(text, &lines, e)).collect();
        if faults.is_empty() {
            return Ok(Self { text, lines, root: root.into_inner(), findings: RefCell::default() });
        }
        faults.sort_by_key(|fault| fault.line);
        faults.dedup_by_key(|fault| fault.line);
        Err(faults)
    }

    pub fn root(&self) -> Table<'_> {
        Table { document: self, path: String::new(), entries: &self.root }
    }

    /// In the order of their lines.
    pub fn into_findings(self) -> Vec<Finding> {
        let mut findings = self.findings.into_inner();
        findings.sort_by_key(|finding| finding.line);
        findings
    }
}

fn syntax_fault(text: &str, lines: &Lines, error: &toml::de::Error) -> Finding {
    let line = error.span().map(|span| lines.at(span.start));
    let source = line.and_then(|line| text.lines().nth(line - 1)).unwrap_or_default();
    let hint = if source.contains(['\u{201c}', '\u{201d}', '\u{201e}', '\u{2018}', '\u{2019}']) {
        "; replace the typographic quotes with plain ones"
    } else if source.contains(|c: char| c.is_whitespace() && !c.is_ascii()) {
        "; replace the non-breaking or other unusual space with a plain one"
    } else if source.trim_start().starts_with("```") {
        "; remove this Markdown fence"
    } else if source.contains('\\') {
        "; write paths with /"
    } else {
        ""
    };
    // Only lines that look like settings are quoted, in case this is a key pasted by mistake.
    let is_setting =
        source.trim_start().starts_with('[') || source.trim_end_matches('=').contains('=');
    let lower = source.to_lowercase();
    let is_quoted = is_setting && !SIGNS_OF_A_LOGIN.iter().any(|sign| lower.contains(sign));
    let quote = if is_quoted { format!(" in `{}`", shorten(source.trim())) } else { String::new() };
    let message = format!("not valid TOML{quote}: {}{hint}", error.message());
    Finding::error(layout::SETTINGS, message).on_line(line)
}

/// The start of some source text, on one line.
fn shorten(source: &str) -> String {
    const MAX_CHARACTERS: usize = 80;
    let start: String = source.chars().take_while(|&c| c != '\n').take(MAX_CHARACTERS).collect();
    if start.len() < source.len() { start + "..." } else { start }
}

/// Ends a complaint about `word` with the likeliest of `known`, or else with all of them.
fn suggest(word: &str, known: &[&str]) -> String {
    let word = word.to_lowercase();
    let scored = known.iter().map(|&k| (strsim::normalized_damerau_levenshtein(&word, k), k));
    match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((score, best)) if score >= SUGGESTION_SIMILARITY => format!("did you mean {best:?}?"),
        _ => format!("use one of {known:?}"),
    }
}

pub(super) struct Table<'a> {
    document: &'a Document<'a>,
    path: String,
    entries: &'a DeTable<'a>,
}

impl<'a> Table<'a> {
    /// The values of `keys`. Any other key is a fault, so none can be ignored by mistake.
    pub fn fields<const N: usize>(&self, keys: [&str; N]) -> [Option<Value<'a>>; N] {
        let mut fields = [const { None }; N];
        for (key, value) in self.entries() {
            match keys.iter().position(|known| *known == key) {
                Some(index) => fields[index] = Some(value),
                None => value.unknown_key(key, &keys),
            }
        }
        fields
    }

    /// In the order of their keys.
    pub fn entries(&self) -> impl Iterator<Item = (&'a str, Value<'a>)> {
        self.entries.iter().map(|(key, value)| {
            let key: &str = key.get_ref();
            let path =
                if self.path.is_empty() { key.into() } else { format!("{}.{key}", self.path) };
            (key, Value { document: self.document, path, value })
        })
    }
}

/// An accessor gives `None` only after it has noted why.
#[derive(Clone)]
pub(super) struct Value<'a> {
    document: &'a Document<'a>,
    path: String,
    value: &'a Spanned<DeValue<'a>>,
}

impl<'a> Value<'a> {
    pub fn line(&self) -> usize {
        self.document.lines.at(self.value.span().start)
    }

    fn note(&self, finding: Finding) {
        self.document.findings.borrow_mut().push(finding.on_line(Some(self.line())));
    }

    fn describe(&self, message: impl Display) -> String {
        match self.document.text.get(self.value.span()) {
            Some(source) if !self.value.get_ref().is_table() && !source.starts_with("[[") => {
                format!("{} = {}: {message}", self.path, shorten(source))
            }
            _ => format!("{}: {message}", self.path),
        }
    }

    pub fn key_error(&self, message: impl Display) {
        self.note(Finding::error(layout::SETTINGS, format!("{}: {message}", self.path)));
    }

    pub fn key_warning(&self, message: impl Display) {
        self.note(Finding::warning(layout::SETTINGS, format!("{}: {message}", self.path)));
    }

    pub fn unknown_key(&self, key: &str, known: &[&str]) {
        self.key_error(format_args!("unknown key; {}", suggest(key, known)));
    }

    pub fn error(&self, message: impl Display) {
        self.note(Finding::error(layout::SETTINGS, self.describe(message)));
    }

    pub fn warn(&self, message: impl Display) {
        self.note(Finding::warning(layout::SETTINGS, self.describe(message)));
    }

    pub fn refuse<T>(&self, message: impl Display) -> Option<T> {
        self.error(message);
        None
    }

    pub fn is_table(&self) -> bool {
        self.value.get_ref().is_table()
    }

    pub fn is_string(&self) -> bool {
        self.value.get_ref().is_str()
    }

    pub fn is_false(&self) -> bool {
        self.value.get_ref().as_bool() == Some(false)
    }

    pub fn is_empty_list(&self) -> bool {
        self.value.get_ref().as_array().is_some_and(|list| list.is_empty())
    }

    pub fn table(&self) -> Option<Table<'a>> {
        match self.value.get_ref().as_table() {
            Some(entries) => {
                Some(Table { document: self.document, path: self.path.clone(), entries })
            }
            None => self.refuse(format_args!("must be a table; write [{}]", self.path)),
        }
    }

    /// The entries of an array of tables.
    pub fn tables(&self) -> Option<Vec<Self>> {
        self.elements(format_args!("must be a list of tables; write [[{}]]", self.path))
    }

    pub fn list(&self, max_length: usize) -> Option<Vec<Self>> {
        let elements = self.elements("must be a list; put it in [ ]")?;
        if elements.len() > max_length {
            self.key_error(format_args!("has {} entries; keep to {max_length}", elements.len()));
        }
        Some(elements)
    }

    /// Whatever is no list stands for a list of itself.
    pub fn one_or_list(&self, max_length: usize) -> Vec<Self> {
        match self.value.get_ref().as_array() {
            Some(_) => self.list(max_length).unwrap_or_default(),
            None => vec![self.clone()],
        }
    }

    fn elements(&self, complaint: impl Display) -> Option<Vec<Self>> {
        let array = self.value.get_ref().as_array().or_else(|| self.refuse(complaint))?;
        Some(array.iter().map(|value| Self { value, ..self.clone() }).collect())
    }

    pub fn string(&self) -> Option<&'a str> {
        match self.value.get_ref().as_str() {
            Some(text) if text.contains(char::REPLACEMENT_CHARACTER) => {
                self.refuse("holds a character in an unknown encoding; save the file as UTF-8")
            }
            Some(text) => Some(text),
            None => self.refuse("must be a string in quotes"),
        }
    }

    /// A string that passes `check`.
    pub fn checked<E: Display>(&self, check: impl Fn(&str) -> Result<(), E>) -> Option<&'a str> {
        let text = self.string()?;
        check(text).map_or_else(|why| self.refuse(why), |()| Some(text))
    }

    pub fn boolean(&self) -> Option<bool> {
        self.value.get_ref().as_bool().or_else(|| self.refuse("must be true or false, unquoted"))
    }

    pub fn integer<T>(&self, range: RangeInclusive<T>) -> Option<T>
    where
        T: TryFrom<i64> + PartialOrd + Display,
    {
        let written = self.value.get_ref().as_integer();
        let number = written.and_then(|n| i64::from_str_radix(n.as_str(), n.radix()).ok());
        number.and_then(|n| T::try_from(n).ok()).filter(|n| range.contains(n)).or_else(|| {
            let (least, most) = (range.start(), range.end());
            self.refuse(format_args!("must be a whole number from {least} to {most}, unquoted"))
        })
    }

    pub fn choice(&self, words: &[&str]) -> Option<&'a str> {
        let word = self.string()?;
        if words.contains(&word) {
            return Some(word);
        }
        self.refuse(format_args!("unknown value; {}", suggest(word, words)))
    }
}

/// The fields of a section that may be absent.
pub(super) fn section<'a, const N: usize>(
    value: Option<Value<'a>>,
    keys: [&str; N],
) -> [Option<Value<'a>>; N] {
    value.and_then(|value| value.table()).map_or([const { None }; N], |table| table.fields(keys))
}
