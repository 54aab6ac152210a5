//! The data types of which packets are made (1.5).

use core::num::{NonZeroU16, NonZeroU32};

use crate::{Error, Version};

/// The largest number of variable length.
pub const MAX_BODY_BYTES: usize = (1 << 28) - 1;
const CONTINUES: u8 = 0x80;
const MAX_VARIABLE_BYTES: usize = 4;

/// Never zero (2.2.1).
pub type PacketId = NonZeroU16;

/// What is left of a packet's body.
pub struct Reader<'a> {
    pub(crate) bytes: &'a [u8],
    pub(crate) version: Version,
}

impl<'a> Reader<'a> {
    pub(crate) fn read<T: Field<'a>>(&mut self) -> Result<T, Error> {
        T::read(self)
    }

    pub(crate) fn take(&mut self, length: usize) -> Result<&'a [u8], Error> {
        self.bytes.split_off(..length).ok_or(Error::Truncated)
    }

    pub(crate) fn packet_id(&mut self) -> Result<PacketId, Error> {
        PacketId::new(self.read()?).ok_or(Error::ZeroPacketId)
    }

    /// Text that may still hold a null character.
    pub(crate) fn utf8(&mut self) -> Result<&'a str, Error> {
        str::from_utf8(self.read()?).map_err(|_| Error::InvalidUtf8)
    }

    /// 1.5.5.
    #[inline]
    pub(crate) fn variable(&mut self) -> Result<usize, Error> {
        let mut number = 0;
        for index in 0..MAX_VARIABLE_BYTES {
            let byte: u8 = self.read()?;
            if byte == 0 && index > 0 && self.version == Version::V5 {
                return Err(Error::PaddedNumber);
            }
            number |= usize::from(byte & !CONTINUES) << (7 * index);
            if byte & CONTINUES == 0 {
                return Ok(number);
            }
        }
        Err(Error::LengthTooLong)
    }

    pub(crate) fn rest(&mut self) -> &'a [u8] {
        core::mem::take(&mut self.bytes)
    }
}

pub struct Writer<F> {
    pub(crate) sink: F,
    pub(crate) version: Version,
}

impl<F: FnMut(&[u8])> Writer<F> {
    pub(crate) fn write<'a>(&mut self, field: impl Field<'a>) {
        field.write(self);
    }

    pub(crate) fn bytes(&mut self, bytes: &[u8]) {
        (self.sink)(bytes);
    }

    pub(crate) fn variable(&mut self, mut number: usize) {
        assert!(number <= MAX_BODY_BYTES, "too long for MQTT");
        while number >= usize::from(CONTINUES) {
            self.write(number as u8 | CONTINUES);
            number >>= 7;
        }
        self.write(number as u8);
    }
}

pub(crate) fn variable_bytes(number: usize) -> usize {
    (number | 1).ilog2() as usize / 7 + 1
}

pub trait Field<'a>: Copy + 'a {
    fn read(reader: &mut Reader<'a>) -> Result<Self, Error>;
    fn write(self, writer: &mut Writer<impl FnMut(&[u8])>);
}

macro_rules! integers {
    ($($integer:ty $(, $nonzero:ty)?;)*) => {$(
        impl Field<'_> for $integer {
            #[inline]
            fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
                let (bytes, rest) = reader.bytes.split_first_chunk().ok_or(Error::Truncated)?;
                reader.bytes = rest;
                Ok(Self::from_be_bytes(*bytes))
            }

            #[inline]
            fn write(self, writer: &mut Writer<impl FnMut(&[u8])>) {
                writer.bytes(&self.to_be_bytes());
            }
        }

        $(impl Field<'_> for $nonzero {
            fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
                Self::new(reader.read()?).ok_or(Error::InvalidValue)
            }

            fn write(self, writer: &mut Writer<impl FnMut(&[u8])>) {
                writer.write(self.get());
            }
        })?
    )*};
}

integers! {
    u8;
    u16, NonZeroU16;
    u32, NonZeroU32;
}

impl Field<'_> for bool {
    fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        match reader.read()? {
            byte @ (0_u8 | 1) => Ok(byte == 1),
            _ => Err(Error::InvalidValue),
        }
    }

    fn write(self, writer: &mut Writer<impl FnMut(&[u8])>) {
        writer.write(u8::from(self));
    }
}

impl<'a> Field<'a> for &'a [u8] {
    #[inline]
    fn read(reader: &mut Reader<'a>) -> Result<Self, Error> {
        let length: u16 = reader.read()?;
        reader.take(length.into())
    }

    #[inline]
    fn write(self, writer: &mut Writer<impl FnMut(&[u8])>) {
        writer.write(u16::try_from(self.len()).expect("a field is at most 65,535 bytes"));
        writer.bytes(self);
    }
}

impl<'a> Field<'a> for &'a str {
    fn read(reader: &mut Reader<'a>) -> Result<Self, Error> {
        let string = reader.utf8()?;
        if string.contains('\0') { Err(Error::NullCharacter) } else { Ok(string) }
    }

    #[inline]
    fn write(self, writer: &mut Writer<impl FnMut(&[u8])>) {
        writer.write(self.as_bytes());
    }
}

impl<'a> Field<'a> for (&'a str, &'a str) {
    fn read(reader: &mut Reader<'a>) -> Result<Self, Error> {
        Ok((reader.read()?, reader.read()?))
    }

    fn write(self, writer: &mut Writer<impl FnMut(&[u8])>) {
        writer.write(self.0);
        writer.write(self.1);
    }
}
