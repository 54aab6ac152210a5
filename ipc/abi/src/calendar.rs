//! Dates, as clocks give them.

/// From a year, month, day, hour, minute and second in UTC, if there is such a time since 1970.
pub fn unix_seconds([year, month, day, hour, minute, second]: [u64; 6]) -> Option<u64> {
    let is_valid = (1970..10_000).contains(&year) && hour < 24 && minute < 60 && second < 60;
    let days = is_valid.then(|| days_since_1970(year, month, day))??;
    Some(((days * 24 + hour) * 60 + minute) * 60 + second)
}

fn days_since_1970(year: u64, month: u64, day: u64) -> Option<u64> {
    let leap_days_through = |year: u64| year / 4 - year / 100 + year / 400;
    let february = 28 + leap_days_through(year) - leap_days_through(year - 1);
    let lengths = [31, february, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];
    let (earlier, later) = lengths.split_at_checked(month.checked_sub(1)? as usize)?;
    if !(1..=*later.first()?).contains(&day) {
        return None;
    }
    let years = (year - 1970) * 365 + leap_days_through(year - 1) - leap_days_through(1969);
    Some(years + earlier.iter().sum::<u64>() + day - 1)
}
