//! MQTT topic names and filters.

#![cfg_attr(not(test), no_std)]
