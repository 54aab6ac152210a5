//! Turns a guest's serial output into lines of plain text.

use std::io::{BufRead, BufReader, Read};
use std::sync::mpsc::{self, Receiver};
use std::thread;

/// A longer line is shown in pieces.
const MAX_LINE_BYTES: u64 = 8192;
/// Lines that may wait for the terminal before the guest has to.
const MAX_WAITING_LINES: usize = 256;

/// The channel closes when the output ends.
pub fn lines(output: impl Read + Send + 'static) -> Receiver<String> {
    let (sender, receiver) = mpsc::sync_channel(MAX_WAITING_LINES);
    thread::spawn(move || {
        let mut output = BufReader::new(output);
        let mut raw = Vec::new();
        while let Ok(1..) = output.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut raw) {
            if sender.send(plain(&raw)).is_err() {
                return;
            }
            raw.clear();
        }
    });
    receiver
}

/// Drops the line end, and the control sequences with which firmware sets up its screen
/// (ECMA-48, 5.4). Any other control character is escaped when the line is shown.
fn plain(raw: &[u8]) -> String {
    let text = String::from_utf8_lossy(raw);
    let mut pieces = text.split("\x1b[");
    let mut line = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        line += piece.split_once(|c| ('@'..='~').contains(&c)).map_or("", |(_, rest)| rest);
    }
    line.trim_matches(['\r', '\n']).to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn firmware_escapes_do_not_hide_the_start_of_a_line() {
        let output = &b"\x1b[2J\x1b[01;01H\x1b[=3hbulkhead ready\r\n\xff last"[..];
        assert_eq!(Vec::from_iter(lines(output)), ["bulkhead ready", "\u{fffd} last"]);
    }
}
