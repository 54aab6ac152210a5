//! The estimate of the round trip, and the time-outs that follow from it (RFC 6298).

use core::time::Duration;

/// RFC 6298, 2.1 and 2.5.
const INITIAL_TIMEOUT_US: u64 = 1_000_000;
const MAX_TIMEOUT_US: u64 = 60_000_000;
/// The least that a time-out exceeds the round trip by. The RFC's floor of a second is too slow.
const MIN_MARGIN_US: u64 = 200_000;
/// The same for a loss probe, which costs little if it is early.
const MIN_PROBE_MARGIN_US: u64 = 2_000;
/// RFC 8985, 7.2.
const WORST_ACK_DELAY_MS: u8 = 200;
const MAX_BACKOFF: u8 = 10;
const VARIATION_UNIT_US: u32 = 128;

#[derive(Clone, Copy)]
pub struct RoundTrip {
    /// Zero until the first sample.
    smoothed_us: u32,
    variation: u16,
    backoff: u8,
    /// How long the peer may sit on the ACK of a lone segment, beyond what the samples show. Lone
    /// segments are most of MQTT, so this falls while probes prove needless, and rises with each.
    ack_delay_ms: u8,
}

impl Default for RoundTrip {
    fn default() -> Self {
        Self { smoothed_us: 0, variation: 0, backoff: 0, ack_delay_ms: WORST_ACK_DELAY_MS }
    }
}

impl RoundTrip {
    /// Takes the round trip of a segment that was sent once (RFC 6298, 2.2 and 2.3).
    pub fn sample(&mut self, time: Duration) {
        let sample_us = time.as_micros().clamp(1, MAX_TIMEOUT_US.into()) as u32;
        let variation_us;
        (self.smoothed_us, variation_us) = match self.smoothed_us {
            0 => (sample_us, sample_us / 2),
            old_us => (
                (7 * old_us + sample_us) / 8,
                (3 * self.variation_us() + old_us.abs_diff(sample_us)) / 4,
            ),
        };
        self.variation = (variation_us / VARIATION_UNIT_US).try_into().unwrap_or(u16::MAX);
        self.backoff = 0;
        self.ack_delay_ms -= self.ack_delay_ms.div_ceil(4);
    }

    /// RFC 6298, 5.5. It lasts until the next sample.
    pub fn back_off(&mut self) {
        self.backoff = (self.backoff + 1).min(MAX_BACKOFF);
    }

    /// A probe spoils a sample. If the path has become slower, only waiting longer will show it.
    pub fn doubt(&mut self) {
        self.variation = self.variation.saturating_mul(2).saturating_add(1);
        self.ack_delay_ms =
            self.ack_delay_ms.saturating_mul(2).saturating_add(2).min(WORST_ACK_DELAY_MS);
    }

    pub fn smoothed(&self) -> Duration {
        Duration::from_micros(self.smoothed_us.into())
    }

    pub fn timeout(&self) -> Duration {
        Duration::from_micros(
            (self.with_margin_us(MIN_MARGIN_US) << self.backoff).min(MAX_TIMEOUT_US),
        )
    }

    /// RFC 8985, 7.2.
    pub fn probe_timeout(&self, lone_segment: bool) -> Duration {
        let delay_us = if lone_segment { u64::from(self.ack_delay_ms) * 1000 } else { 0 };
        let margin_us = u64::from(self.smoothed_us).max(MIN_PROBE_MARGIN_US);
        Duration::from_micros(self.with_margin_us(margin_us) + delay_us)
    }

    fn variation_us(&self) -> u32 {
        u32::from(self.variation) * VARIATION_UNIT_US
    }

    fn with_margin_us(&self, least_us: u64) -> u64 {
        match self.smoothed_us {
            0 => INITIAL_TIMEOUT_US,
            smoothed => u64::from(smoothed) + least_us.max(4 * u64::from(self.variation_us())),
        }
    }
}
