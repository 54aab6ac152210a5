//! How samples are summed up and shown.

pub fn median(samples: &[f64]) -> Option<f64> {
    samples.get(samples.len() / 2).copied()
}

/// With about three digits.
pub fn rounded(value: f64) -> String {
    let decimals = [100.0, 10.0, 1.0].iter().take_while(|&&bound| value < bound).count();
    format!("{value:.0$}", if value == 0.0 { 0 } else { decimals })
}
