//! Real clients against the real handshake, signer and record layer, on real rings.

mod admission;
mod authorities;
mod certificates;
mod handshakes;
mod hellos;
mod listeners;
mod old_certificates;
mod peers;
mod pki;
mod restarts;
mod rig;
