//! Durations in flags, rules and messages: `90`, `90s`, `1500ms` or `1m30s`.

use std::time::Duration;

use jiff::SignedDuration;

/// Reads a duration of any sign, for a caller that checks several durations together.
pub fn signed(text: &str) -> Result<SignedDuration, String> {
    let text = text.trim();
    let parsed = match text.parse::<f64>() {
        Ok(seconds) => SignedDuration::try_from_secs_f64(seconds),
        Err(_) => text.to_ascii_lowercase().parse(),
    };
    parsed.map_err(|_| "write a duration such as 90, 90s, 1500ms or 1m30s".to_owned())
}

/// Reads a duration that must be above zero.
pub fn positive(text: &str) -> Result<Duration, String> {
    let duration = signed(text)?;
    if duration.is_positive() {
        Ok(duration.unsigned_abs())
    } else {
        Err("the duration must be above zero".to_owned())
    }
}

/// Writes a duration in a form that the flags accept, such as `1m30s`.
pub fn format(duration: SignedDuration) -> String {
    let sign = if duration.is_negative() { "-" } else { "" };
    let amount = format!("{:#}", duration.abs()).replace(' ', "");
    format!("{sign}{amount}")
}

/// Writes how long a run took, in its two largest units: `0.4s`, `12s`, `3m05s` or `26h10m`.
pub fn brief(duration: SignedDuration) -> String {
    match duration.as_secs() {
        ..10 => format!("{:.1}s", duration.as_secs_f64()),
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_documented_form_is_read() {
        for (text, millis) in
            [("90", 90_000), ("90s", 90_000), ("1500ms", 1500), ("1m30s", 90_000), ("0.5", 500)]
        {
            assert_eq!(positive(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in ["", "soon", "nan", "inf", "0", "-5s", "1e40"] {
            assert!(positive(text).is_err(), "{text}");
        }
    }
}
