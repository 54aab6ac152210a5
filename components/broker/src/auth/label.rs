//! A connection's identity and client id, inside its slot unless they are unusually long.

use alloc::boxed::Box;

use bulkhead_topic::Names;

/// Enough for a UUID that is both identity and client id, or for two names of 18 bytes.
const INLINE_BYTES: usize = 36;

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

    /// A quick hash that is the same in every boot. It keeps no secret.
    pub fn digest(&self) -> u32 {
        const ODD_GOLDEN_RATIO: u32 = 0x9e37_79b9;
        let bytes = match self {
            Self::Inline { bytes, .. } => bytes,
            Self::Boxed { text, .. } => text.as_bytes(),
        };
        let (words, rest) = bytes.as_chunks();
        let words = words.iter().map(|word| u32::from_le_bytes(*word));
        let values = words.chain(rest.iter().map(|&byte| byte.into()));
        values.fold(0, |hash, value| (hash ^ value).wrapping_mul(ODD_GOLDEN_RATIO).rotate_left(15))
    }

    pub fn heap_bytes(&self) -> usize {
        match self {
            Self::Inline { .. } => 0,
            Self::Boxed { text, .. } => text.len(),
        }
    }

    pub fn has_client_id(&self) -> bool {
        match self {
            Self::Inline { length, identity_bytes, same, .. } => {
                length > identity_bytes || (*same && *length > 0)
            }
            Self::Boxed { .. } => !self.names().client_id.is_empty(),
        }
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
        let texts = [0, 1, 9, 18, 19, 127].map(|length| "é".repeat(length));
        for identity in &texts {
            for client_id in &texts {
                let label = Label::new(Names { identity, client_id });
                assert_eq!(label.has_client_id(), !client_id.is_empty());
                let names = label.names();
                assert_eq!((names.identity, names.client_id), (&**identity, &**client_id));
            }
        }
    }
}
