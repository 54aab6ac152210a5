//! What must hold of every image. The names here are the tool's own, so no manifest can relax them.

use bulkhead_bundle::names;
use bulkhead_plan::{Access, Space};
use bulkhead_planner::{Layout, Manifest, Region};
use bulkhead_settings::LinkKind;
use serde::Serialize;

use crate::Component;

const KEEPERS: [(&str, &str); 7] = [
    ("signer-seal", "signer"),
    ("login-seal", "login"),
    ("volumes-seal", "volumes"),
    ("server-key", "signer"),
    ("answer-key", "config"),
    ("passwords", "login"),
    (names::SYSTEM, "installer"),
];
/// Every other program is taken to parse what clients, operators or disks say.
const DRIVERS: [&str; 8] =
    ["blockdriver", "clock", "console", "entropy", "keyboard", "netdriver", "screen", "supervisor"];

#[derive(Clone, Debug, Serialize)]
pub struct Invariant {
    pub name: &'static str,
    pub holds: bool,
    pub breaches: Vec<String>,
}

impl Invariant {
    pub fn new(name: &'static str, breaches: impl IntoIterator<Item = String>) -> Self {
        let breaches: Vec<_> = breaches.into_iter().collect();
        Self { name, holds: breaches.is_empty(), breaches }
    }
}

pub(crate) fn check(
    layout: &Layout,
    manifests: &[Manifest],
    components: &[Component],
) -> Vec<Invariant> {
    let count =
        |region: &Region, access| region.holders.iter().filter(|it| it.access == access).count();
    let regions = |is_wrong: &dyn Fn(&Region) -> bool| {
        Vec::from_iter(layout.regions.iter().filter(|it| is_wrong(it)).map(|it| it.name.clone()))
    };
    let is_kernels = |region: &Region| region.holders.iter().any(|it| it.space == Space::Kernel);
    let stray_secrets = components.iter().flat_map(|component| {
        let manifest = manifests.iter().find(|it| it.name == component.program);
        let is_stray = move |secret: &&String| {
            manifest.is_none_or(|manifest| !manifest.secrets.contains(secret))
                || KEEPERS
                    .iter()
                    .any(|(name, keeper)| name == secret && *keeper != component.program)
        };
        let strays = component.secrets.iter().filter(is_stray);
        strays.map(|secret| format!("{} holds {}", component.name, names::secret(secret)))
    });
    let parsers = components.iter().filter(|it| !DRIVERS.contains(&&*it.program));
    let holdings =
        parsers.flat_map(|it| it.devices.iter().map(|kind| format!("{} holds {kind}", it.name)));
    let usurpers =
        components.iter().filter(|it| !it.supervises.is_empty() && it.program != "supervisor");
    let connecting = manifests.iter().filter(|it| it.may_connect());
    let intruders = connecting.filter(|it| LinkKind::of_program(&it.name).is_none());
    vec![
        Invariant::new(
            "no memory is both writable and executable",
            regions(&|it| count(it, Access::ReadWrite) > 0 && count(it, Access::ReadExecute) > 0),
        ),
        Invariant::new("no page has two writers", regions(&|it| count(it, Access::ReadWrite) > 1)),
        Invariant::new(
            "the kernel shares no memory",
            regions(&|it| is_kernels(it) && it.holders.len() > 1),
        ),
        Invariant::new("each secret has only its declared holder", stray_secrets),
        Invariant::new("no parser holds a device", holdings),
        Invariant::new("only the supervisor restarts others", usurpers.map(|it| it.name.clone())),
        Invariant::new("only links connect outwards", intruders.map(|it| it.name.clone())),
    ]
}
