//! All output. Whatever a file or an appliance has put into a line, it stays one line of text.

use std::fmt::Display;
use std::io::{self, ErrorKind, IsTerminal, Write};

use anyhow::{Context, Result};

/// Writes a line to standard output.
pub fn say(line: impl Display) -> Result<()> {
    show_frame(&[line.to_string()], false).map(drop)
}

/// Shows lines, in the place of the last ones or after them, and says whether anybody still reads.
/// A reader that has gone, such as `head`, is no error.
pub fn show_frame(lines: &[String], is_redrawn: bool) -> Result<bool> {
    const HOME_AND_CLEAR: &str = "\x1b[H\x1b[J";
    let frame = String::from_iter(lines.iter().map(|line| as_text(line) + "\n"));
    let start = if is_redrawn { HOME_AND_CLEAR } else { "" };
    match write!(io::stdout(), "{start}{frame}") {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(error).context("cannot write to standard output"),
    }
}

/// The lines of the terminal, if standard output is one.
pub fn height() -> Option<usize> {
    #[cfg(unix)]
    return rustix::termios::tcgetwinsize(io::stdout())
        .ok()
        .map(|it| it.ws_row.into())
        .filter(|&it| it > 0);
    #[cfg(not(unix))]
    None
}

/// Replaces the last line of a terminal's standard error. An empty line takes it away.
pub fn progress(line: &str) {
    if io::stderr().is_terminal() {
        // Nothing depends on it.
        let _ = write!(io::stderr(), "\r\x1b[K{}", as_text(line));
    }
}

/// To be called for each step, of which it shows some.
pub fn progress_bar(label: &str, done: usize, all: usize) {
    const WIDTH: usize = 30;
    const STEPS_PER_FRAME: usize = 100;
    if done + 1 == all {
        progress("");
    } else if all > STEPS_PER_FRAME && done.is_multiple_of(STEPS_PER_FRAME) {
        progress(&format!("{label} [{:WIDTH$}] {done} of {all}", "=".repeat(WIDTH * done / all)));
    }
}

/// The lines of a table, with its numbers to the right.
pub fn align<const N: usize>(rows: &[[String; N]], is_number: [bool; N]) -> Vec<String> {
    /// A longer cell shifts the rest of its own row, and of no other.
    const MAX_WIDTH: usize = 64;
    let length = |cell: &String| cell.chars().count().min(MAX_WIDTH);
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| length(&row[column])).fold(0, usize::max)
    });
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).zip(is_number).map(|((cell, width), is_number)| {
            let padding = " ".repeat(width - length(cell));
            if is_number { padding + cell } else { format!("{cell}{padding}") }
        });
        Vec::from_iter(cells).join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

/// For the person who waits, and no part of the output.
pub fn note(message: impl Display) {
    complain("note", message);
}

pub fn warning(message: impl Display) {
    complain("warning", message);
}

pub fn error(message: impl Display) {
    complain("error", message);
}

fn complain(severity: &str, message: impl Display) {
    // There is nowhere left to report that this failed.
    let _ = writeln!(io::stderr(), "{severity}: {}", as_text(&message.to_string()));
}

/// Escapes the characters that command a terminal, reorder a line or hide in it, in the way that
/// JSON does. So a line of JSON keeps its meaning.
pub fn as_text(raw: &str) -> String {
    let mut text = String::with_capacity(raw.len());
    for character in raw.chars() {
        let moves_text = matches!(
            character,
            '\u{061c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}'
        );
        let is_invisible = matches!(character, '\u{200b}' | '\u{2060}' | '\u{feff}');
        if character.is_control() || moves_text || is_invisible {
            text += &format!("\\u{:04x}", u32::from(character));
        } else {
            text.push(character);
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_and_direction_characters_become_text() {
        assert_eq!(as_text("é\x1b[2J\n\u{9b}\u{202e}"), r"é\u001b[2J\u000a\u009b\u202e");
        assert_eq!(as_text("a\u{200b}b"), r"a\u200bb");
    }

    #[test]
    fn a_long_cell_is_whole_and_widens_no_other_row_without_bound() {
        let long = "x".repeat(1000);
        let lines = align(&[[long.clone(), "1".into()], ["y".into(), "2".into()]], [false; 2]);
        assert_eq!(lines, [format!("{long}  1"), format!("{:64}  2", "y")]);
    }
}
