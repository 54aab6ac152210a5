//! Real shards and the real store, joined by real rings, with model clients and virtual time.

mod client;
mod rig;

mod admin;
mod authorities;
mod conformance;
mod dialects;
mod exactly_once;
mod expiry;
mod fair_space;
mod fair_time;
mod flow;
mod group_roles;
mod groups;
mod layers;
mod limits;
mod logins;
mod misbehaving;
mod mount_points;
mod operating;
mod packets;
mod persistence;
mod presence;
mod random;
mod replay;
mod restarts;
mod routing;
mod rules;
mod sessions;
mod version_5;
mod watching;
mod websockets;
mod wide_filters;
mod wills;
