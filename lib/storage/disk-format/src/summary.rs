//! What a disk holds, in words for somebody who may be about to wipe it.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use crate::examine::Content;
use crate::gpt::{Gpt, HEAD_BYTES, MBR_RECORDS, MBR_SIGNATURE, foreign_signature};
use crate::medium::{MIB, Medium, read_vec};

const MAX_LISTED: usize = 6;

/// Partitions' names are escaped.
pub fn summarise<M: Medium>(medium: &mut M, content: &Content) -> Result<String, M::Error> {
    let geometry = medium.geometry();
    let can_be_read =
        geometry.bytes >= MIB && HEAD_BYTES.is_multiple_of(geometry.sector_bytes as usize);
    Ok(match content {
        Content::Blank | Content::Unfinished(_) => "nothing".into(),
        Content::Ours(_) => "Bulkhead's data".into(),
        Content::Damaged(damage) => format!("Bulkhead's data, but {damage}"),
        Content::Newer { version } => format!("a newer Bulkhead's data, of format {version}"),
        Content::Foreign if can_be_read => foreign(&read_vec(medium, 0, HEAD_BYTES)?),
        Content::Foreign => "unknown data".into(),
    })
}

fn foreign(head: &[u8]) -> String {
    let partitions: Vec<_> = if let Some(gpt) = Gpt::primary(head) {
        gpt.listing()
            .map(|(name, bytes)| (format!("\"{}\"", name.escape_default()), bytes))
            .collect()
    } else if let Some(name) = foreign_signature(head) {
        return name.into();
    } else if head[MBR_SIGNATURE..].starts_with(&[0x55, 0xaa]) {
        let records = head[MBR_RECORDS..MBR_SIGNATURE].as_chunks::<16>().0.iter();
        let describe = |&[_, _, _, _, kind, .., a, b, c, d]: &[u8; 16]| {
            let bytes = u64::from(u32::from_le_bytes([a, b, c, d])) * 512;
            (kind != 0).then(|| (format!("type {kind:#04x}"), bytes))
        };
        records.filter_map(describe).collect()
    } else {
        return "unknown data".into();
    };
    let listed = partitions.iter().take(MAX_LISTED);
    let listed = listed.map(|(name, bytes)| format!(", {name} of {} MiB", bytes / MIB));
    format!("{} partition(s){}", partitions.len(), String::from_iter(listed))
}
