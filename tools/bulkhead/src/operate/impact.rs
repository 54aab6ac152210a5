//! Which of the clients that are connected a site would cut off, if it were applied.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use bulkhead_ipc::admin::{self, AdminRequest, AdminResponse, SessionName};
use bulkhead_settings::{
    BrokerListener, Chain, Exclusion, Lists, Login, Mark, MarkSet, Settings, Trace, decode_users,
    is_allowed_by,
};
use bulkhead_site::Site;
use bulkhead_topic::Names;
use serde_json::{Value, json};

use super::Client;
use super::client::UNASKED;
use super::commander::fetch_revocations;
use crate::terminal::as_text;

/// The clients that are named for each cause.
const MAX_EXAMPLES: usize = 3;
/// So many fit one request.
const TRACES_PER_REQUEST: usize = 1000;

#[derive(Default)]
pub struct Impact {
    connected: u64,
    /// How many each cause cuts off, and the first of them.
    causes: BTreeMap<&'static str, (u64, Vec<String>)>,
    /// Keys of the settings that cut off clients by something that the shards do not know.
    uncounted: Vec<&'static str>,
}

impl Impact {
    pub fn of(site: &Site, client: &mut Client) -> Result<Self> {
        let (situation, booted) = (client.situation()?, client.settings(true)?);
        let theirs = fetch_revocations(client, &situation, &site.revoked)?;
        let revoked = Mark::pack(Mark::union(&theirs, &site.revoked.packed()));
        let settings = site.settings.clone().on_top_of(&booted);
        let in_force = client.settings(false)?.on_top_of(&booted);
        let mut impact = Self { uncounted: uncounted(&in_force, &settings), ..Self::default() };
        let rules = Rules::new(settings, revoked, &site.allowed, unchanged_users(site, client)?);
        for core in 0..situation.cores {
            let mut page = Some(0);
            while let Some(from) = page {
                let found = client.inquire(AdminRequest::Logins { core, from })?.pop();
                let Some(AdminResponse::Logins { logins, chains, next }) = found else {
                    bail!(UNASKED)
                };
                ensure!(next.is_none_or(|next| next > from), UNASKED);
                let chains = Vec::from_iter(chains.into_iter().map(chain_of));
                for login in &logins {
                    let chain = login.chain.and_then(|index| chains.get(usize::from(index)));
                    impact.count(&login.name, rules.judge(login, chain));
                }
                page = next;
            }
        }
        Ok(impact)
    }

    fn count(&mut self, name: &SessionName, verdict: Result<(), &'static str>) {
        self.connected += 1;
        let Err(cause) = verdict else { return };
        let (count, examples) = self.causes.entry(cause).or_default();
        *count += 1;
        let example = if name.identity.is_empty() { &name.client_id } else { &name.identity };
        if examples.len() < MAX_EXAMPLES && !examples.contains(example) {
            examples.push(example.clone());
        }
    }

    fn cut_off(&self) -> u64 {
        self.causes.values().map(|(count, _)| count).sum()
    }

    pub fn lines(&self) -> Vec<String> {
        let (cut_off, connected) = (self.cut_off(), self.connected);
        let mut lines = vec![format!(
            "Applying this would cut off {cut_off} of {connected} connected client(s)."
        )];
        for (cause, (count, examples)) in &self.causes {
            lines.push(format!(
                "  {count} because {cause}, such as {}",
                as_text(&examples.join(", "))
            ));
        }
        lines.extend(
            self.uncounted
                .iter()
                .map(|key| format!("  Not counted: those that only the earlier {key} has let in.")),
        );
        lines
    }

    pub fn to_json(&self) -> Value {
        let causes = self.causes.iter().map(|(cause, (count, examples))| {
            json!({ "cause": cause, "clients": count, "examples": examples })
        });
        json!({
            "clients": self.cut_off(), "connected": self.connected,
            "causes": Vec::from_iter(causes), "not_counted": self.uncounted,
        })
    }
}

fn chain_of(admin::Chain { authorities, certificates }: admin::Chain) -> Chain {
    let marks = |all: Vec<admin::Mark>| all.into_iter().map(Mark).collect();
    // No change of the settings makes a certificate expire.
    Chain {
        authorities: marks(authorities),
        certificates: marks(certificates),
        ends_unix_s: u64::MAX,
    }
}

/// Only the netstack knows a client's balancer, and only `websocket` its page's origin.
fn uncounted(old: &Settings, new: &Settings) -> Vec<&'static str> {
    let pairs = || old.listeners.iter().zip(&new.listeners);
    let loses_balancer =
        pairs().any(|(old, new)| old.proxy_from.iter().any(|it| !new.proxy_from.contains(it)));
    let changes_origins = pairs().any(|(old, new)| old.allow_origins != new.allow_origins);
    let keys = [("proxy_from", loses_balancer), ("allow_origins", changes_origins)];
    keys.into_iter().filter(|(_, has_changed)| *has_changed).map(|(key, _)| key).collect()
}

/// The marks of the site's users whom the appliance knows with the same password.
fn unchanged_users(site: &Site, client: &mut Client) -> Result<BTreeSet<Mark>> {
    let users = decode_users(&site.passwords).unwrap_or_default();
    let traces: Vec<Trace> = users.iter().map(|user| user.trace()).collect();
    let mut unchanged = BTreeSet::from_iter(traces.iter().map(|[name, _]| Mark(*name)));
    for asked in traces.chunks(TRACES_PER_REQUEST) {
        let found = client.inquire(AdminRequest::ChangedPasswords(asked.into()))?.pop();
        let Some(AdminResponse::ChangedPasswords(indices)) = found else { bail!(UNASKED) };
        for index in indices {
            let [name, _] = asked.get(index as usize).context(UNASKED)?;
            unchanged.remove(&Mark(*name));
        }
    }
    Ok(unchanged)
}

/// What a shard would hold its clients to.
struct Rules {
    settings: Settings,
    lists: Lists,
    unchanged_users: BTreeSet<Mark>,
}

impl Rules {
    fn new(
        settings: Settings,
        revoked: Vec<u8>,
        allowed: &[u8],
        unchanged_users: BTreeSet<Mark>,
    ) -> Self {
        let set = |packed| MarkSet::new(vec![packed]);
        let lists = Lists {
            revoked: set(revoked),
            listed: set(settings.tls.listed_marks()),
            authorities: set(settings.tls.authority_marks()),
            allowed: set(allowed.into()),
        };
        Self { settings, lists, unchanged_users }
    }

    /// The error continues a sentence about several clients.
    fn judge(&self, client: &admin::Login, chain: Option<&Chain>) -> Result<(), &'static str> {
        let (SessionName { identity, client_id, .. }, broker) =
            (&client.name, &self.settings.broker);
        let listener = self.settings.listeners.get(usize::from(client.listener));
        let listener = listener.ok_or("their listener is gone")?;
        let is_anonymous = client.name.login == Login::Anonymous as u8;
        let login = if is_anonymous { Login::Anonymous } else { listener.login };
        let role = BrokerListener::from(listener).role_of(&broker.roles, login, identity);
        let role = &broker.roles[usize::from(role.ok_or("their listener has no role for them")?)];
        if !is_allowed_by(&listener.allow_from, client.address.ip()) {
            return Err("their listener is closed to their address");
        }
        self.lists.judge_name(login, identity).map_err(words)?;
        if login.needs_password()
            && !self.unchanged_users.contains(&Mark::name(Login::Password, identity))
        {
            return Err("their password is changed or removed");
        }
        if login.needs_certificate() {
            self.lists.judge_certificate(&client.fingerprint).map_err(words)?;
            let chain = chain.ok_or("they have to show their certificates again")?;
            self.lists.judge_chain(chain).map_err(words)?;
            if !role.authorities.vouch_for(chain) {
                return Err("their authority is not among those of their role");
            }
        }
        if !role.allows_client_id(login, Names { identity, client_id }) {
            return Err("their role no longer allows their client id");
        }
        Ok(())
    }
}

fn words(exclusion: Exclusion) -> &'static str {
    match exclusion {
        Exclusion::Revoked => "they are revoked",
        Exclusion::NotOnAllowList => "they are not on the allow-list",
        Exclusion::UntrustedAuthority => "their authority is no longer trusted",
    }
}
