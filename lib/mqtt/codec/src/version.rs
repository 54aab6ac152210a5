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
