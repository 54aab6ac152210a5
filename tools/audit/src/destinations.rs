//! All that an image's settings let it contact.

use bulkhead_settings::Settings;
use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Destination {
    /// A URL.
    pub to: String,
    /// The instance that may send there.
    pub component: String,
    /// Such as `bridge central`, or the key in the settings.
    pub purpose: String,
    pub encrypted: bool,
}

pub(crate) fn of(Settings { links, services, .. }: &Settings) -> Vec<Destination> {
    let over_tcp = links.all.iter().flat_map(|link| {
        link.endpoints.iter().map(move |endpoint| Destination {
            to: link.url(endpoint),
            component: link.instance().to_string(),
            purpose: format!("{} {}", link.kind().table(), link.name),
            encrypted: link.tls.is_some(),
        })
    });
    let servers = (services.time_servers.iter().map(|it| (it, "sntp", "time.servers")))
        .chain(services.syslog.iter().map(|it| (it, "monitor", "log.syslog")))
        .chain(services.statsd.iter().map(|it| (it, "monitor", "metrics.statsd")));
    let over_udp = servers.map(|(server, component, key)| Destination {
        to: format!("udp://{server}"),
        component: component.into(),
        purpose: key.into(),
        encrypted: false,
    });
    over_tcp.chain(over_udp).collect()
}

impl Destination {
    pub(crate) fn program(&self) -> &str {
        self.component.split('.').next().unwrap_or_default()
    }
}
