//! Why a stream has ended, in words for the operator.

use alloc::format;
use alloc::string::{String, ToString};
use core::fmt::Display;
use core::net::{IpAddr, SocketAddr};

use bulkhead_protocol_net::connections::Reason;
use bulkhead_protocol_net::outbound::Cause;
use bulkhead_settings::{Destination, Host};

#[derive(Clone)]
pub struct Failure {
    pub cause: Cause,
    pub explanation: String,
}

/// The destination, and the address that its name stands for.
pub fn describe(destination: &Destination, address: IpAddr) -> String {
    match &destination.host {
        Host::Address(_) => SocketAddr::new(address, destination.port).to_string(),
        Host::Name(_) => format!("{destination} ({address})"),
    }
}

impl Failure {
    pub fn new(cause: Cause, explanation: impl Display) -> Self {
        Self { cause, explanation: explanation.to_string() }
    }

    pub fn restart_of(component: &str) -> Self {
        Self::new(Cause::Interrupted, format_args!("the appliance's {component} has restarted"))
    }

    pub fn of_tcp(reason: Reason, peer: &str) -> Self {
        let (cause, words) = match reason {
            Reason::Finished => (Cause::Closed, "closed the connection"),
            Reason::Reset => (Cause::Reset, "reset the connection"),
            Reason::Unresponsive => (Cause::TimedOut, "has stopped answering"),
            Reason::Refused => (Cause::Refused, "refused the connection"),
            Reason::Unanswered => {
                (Cause::TimedOut, "does not answer; it is down, or a firewall drops the packets")
            }
            Reason::Unreachable => (Cause::Unreachable, "cannot be reached, a router says"),
            Reason::Prohibited => {
                (Cause::Unreachable, "is blocked by a router's or a firewall's rules")
            }
            Reason::NoNeighbour => (
                Cause::Unreachable,
                "cannot be reached: it, or the gateway to it, does not answer on the local network",
            ),
            Reason::NoRoute => {
                (Cause::Unreachable, "cannot be reached: the appliance has no gateway")
            }
            Reason::NoOwnAddress => (
                Cause::Unreachable,
                "cannot be reached: the appliance has no address of that version of IP",
            ),
            Reason::OwnAddressChanged => {
                (Cause::Interrupted, "was cut off, because the appliance's address has changed")
            }
            Reason::OutOfMemory => {
                (Cause::Interrupted, "was cut off, because the appliance is short of memory")
            }
            Reason::NotInSettings => (Cause::Forbidden, "is not a destination in the settings"),
            Reason::NotPrivate => (
                Cause::Forbidden,
                "is not a private address, so the link needs TLS to connect to it",
            ),
            Reason::NotAnotherHost => (
                Cause::Forbidden,
                "is not another machine: it is the appliance itself, loopback, multicast or broadcast",
            ),
            Reason::LinkLocal => (
                Cause::Forbidden,
                "is link-local or a cloud's metadata service, where no name may lead; \
                 if that is meant, write the address itself",
            ),
        };
        Self::new(cause, format_args!("{peer} {words}"))
    }
}
