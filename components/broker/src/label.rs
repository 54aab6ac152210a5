//! A connection's identity and client id, inside its slot unless they are unusually long.

use alloc::boxed::Box;

use bulkhead_topic::Names;

/// Enough for a UUID that is both identity and client id, or for two names of 22 bytes.
const INLINE_BYTES: usize = 44;

/// The bytes are the identity and then the client id, or just one of them if they are the same.
pub enum Label {
    Inline { bytes: [u8; INLINE_BYTES], length: u8, identity_bytes: u8, same: bool },
    Boxed { text: Box<str>, identity_bytes: u8, same: bool },
}

impl Label {
    /// The identity is at most 255 bytes.
    pub fn new(Names { identity, client_id }: Names<'_>) -> Self {
        let same = identity == client_id;
        let rest = if same { "" } else { client_id };
        let (identity_bytes, length) = (identity.len() as u8, identity.len() + rest.len());
        if length > INLINE_BYTES {
            return Self::Boxed { text: [identity, rest].concat().into(), identity_bytes, same };
        }
        let mut bytes = [0; INLINE_BYTES];
        bytes[..identity.len()].copy_from_slice(identity.as_bytes());
        bytes[identity.len()..length].copy_from_slice(rest.as_bytes());
        Self::Inline { bytes, length: length as u8, identity_bytes, same }
    }

    pub fn names(&self) -> Names<'_> {
        let (text, identity_bytes, same) = match self {
            Self::Inline { bytes, length, identity_bytes, same } => {
                let text = str::from_utf8(&bytes[..usize::from(*length)]).expect("made from text");
                (text, *identity_bytes, *same)
            }
            Self::Boxed { text, identity_bytes, same } => (&**text, *identity_bytes, *same),
        };
        let (identity, rest) = text.split_at(identity_bytes.into());
        Names { identity, client_id: if same { identity } else { rest } }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_of_any_length_come_back() {
        let texts = [0, 1, 11, 22, 23, 127].map(|length| "é".repeat(length));
        for identity in &texts {
            for client_id in &texts {
                let label = Label::new(Names { identity, client_id });
                let names = label.names();
                assert_eq!((names.identity, names.client_id), (&**identity, &**client_id));
            }
        }
    }
}
