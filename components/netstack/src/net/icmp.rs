//! How often ICMP is answered, in both versions of IP together.

use bulkhead_ipc::Instant;
use bulkhead_rate_limit::{Limiter, Rate};

const ECHO_REPLIES: Rate = Rate::per_second(1000);
const OTHER_REPLIES: Rate = Rate::per_second(50);

#[derive(Default)]
pub struct IcmpLimits {
    echo_replies: Limiter,
    other_replies: Limiter,
}

impl IcmpLimits {
    pub fn allows_echo(&mut self, now: Instant) -> bool {
        self.echo_replies.allows(ECHO_REPLIES, now)
    }

    /// An error, or a report of the groups that this machine listens to.
    pub fn allows_other(&mut self, now: Instant) -> bool {
        self.other_replies.allows(OTHER_REPLIES, now)
    }
}
