//! NewReno's window (RFC 5681). It counts segments, so that small ones recover as large ones do.

/// RFC 6928.
const INITIAL_SEGMENTS: u16 = 10;
const MIN_THRESHOLD_SEGMENTS: u16 = 2;
/// Also bounds the work that one ACK can cause.
pub const MAX_SEGMENTS: u16 = 512;

#[derive(Clone, Copy)]
pub struct Congestion {
    window: u16,
    threshold: u16,
    /// Segments acknowledged towards the next step of congestion avoidance.
    earned: u16,
}

impl Default for Congestion {
    fn default() -> Self {
        Self { window: INITIAL_SEGMENTS, threshold: MAX_SEGMENTS, earned: 0 }
    }
}

impl Congestion {
    pub fn window(&self) -> usize {
        self.window.into()
    }

    pub fn grow(&mut self, delivered_segments: usize) {
        let delivered = delivered_segments.min(MAX_SEGMENTS.into()) as u16;
        let slow_start = delivered.min(self.threshold.saturating_sub(self.window));
        self.window += slow_start;
        self.earned += delivered - slow_start;
        if self.earned >= self.window {
            self.earned %= self.window;
            self.window = (self.window + 1).min(MAX_SEGMENTS);
        }
    }

    pub fn halve(&mut self) {
        self.threshold = (self.window / 2).max(MIN_THRESHOLD_SEGMENTS);
        self.window = self.threshold;
        self.earned = 0;
    }

    /// After a time-out.
    pub fn collapse(&mut self) {
        self.window = 1;
    }

    /// After a silence, in which the path may have changed (RFC 5681, 4.1).
    pub fn restart(&mut self) {
        self.window = self.window.min(INITIAL_SEGMENTS);
    }
}
