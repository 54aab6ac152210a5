//! The keys of one link's table.

use std::fmt::Display;

use crate::config::reader::Value;

/// Keys that people try for a secret, and the key that names its file.
const SECRETS: [(&str, &str); 4] = [
    ("password", "password_file"),
    ("token", "token_file"),
    ("headers", "headers_file"),
    ("credentials", "credentials_file"),
];

pub(super) struct Fields<'a> {
    table: Value<'a>,
    values: Vec<(&'a str, Value<'a>)>,
}

impl<'a> Fields<'a> {
    /// A key that is not `known` is a fault. Its value is never quoted, as it may be a secret.
    pub fn read(table: &Value<'a>, known: &[&str]) -> Option<Self> {
        let mut values = Vec::new();
        for (key, value) in table.table()?.entries() {
            match SECRETS.iter().find(|(secret, file)| *secret == key && known.contains(file)) {
                Some((_, file)) => value.key_error(format_args!(
                    "a secret cannot stand in the settings, which every operator can read; save \
                     it in a file of the site, and write {file} = \"links/NAME.{key}\""
                )),
                None if known.contains(&key) => values.push((key, value)),
                None => value.unknown_key(key, known),
            }
        }
        Some(Self { table: table.clone(), values })
    }

    pub fn get(&self, key: &str) -> Option<&Value<'a>> {
        self.values.iter().find(|(found, _)| *found == key).map(|(_, value)| value)
    }

    pub fn required(&self, key: &str, example: &str) -> Option<&Value<'a>> {
        if self.get(key).is_none() {
            self.error(format_args!("lacks `{key}`; add a line such as {example}"));
        }
        self.get(key)
    }

    /// Each of `keys` that is there is a fault.
    pub fn refuse(&self, keys: &[&str], why: impl Display) {
        keys.iter().filter_map(|key| self.get(key)).for_each(|value| value.key_error(&why));
    }

    pub fn error(&self, message: impl Display) {
        self.table.key_error(message);
    }
}
