//! How bytes become the inside of a JSON string.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// For UTF-8, which may be cut into pieces anywhere.
    Text,
    /// The length of each piece but the last must be a multiple of three.
    Base64,
}

impl Encoding {
    /// The most that one byte becomes.
    pub const MAX_GROWTH: usize = 6;

    pub fn of(payload: &[u8]) -> Self {
        if str::from_utf8(payload).is_ok() { Self::Text } else { Self::Base64 }
    }

    pub fn write(self, piece: &[u8], sink: &mut impl FnMut(&[u8])) {
        match self {
            Self::Text => write_text(piece, sink),
            Self::Base64 => {
                let mut encoded = [0; 256];
                for chunk in piece.chunks(encoded.len() / 4 * 3) {
                    let length = STANDARD.encode_slice(chunk, &mut encoded).expect("it has room");
                    sink(&encoded[..length]);
                }
            }
        }
    }
}

/// RFC 8259, 7.
fn write_text(mut text: &[u8], sink: &mut impl FnMut(&[u8])) {
    while let Some(at) = text.iter().position(|byte| matches!(byte, b'"' | b'\\' | ..b' ')) {
        sink(&text[..at]);
        match text[at] {
            quoted @ (b'"' | b'\\') => sink(&[b'\\', quoted]),
            0x08 => sink(br"\b"),
            b'\t' => sink(br"\t"),
            b'\n' => sink(br"\n"),
            0x0c => sink(br"\f"),
            b'\r' => sink(br"\r"),
            control => {
                let digit = |value: u8| b"0123456789abcdef"[usize::from(value)];
                sink(&[b'\\', b'u', b'0', b'0', digit(control >> 4), digit(control & 15)]);
            }
        }
        text = &text[at + 1..];
    }
    sink(text);
}

/// Finds out, piece by piece, whether a field is UTF-8 and how long it gets.
#[derive(Clone, Copy, Debug, Default)]
pub struct Survey {
    bytes: u64,
    bytes_as_text: u64,
    is_binary: bool,
    /// The start of a character that the last piece has cut.
    cut: [u8; 4],
    cut_bytes: usize,
}

impl Survey {
    pub fn add(&mut self, mut piece: &[u8]) {
        self.bytes += piece.len() as u64;
        write_text(piece, &mut |text| self.bytes_as_text += text.len() as u64);
        while self.cut_bytes > 0
            && let Some(&byte) = piece.split_off_first()
        {
            let mut character = self.cut;
            character[self.cut_bytes] = byte;
            self.check(&character[..=self.cut_bytes]);
        }
        if !piece.is_empty() {
            self.check(piece);
        }
    }

    fn check(&mut self, bytes: &[u8]) {
        self.cut_bytes = 0;
        match str::from_utf8(bytes) {
            Ok(_) => {}
            Err(error) if error.error_len().is_some() => self.is_binary = true,
            Err(error) => {
                let cut = &bytes[error.valid_up_to()..];
                self.cut[..cut.len()].copy_from_slice(cut);
                self.cut_bytes = cut.len();
            }
        }
    }

    /// As [`Encoding::of`] all the pieces.
    pub fn encoding(&self) -> Encoding {
        if self.is_binary || self.cut_bytes > 0 { Encoding::Base64 } else { Encoding::Text }
    }

    pub fn encoded_bytes(&self, encoding: Encoding) -> u64 {
        match encoding {
            Encoding::Text => self.bytes_as_text,
            Encoding::Base64 => self.bytes.div_ceil(3) * 4,
        }
    }
}
