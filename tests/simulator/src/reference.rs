//! What MQTT says of topics, written for plainness, to judge the real code by.

/// MQTT 5, 4.7.
pub fn matches(filter: &str, name: &str) -> bool {
    let is_hidden = name.starts_with('$') && filter.starts_with(['+', '#']);
    !is_hidden && levels_match(&Vec::from_iter(filter.split('/')), &Vec::from_iter(name.split('/')))
}

fn levels_match(filter: &[&str], name: &[&str]) -> bool {
    match (filter, name) {
        (["#"], _) | ([], []) => true,
        ([level, filter @ ..], [other, name @ ..]) => {
            (*level == "+" || level == other) && levels_match(filter, name)
        }
        _ => false,
    }
}

/// What the roles in `site.toml` let an identity do.
#[derive(Clone, Debug, Default)]
pub struct Rights {
    publish: Option<String>,
    subscribe: Option<String>,
    deny: Option<&'static str>,
}

impl Rights {
    /// Of the address that the model clients call `gateway`, of the one user, or else of a certificate.
    pub fn of(identity: &str) -> Self {
        match identity {
            "gateway" => Self { subscribe: None, ..Self::of_certificate(identity) },
            "panel" => Self {
                publish: None,
                subscribe: Some("devices/#".into()),
                deny: Some("devices/+/private"),
            },
            _ => Self::of_certificate(identity),
        }
    }

    pub fn of_certificate(identity: &str) -> Self {
        let both = |filter: String| Self {
            publish: Some(filter.clone()),
            subscribe: Some(filter),
            deny: None,
        };
        match identity {
            "backend" => both("#".into()),
            bulkhead_greed::WALLBOARD => Self { publish: None, ..both("devices/#".into()) },
            "operator" => Self { publish: None, ..both("$SYS/#".into()) },
            odd if odd.is_empty() || odd.starts_with('$') || odd.contains(['+', '#', '/']) => {
                Self::default()
            }
            device => both(format!("devices/{device}/#")),
        }
    }

    pub fn may_publish(&self, topic: &str) -> bool {
        self.allows(self.publish.as_deref(), topic)
    }

    pub fn may_read(&self, topic: &str) -> bool {
        self.allows(self.subscribe.as_deref(), topic)
    }

    fn allows(&self, rule: Option<&str>, topic: &str) -> bool {
        let covers = |filter| matches(filter, topic);
        rule.is_some_and(covers) && !self.deny.is_some_and(covers)
    }
}
