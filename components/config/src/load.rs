//! The moving averages under `$SYS/broker/load/`.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::String;

const MINUTE_MS: u64 = 60_000;
/// In minutes.
const PERIODS: [u64; 3] = [1, 5, 15];
/// Averages are kept in millionths, and shown in hundredths.
const SCALE: u128 = 1_000_000;

#[derive(Default)]
struct Load {
    total: u64,
    at_ms: u64,
    per_minute: [u128; PERIODS.len()],
}

#[derive(Default)]
pub(crate) struct Loads(BTreeMap<&'static str, Load>);

impl Loads {
    /// Takes a counter's present total, and gives the ends of its topics with their values.
    pub fn advance(
        &mut self,
        name: &'static str,
        total: u64,
        now_ms: u64,
    ) -> [(String, String); PERIODS.len()] {
        let load = self.0.entry(name).or_default();
        let added = u128::from(total.saturating_sub(load.total)) * SCALE;
        let elapsed_ms = now_ms.saturating_sub(load.at_ms);
        (load.total, load.at_ms) = (total, now_ms);
        core::array::from_fn(|index| {
            let (minutes, average) = (PERIODS[index], &mut load.per_minute[index]);
            // The past counts for its period, and the new rate for the time that it has lasted.
            let period_ms = u128::from(minutes * MINUTE_MS);
            *average = (*average * period_ms + added * u128::from(MINUTE_MS))
                / (period_ms + u128::from(elapsed_ms));
            let hundredths = (*average + SCALE / 200) / (SCALE / 100);
            (
                format!("load/{name}/{minutes}min"),
                format!("{}.{:02}", hundredths / 100, hundredths % 100),
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_average_nears_the_rate_for_a_minute_at_its_own_pace_and_then_fades() {
        let mut loads = Loads::default();
        let mut at = |step: u64| loads.advance("sockets", step.min(2000) * 20, step * 10_000);
        let early = (1..=6).map(&mut at).last().unwrap();
        assert_eq!(early[1].0, "load/sockets/5min");
        assert_eq!(early.map(|(_, value)| value), ["72.41", "21.43", "7.70"]);
        assert_eq!((7..=2000).map(&mut at).last().unwrap().map(|it| it.1), ["120.00"; 3]);
        assert_eq!((2001..=4000).map(&mut at).last().unwrap().map(|it| it.1), ["0.00"; 3]);
    }
}
