//! One table of the settings, on its way out.

use std::fmt::Display;

use toml_edit::Value;

pub(super) struct Section {
    /// As TOML has it, and as a difference names it.
    pub heading: String,
    pub name: String,
    pub entries: Vec<(&'static str, Value)>,
}

impl Section {
    pub fn new(name: impl Display) -> Self {
        Self { heading: format!("[{name}]"), name: name.to_string(), entries: Vec::new() }
    }

    /// One of a list of tables, which `id` tells from the others.
    pub fn in_list(list: &str, id: impl Display) -> Self {
        Self { heading: format!("[[{list}]]"), ..Self::new(format_args!("{list}.{id}")) }
    }

    pub fn with(mut self, key: &'static str, value: Option<impl Into<Value>>) -> Self {
        self.entries.extend(value.map(|value| (key, value.into())));
        self
    }

    pub fn text(self, key: &'static str, value: Option<impl Display>) -> Self {
        self.with(key, value.map(|it| it.to_string()))
    }

    pub fn number(self, key: &'static str, value: Option<impl Into<u64>>) -> Self {
        self.with(key, value.map(|it| i64::try_from(it.into()).unwrap_or(i64::MAX)))
    }

    pub fn list(self, key: &'static str, values: &[impl Display]) -> Self {
        self.with(key, Some(Value::from_iter(values.iter().map(ToString::to_string))))
    }

    pub fn list_if_any(self, key: &'static str, values: &[impl Display]) -> Self {
        if values.is_empty() { self } else { self.list(key, values) }
    }
}
