//! The component, which serves one bridge or sleeps.

use alloc::boxed::Box;

use bulkhead_ipc::{Component, Context, Refusal, Report, Wake, Wiring};
use bulkhead_settings::{LinkPart, LinkProtocol};

use crate::link::Link;

pub struct Bridge(Option<Box<Link>>);

impl Component for Bridge {
    /// It is restarted whenever they change.
    type Settings = Option<LinkPart>;

    fn start(
        wiring: &mut Wiring,
        settings: Option<LinkPart>,
        context: &mut Context,
    ) -> Result<Self, Refusal> {
        let Some(LinkPart { link, .. }) = settings else { return Ok(Self(None)) };
        let LinkProtocol::Bridge(bridge) = link.protocol else {
            return Err(Refusal::new("its link is no bridge"));
        };
        if link.endpoints.is_empty() {
            return Err(Refusal::new("its bridge has no address"));
        }
        let link = Link::new(&link.name, &link.endpoints, bridge, wiring, context)?;
        Ok(Self(Some(Box::new(link))))
    }

    fn poll(&mut self, context: &mut Context) -> Wake {
        self.0.as_mut().map_or(Wake::OnEvent, |link| link.poll(context))
    }

    fn report(&self, report: &mut Report) {
        if let Some(link) = &self.0 {
            link.report(report);
        }
    }
}
