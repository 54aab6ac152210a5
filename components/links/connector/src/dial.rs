//! From a destination to a TCP connection: it has the name resolved, and tries each address in turn.

use alloc::format;
use alloc::vec::Vec;
use core::net::IpAddr;
use core::time::Duration;

use bulkhead_ipc::Instant;
use bulkhead_protocol_net::connections::Reason;
use bulkhead_protocol_net::names::{FromDns, LookupError, ToDns};
use bulkhead_protocol_net::outbound::Cause;
use bulkhead_protocol_net::stream::Ending;
use bulkhead_settings::{Host, Permit};

use crate::failure::{Failure, describe};
use crate::peers::Peers;
use crate::socket::Socket;

/// Longer than `dns` takes to give up.
const NAME_TIMEOUT: Duration = Duration::from_secs(30);
/// Time for three SYNs, while there is another address to try.
const ADDRESS_TIMEOUT: Duration = Duration::from_secs(5);
/// Longer than the netstack takes to give up.
const LAST_ADDRESS_TIMEOUT: Duration = Duration::from_secs(40);

#[derive(Clone, Copy)]
enum Step {
    Ask,
    AwaitAddresses,
    Unresolved(LookupError),
    Connect,
    AwaitConnection,
}

pub enum Progress {
    Until(Instant),
    /// `failed` addresses were tried before this one.
    Connected {
        address: IpAddr,
        failed: usize,
    },
}

pub struct Dial {
    step: Step,
    deadline: Instant,
    /// In the order in which they are tried.
    addresses: Vec<IpAddr>,
    /// How many of the name's addresses go to the end of that order.
    rotation: usize,
    failed: usize,
    first_failure: Option<Failure>,
}

impl Dial {
    pub fn new(permit: &Permit, rotation: usize, now: Instant) -> Self {
        let (step, addresses) = match permit.destination.host {
            Host::Address(address) => (Step::Connect, Vec::from([address])),
            Host::Name(_) => (Step::Ask, Vec::new()),
        };
        Self {
            step,
            deadline: now + NAME_TIMEOUT,
            addresses,
            rotation,
            failed: 0,
            first_failure: None,
        }
    }

    /// Takes an answer about its name.
    pub fn hear_dns(&mut self, answer: FromDns, now: Instant) {
        if !matches!(self.step, Step::AwaitAddresses) {
            return;
        }
        match answer {
            FromDns::Found { addresses, .. } if !addresses.is_empty() => {
                self.addresses.extend(addresses.iter());
                let first = self.rotation % self.addresses.len();
                self.addresses.rotate_left(first);
                (self.step, self.deadline) = (Step::Connect, now + LAST_ADDRESS_TIMEOUT);
            }
            FromDns::Found { .. } => self.step = Step::Unresolved(LookupError::NoAddress),
            FromDns::Failed { error, .. } => self.step = Step::Unresolved(error),
        }
    }

    pub fn dns_has_restarted(&mut self) {
        if matches!(self.step, Step::AwaitAddresses) {
            self.step = Step::Ask;
        }
    }

    pub fn advance(
        &mut self,
        permit: &Permit,
        socket: &mut Socket,
        peers: &mut Peers,
        now: Instant,
    ) -> Result<Progress, Failure> {
        let name = match &permit.destination.host {
            Host::Address(_) => "",
            Host::Name(name) => name,
        };
        // Each round either returns or moves on, and there are few addresses.
        loop {
            let is_overdue = now >= self.deadline;
            self.step = match self.step {
                Step::Unresolved(error) => {
                    let words = format!("cannot find {name}: {error}");
                    return Err(Failure::new(Cause::Unresolved, words));
                }
                Step::Ask | Step::AwaitAddresses if is_overdue => {
                    Step::Unresolved(LookupError::Unanswered)
                }
                Step::Ask if peers.dns.send(ToDns::Resolve, name.as_bytes()).is_ok() => {
                    Step::AwaitAddresses
                }
                Step::Connect if socket.connect(permit, self.address(), &mut peers.netstack) => {
                    let is_last = self.failed + 1 == self.addresses.len();
                    self.deadline =
                        now + if is_last { LAST_ADDRESS_TIMEOUT } else { ADDRESS_TIMEOUT };
                    Step::AwaitConnection
                }
                Step::AwaitConnection if socket.has_connected() => {
                    return Ok(Progress::Connected {
                        address: self.address(),
                        failed: self.failed,
                    });
                }
                Step::Connect | Step::AwaitConnection if is_overdue || socket.end().is_some() => {
                    self.give_up_address(permit, socket)?;
                    self.deadline = now + LAST_ADDRESS_TIMEOUT;
                    Step::Connect
                }
                Step::Ask | Step::AwaitAddresses | Step::Connect | Step::AwaitConnection => {
                    return Ok(Progress::Until(self.deadline));
                }
            };
        }
    }

    fn address(&self) -> IpAddr {
        self.addresses[self.failed]
    }

    /// It is an error if that was the last.
    fn give_up_address(&mut self, permit: &Permit, socket: &mut Socket) -> Result<(), Failure> {
        let reason = socket.end().unwrap_or(Reason::Unanswered);
        socket.close(Ending::Abort);
        let peer = describe(&permit.destination, self.address());
        let first = self.first_failure.get_or_insert_with(|| Failure::of_tcp(reason, &peer));
        self.failed += 1;
        match self.addresses.len() {
            count if self.failed < count => Ok(()),
            1 => Err(first.clone()),
            count => {
                let words = format!("{} (all {count} addresses have failed)", first.explanation);
                Err(Failure::new(first.cause, words))
            }
        }
    }
}
