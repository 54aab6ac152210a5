//! The telemetry log gives back what it was given, in order, across power cuts. Damage may cost
//! records, and never makes one up. Even a forged checkpoint does no more than give wrong answers.

use std::collections::BTreeMap;
use std::hash::Hasher;

use bulkhead_disk_client::model::ModelDisk;
use bulkhead_disk_client::{BLOCK_BYTES, Blocks, Volume};
use bulkhead_telemetry_format::{Cursor, Entry, Log, MIN_VOLUME_BLOCKS, Stamp};
use siphasher::sip::SipHasher13;

use crate::script::{Script, Step, Verb};

const VOLUME: Volume = Volume::Telemetry;
const MIN_BLOCKS_FOR_PARITY: u64 = 1024;

pub fn seeds() -> Vec<Script> {
    use Verb::*;
    let step = |verb| Step { padding: 3000, ..Step::new(verb, 1, 1, &[1, 2, 3]) };
    let seed =
        |verbs: &[Verb]| Script { variant: 0, steps: verbs.iter().copied().map(step).collect() };
    vec![
        seed(&[
            Send, Send, Wait, Input, Send, Restart, Repeat, Wait, Squeeze, Deafen, HarmDisk,
            Repeat, Input,
        ]),
        seed(&[Repeat, Wait, Poke, Input, Lie, Restart, Input, Send]),
        Script {
            variant: 192,
            ..seed(&[Repeat, Repeat, Wait, Restart, Repeat, Wait, Poke, Input])
        },
    ]
}

pub fn run(script: &Script) {
    let least = if script.variant < 192 { MIN_VOLUME_BLOCKS } else { MIN_BLOCKS_FOR_PARITY };
    let mut disk = ModelDisk::new(&[(VOLUME, least + u64::from(script.variant))]);
    let mut log = Log::open(&mut disk).expect("a blank volume is a log");
    let (mut model, mut committed, mut is_damaged, mut is_forged) =
        (BTreeMap::new(), 0, false, false);
    for step in script.steps.iter().take(64) {
        let number = step.number(0, 2);
        match step.verb {
            Verb::Send | Verb::Repeat => {
                let message = [&[step.kind][..], &step.content()].concat();
                for _ in 0..if step.verb == Verb::Repeat { 20 } else { 1 } {
                    let offset = log.summary().next_offset;
                    if log
                        .append(
                            &mut disk,
                            Stamp { offset, unix_ms: offset % 9999 + number },
                            &message,
                        )
                        .is_ok()
                    {
                        model.insert(offset, message.clone());
                    }
                }
            }
            Verb::Wait if log.commit(&mut disk).is_ok() => committed = log.summary().next_offset,
            Verb::Restart | Verb::RestartPeer => {
                disk = disk.rebooted(number);
                let Ok(reopened) = Log::open(&mut disk) else { return assert!(is_damaged) };
                log = reopened;
                assert!(is_damaged || log.summary().next_offset >= committed, "a commit is lost");
            }
            Verb::Squeeze => log.limit_bytes(number << 8),
            Verb::Deafen => drop(log.expire(&mut disk, number)),
            Verb::HarmDisk => disk.grow(VOLUME, disk.blocks(VOLUME) + u64::from(step.kind)),
            Verb::Poke => {
                let written = disk.written_blocks();
                if let Some(&(_, block)) = written.iter().cycle().nth(step.place.into()) {
                    disk.flip_bit(VOLUME, block, number as usize % (8 * BLOCK_BYTES));
                    is_damaged = true;
                }
            }
            Verb::Lie => {
                forge_checkpoint(&mut disk, step);
                (is_damaged, is_forged) = (true, true);
            }
            _ => {
                let (summary, from) = (log.summary(), u64::from(step.kind));
                let cursor = match step.place % 4 {
                    0 => Cursor::at_time(number),
                    1 => Cursor {
                        position: step.number(0, 3),
                        message_at: step.number(3, 2),
                        ..Cursor::at_offset(from)
                    },
                    _ => Cursor::at_offset(from),
                };
                let mut offsets = Vec::new();
                for entry in log.entries(&mut disk, cursor).take(2000) {
                    let Ok(Entry::Record(record)) = entry else {
                        assert!(is_damaged || step.place % 4 == 1, "{entry:?}");
                        continue;
                    };
                    let is_exact = !is_damaged && cursor.message_at == 0;
                    assert!(!is_exact || model[&record.stamp.offset] == record.message);
                    offsets.push(record.stamp.offset);
                }
                assert!(is_forged || offsets.is_sorted_by(|one, next| one < next));
                if !is_damaged && step.place % 4 > 1 {
                    assert_eq!(
                        offsets,
                        Vec::from_iter(from.max(summary.first_offset)..summary.next_offset)
                    );
                    assert!(log.verify(&mut disk).is_ok_and(|verdict| verdict.is_sound()));
                }
            }
        }
    }
}

/// Changes one copy, under the checksum that `docs/internals/disk-format.md` describes.
fn forge_checkpoint(disk: &mut ModelDisk, step: &Step) {
    let (block, mut bytes) = (u64::from(step.place % 2), vec![0; BLOCK_BYTES]);
    disk.read(VOLUME, block, &mut bytes).expect("it is there");
    let (sealed, checksum) = bytes[..512].split_at_mut(504);
    sealed.iter_mut().skip(step.kind.into()).zip(&step.body).for_each(|(byte, new)| *byte = *new);
    let mut hasher = SipHasher13::new_with_key(&disk.salt());
    hasher.write(&[b"bh-log-C", &(8 * block).to_le_bytes()[..], sealed].concat());
    checksum.copy_from_slice(&hasher.finish().to_le_bytes());
    bytes[512..].fill(0);
    disk.write(VOLUME, block, &bytes).and_then(|()| disk.flush()).expect("it is there");
}
