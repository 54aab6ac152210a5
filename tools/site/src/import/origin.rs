//! Where Mosquitto's files are.

use std::path::Path;

use super::lines::Line;
use crate::{Finding, Listing, files};

#[derive(Clone, Copy)]
pub struct Origin<'a> {
    pub files: &'a dyn Listing,
    /// The path of `mosquitto.conf`.
    pub conf: &'a str,
    /// What absolute paths in it are prefixed with.
    pub root: &'a str,
    /// Where relative paths in it start. Without it, the likely folders are tried.
    pub working_folder: Option<&'a str>,
    /// Where the command runs, which is one of those.
    pub current_folder: &'a str,
    /// The addresses of those who reach Mosquitto over its loopback, such as a proxy.
    pub local_clients: &'a [String],
    /// The files whose certificates may sign others, though nothing in the setup shows that.
    pub authorities: &'a [String],
}

impl Origin<'_> {
    pub(super) fn resolve(&self, line: &Line) -> String {
        if line.value.starts_with('/') {
            return format!("{}{}", self.root.trim_end_matches('/'), line.value);
        }
        Path::new(self.working_folder.unwrap_or_default())
            .join(&line.value)
            .to_string_lossy()
            .into()
    }

    /// Where Mosquitto may have been started, the most likely first.
    pub(super) fn likely_folders(&self) -> Vec<String> {
        if let Some(given) = self.working_folder {
            return vec![given.into()];
        }
        let above = Path::new(self.conf).ancestors().skip(1).take(3).filter_map(Path::to_str);
        above.chain([self.current_folder, self.root]).map(String::from).collect()
    }

    pub(super) fn read(&self, line: &Line) -> Result<Vec<u8>, Finding> {
        let path = self.resolve(line);
        let remedy = match line.value.starts_with('/') {
            _ if files::exists(self.files, &path) => "",
            true => "; for a copy of another machine's or a container's files, give --root",
            false => "; give the folder that Mosquitto is started in as --working-dir",
        };
        files::read(self.files, &path)
            .map_err(|why| line.error(format_args!("{path} {why}{remedy}")))
    }

    /// The paths of the files in the folder that the line names.
    pub(super) fn list(&self, line: &Line) -> Result<Vec<String>, Finding> {
        let folder = self.resolve(line);
        let names = self.files.list(&folder);
        let names =
            names.map_err(|why| line.error(format_args!("{folder} cannot be read: {why}")))?;
        Ok(names.iter().map(|name| format!("{}/{name}", folder.trim_end_matches('/'))).collect())
    }
}
