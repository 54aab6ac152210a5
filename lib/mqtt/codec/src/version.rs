//! The versions of MQTT.

/// Each is its protocol level.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u8)]
pub enum Version {
    /// 3.1.1.
    #[default]
    V3 = 4,
    V5 = 5,
}

/// How a client of [`Version::V3`] departs from MQTT 3.1.1. Only its CONNECT tells.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Dialect {
    /// It speaks MQTT 3.1, which has the same packets and is less strict about their flags.
    pub is_3_1: bool,
    /// It is another broker. Mosquitto has made up this flag, for what MQTT 5 calls No Local and
    /// Retain As Published.
    pub is_bridge: bool,
}
