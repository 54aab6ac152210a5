//! `mosquitto.db`: a header, and then chunks, each with its kind and its length.
//!
//! A chunk starts with one of Mosquitto's C structures. Its numbers of 64 bits are in the order of
//! the machine that wrote them, and all others are big-endian.

use anyhow::{Context, Result, bail, ensure};
use bulkhead_mqtt::{Properties, find};

use crate::saved::{Client, Entry, Message, Saved, Session, forwarded};

pub const MAGIC: &[u8] = b"\0\xb5\0mosquitto db";

const SETTINGS: u32 = 1;
const MESSAGE: u32 = 2;
const ENTRY: u32 = 3;
const RETAINED: u32 = 4;
const SUBSCRIPTION: u32 = 5;
const SESSION: u32 = 6;

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, count: usize) -> Result<&'a [u8]> {
        self.0.split_off(..count).context("it is cut short")
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        Ok(self.take(N)?.try_into()?)
    }

    fn short(&mut self) -> Result<u16> {
        self.array().map(u16::from_be_bytes)
    }

    fn word(&mut self) -> Result<u32> {
        self.array().map(u32::from_be_bytes)
    }

    /// It is only compared with others.
    fn id(&mut self) -> Result<u64> {
        self.array().map(u64::from_le_bytes)
    }

    /// In the wrong order, any time but zero would be millions of years away.
    fn time(&mut self) -> Result<u64> {
        self.array().map(|bytes| u64::from_le_bytes(bytes).min(u64::from_be_bytes(bytes)))
    }

    fn text(&mut self, length: u16) -> Result<String> {
        Ok(str::from_utf8(self.take(length.into())?).context("a name is no UTF-8")?.into())
    }

    fn name(&mut self, length: u16) -> Result<Option<String>> {
        (length > 0).then(|| self.text(length)).transpose()
    }

    /// The rest of a chunk is empty, or has properties with their length as in a packet.
    fn properties(self) -> &'a [u8] {
        let length_bytes = self.0.iter().position(|byte| byte & 0x80 == 0).map_or(0, |at| at + 1);
        &self.0[length_bytes..]
    }
}

/// `bytes` start with [`MAGIC`].
pub fn read(bytes: &[u8]) -> Result<Saved> {
    let mut file = Reader(&bytes[MAGIC.len()..]);
    let (_unused_checksum, version) = (file.word()?, file.word()?);
    match version {
        ..5 => bail!(
            "it is of Mosquitto 1.5 or older; start and stop a newer Mosquitto with it, which converts it"
        ),
        5 | 6 => {}
        7.. => {
            bail!("it has format {version}, and this command knows those of Mosquitto 1.6 to 2.1")
        }
    }
    ensure!(!file.0.is_empty(), "it is cut short after its header");
    let mut saved = Saved::default();
    (saved.is_partial, saved.lacks_users) = (true, version == 5);
    let mut previous = Previous::default();
    while !file.0.is_empty() {
        let at = bytes.len() - file.0.len();
        read_chunk(&mut file, &mut saved, &mut previous)
            .with_context(|| format!("it is damaged at byte {at}"))?;
    }
    doubt_restored_users(&mut saved.sessions, previous.is_exact);
    Ok(saved)
}

/// A version that writes stale names reads them back at its next start, and forgets the ports then.
fn doubt_restored_users(sessions: &mut [Session], is_exact: bool) {
    for index in (1..sessions.len()).filter(|_| !is_exact) {
        let is_repeated = sessions[index].client.user == sessions[index - 1].client.user;
        let session = &mut sessions[index];
        let may_be_restored = session.client.port == 0 || session.has_doubtful_port;
        session.has_doubtful_user |=
            is_repeated && may_be_restored && session.client.user.is_some();
    }
}

fn read_chunk<'a>(
    file: &mut Reader<'a>,
    saved: &mut Saved,
    previous: &mut Previous<'a>,
) -> Result<()> {
    let (kind, length) = (file.word()?, file.word()?);
    let mut chunk = Reader(file.take(length as usize)?);
    match kind {
        SETTINGS => {
            let (_last_id, [has_stopped, id_bytes]) = (chunk.id()?, chunk.array()?);
            ensure!(id_bytes == 8, "its ids have {id_bytes} bytes, and not 8");
            saved.is_autosave = has_stopped == 0;
        }
        MESSAGE => saved.add_message(chunk.id()?, read_message(chunk)?)?,
        ENTRY => {
            let (message, packet_id, id_bytes) = (chunk.id()?, chunk.short()?, chunk.short()?);
            let ([qos, state, flags, direction], client_id) =
                (chunk.array()?, chunk.text(id_bytes)?);
            let properties = Properties::of_message(chunk.properties());
            let properties =
                properties.ok().context("a queued message's properties are invalid")?;
            let subscription_id = find!(properties, SubscriptionId).map_or(0, |id| id.0);
            let entry =
                Entry { message, packet_id, qos, retain: flags >> 4 != 0, state, subscription_id };
            saved.add_entry(&client_id, entry, direction)?;
        }
        RETAINED => saved.retained.push(chunk.id()?),
        SUBSCRIPTION => {
            let (id, id_bytes, filter_bytes) = (chunk.word()?, chunk.short()?, chunk.short()?);
            let [qos, options, _, _] = chunk.array()?;
            let (client_id, filter) = (chunk.text(id_bytes)?, chunk.text(filter_bytes)?);
            saved.add_subscription(&client_id, filter, qos | options, id)?;
        }
        SESSION => saved.add_session(read_session(chunk, saved.lacks_users, previous)?)?,
        _ => bail!("Mosquitto has no chunk of the kind {kind}"),
    }
    Ok(())
}

fn read_message(mut chunk: Reader<'_>) -> Result<Message> {
    let (expires_s, payload_bytes, _packet_id) = (chunk.time()?, chunk.word()?, chunk.short()?);
    let (id_bytes, user_bytes, topic_bytes) = (chunk.short()?, chunk.short()?, chunk.short()?);
    let (port, [qos, retain]) = (chunk.short()?, chunk.array()?);
    let publisher = Client { id: chunk.text(id_bytes)?, user: chunk.name(user_bytes)?, port };
    let (topic, payload) = (chunk.text(topic_bytes)?, chunk.take(payload_bytes as usize)?.into());
    let properties = forwarded(chunk.properties())?;
    Ok(Message { topic, payload, qos, retain: retain != 0, expires_s, properties, publisher })
}

/// For a session without a user name or a port, older versions such as 2.0.11 write those of the
/// chunk before, with the two bytes of the port and of the name's length swapped. So the first such
/// name runs on into other memory, and the second looks as if it were the session's own.
#[derive(Default)]
struct Previous<'a> {
    /// With all that follows it.
    user: &'a [u8],
    port: u16,
    /// A name or a port was missing after one that was there, so the writer is no such version.
    is_exact: bool,
}

fn read_session<'a>(
    mut chunk: Reader<'a>,
    lacks_users: bool,
    previous: &mut Previous<'a>,
) -> Result<Session> {
    let (expires_s, expiry_interval_s) = (chunk.time()?, chunk.word()?);
    let (_last_packet_id, id_bytes) = (chunk.short()?, chunk.short()?);
    let (port, user_bytes) = if lacks_users { (0, 0) } else { (chunk.short()?, chunk.short()?) };
    // How the structure is padded depends on the machine.
    let padding = chunk.0.len().saturating_sub(usize::from(id_bytes) + usize::from(user_bytes));
    ensure!(matches!(padding, 0 | 4) && id_bytes > 0, "a session's lengths are invalid");
    chunk.take(padding)?;
    let (id, name) = (chunk.text(id_bytes)?, chunk.take(user_bytes.into())?);
    let user = if name.contains(&0) { None } else { Reader(name).name(user_bytes)? };
    let follows_stale_name =
        previous.user.strip_prefix(name).is_some_and(|it| it.starts_with(&[0]));
    let has_doubtful_user = user.is_some() && follows_stale_name;
    let has_doubtful_port = port == previous.port.swap_bytes();
    let shows_exact =
        (name.is_empty() && !previous.user.is_empty()) || (port == 0 && previous.port != 0);
    *previous = Previous { user: name, port, is_exact: previous.is_exact || shows_exact };
    Ok(Session {
        client: Client { id, user, port },
        has_doubtful_user,
        has_doubtful_port,
        expiry_interval_s,
        expires_s,
        ..Session::default()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(version: u8, chunks: &[(u8, &[u8])]) -> Vec<u8> {
        let mut bytes = [MAGIC, &[0, 0, 0, 0, 0, 0, 0, version]].concat();
        for (kind, body) in chunks {
            bytes.extend([0, 0, 0, *kind, 0, 0, 0, body.len() as u8].iter().chain(*body));
        }
        bytes
    }

    #[test]
    fn a_session_is_read_in_both_formats_from_machines_of_any_width_and_order() {
        const TIME: u64 = 1_800_000_000;
        for (version, time, rest) in [
            (5, TIME.to_le_bytes(), &b"id"[..]),
            (6, TIME.to_le_bytes(), b"\x07\x5b\0\x03\0\0\0\0idann"),
            (6, TIME.to_be_bytes(), b"\x07\x5b\0\x03idann"),
        ] {
            let body = [&time[..], &[0, 0, 0, 60, 0, 9, 0, 2], rest].concat();
            let saved = read(&file(version, &[(6, &body)])).unwrap();
            let Session { client, expires_s, expiry_interval_s, .. } = &saved.sessions[0];
            assert_eq!((&*client.id, *expires_s, *expiry_interval_s), ("id", TIME, 60));
            let known = if version == 6 { (Some("ann"), 1883) } else { (None, 0) };
            assert_eq!(
                ((client.user.as_deref(), client.port), saved.lacks_users),
                (known, version == 5)
            );
        }
    }

    #[test]
    fn a_name_that_an_older_version_has_left_over_is_dropped_or_doubted() {
        let session = |id: u8, user: &[u8]| {
            [&[0; 15][..], &[1, 0x07, 0x5b, 0, user.len() as u8, id], user].concat()
        };
        let users: [&[u8]; 4] = [b"ann", b"ann", b"ann\0\xff", b"ann"];
        let bodies = Vec::from_iter((b'a'..).zip(users).map(|(id, user)| session(id, user)));
        let saved = read(&file(6, &Vec::from_iter(bodies.iter().map(|it| (6, &it[..]))))).unwrap();
        let found =
            saved.sessions.iter().map(|it| (it.client.user.is_some(), it.has_doubtful_user));
        assert!(found.eq([(true, false), (true, false), (false, false), (true, true)]));
    }

    #[test]
    fn another_format_or_an_unknown_chunk_is_named() {
        for (bytes, cause) in [
            (file(4, &[]), "1.5 or older"),
            (file(7, &[]), "format 7"),
            (file(6, &[]), "cut short"),
            (file(6, &[(9, b"")]), "at byte 23: Mosquitto has no chunk of the kind 9"),
        ] {
            assert!(format!("{:#}", read(&bytes).err().unwrap()).contains(cause), "{cause}");
        }
    }
}
