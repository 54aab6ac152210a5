//! Mosquitto's `connection` blocks, as `[[bridge]]` tables.

use std::net::{IpAddr, Ipv6Addr};

use bulkhead_settings::{BRIDGE_KEEP_ALIVE_SECONDS, MAX_ENDPOINTS, MAX_LINK_NAME_BYTES};
use toml_edit::{Array, ArrayOfTables, DocumentMut, InlineTable, Item, Table, Value, value};

use super::conf::{Connection, Options};
use super::copies::Copies;
use super::lines::{Line, first_word};
use super::report::Report;
use crate::{Files, Finding, Findings, NewFile, Severity, files, is_private_name, layout};

/// Has a line for each bridge: its name, and the client id under which Mosquitto kept its queue. A
/// `*` there stands for the name of Mosquitto's host.
const QUEUES: &str = "mosquitto/bridges";
/// With TLS too.
const DEFAULT_PORT: &str = "1883";
/// Where systems keep the public authorities.
const PUBLIC_AUTHORITIES: [&str; 5] = [
    "/etc/ssl/certs",
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/ssl/certs/ca-bundle.crt",
    "/etc/ssl/cert.pem",
    "/etc/pki/tls/certs/ca-bundle.crt",
];

/// The imported bridge whose queue Mosquitto's database has under that client id.
pub fn bridge_of_mosquitto_client(site: &dyn Files, client_id: &str) -> Option<String> {
    let queues = String::from_utf8(files::read_whole(site, QUEUES).ok()?).ok()?;
    let fits = |pattern: &str| match pattern.strip_prefix("local.*") {
        Some(end) => client_id.strip_prefix("local.").is_some_and(|it| it.ends_with(end)),
        None => client_id == pattern,
    };
    let fitting = queues.lines().map(first_word).filter(|(_, pattern)| fits(pattern));
    let closeness = |(_, pattern): &(&str, &str)| (*pattern == client_id, pattern.len());
    fitting.max_by_key(closeness).map(|(name, _)| name.into())
}

/// Gives `settings` with each bridge that passes `check` there. One that does not is named in a
/// warning, and keeps nothing else from being imported.
pub(super) fn add(
    connections: Vec<Connection>,
    mut settings: String,
    copies: &mut Copies<'_>,
    check: impl Fn(&Copies<'_>, &str) -> Findings,
    report: &mut Report,
) -> String {
    // A fault of the settings themselves is not to be blamed on a bridge.
    if connections.is_empty() || check(copies, &settings).error_count() > 0 {
        return settings;
    }
    let (mut names, mut queues) = (Vec::new(), String::new());
    for Connection { start, mut options } in connections {
        let (name, copied) = (free_name(start.word(), &names), copies.files.len());
        let mut said = Report::default();
        let made = table(&start, &name, &mut options, copies, &mut said).and_then(|table| {
            let queue = queue_name(&start, &table, &mut options);
            let with_it = with_bridge(&settings, table);
            let faults = check(copies, &with_it);
            match faults.iter().find(|it| it.severity == Severity::Error) {
                Some(fault) => Err(as_fault_of(&start, copies.at_original(fault))),
                None => Ok((with_it, queue)),
            }
        });
        match made {
            Ok((with_it, queue)) => {
                list_the_rest(options, &mut said);
                report.append(said);
                queues += &format!("{name} {queue}\n");
                names.push(name);
                settings = with_it;
            }
            Err(fault) => {
                copies.files.truncate(copied);
                let message = format!("{}. So the bridge is not carried over", fault.message);
                report.stops.push(Finding { message, ..fault.into_warning() });
            }
        }
    }
    copies.files.extend((!queues.is_empty()).then(|| NewFile::public(QUEUES, queues)));
    settings
}

/// The lines of settings that were never written would mean nothing to the reader.
fn as_fault_of(start: &Line, fault: Finding) -> Finding {
    if fault.file == layout::SETTINGS { start.error(fault.message) } else { fault }
}

fn free_name(connection: &str, taken: &[String]) -> String {
    let plain = connection.replace(|it: char| !it.is_ascii_alphanumeric() && it != '_', "-");
    let plain =
        Some(plain.trim_matches(['-', '_'])).filter(|it| !it.is_empty()).unwrap_or("bridge");
    let with =
        |end: String| plain[..plain.len().min(MAX_LINK_NAME_BYTES - end.len())].to_owned() + &end;
    let mut names = [String::new()].into_iter().chain((2..).map(|it| format!("-{it}"))).map(with);
    let is_free = |name: &String| !taken.iter().any(|it| it.eq_ignore_ascii_case(name));
    names.find(is_free).expect("there is no end to them")
}

/// It replaces a bridge of the same name, which an earlier import has written.
fn with_bridge(settings: &str, table: Table) -> String {
    let mut kept: DocumentMut = settings.parse().expect("it has passed the check");
    if let Some(bridges) = kept.get_mut("bridge").and_then(Item::as_array_of_tables_mut) {
        bridges.retain(|other| other.get("name").and_then(Item::as_str) != table["name"].as_str());
    }
    let mut added = DocumentMut::new();
    added["bridge"] = Item::ArrayOfTables(ArrayOfTables::from_iter([table]));
    format!("{}\n\n{added}", kept.to_string().trim_end())
}

fn queue_name(start: &Line, table: &Table, options: &mut Options) -> String {
    match (options.take("local_clientid"), table.get("client_id").and_then(Item::as_str)) {
        (Some(line), _) => line.value,
        (None, Some(client_id)) => format!("local.{client_id}"),
        (None, None) => format!("local.*.{}", start.word()),
    }
}

fn table(
    start: &Line,
    name: &str,
    options: &mut Options,
    copies: &mut Copies<'_>,
    report: &mut Report,
) -> Result<Table, Finding> {
    let mut table = Table::from_iter([("name", value(name))]);
    if name != start.word() {
        report.changes.push(start.warning(format_args!("the bridge is called {name} here")));
    }
    let tls = tls_keys(name, options, copies, report)?;
    let addresses = options.take_any(&["address", "addresses"]);
    let addresses = addresses.ok_or_else(|| start.error("has no address"))?;
    add_addresses(&mut table, &addresses, tls.is_some(), report);
    add_topics(&mut table, options.take_all("topic"))?;
    table.extend(tls.into_iter().flatten());

    if let Some(user) = options.take_any(&["remote_username", "username"]) {
        table["user"] = value(user.value);
        if let Some(password) = options.take_any(&["remote_password", "password"]) {
            let file = format!("bridge-{name}.password");
            table["password_file"] = value(copies.secret(&file, &password));
        }
    }
    match options.take_any(&["remote_clientid", "clientid"]) {
        Some(line) => table["client_id"] = value(line.value),
        None => report.changes.push(start.warning(format_args!(
            "the bridge gets another client id, and so a new session at the other broker; to \
             keep what waits there, set its client_id to \"HOST.{}\", with the name of \
             Mosquitto's host",
            start.word()
        ))),
    }
    add_session(&mut table, options, report)?;
    add_status(&mut table, start, options, report)?;
    Ok(table)
}

fn add_addresses(table: &mut Table, line: &Line, has_tls: bool, report: &mut Report) {
    let scheme = if has_tls { "mqtts" } else { "mqtt" };
    let words = Vec::from_iter(line.value.split_whitespace().take_while(|it| !it.starts_with('#')));
    if words.len() > MAX_ENDPOINTS {
        report.stops.push(line.warning(format_args!("only the first {MAX_ENDPOINTS} are kept")));
    }
    let mut urls = Vec::new();
    for word in words.into_iter().take(MAX_ENDPOINTS) {
        // Mosquitto takes what follows the last colon for the port, also in an IPv6 address.
        let (host, port) = word.rsplit_once(':').unwrap_or((word, DEFAULT_PORT));
        let host = host.trim_matches(['[', ']']);
        let is_name = host.parse::<IpAddr>().is_err();
        if is_name && !has_tls && !is_private_name(&host.to_ascii_lowercase()) {
            table["private_host"] = value(true);
            report.stops.push(line.warning(format_args!(
                "without TLS, the bridge connects only if {host} has a private address"
            )));
        }
        let url = match host.parse::<Ipv6Addr>() {
            Ok(address) => format!("{scheme}://[{address}]:{port}"),
            Err(_) => format!("{scheme}://{host}:{port}"),
        };
        if !urls.contains(&url) {
            urls.push(url);
        }
    }
    table["to"] = match &urls[..] {
        [only] => value(only),
        _ => value(Array::from_iter(urls)),
    };
}

/// `topic PATTERN [[[out | in | both] QOS] LOCAL_PREFIX REMOTE_PREFIX]`.
fn add_topics(table: &mut Table, lines: Vec<Line>) -> Result<(), Finding> {
    let (mut outgoing, mut incoming) = (Vec::new(), Vec::new());
    for line in &lines {
        let words = words_of_topic(&line.value);
        let word = |index: usize, usual| words.get(index).copied().unwrap_or(usual);
        let (pattern, local, remote) = (word(0, ""), word(3, ""), word(4, ""));
        let qos = word(2, "0").parse::<i64>().ok().filter(|qos| (0..=2).contains(qos));
        let qos = qos.ok_or_else(|| line.error("its QoS must be 0, 1 or 2"))?;
        let (goes_out, comes_in) = match &*word(1, "out").to_ascii_lowercase() {
            "out" => (true, false),
            "in" => (false, true),
            "both" => (true, true),
            _ => return Err(line.error("its direction must be out, in or both")),
        };
        let mut entry =
            InlineTable::from_iter([("topic", Value::from(pattern)), ("qos", qos.into())]);
        let prefixes = [("local_prefix", local), ("remote_prefix", remote)];
        entry.extend(prefixes.into_iter().filter(|(_, prefix)| !prefix.is_empty()));
        for (is_meant, list, prefix) in
            [(goes_out, &mut outgoing, local), (comes_in, &mut incoming, remote)]
        {
            if is_meant {
                add_entry(list, format!("{prefix}{pattern}"), entry.clone());
            }
        }
    }
    for (key, list) in [("out", outgoing), ("in", incoming)] {
        if !list.is_empty() {
            let mut array = Array::from_iter(list.into_iter().map(|(_, entry)| entry));
            array.iter_mut().for_each(|entry| entry.decor_mut().set_prefix("\n    "));
            array.set_trailing_comma(true);
            array.set_trailing("\n");
            table[key] = value(array);
        }
    }
    Ok(())
}

/// In Mosquitto, the first line for a filter gives the prefixes, and the last one the QoS.
fn add_entry(list: &mut Vec<(String, InlineTable)>, filter: String, entry: InlineTable) {
    match list.iter_mut().find(|(known, _)| *known == filter) {
        Some((_, first)) => first["qos"] = entry["qos"].clone(),
        None => list.push((filter, entry)),
    }
}

/// A word in quotes may be empty or hold blanks. After the first, one with `#` starts a comment.
fn words_of_topic(mut text: &str) -> Vec<&str> {
    let mut words = Vec::new();
    while !text.is_empty() && (words.is_empty() || !text.starts_with('#')) {
        let quoted = text.strip_prefix('"').and_then(|inside| inside.split_once('"'));
        let (word, rest) = quoted.unwrap_or_else(|| first_word(text));
        words.push(word);
        text = rest.trim_start();
    }
    words
}

/// `None` for a bridge without TLS.
fn tls_keys(
    name: &str,
    options: &mut Options,
    copies: &mut Copies<'_>,
    report: &mut Report,
) -> Result<Option<Table>, Finding> {
    if let Some(line) = options.take_any(&["bridge_psk", "bridge_identity"]) {
        return Err(line.error("Bulkhead has no TLS with a pre-shared key"));
    }
    let uses_system = flag(options, "bridge_tls_use_os_certs", false)?;
    let [file, folder] = ["bridge_cafile", "bridge_capath"].map(|key| options.take(key));
    if file.is_none() && folder.is_none() && !uses_system {
        return Ok(None);
    }
    let mut keys = Table::new();
    let is_public = |line: &Line| PUBLIC_AUTHORITIES.contains(&line.value.trim_end_matches('/'));
    let [own_file, own_folder] = [&file, &folder].map(|it| it.as_ref().filter(|it| !is_public(it)));
    let public = [&file, &folder].into_iter().flatten().find(|line| is_public(line));
    if let Some(own) = own_file.or(own_folder) {
        let copy = format!("bridge-{name}-ca.crt");
        keys["authority"] = value(copies.authorities_of_peer(&copy, own_file, own_folder)?);
        // Public authorities issue no others.
        report.stops.push(own.warning(
            "the bridge connects only if the other broker's certificate is of X.509 version 3 and \
             has its name or address as a subjectAltName, where Mosquitto also took a common name; \
             if `openssl x509 -in FILE -noout -ext subjectAltName` shows none, issue it again with one",
        ));
        if uses_system || public.is_some() {
            let message =
                "is all that the bridge trusts; remove its `authority` for the public ones";
            report.stops.push(own.warning(message));
        }
    } else if let Some(line) = public {
        let message = "the bridge trusts Mozilla's authorities; name any other in its `authority`";
        report.changes.push(line.warning(message));
    }
    for (option, key, ending) in
        [("bridge_certfile", "certificate", "crt"), ("bridge_keyfile", "key", "key")]
    {
        if let Some(line) = options.take(option) {
            keys[key] = value(copies.text(&format!("bridge-{name}.{ending}"), &line)?);
        }
    }
    keys.extend(options.take("bridge_alpn").map(|line| ("alpn", value(line.word()))));
    if let Some(line) = options.take("bridge_insecure").filter(|it| it.boolean() == Ok(true)) {
        report.stops.push(line.warning(
            "the bridge checks the name in the other broker's certificate; if that is not the \
             one in the address, set server_name",
        ));
    }
    Ok(Some(keys))
}

fn add_session(
    table: &mut Table,
    options: &mut Options,
    report: &mut Report,
) -> Result<(), Finding> {
    if let Some(line) = options.take("bridge_protocol_version") {
        match line.word() {
            "mqttv50" => table["mqtt_version"] = value("5"),
            "mqttv311" => table["mqtt_version"] = value("3.1.1"),
            "mqttv31" => report.stops.push(line.warning("the bridge speaks only MQTT 3.1.1 and 5")),
            _ => return Err(line.error("must be mqttv31, mqttv311 or mqttv50")),
        }
    }
    if let Some(line) = options.take("keepalive_interval") {
        let (least, most) = BRIDGE_KEEP_ALIVE_SECONDS.into_inner();
        table["keep_alive_seconds"] = value(line.number::<i64>()?.clamp(least.into(), most.into()));
    }
    let expiry = options.take("bridge_session_expiry_interval");
    let expiry_s = expiry.map(|line| line.number::<u32>()).transpose()?;
    if flag(options, "cleansession", false)? || expiry_s == Some(0) {
        table["clean_session"] = value(true);
    } else if let Some(seconds) = expiry_s {
        table["session_expiry_seconds"] = value(i64::from(seconds));
    }
    for (option, key) in [("try_private", "try_private"), ("bridge_outgoing_retain", "retain")] {
        if !flag(options, option, true)? {
            table[key] = value(false);
        }
    }
    Ok(())
}

fn add_status(
    table: &mut Table,
    start: &Line,
    options: &mut Options,
    report: &mut Report,
) -> Result<(), Finding> {
    let (is_on, is_local) =
        (flag(options, "notifications", true)?, flag(options, "notifications_local_only", false)?);
    let client_id = table.get("client_id").and_then(Item::as_str);
    let usual = client_id.map(|client_id| format!("$SYS/broker/connection/{client_id}/state"));
    match options.take("notification_topic").map(|line| line.value).or(usual) {
        _ if !is_on => table["status_topic"] = value(false),
        Some(topic) => {
            table["status_topic"] = value(&topic);
            table.extend((!is_local).then(|| ("remote_status_topic", value(topic))));
        }
        None => report.changes.push(start.warning(
            "its status is under the bridge's name instead of its client id, and only on this \
             broker; see status_topic and remote_status_topic",
        )),
    }
    Ok(())
}

fn flag(options: &mut Options, key: &str, usual: bool) -> Result<bool, Finding> {
    options.take(key).map_or(Ok(usual), |line| line.boolean())
}

fn list_the_rest(options: Options, report: &mut Report) {
    for line in options.into_lines() {
        let (kind, message) = match (&*line.key, line.word()) {
            ("start_type", "automatic")
            | ("round_robin" | "local_cleansession" | "bridge_require_ocsp", "false")
            | ("bridge_attempt_unsubscribe" | "bridge_reload_type", _)
            | ("local_username" | "local_password", _) => (&mut report.trivia, "is not needed"),
            ("start_type" | "idle_timeout" | "threshold", _) => {
                (&mut report.changes, "is not carried over: the bridge stays connected")
            }
            ("restart_timeout", _) => {
                (&mut report.trivia, "is not carried over: the bridge waits from 0.5 to 30 s")
            }
            ("round_robin", _) => (
                &mut report.changes,
                "is not carried over: after a lost connection, the first address is tried first",
            ),
            ("local_cleansession", _) => {
                (&mut report.changes, "is not carried over: the bridge's queue always lasts")
            }
            _ => (&mut report.changes, "is not carried over"),
        };
        kind.push(line.warning(message));
    }
}
