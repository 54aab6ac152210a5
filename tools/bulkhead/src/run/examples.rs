//! Commands that work against the appliance that has just booted.

use anyhow::{Context, Result};
use bulkhead_settings::{Login, Role};
use bulkhead_site::{Site, layout};
use bulkhead_topic::{Names, validate_name};

use crate::folder::Folder;

const USUAL_TOPIC: &str = "devices/demo/hello";

/// The lines to show once the appliance is ready.
pub fn advice(folder: &Folder, site: &Site, listener: usize, port: u16) -> Result<Vec<String>> {
    let broker = &site.settings.broker;
    let role = broker
        .role_naming(Login::Certificate, layout::BACKEND)
        .unwrap_or(site.settings.listeners[listener].role);
    let files = [layout::client_certificate(layout::BACKEND), layout::client_key(layout::BACKEND)];
    let is_at_hand = files.iter().all(|file| folder.path(file).is_file());
    let mut lines = vec![String::new()];
    if let Some(topic) = usable_topic(&broker.roles[usize::from(role)]).filter(|_| is_at_hand) {
        let [certificate, key] = [absolute(folder, &files[0])?, absolute(folder, &files[1])?];
        let server = server_options(folder, site, port)?;
        let shared = format!("{server} {}", quote(&["--cert", &certificate, "--key", &key])?);
        let topic = quote(&[&topic])?;
        lines.extend([
            "Subscribe in one terminal, and publish in another:".into(),
            format!("  mosquitto_sub {shared} -t {topic} -v"),
            format!("  mosquitto_pub {shared} -t {topic} -q 1 -r -m hello"),
        ]);
    } else {
        lines.push(format!(
            "The broker is at 127.0.0.1:{port}. There is no example, because the client backend \
             is missing or may not publish and subscribe to one topic."
        ));
    }
    lines.extend(["Ctrl-C stops the appliance.".into(), String::new()]);
    Ok(lines)
}

fn server_options(folder: &Folder, site: &Site, port: u16) -> Result<String> {
    let named = site.server_certificate.hosts();
    let host = ["127.0.0.1", "localhost"].into_iter().find(|host| named.iter().any(|n| n == host));
    let trust = match &site.server_authority_file {
        Some(file) => quote(&["--cafile", &absolute(folder, file)?])?,
        None => "--tls-use-os-certs".into(),
    };
    Ok(match host {
        Some(host) => format!("-h {host} -p {port} {trust}"),
        // The certificate is for the production name. Mosquitto then skips only that comparison.
        None => format!("-h 127.0.0.1 -p {port} --insecure {trust}"),
    })
}

/// A topic that the backend may both publish and subscribe to.
fn usable_topic(role: &Role) -> Option<String> {
    let names = Names { identity: layout::BACKEND, client_id: "" };
    let from_rules = role.publish.iter().chain(&role.subscribe);
    let from_rules =
        from_rules.map(|rule| rule.replace("{id}", names.identity).replace(['+', '#'], "hello"));
    [USUAL_TOPIC.to_owned()].into_iter().chain(from_rules).find(|topic| {
        validate_name(topic).is_ok()
            && role.may_publish(names, topic)
            && role.may_read(names, topic)
    })
}

/// So that the command works from any directory.
fn absolute(folder: &Folder, file: &str) -> Result<String> {
    Ok(std::path::absolute(folder.path(file))?.display().to_string())
}

fn quote(words: &[&str]) -> Result<String> {
    shlex::try_join(words.iter().copied()).context("cannot quote a path for the shell")
}

#[cfg(test)]
mod tests {
    use bulkhead_site::OffsetDateTime;

    use super::*;

    /// The words of each Mosquitto command, for a site in a folder with an awkward name.
    fn commands(hosts: &[String], settings: &str) -> Vec<Vec<String>> {
        let parent = tempfile::tempdir().unwrap();
        let folder = Folder::create(&parent.path().join("it's $a site")).unwrap();
        folder.add(&bulkhead_site::init(hosts, 30, OffsetDateTime::now_utc()).unwrap()).unwrap();
        std::fs::write(folder.path(layout::SETTINGS), settings).unwrap();
        let lines = advice(&folder, &folder.check().unwrap(), 0, 9000).unwrap();
        let commands = lines.iter().filter(|line| line.contains("mosquitto_"));
        let commands: Vec<_> = commands.map(|line| shlex::split(line).unwrap()).collect();
        for words in &commands {
            for option in ["--cafile", "--cert", "--key"] {
                assert!(std::path::Path::new(after(words, option)).is_file(), "{words:?}");
            }
        }
        commands
    }

    fn after<'a>(words: &'a [String], option: &str) -> &'a str {
        &words[words.iter().position(|word| word == option).unwrap() + 1]
    }

    #[test]
    fn the_pair_survives_the_shell_and_shares_a_topic() {
        let [sub, publish] = commands(&[], "").try_into().unwrap();
        assert_eq!((after(&sub, "-h"), after(&sub, "-p")), ("127.0.0.1", "9000"));
        assert_eq!(after(&sub, "-t"), after(&publish, "-t"));
        assert!(!sub.contains(&"--insecure".into()));
    }

    #[test]
    fn only_a_certificate_for_another_host_skips_the_name_check() {
        assert!(commands(&["mqtt.example.com".into()], "")[0].contains(&"--insecure".into()));
        assert_eq!(after(&commands(&["localhost".into()], "")[0], "-h"), "localhost");
    }

    #[test]
    fn the_topic_obeys_the_backends_rules() {
        let narrow = commands(&[], "[role.backend]\npublish = ['plant/{id}/#']");
        assert_eq!(after(&narrow[1], "-t"), "plant/backend/hello");
        assert!(commands(&[], "[role.backend]\ndeny = ['#']").is_empty());
    }
}
