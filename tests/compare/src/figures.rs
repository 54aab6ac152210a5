//! A table of samples, as Markdown, JSON and a plot.

use std::fs;
use std::path::Path;

use serde_json::json;

use crate::plot;
use crate::samples::{median, rounded};

#[derive(Default)]
pub struct Table {
    pub title: &'static str,
    pub columns: Vec<String>,
    /// Each has the samples of each column, in ascending order.
    pub rows: Vec<(String, Vec<Vec<f64>>)>,
}

impl Table {
    pub fn new(title: &'static str) -> Self {
        Self { title, ..Self::default() }
    }

    pub fn add(&mut self, row: &str, column: &str, sample: f64) {
        eprintln!("{row}, {column}: {}", rounded(sample));
        if !self.columns.iter().any(|it| it == column) {
            self.columns.push(column.into());
        }
        if self.rows.iter().all(|(name, _)| name != row) {
            self.rows.push((row.into(), Vec::new()));
        }
        self.rows.iter_mut().for_each(|(_, cells)| cells.resize(self.columns.len(), Vec::new()));
        let (_, cells) = self.rows.iter_mut().find(|(name, _)| name == row).unwrap();
        let samples = &mut cells[self.columns.iter().position(|it| it == column).unwrap()];
        samples.insert(samples.partition_point(|&other| other < sample), sample);
    }

    pub fn median(&self, row: &str, column: &str) -> f64 {
        let (_, cells) = self.rows.iter().find(|(name, _)| name == row).unwrap();
        median(&cells[self.columns.iter().position(|it| it == column).unwrap()]).unwrap()
    }

    /// Prints it, and writes it to files with that name.
    pub fn publish(&self, path: &Path) {
        let cell = |samples: &Vec<f64>| match (&samples[..], median(samples)) {
            ([least, .., most], Some(median)) => {
                format!("{} ({}–{})", rounded(median), rounded(*least), rounded(*most))
            }
            (_, only) => only.map(rounded).unwrap_or_default(),
        };
        let rule = "---|".repeat(self.columns.len());
        let mut text = format!("| {} | {} |\n|---|{rule}\n", self.title, self.columns.join(" | "));
        for (name, cells) in &self.rows {
            text +=
                &format!("| {name} | {} |\n", Vec::from_iter(cells.iter().map(cell)).join(" | "));
        }
        println!("\n{text}");
        let samples = json!({ "title": self.title, "columns": self.columns, "rows": self.rows });
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        for (ending, content) in [
            ("md", text),
            ("json", samples.to_string()),
            ("svg", plot::bars(self.title, &self.columns, &self.rows)),
        ] {
            fs::write(path.with_extension(ending), content).unwrap();
        }
    }
}
