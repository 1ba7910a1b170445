//! Writes observations as the rows of `scan -o jsonl` and of the sidecar's log.

use std::io;

use jiff::Timestamp;

use super::Observation;

/// The digits of the microseconds, which come last in a time but for its `Z`.
const FRACTION_DIGITS: usize = 6;

/// Is faster than serde, since a flood has many rows in each second, which is printed only once.
#[derive(Default)]
pub struct JsonRowWriter {
    /// The second of the last row, and its text up to the point.
    second: Option<i64>,
    second_text: Vec<u8>,
}

impl JsonRowWriter {
    /// Appends a row, with no line end.
    pub fn write(&mut self, observation: &Observation, out: &mut Vec<u8>) -> io::Result<()> {
        out.extend_from_slice(br#"{"name":"#);
        write_string(observation.name, out)?;
        out.extend_from_slice(br#","value":"#);
        write_string(observation.value.as_str(), out)?;
        out.extend_from_slice(br#","time":""#);
        self.write_time(&observation.time, out)?;
        out.push(b'"');
        if let Some(step) = observation.step {
            out.extend_from_slice(br#","step":"#);
            serde_json::to_writer(&mut *out, &step)?;
        }
        out.push(b'}');
        Ok(())
    }

    fn write_time(&mut self, time: &Timestamp, out: &mut Vec<u8>) -> io::Result<()> {
        // Before 1970 the fraction counts backwards.
        let Ok(mut microseconds) =
            u32::try_from(time.subsec_nanosecond()).map(|nanos| nanos / 1000)
        else {
            return Observation::TIME.print_timestamp(time, out).map_err(io::Error::other);
        };
        if self.second != Some(time.as_second()) {
            self.second_text.clear();
            Observation::TIME
                .print_timestamp(time, &mut self.second_text)
                .map_err(io::Error::other)?;
            self.second_text.truncate(self.second_text.len() - FRACTION_DIGITS - 1);
            self.second = Some(time.as_second());
        }
        let mut ending = [b'Z'; FRACTION_DIGITS + 1];
        for digit in ending[..FRACTION_DIGITS].iter_mut().rev() {
            *digit = b'0' + (microseconds % 10) as u8;
            microseconds /= 10;
        }
        out.extend_from_slice(&self.second_text);
        out.extend_from_slice(&ending);
        Ok(())
    }
}

fn write_string(text: &str, out: &mut Vec<u8>) -> io::Result<()> {
    let needs_escape = |byte: u8| (byte < b' ') | (byte == b'"') | (byte == b'\\');
    if text.bytes().fold(false, |any, byte| any | needs_escape(byte)) {
        return Ok(serde_json::to_writer(out, text)?);
    }
    out.push(b'"');
    out.extend_from_slice(text.as_bytes());
    out.push(b'"');
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_have_their_own_time_as_the_second_changes_and_comes_back() {
        let mut writer = JsonRowWriter::default();
        for nanoseconds in
            [1_999_999_999, 1_000_001_000, 2_000_000_000, 1_500_000_000, 0, -1000, -1_000_000_000]
        {
            let time = Timestamp::from_nanosecond(nanoseconds).unwrap();
            let row = Observation::new("a\"\\é", crate::Value::Printed("1\n"), time, None);
            let mut written = Vec::new();
            writer.write(&row, &mut written).unwrap();
            let expected = format!(r#"{{"name":"a\"\\é","value":"1\n","time":"{time:.6}"}}"#);
            assert_eq!(String::from_utf8(written).unwrap(), expected);
        }
    }
}
