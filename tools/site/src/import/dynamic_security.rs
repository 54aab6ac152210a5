//! The JSON file of Mosquitto's plugin for dynamic security.
//!
//! A client's own roles are asked first and then those of its groups, each by priority and then by
//! name. The first rule that matches decides.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use super::lines::Line;
use super::origin::Origin;
use super::report::Report;
use super::rights::{Access, Direction, Rights, Rule, User, Way, check_topic, with_placeholders};
use crate::{Finding, text};

/// That of a role or a group which is given without one.
const LOWEST_PRIORITY: i64 = -1;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct DynamicSecurity {
    #[serde(rename = "defaultACLAccess")]
    defaults: Defaults,
    clients: Vec<Client>,
    groups: Vec<Group>,
    roles: Vec<Role>,
    anonymous_group: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Defaults {
    publish_client_send: bool,
    publish_client_receive: bool,
    subscribe: bool,
}

#[derive(Deserialize)]
struct Client {
    username: String,
    clientid: Option<String>,
    #[serde(default)]
    disabled: bool,
    /// Mosquitto 2.1 writes this in place of the next three.
    encoded_password: Option<String>,
    password: Option<String>,
    salt: Option<String>,
    iterations: Option<u32>,
    #[serde(default)]
    roles: Vec<Link>,
}

#[derive(Deserialize)]
struct Group {
    groupname: String,
    #[serde(default)]
    roles: Vec<Link>,
    #[serde(default)]
    clients: Vec<Link>,
}

/// To a role, or to a client of a group.
#[derive(Deserialize)]
struct Link {
    #[serde(alias = "rolename", alias = "username")]
    name: String,
    priority: Option<i64>,
}

impl Link {
    fn rank(&self) -> Reverse<i64> {
        Reverse(self.priority.unwrap_or(LOWEST_PRIORITY))
    }
}

#[derive(Deserialize)]
struct Role {
    rolename: String,
    #[serde(default)]
    acls: Vec<Acl>,
    /// Since Mosquitto 2.1.
    allowwildcardsubs: Option<bool>,
}

#[derive(Deserialize)]
struct Acl {
    acltype: String,
    topic: String,
    #[serde(default)]
    priority: i64,
    #[serde(default)]
    allow: bool,
}

/// Each list is in the order in which it is asked.
#[derive(Default)]
struct Rules {
    send: Vec<Rule>,
    receive: Vec<Rule>,
    subscribe: Vec<Rule>,
}

impl DynamicSecurity {
    pub fn read(origin: &Origin<'_>, line: &Line) -> Result<Self, Finding> {
        let path = origin.resolve(line);
        let parsed = serde_json::from_str(&text::read(&path, &origin.read(line)?)?);
        // The parser's own words could quote a hash.
        parsed.map_err(|error| {
            let why = "is not JSON as the plugin for dynamic security writes it";
            Finding::error(&path, why).on_line(Some(error.line()))
        })
    }

    /// The users that can log in, each with its hash as a password file has it.
    pub fn passwords(&self, line: &Line, report: &mut Report) -> Vec<(String, String)> {
        let mut all = Vec::new();
        for client in &self.clients {
            let hash = client.encoded_password.clone().or_else(|| {
                let (salt, hash) = (client.salt.as_ref()?, client.password.as_ref()?);
                Some(format!("$7${}${salt}${hash}", client.iterations?))
            });
            match hash.filter(|_| !client.disabled) {
                Some(hash) => all.push((client.username.clone(), hash)),
                None => report.trivia.push(line.warning(format_args!(
                    "{:?} is disabled or has no password, and so gets none",
                    client.username
                ))),
            }
        }
        all
    }

    pub fn access(&self, line: &Line, report: &mut Report) -> Access {
        let roles = self.roles.iter().map(|role| (&*role.rolename, role.rules(line, report)));
        let (roles, mut losses) = (BTreeMap::from_iter(roles), BTreeSet::new());
        let mut groups_of: BTreeMap<&str, Vec<_>> = BTreeMap::new();
        for group in &self.groups {
            for link in &group.clients {
                groups_of.entry(&link.name).or_default().push((link.rank(), group));
            }
        }
        let mut rights = |lists: &[&[Link]], user| {
            let links = lists.iter().flat_map(|links| {
                let mut links = Vec::from_iter(*links);
                links.sort_by_key(|link| (link.rank(), link.name.clone()));
                links
            });
            let asked = Vec::from_iter(links.filter_map(|link| roles.get(&*link.name)));
            let has_denial = asked.iter().any(|rules| rules.has_denial());
            (self.defaults.after(&asked, user, &mut losses), has_denial)
        };

        let is_anonymous = |group: &&Group| Some(&group.groupname) == self.anonymous_group.as_ref();
        let anonymous =
            Vec::from_iter(self.groups.iter().filter(is_anonymous).map(|it| &it.roles[..]));
        let (nameless, unlisted) = (rights(&anonymous, None).0, rights(&[], Some("{id}")).0);
        let mut users = BTreeMap::new();
        for Client { username, clientid, roles, .. } in &self.clients {
            let mut groups = groups_of.remove(&**username).unwrap_or_default();
            groups.sort_by_key(|(rank, group)| (*rank, group.groupname.clone()));
            let lists = [&roles[..]].into_iter().chain(groups.iter().map(|(_, it)| &it.roles[..]));
            let (mut rights, has_denial) = rights(&Vec::from_iter(lists), Some(username));
            match clientid.as_ref().filter(|id| !id.is_empty()) {
                Some(id) if id == username => rights.binds_client_id = true,
                Some(id) => report.changes.push(line.warning(format_args!(
                    "{username:?} may now use other client ids than {id:?}, but takes no other user's session by that"
                ))),
                None => {}
            }
            users.insert(username.clone(), User { line: line.clone(), rights, has_denial });
        }
        losses.iter().for_each(|loss| report.stops.push(line.warning(loss)));
        Access { nameless, unlisted, users }
    }
}

impl Defaults {
    /// The rights that these roles give, and the defaults where none of them decides.
    fn after(&self, roles: &[&Rules], user: Option<&str>, losses: &mut BTreeSet<String>) -> Rights {
        let list = |pick: fn(&Rules) -> &[Rule], is_allowed: bool, rest: Vec<Rule>| {
            let own = roles.iter().flat_map(|rules| pick(rules)).cloned();
            Vec::from_iter(own.chain(rest.into_iter().filter(|_| is_allowed)))
        };
        let send = list(|it| &it.send, self.publish_client_send, Rule::everything(Way::Publish));
        let subscribe = list(|it| &it.subscribe, self.subscribe, Rule::everything(Way::Read));
        // What may be received by default is, in effect, what may be subscribed to.
        let subscribed = subscribe.iter().filter(|rule| rule.allows).cloned();
        let subscribed = Rule::everything(Way::Read).into_iter().chain(subscribed).collect();
        let receive = list(|it| &it.receive, self.publish_client_receive, subscribed);

        let [publish, subscribe, receive] =
            [send, subscribe, receive].map(|rules| Direction::new(&rules, user, losses));
        losses.extend(subscribe.denied.iter().map(|filter| {
            format!("the denial of {filter:?} now also keeps its messages from a wider filter")
        }));
        let readable = subscribe.and(&receive);
        let narrows = readable.granted != subscribe.granted;
        Rights { publish, subscribe: readable, narrows, binds_client_id: false }
    }
}

impl Rules {
    fn has_denial(&self) -> bool {
        [&self.send, &self.receive, &self.subscribe].into_iter().flatten().any(|rule| !rule.allows)
    }
}

impl Role {
    fn rules(&self, line: &Line, report: &mut Report) -> Rules {
        let (mut rules, mut acls) = (Rules::default(), Vec::from_iter(&self.acls));
        // Within a role, whole filters are compared before patterns are.
        acls.sort_by_key(|acl| {
            (!acl.acltype.eq_ignore_ascii_case("subscribeLiteral"), Reverse(acl.priority))
        });
        let refuses_wildcards = self.allowwildcardsubs == Some(false);
        if refuses_wildcards {
            report.changes.push(line.warning(format_args!(
                "role {:?}: its clients may now use wildcards, for the topics that they may read",
                self.rolename
            )));
        }
        for Acl { acltype, topic, allow, .. } in acls {
            let say = |what: &str| {
                line.warning(format_args!("role {:?}: {acltype} {topic:?} {what}", self.rolename))
            };
            let (list, way) = match &*acltype.to_ascii_lowercase() {
                _ if topic.starts_with("$CONTROL/") && *allow => {
                    report.changes.push(say(
                        "is left out; `bulkhead user` and `apply` change users and roles",
                    ));
                    continue;
                }
                "publishclientsend" => (&mut rules.send, Way::Publish),
                "publishclientreceive" => (&mut rules.receive, Way::Read),
                "subscribeliteral" if !allow && topic.contains(['+', '#']) => {
                    report.changes.push(say(
                        "is left out, as it denies one way to write a filter and no topic",
                    ));
                    continue;
                }
                "subscribeliteral" if refuses_wildcards && topic.contains(['+', '#']) => {
                    report.trivia.push(say("grants nothing, as its role allows no wildcards"));
                    continue;
                }
                "subscribeliteral" | "subscribepattern" => (&mut rules.subscribe, Way::Read),
                "unsubscribeliteral" | "unsubscribepattern" => {
                    let kind = if *allow { &mut report.trivia } else { &mut report.changes };
                    kind.push(say("is left out, as a client may always unsubscribe"));
                    continue;
                }
                _ => {
                    report.changes.push(say("is left out, as Mosquitto has no such acltype"));
                    continue;
                }
            };
            if let Err((_, why)) = check_topic(topic) {
                let warning = say(&why);
                report.stops.push(if *allow { warning } else { warning.into_error() });
                continue;
            }
            let is_literal = acltype.eq_ignore_ascii_case("subscribeLiteral");
            let filter = if is_literal { topic.clone() } else { with_placeholders(topic) };
            match Rule::new(&filter, *allow, way) {
                Some(rule) => list.push(rule),
                None => report.trivia.push(say("grants nothing in Mosquitto either")),
            }
        }
        rules
    }
}
