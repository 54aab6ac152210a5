//! Why a stream has ended.

use alloc::string::String;
use core::fmt;

use bulkhead_protocol_net::outbound::{Cause, MAX_EXPLANATION_BYTES};

/// It displays as a sentence for the operator, such as `192.0.2.9:4222 refused the connection`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub cause: Cause,
    explanation: String,
}

impl Failure {
    pub(crate) fn new(cause: Cause, explanation: &[u8]) -> Self {
        let explanation = &explanation[..explanation.len().min(MAX_EXPLANATION_BYTES)];
        let mut explanation = String::from_utf8_lossy(explanation).into_owned();
        explanation.retain(|character| !character.is_control());
        Self { cause, explanation }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if self.explanation.is_empty() {
            return out.write_str(self.cause.explanation());
        }
        out.write_str(&self.explanation)
    }
}
