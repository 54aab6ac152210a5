//! The three forms of a date in HTTP (RFC 9110, 5.6.7).

use bulkhead_abi::unix_seconds;

const MONTHS: [&str; 12] =
    ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];
const YEAR_S: u64 = 31_556_952;

/// In Unix seconds. The present decides the century of a year with two digits.
pub fn parse(text: &str, unix_s: u64) -> Option<u64> {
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
    let latest = 1970 + unix_s / YEAR_S + 50;
    let year = number(year).map(|it| if it < 100 { latest - (latest - it) % 100 } else { it })?;
    unix_seconds([
        year,
        month,
        number(day)?,
        number(hour)?,
        number(minute)?,
        number(second)?.min(59),
    ])
}
