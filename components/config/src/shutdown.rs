//! The machine's stop: the operator is answered, every client is closed, and then the supervisor
//! is told.

use core::time::Duration;

use bulkhead_ipc::admin::AdminRequest;
use bulkhead_ipc::{Instant, Wake};
use bulkhead_protocol_control::supervisor::Order;

use crate::dispatcher::Dispatcher;
use crate::distributor::Distributor;
use crate::jobs::{CLOSING, Jobs};

/// Time for the last words on a connection to be delivered.
const LINGER: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
enum Stage {
    Answered(Instant),
    Closing,
    Closed(Instant),
}

#[derive(Default)]
pub(crate) struct Shutdown {
    stage: Option<Stage>,
    powers_off: bool,
}

impl Shutdown {
    /// One that is under way goes on as it was ordered.
    pub fn begin(&mut self, powers_off: bool, now: Instant) {
        if self.stage.is_none() {
            *self = Self { stage: Some(Stage::Answered(now + LINGER)), powers_off };
        }
    }

    pub fn poll(
        &mut self,
        distributor: &Distributor,
        jobs: &mut Jobs,
        dispatcher: &mut Dispatcher,
        now: Instant,
    ) -> Wake {
        let Some(stage) = self.stage else { return Wake::OnEvent };
        self.stage = match stage {
            Stage::Answered(at) | Stage::Closed(at) if now < at => return Wake::At(at),
            Stage::Answered(_) => {
                let request = AdminRequest::Close { from: 0 };
                jobs.begin((CLOSING, None), request, distributor.shards(), now);
                Some(Stage::Closing)
            }
            Stage::Closing if jobs.is_running(CLOSING) => return Wake::OnEvent,
            Stage::Closing => Some(Stage::Closed(now + LINGER)),
            Stage::Closed(_) => {
                dispatcher.tell_supervisor(&Order::Stop { powers_off: self.powers_off });
                None
            }
        };
        Wake::Now
    }
}
