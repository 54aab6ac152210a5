//! `bulkhead apply` and `bulkhead config pull`.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bulkhead_control::{Action, Reason, Situation, digest};
use bulkhead_ipc::admin::{self, AdminRequest, AdminResponse};
use bulkhead_protocol_control::supervisor::ON_TRIAL;
use bulkhead_settings::{Lineage, Link, Login, MARK_BYTES, Mark, Settings, is_allowed_by};
use bulkhead_site::{Revoked, Site, generation_file, layout, lines_of};
use clap::{Args, Subcommand};
use serde_json::json;

use super::client::UNASKED;
use super::commander::{
    Commander, control_key, fetch_revocations, pull_revocations, warn_if_in_memory,
};
use super::links::changes::{self, ensure_instances, fate_of_queues};
use super::options::{Signed, Target};
use super::warnings::sum;
use super::{Client, Impact};
use crate::options::Format;
use crate::terminal;

#[derive(Args)]
pub struct Options {
    /// Show the difference and whom it would cut off, but change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    signed: Signed,
}

#[derive(Subcommand)]
pub enum Config {
    /// Write them to SITE/in-force, and show how the site differs. The next `apply` replaces them
    Pull(Pull),
}

#[derive(Args)]
pub struct Pull {
    #[command(flatten)]
    target: Target,
}

/// How a site differs from an appliance.
pub struct Plan {
    pub situation: Situation,
    pub present: Lineage,
    /// Each begins with `-` or `+`, or with `~` for a secret.
    pub changes: Vec<String>,
    /// What becomes of the queues of links that go or change.
    queues: Vec<String>,
    in_force: Settings,
    booted: Settings,
}

impl Plan {
    pub fn new(client: &mut Client, site: &Site) -> Result<Self> {
        let situation = client.situation()?;
        let present = Lineage::parse(&situation.lineage).context(UNASKED)?;
        let (in_force, booted) = (client.settings(false)?, client.settings(true)?);
        let mut changes = difference(&in_force, &site.settings);
        let allow_list = match (situation.allowed == digest(&[]), site.allowed.is_empty()) {
            (true, _) => "+ the allow-list",
            (_, true) => "- the allow-list",
            _ => "~ the allow-list",
        };
        let mut links = in_force.links.all.iter().chain(&site.settings.links.all);
        // One hash stands for all that the signer holds.
        let signers = match links.any(Link::has_secrets) {
            true => "~ a link's secret or where it may be sent, or the server's key",
            false => "~ the server's key",
        };
        let others = [
            (signers, present.secrets[0] != site.lineage.secrets[0]),
            ("~ the passwords", present.secrets[1] != site.lineage.secrets[1]),
            (allow_list, situation.allowed != digest(&site.allowed)),
            ("~ the order of entries", changes.is_empty() && in_force != site.settings),
        ];
        changes
            .extend(others.iter().filter(|(_, differs)| *differs).map(|(what, _)| (*what).into()));
        let mut queues = Vec::new();
        if in_force.links != site.settings.links {
            queues = fate_of_queues(&in_force.links, &site.settings.links, &client.links()?);
        }
        Ok(Self { situation, present, changes, queues, in_force, booted })
    }

    pub fn show(&self, format: Format) -> Result<()> {
        let lines = self.changes.iter().chain(&self.queues);
        lines.filter(|_| format == Format::Text).try_for_each(terminal::say)
    }

    /// Refuses what would undo somebody's work, or lock this operator out, now or after a reboot.
    pub fn check(&self, commander: &mut Commander, site: &Site) -> Result<()> {
        if site.seal.is_none() || self.present.site != site.lineage.site {
            site.edition(0).map_err(|fault| commander.folder.locate(&fault))?;
            bail!(
                "its image was made with another seal.key or answer.key, or none; boot a new image"
            );
        }
        let is_accepted =
            self.in_force.control_keys.iter().any(|it| it.0 == commander.public_key());
        ensure!(is_accepted, "{}", Reason::NotSigned);
        let is_stale =
            self.present.generation > site.lineage.generation && !self.changes.is_empty();
        ensure!(
            !is_stale || sum(&commander.client.status()?, "volumes", ON_TRIAL) == 0,
            "it runs the settings of an upgrade that was not confirmed; `bulkhead reboot --wait` \
             goes back to the old system, and then this can be repeated"
        );
        ensure!(!is_stale, "{}", Reason::StaleSettings);
        if let Some(fault) = &site.own_login_fault {
            bail!("{}", commander.folder.locate(fault));
        }
        let needed_kib = site.settings.password_memory_kib;
        ensure!(
            needed_kib <= self.booted.password_memory_kib,
            "an Argon2id hash among the passwords needs {} MiB, which its image has not set aside; \
             run `bulkhead upgrade`, or boot a new image",
            needed_kib.div_ceil(1024)
        );
        let at_hand = control_key(&commander.folder, None).ok().map(|key| key.public());
        let mut keys = site.settings.control_keys.iter();
        ensure!(
            keys.any(|key| key.0 == commander.public_key() || Some(key.0) == at_hand),
            "control.keys has neither the key that signs this nor control.key, so the operator would be locked out"
        );
        let found = commander.client.inquire(AdminRequest::Caller { core: 0, slot: 0 })?;
        let [AdminResponse::Clients { clients, .. }] = &found[..] else { bail!(UNASKED) };
        let caller = clients.first().context(UNASKED)?;
        let live = site.settings.clone().on_top_of(&self.booted);
        let is_proxy = |settings: &Settings, listener: usize| {
            let listener = settings.listeners.get(listener);
            listener
                .is_some_and(|it| it.proxy_from.iter().any(|it| it.contains(caller.address.ip())))
        };
        let was_proxy = is_proxy(&self.booted, caller.listener.into());
        let lets_in = |settings, listener| {
            admits(settings, listener, caller) && (was_proxy || !is_proxy(settings, listener))
        };
        ensure!(
            lets_in(&live, caller.listener.into())
                && (0..site.settings.listeners.len()).any(|it| lets_in(&site.settings, it)),
            "a listener's allow_from, proxy_from or role would lock the operator out, who comes from {}",
            caller.address.ip()
        );
        Ok(())
    }
}

fn difference(old: &Settings, new: &Settings) -> Vec<String> {
    let [old, new] = [old, new].map(|settings| BTreeSet::from_iter(lines_of(settings)));
    let lines = old
        .symmetric_difference(&new)
        .map(|line| (line.split(' ').next(), new.contains(line), line));
    let lines = BTreeSet::from_iter(lines).into_iter();
    lines.map(|(_, is_new, line)| format!("{} {line}", if is_new { '+' } else { '-' })).collect()
}

fn admits(settings: &Settings, listener: usize, caller: &admin::Client) -> bool {
    let (broker, address) = (&settings.broker, caller.address.ip());
    let role = broker.role_naming(Login::Certificate, &caller.name.identity);
    settings.listeners.get(listener).is_some_and(|listener| {
        listener.admits_operator()
            && role.unwrap_or(listener.role) == broker.operator_role
            && is_allowed_by(&listener.allow_from, address)
    })
}

pub fn run(Options { dry_run, signed }: &Options) -> Result<()> {
    let (mut commander, target) = (Commander::by_answer_key(signed)?, &signed.target);
    let _lock = commander.folder.lock()?;
    let mut site = commander.folder.check()?;
    let plan = Plan::new(&mut commander.client, &site)
        .with_context(|| format!("no settings from {}", target.broker))?;
    plan.show(target.format)?;
    plan.check(&mut commander, &site).context("nothing was applied")?;
    commander.client.ensure_same_format().context("nothing was applied")?;
    let mut awaiting_reboot = site.settings.awaiting_reboot(&plan.booted);
    if !site.settings.links.all.is_empty() {
        let status = commander.client.status()?;
        let live = site.settings.clone().on_top_of(&plan.booted);
        ensure_instances(&status, &live.links).context("nothing was applied")?;
        awaiting_reboot.extend(changes::awaiting_reboot(&status, &live.links));
    }
    let impact = dry_run.then(|| Impact::of(&site, &mut commander.client)).transpose();
    let impact = impact.context("its clients cannot be counted")?;

    let mut generation = plan.present.generation;
    let revocations = if *dry_run {
        let theirs = fetch_revocations(&mut commander.client, &plan.situation, &site.revoked)?;
        site.edition(generation).map_err(|fault| commander.folder.locate(&fault))?;
        Mark::pack(Mark::unpack(&site.revoked.packed()).filter(|it| !it.is_in(&theirs))).len()
            / MARK_BYTES
    } else {
        if !plan.changes.is_empty() {
            generation = generation.max(site.lineage.generation) + 1;
        }
        // The keys that sign this may be among what changes.
        let revocations = commander.share_revocations(&plan.situation, &mut site.revoked)?;
        if !plan.changes.is_empty() {
            send(&mut commander, &site, generation)?;
            warn_if_in_memory(&plan.situation);
        }
        if generation > site.lineage.generation {
            commander.folder.record(generation_file(generation))?;
        }
        revocations
    };

    let awaiting_image =
        Vec::from_iter((site.settings.storage != plan.booted.storage).then_some("storage.mode"));
    let closed_ports = site.settings.closed_ports(&plan.booted);
    if target.format == Format::Json {
        return terminal::say(json!({
            "applied": !dry_run, "generation": generation, "changes": plan.changes,
            "new_revocations": revocations, "needs_reboot": awaiting_reboot, "needs_image": awaiting_image,
            "closed_ports": closed_ports, "link_queues": plan.queues,
            "cut_off": impact.as_ref().map(Impact::to_json),
        }));
    }
    let waiting = [("`bulkhead reboot`", awaiting_reboot), ("a new image", awaiting_image)];
    let waiting = waiting.iter().filter(|(_, keys)| !keys.is_empty());
    let last = match (dry_run, plan.changes.is_empty()) {
        (true, _) => "This was a dry run, and nothing has changed.".into(),
        (_, true) if revocations > 0 => {
            format!("Applied those. The settings stay as generation {generation}.")
        }
        (_, true) => format!("These settings are in force already, as generation {generation}."),
        _ => format!("Applied generation {generation}."),
    };
    let first = (revocations > 0).then(|| format!("+ {revocations} revocation(s)"));
    let waiting = waiting.map(|(need, keys)| format!("These wait for {need}: {}", keys.join(", ")));
    let closed = closed_ports
        .iter()
        .map(|port| format!("Port {port} takes no clients under these settings."));
    first
        .into_iter()
        .chain(closed)
        .chain(waiting)
        .chain(impact.iter().flat_map(Impact::lines))
        .chain([last])
        .try_for_each(terminal::say)
}

fn send(commander: &mut Commander, site: &Site, generation: u64) -> Result<()> {
    let edition = site.edition(generation).map_err(|fault| commander.folder.locate(&fault))?;
    let upload = commander.upload(&edition).context("nothing was applied")?;
    let Err(error) = commander.order(&Action::Apply(upload)) else { return Ok(()) };
    // A repeat of the command is refused if it has replaced the key that signed it.
    let is_signer_gone =
        site.settings.control_keys.iter().all(|key| key.0 != commander.public_key());
    let lineage = Lineage { generation, ..site.lineage }.to_bytes();
    let client = &mut commander.client;
    let is_in_force = is_signer_gone
        && client.situation()?.lineage == lineage
        && client.settings(false)? == site.settings;
    if is_in_force { Ok(()) } else { Err(error) }
}

pub fn pull(Config::Pull(Pull { target }): &Config) -> Result<()> {
    let (folder, timeout) = (target.site.open()?, Duration::from_secs(target.timeout.into()));
    let _lock = folder.lock()?;
    let mut client = Client::by_answer_key(&folder, &target.broker, timeout)?;
    let situation =
        client.situation().with_context(|| format!("no settings from {}", target.broker))?;
    let generation = Lineage::parse(&situation.lineage).context(UNASKED)?.generation;
    let files = bulkhead_site::files_of(&client.settings(false)?, layout::IN_FORCE);
    files.into_iter().try_for_each(|file| folder.record(file))?;
    let mut revoked = Revoked::read(&folder).map_err(|fault| folder.locate(&fault))?;
    pull_revocations(&mut client, &folder, &situation, &mut revoked)?;

    let path = folder.path(layout::IN_FORCE);
    let compared = folder.check().and_then(|site| Plan::new(&mut client, &site));
    let Plan { changes, .. } = compared.with_context(|| {
        format!(
            "generation {generation} is in {}, but cannot be compared with the site; mend this, \
             and pull again",
            path.display()
        )
    })?;
    // This lets the next `apply` replace them, so it waits until the difference can be shown.
    folder.record(generation_file(generation))?;
    if target.format == Format::Text && !changes.is_empty() {
        terminal::say("`bulkhead apply` would make these changes to it:")?;
        changes.iter().try_for_each(terminal::say)?;
    }
    target.tell(
        format_args!("Wrote generation {generation} to {}.", path.display()),
        json!({ "generation": generation, "folder": path.to_string_lossy(), "changes": changes }),
    )
}
