//! Where a listener's passwords and rules come from: its own options, or Mosquitto's plugins.

use super::conf::{Options, Plugin};
use super::lines::Line;
use super::report::Report;

const INSTEAD: &str = "put its users into a file with `mosquitto_passwd -c FILE NAME` and their rules \
    into an ACL file, replace the plugin's lines by `password_file` and `acl_file`, and import again";
const FOR_GO_AUTH: &str = "go-auth asks a backend, which Bulkhead cannot. Under Home Assistant, the \
    users are Home Assistant's own, the add-on's `logins`, and `homeassistant` and `addons`";

#[derive(Clone)]
pub(super) struct Source {
    pub line: Line,
    pub is_dynamic_security: bool,
}

#[derive(Default)]
pub(super) struct Security {
    pub passwords: Option<Source>,
    pub rules: Option<Source>,
}

/// An error says why the listener is left out.
pub(super) fn read(
    options: &mut Options,
    plugins: Vec<Plugin>,
    report: &mut Report,
) -> Result<Security, String> {
    let plain = |line| Source { line, is_dynamic_security: false };
    let mut security = Security {
        passwords: options.take("password_file").map(plain),
        rules: options.take("acl_file").map(plain),
    };
    for Plugin { line, path, mut options } in plugins {
        let name = path.rsplit(['/', '\\']).next().unwrap_or_default().replace('-', "_");
        let mut file = |key| {
            let given = options.take(&format!("plugin_opt_{key}"));
            given.ok_or_else(|| format!("its plugin {path} lacks plugin_opt_{key}"))
        };
        if name.starts_with("mosquitto_dynamic_security") {
            let source = Source { line: file("config_file")?, is_dynamic_security: true };
            set(&mut security.passwords, source.clone())?;
            set(&mut security.rules, source)?;
        } else if name.starts_with("mosquitto_password_file") {
            set(&mut security.passwords, plain(file("password_file")?))?;
        } else if name.starts_with("mosquitto_acl_file") {
            set(&mut security.rules, plain(file("acl_file")?))?;
        } else if name.starts_with("mosquitto_persist_sqlite") {
            report.changes.push(line.warning(super::conf::SAVED_DATA));
            // Its options say only where and how it saves.
            continue;
        } else if name.starts_with("mosquitto_sparkplug_aware") {
            report.changes.push(
                line.warning("is not carried over, so nothing is republished under $sparkplug/"),
            );
        } else if name.contains("go_auth") {
            return Err(format!("{FOR_GO_AUTH}; {INSTEAD}"));
        } else {
            return Err(format!(
                "Bulkhead cannot run the plugin {path}. If that does not decide who may do what, remove its lines; else {INSTEAD}"
            ));
        }
        options.list_as_lost(report);
    }
    Ok(security)
}

fn set(place: &mut Option<Source>, source: Source) -> Result<(), String> {
    let key = source.line.key.clone();
    place.replace(source).map_or(Ok(()), |earlier| {
        Err(format!(
            "both {} and {key} decide about its clients; keep one, and import again",
            earlier.line.key
        ))
    })
}
