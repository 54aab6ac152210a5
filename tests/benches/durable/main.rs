//! What durability costs in the booted image: the rate of acknowledged messages, and the time that
//! a boot takes with much stored. `-- --short` takes a tenth of everything, and `-- --boots` leaves
//! the rates out.

mod boots;
mod mosquitto;
mod rates;

use std::time::Duration;

const DISK_SETTINGS: &str = "storage.mode = 'disk'";
const DISK_MIB: u64 = 4096;
/// The persistent session in whose queue every message ends.
const KEEPER: &str = "keeper";
const TOPIC: &str = "readings";
const PAYLOAD: [u8; 100] = [b'x'; 100];

fn main() {
    let has = |flag| std::env::args().any(|argument| argument == flag);
    let divisor = if has("--short") { 10 } else { 1 };
    if !has("--boots") {
        rates::print_heading();
        for (publishers, in_flight) in [(1, 1), (1000 / divisor, 1), (10, 100)] {
            rates::compare(publishers, in_flight, Duration::from_secs(20) / divisor as u32);
        }
    }
    boots::compare([100_000, 1_000_000].map(|messages| messages / divisor));
}
