//! The three forms of a date in HTTP (RFC 9110, 5.6.7).

use bulkhead_abi::unix_seconds;

const MONTHS: [&str; 12] =
    ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];

/// In Unix seconds.
pub fn parse(text: &str) -> Option<u64> {
    let mut words = text.split([' ', ',', '-', ':']).filter(|word| !word.is_empty()).skip(1);
    let [day, month, year, hour, minute, second] = match [(); 7].map(|()| words.next()) {
        [day, month, year, hour, minute, second, Some("GMT")] => {
            [day, month, year, hour, minute, second]
        }
        [month, day, hour, minute, second, year, None] => [day, month, year, hour, minute, second],
        _ => return None,
    };
    let number = |word: Option<&str>| word?.parse::<u64>().ok();
    let month = MONTHS.iter().position(|&name| Some(name) == month)? as u64 + 1;
    // Only dates near the present matter here.
    let year = number(year).map(|year| if year < 100 { 2000 + year } else { year })?;
    unix_seconds([
        year,
        month,
        number(day)?,
        number(hour)?,
        number(minute)?,
        number(second)?.min(59),
    ])
}
