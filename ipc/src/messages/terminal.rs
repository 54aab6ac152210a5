//! Between the console and those who talk to a person.

use zerocopy::{Immutable, IntoBytes, TryFromBytes};

use crate::protocol;

/// A row at the top of the screen. A component replaces it by logging with its `target`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable)]
#[repr(u8)]
pub enum Headline {
    Health,
    Address,
    Address6,
    Storage,
    Settings,
}

impl Headline {
    pub const ALL: [Self; 5] =
        [Self::Health, Self::Address, Self::Address6, Self::Storage, Self::Settings];

    pub const fn target(self) -> &'static str {
        ["health", "address", "address6", "storage", "settings"][self as usize]
    }
}

protocol! {
    /// On `terminal`, from the installer and the diagnostics. The console takes the next message
    /// only when it has shown the last, so nothing is lost and a line may be of any length.
    pub enum ToTerminal {
        /// The tail is shown as it is, under no name. Beside printable ASCII it may hold `\n`, and
        /// `\x08`, which rubs out the last character. Nothing is echoed unless it is sent here.
        1 => Text,
    }
}

protocol! {
    /// On `terminal`, from the console, and on `keys`, from the keyboard's driver to the console.
    pub enum Keys {
        /// The tail is what was typed, as a serial terminal sends it: Enter is `\r`, `\n` or both,
        /// and Backspace is `\x08` or `\x7f`.
        1 => Typed,
    }
}

protocol! {
    /// On `screen`, from the console to the screen's driver. The tails are printable ASCII.
    pub enum ToScreen {
        /// Scrolls by. It may hold `\n` and `\x08` too.
        1 => Text,
        2 => Headline { topic: Headline },
    }
}
