//! The types of format 1 that have changed since, and what they mean today.

use alloc::vec::Vec;

use serde::Deserialize;

use crate::{Addressing, Cidr, ControlKey, NetstackSettings, StorageMode, TelemetrySettings};

#[derive(Deserialize)]
pub struct Settings {
    addressing: Addressing,
    listeners: Vec<Port>,
    tls: crate::TlsSettings,
    broker: crate::BrokerSettings,
    storage: StorageMode,
    telemetry: TelemetrySettings,
    drills_enabled: bool,
    control_keys: Vec<ControlKey>,
}

#[derive(Deserialize)]
struct Port {
    number: u16,
    allow_from: Vec<Cidr>,
}

impl From<Settings> for crate::Settings {
    fn from(old: Settings) -> Self {
        let listeners = old.listeners.into_iter().map(|port| crate::Port {
            number: port.number,
            allow_from: port.allow_from.into_iter().map(Into::into).collect(),
        });
        Self {
            network: old.addressing.into(),
            netstack: NetstackSettings { listeners: listeners.collect() },
            tls: old.tls,
            broker: old.broker,
            storage: old.storage,
            telemetry: old.telemetry,
            drills_enabled: old.drills_enabled,
            control_keys: old.control_keys,
        }
    }
}
