//! What an import has to say, with what matters most at the start.

use crate::{Finding, Findings, Severity};

#[derive(Default)]
pub(super) struct Report {
    /// What fails the import, shuts a client out, or takes a right from it.
    pub stops: Findings,
    /// What else a client or an operator could notice.
    pub changes: Findings,
    pub trivia: Findings,
}

impl Report {
    pub fn has_errors(&self) -> bool {
        self.all().any(|finding| finding.severity == Severity::Error)
    }

    pub fn append(&mut self, other: Self) {
        other.stops.iter().for_each(|it| self.stops.push(it.clone()));
        other.changes.iter().for_each(|it| self.changes.push(it.clone()));
        other.trivia.iter().for_each(|it| self.trivia.push(it.clone()));
    }

    pub fn add_to(&self, findings: &mut Findings) {
        for severity in [Severity::Error, Severity::Warning] {
            let alike = self.all().filter(|finding| finding.severity == severity);
            let mut said = std::collections::BTreeSet::new();
            // Several listeners may have a line in common.
            for finding in alike.filter(|finding| said.insert(finding.to_string())) {
                findings.push(finding.clone());
            }
        }
    }

    fn all(&self) -> impl Iterator<Item = &Finding> {
        self.stops.iter().chain(self.changes.iter()).chain(self.trivia.iter())
    }
}
