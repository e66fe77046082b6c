//! Ages and sizes as people write them. Each error says what was expected.

use bytesize::ByteSize;

const FOREVER: &str = "forever";

/// A bare number is refused, since a wrong guess at its unit would delete messages. So is `M`, which
/// could mean minutes or months.
pub fn age_ms(text: &str) -> Result<u64, &'static str> {
    if text.eq_ignore_ascii_case(FOREVER) {
        return Ok(u64::MAX);
    }
    let age = humantime::parse_duration(&text.to_ascii_lowercase()).ok().filter(|_| !text.ends_with('M'));
    let age_ms = age.and_then(|age| age.as_millis().try_into().ok()).filter(|&ms| ms >= 1000);
    age_ms.ok_or("a time of at least 1s with its unit, such as 90m, 72h or 7d, or `forever`")
}

pub fn spell_age(age_ms: u64) -> String {
    match age_ms {
        u64::MAX => FOREVER.into(),
        _ => humantime::format_duration(std::time::Duration::from_millis(age_ms)).to_string(),
    }
}

pub fn hours_ms(text: &str) -> Result<u64, &'static str> {
    let hours = text.parse::<u32>().ok().filter(|&hours| hours > 0);
    hours.map(|hours| u64::from(hours) * 3_600_000).ok_or("a whole number of hours, at least 1")
}

pub fn bytes(text: &str) -> Result<u64, &'static str> {
    let size = text.parse::<ByteSize>().ok().filter(|size| size.0 > 0);
    size.map(|size| size.0).ok_or("a size above 0, such as 500MB or 10GiB")
}
