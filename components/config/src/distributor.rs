//! Keeps each component's settings up to date, and carries its admin requests.

use alloc::format;
use alloc::vec::Vec;
use core::time::Duration;

use bulkhead_ipc::admin::MAX_RESPONSE_BYTES;
use bulkhead_ipc::services::settings::{FromConfig, PIECE_BYTES, Reply, Stamp};
use bulkhead_ipc::{Context, Link, Mail, Mailbox, Peer, Refusal, Wake};
use bulkhead_settings::{LinkInstance, Settings};

use crate::jobs::{JobId, Jobs};
use crate::limits::RESERVED_BYTES;
use crate::running::RunningConfig;

/// How soon to look again when the heap has no room for a document.
const RETRY_INTERVAL: Duration = Duration::from_millis(100);

/// Each program with a `settings` channel, and the part that its manifest names.
const PARTS: &[(&str, Option<&str>)] = include!(concat!(env!("OUT_DIR"), "/parts.rs"));

/// They give a link its rights, so a link starts only when they know of it.
const PEERS_OF_LINKS: [&str; 7] =
    ["broker", "connector", "dbworker", "dns", "netstack", "signer", "tls-client"];

/// A program that names no part gets an empty one, with its attachments.
fn part_for(peer: &Peer, settings: &Settings) -> Option<Vec<u8>> {
    // Whatever its manifest names, a link learns of no other.
    if LinkInstance::named(&peer.name).is_some() {
        return settings.part_for("link", &peer.name);
    }
    match PARTS.iter().find(|(name, _)| *name == peer.program)? {
        (_, Some(part)) => settings.part(part),
        (_, None) => Some(Vec::new()),
    }
}

#[derive(Clone, Copy)]
enum Stage {
    Idle,
    /// With the number of pieces that have gone.
    Sending(Stamp, usize),
    Adopting(Stamp),
    Handling(JobId),
}

struct Recipient {
    peer: Peer,
    /// If it is of a pool.
    instance: Option<LinkInstance>,
    mailbox: Mailbox<FromConfig, Reply>,
    adopted: Option<Stamp>,
    stage: Stage,
}

pub(crate) struct Distributor {
    recipients: Vec<Recipient>,
    parts_sent: u64,
}

impl Distributor {
    pub fn new(running: &RunningConfig, links: Vec<(Peer, Link)>) -> Result<Self, Refusal> {
        let recipient = |(peer, link): (Peer, Link)| {
            let part = part_for(&peer, running.settings());
            part.ok_or_else(|| Refusal(format!("no settings exist for {}", peer.program)))?;
            let can_answer = ["broker", "dbworker", "telemetry"].contains(&&*peer.program);
            let most = if can_answer { MAX_RESPONSE_BYTES } else { MAX_RESPONSE_BYTES / 8 };
            Ok(Recipient {
                instance: LinkInstance::named(&peer.name),
                peer,
                mailbox: Mailbox::new(link, most),
                adopted: None,
                stage: Stage::Idle,
            })
        };
        let recipients = links.into_iter().map(recipient).collect::<Result<_, Refusal>>()?;
        Ok(Self { recipients, parts_sent: 0 })
    }

    /// The numbers of the recipients that fit.
    pub fn find(&self, fits: impl Fn(&Peer) -> bool) -> Vec<usize> {
        (0..self.recipients.len()).filter(|&number| fits(&self.recipients[number].peer)).collect()
    }

    pub fn shards(&self) -> Vec<usize> {
        self.find(|peer| peer.program == "broker")
    }

    /// A link is bound by its peers, and could otherwise hold up every change by its silence.
    pub fn is_settled(&self, running: &RunningConfig) -> bool {
        running.next_reassigned().is_none()
            && self.recipients.iter().all(|it| it.instance.is_some() || it.is_up_to_date(running))
    }

    pub fn poll(
        &mut self,
        running: &RunningConfig,
        jobs: &mut Jobs,
        context: &mut Context,
    ) -> Wake {
        let mut wake = Wake::OnEvent;
        for (number, recipient) in self.recipients.iter_mut().enumerate() {
            if let Some(mail) = recipient.mailbox.receive(&mut context.inbox) {
                recipient.hear(number, mail, jobs);
                wake = Wake::Now;
            }
        }
        if running.next_reassigned().is_some() {
            return wake;
        }
        let lags = |program: &str| {
            self.recipients
                .iter()
                .any(|it| it.peer.program == program && !it.is_up_to_date(running))
        };
        let (signer_lags, handshake_lags) = (lags("signer"), lags("tls-handshake"));
        let peer_of_links_lags = PEERS_OF_LINKS.into_iter().any(lags);
        for (number, recipient) in self.recipients.iter_mut().enumerate() {
            let must_wait = match &*recipient.peer.program {
                // A new certificate is of no use before its key.
                "tls-handshake" => signer_lags,
                // It resets a former balancer, which must not be believed when it connects again.
                "netstack" => {
                    handshake_lags
                        && recipient.adopted.is_some()
                        && !recipient.is_up_to_date(running)
                }
                _ => {
                    let link = recipient.instance.and_then(|it| running.settings().links.of(it));
                    link.is_some() && peer_of_links_lags
                }
            };
            if must_wait || !recipient.mailbox.is_flushed() {
                continue;
            }
            if context.heap.usage().free_bytes < RESERVED_BYTES {
                return wake.min(Wake::At(context.now + RETRY_INTERVAL));
            }
            if let Some(document) = recipient.next(number, running, jobs) {
                self.parts_sent += u64::from(matches!(document, FromConfig::Part { .. }));
                recipient.mailbox.send(&document).expect("nothing else waits");
                wake = Wake::Now;
            }
        }
        wake
    }

    pub fn parts_sent(&self) -> u64 {
        self.parts_sent
    }
}

impl Recipient {
    fn is_up_to_date(&self, running: &RunningConfig) -> bool {
        self.adopted == running.stamp_for(&self.peer.program)
    }

    fn hear(&mut self, number: usize, mail: Mail<Reply>, jobs: &mut Jobs) {
        match (mail, self.stage) {
            (Mail::PeerRestarted, stage) => {
                if let Stage::Handling(job) = stage {
                    jobs.ask_again(job, number);
                }
                self.adopted = None;
            }
            (Mail::Document(Reply::Adopted), Stage::Adopting(stamp)) => self.adopted = Some(stamp),
            (Mail::Document(Reply::Found(response)), Stage::Handling(job)) => {
                jobs.note(job, response);
            }
            // Nothing was asked.
            (Mail::Document(_), _) => return,
        }
        self.stage = Stage::Idle;
    }

    fn next(
        &mut self,
        number: usize,
        running: &RunningConfig,
        jobs: &mut Jobs,
    ) -> Option<FromConfig> {
        let (program, stamp) = (&*self.peer.program, running.stamp_for(&self.peer.program)?);
        let sent = match self.stage {
            Stage::Adopting(_) | Stage::Handling(_) => return None,
            Stage::Sending(begun, sent) if begun == stamp => sent,
            _ if self.adopted != Some(stamp) => 0,
            Stage::Idle | Stage::Sending(..) => {
                let (job, request) = jobs.next_for(number)?;
                self.stage = Stage::Handling(job);
                return Some(FromConfig::AdminRequest(request));
            }
        };
        let attachments = running.attachments_for(program).into_iter();
        let mut pieces =
            attachments.flat_map(|(of, bytes)| bytes.chunks(PIECE_BYTES).map(move |it| (of, it)));
        Some(match pieces.nth(sent) {
            Some((of, bytes)) => {
                self.stage = Stage::Sending(stamp, sent + 1);
                FromConfig::Piece { stamp, of, bytes: bytes.into() }
            }
            None => {
                self.stage = Stage::Adopting(stamp);
                FromConfig::Part { stamp, bytes: part_for(&self.peer, running.settings())? }
            }
        })
    }
}
