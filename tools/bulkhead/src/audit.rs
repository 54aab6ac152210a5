//! `bulkhead audit`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bulkhead_audit::{Invariant, Machine, Report};
use bulkhead_bundle::{Architecture, BootMode};
use bulkhead_control::{Answer, Request};
use bulkhead_ipc::abi::survey::SurveyEntry;
use bulkhead_settings::{LinkKind, MAX_LINKS_OF_A_KIND, Settings};
use clap::{Args, ValueEnum, value_parser};

use crate::folder::Folder;
use crate::image::load;
use crate::operate::options::DEFAULT_TIMEOUT_S;
use crate::operate::{Address, Client};
use crate::terminal;

/// The most tasks that a kernel runs, and the kernel.
const MAX_SUBJECTS: u32 = 64 * 64 + 1;

#[derive(Args)]
pub struct Options {
    /// An image from `bulkhead image`. With --broker, the site's own if none is named
    #[arg(required_unless_present = "broker")]
    image: Option<PathBuf>,
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
    /// The architecture whose programs are shown
    #[arg(long, default_value = "x86_64", value_parser = crate::options::architecture(), conflicts_with = "broker")]
    arch: Architecture,
    /// The entry of the boot menu whose plan is shown. Those of all entries are checked
    /// [default: the one that the image starts]
    #[arg(long, value_parser = crate::options::boot_mode())]
    boot: Option<BootMode>,
    /// The cores to plan for
    #[arg(long, value_name = "N", default_value_t = 2, conflicts_with = "broker")]
    #[arg(value_parser = value_parser!(u16).range(1..=64))]
    cpus: u16,
    /// Show the rights that IMAGE adds to this older one's, or drops
    #[arg(long, value_name = "OTHER")]
    against: Option<PathBuf>,
    /// Compare this appliance's real page tables and capabilities with the image
    #[arg(long, value_name = "HOST:PORT", requires = "site")]
    broker: Option<Address>,
    /// The site with the operator's login
    #[arg(long, value_name = "SITE", requires = "broker")]
    site: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
    Dot,
    Html,
    Svg,
}

/// What a running appliance says of itself.
struct Live {
    subjects: Vec<Vec<SurveyEntry>>,
    machine: Machine,
    settings_fingerprint: [u8; 32],
}

pub fn run(options: &Options) -> Result<()> {
    let folder = options.site.as_deref().map(Folder::open).transpose()?;
    let (image, name) = match (&options.image, &folder) {
        (Some(path), _) => (load(path)?, path.display().to_string()),
        (None, Some(folder)) => (crate::image::build(&folder.check()?)?, "the site's image".into()),
        (None, None) => unreachable!("the arguments need one or the other"),
    };
    let failure = || format!("cannot audit {name}");
    let found = bulkhead_image::read(&image).with_context(failure)?;
    let live = folder.zip(options.broker.as_ref()).map(|(folder, broker)| {
        survey(&folder, broker).with_context(|| format!("no survey from {broker}"))
    });
    let live = live.transpose()?;
    let smallest = Machine { architecture: options.arch, cpus: options.cpus, pool: 1 };
    let machine = live.as_ref().map_or(smallest, |live| live.machine);
    let boot = options.boot.unwrap_or(match found.bundle.boot_default() {
        // An appliance that answers is serving, though it may have been installed from this image.
        entry if live.is_some() && !entry.serves() => BootMode::Serve,
        entry => entry,
    });
    let title = options.image.as_deref().map_or_else(|| name.clone(), file_name);
    let mut report =
        Report::of(&title, &found.bundle, &found.loaders, machine, boot).with_context(failure)?;

    if let Some(live) = live {
        let blob = found.bundle.get(&bulkhead_bundle::names::blob("settings")).unwrap_or_default();
        let is_same =
            Settings::from_blob(blob).is_ok_and(|(_, it)| it.0 == live.settings_fingerprint);
        let breach = (!is_same).then(|| "its fingerprint differs".into());
        report.invariants.push(bulkhead_audit::compare(&report, &live.subjects));
        report.invariants.push(Invariant::new("the running settings are the image's", breach));
    }
    if let Some(path) = &options.against {
        let (other, failure) = (load(path)?, || format!("cannot audit {}", path.display()));
        let other = bulkhead_image::read(&other).with_context(failure)?;
        let other = Report::of(&file_name(path), &other.bundle, &other.loaders, machine, boot)
            .with_context(failure)?;
        report.changes = Some(bulkhead_audit::changes(&other, &report));
    }

    let lines = |text: String| text.lines().map(String::from).collect();
    let lines = match options.format {
        Format::Text => bulkhead_audit::text(&report),
        Format::Json => vec![serde_json::to_string(&report)?],
        Format::Dot => lines(bulkhead_audit::dot(&report)),
        Format::Html => lines(bulkhead_audit::html(&report)),
        Format::Svg => lines(bulkhead_audit::svg(&report)),
    };
    lines.iter().try_for_each(terminal::say)?;
    match report.invariants.iter().find(|invariant| !invariant.holds) {
        Some(broken) => bail!("it does not hold that {}: {}", broken.name, broken.breaches[0]),
        None => Ok(()),
    }
}

/// A report is passed on to others, who need not learn the folders of this machine.
fn file_name(path: &Path) -> String {
    terminal::as_text(&path.file_name().unwrap_or(path.as_os_str()).to_string_lossy())
}

fn survey(folder: &Folder, broker: &Address) -> Result<Live> {
    let mut client = Client::new(folder, broker, Duration::from_secs(DEFAULT_TIMEOUT_S.into()))?;
    let mut subjects = Vec::new();
    for subject in 0..MAX_SUBJECTS {
        match client.ask(&Request::Survey { subject })? {
            Answer::Survey(sights) if sights == [SurveyEntry::End] => break,
            Answer::Survey(sights) => subjects.push(sights),
            _ => bail!("it answered another question"),
        }
    }
    let Answer::Status(status) = client.ask(&Request::Status)? else {
        bail!("it answered another question");
    };
    let machine = subjects.first().and_then(|kernel| bulkhead_audit::machine_in(kernel));
    let machine = machine.filter(|(_, cores)| (1..=64).contains(cores));
    let (architecture, cpus) = machine.context("its kernel does not say how many cores it has")?;
    // The image accounts for any pool that is larger. The comparison finds it if this is untrue.
    let count =
        |kind: LinkKind| status.components.iter().filter(|it| it.program == kind.program()).count();
    let pool = LinkKind::ALL.map(count).into_iter().fold(MAX_LINKS_OF_A_KIND, usize::min).max(1);
    let machine = Machine { architecture, cpus, pool: pool as u8 };
    Ok(Live { subjects, machine, settings_fingerprint: status.settings_fingerprint })
}
