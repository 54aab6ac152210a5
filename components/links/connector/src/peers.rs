//! What all links' streams share.

use bulkhead_connector_tls::Tls;
use bulkhead_ipc::Channel;
use bulkhead_protocol_net::connections::{FromTcp, ToTcp};
use bulkhead_protocol_net::names::{FromDns, ToDns};

use crate::counters::Counters;

pub type Netstack = Channel<ToTcp, FromTcp>;

pub struct Peers {
    pub netstack: Netstack,
    pub dns: Channel<ToDns, FromDns>,
    pub tls: Tls,
    /// A stream has given `tls` something to do since its last poll.
    pub has_work_for_tls: bool,
    pub counters: Counters,
}
