//! The bytes of one connection, with or without TLS. The caller owns the buffers, so that many
//! connections can share them.

use std::fmt::Display;
use std::io::{self, BufRead, ErrorKind, Read, Write};
use std::sync::Arc;

use bulkhead_mqtt::{Packet, Version};
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection};

/// The client's settings, and the name that it expects of the server.
pub type Tls = (Arc<ClientConfig>, ServerName<'static>);

pub struct Stream<S> {
    pub socket: S,
    pub tls: Option<Box<ClientConnection>>,
}

impl<S: Read + Write> Stream<S> {
    pub fn plain(socket: S) -> Self {
        Self { socket, tls: None }
    }

    /// The handshake goes on as the stream is written and read.
    pub fn start_tls(&mut self, (settings, name): Tls) -> io::Result<()> {
        let mut tls = ClientConnection::new(settings, name).map_err(io::Error::other)?;
        tls.set_buffer_limit(None);
        self.tls = Some(Box::new(tls));
        Ok(())
    }

    /// Takes from `unsent` what it can. After `WouldBlock` or `TimedOut`, the next call goes on.
    pub fn write(&mut self, unsent: &mut Vec<u8>) -> io::Result<()> {
        let Some(tls) = &mut self.tls else {
            while !unsent.is_empty() {
                unsent.drain(..self.socket.write(unsent)?);
            }
            return Ok(());
        };
        tls.writer().write_all(unsent)?;
        unsent.clear();
        while tls.wants_write() {
            tls.write_tls(&mut self.socket)?;
        }
        Ok(())
    }

    /// Reads the socket once into `scratch`, says how many bytes that gave, and appends their
    /// plaintext to `plain`. The end of the stream is an error, which may follow some plaintext.
    pub fn read(&mut self, scratch: &mut [u8], plain: &mut Vec<u8>) -> io::Result<usize> {
        let length = self.socket.read(scratch)?;
        let mut bytes = &scratch[..length];
        if bytes.is_empty() {
            return Err(closed());
        }
        let Some(tls) = &mut self.tls else {
            plain.extend_from_slice(bytes);
            return Ok(length);
        };
        while !bytes.is_empty() {
            tls.read_tls(&mut bytes)?;
            let state = tls.process_new_packets();
            let mut reader = tls.reader();
            while let Ok(piece @ [_, ..]) = reader.fill_buf() {
                let length = piece.len();
                plain.extend_from_slice(piece);
                reader.consume(length);
            }
            if state.map_err(io::Error::other)?.peer_has_closed() {
                return Err(closed());
            }
        }
        Ok(length)
    }
}

/// As [`Packet::parse`]. What is no MQTT is an error of the kind `InvalidData`.
#[inline]
pub fn parse(plain: &[u8], version: Version) -> io::Result<Option<(Packet<'_>, usize)>> {
    Packet::parse(plain, version).map_err(garbled)
}

pub(crate) fn garbled(why: impl Display) -> io::Error {
    io::Error::new(
        ErrorKind::InvalidData,
        format!("it does not speak MQTT as Bulkhead does: {why}"),
    )
}

pub fn closed() -> io::Error {
    io::Error::new(ErrorKind::UnexpectedEof, "the broker has closed the connection")
}
