//! The grammar `json`: an object a line, as Python writes it.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde::Deserializer;
use serde::de::{MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::metrics::Step;
use crate::metrics::context::{self, Context};
use crate::metrics::number::{self, Refusal};

/// A line that holds one valid object.
pub struct Object<'a> {
    text: Cow<'a, str>,
    pub context: Context,
}

impl<'a> Object<'a> {
    /// None if the line doesn't begin as an object, perhaps after a time; an error if it doesn't go on as one.
    pub fn parse(line: &'a [u8]) -> Option<Result<Self, serde_json::Error>> {
        let (time, line) =
            context::leading_time(line).map_or((None, line), |(time, rest)| (Some(time), rest));
        let text =
            String::from_utf8_lossy(Some(line.trim_ascii()).filter(|text| text.starts_with(b"{"))?);
        let (text, context) = match context_of(&text) {
            Ok(context) => (text, Ok(context)),
            Err(_) => {
                let quoted = quote_non_finite(&text);
                let context = context_of(&quoted);
                (Cow::Owned(quoted), context)
            }
        };
        Some(context.map(|context| Self {
            text,
            context: Context { time: context.time.or(time), ..context },
        }))
    }

    /// The top-level members, in printed order.
    pub fn members(&self, mut take: impl FnMut(&str, Result<&[u8], Refusal>)) {
        // The text was checked when it was parsed.
        let _ = visit(&self.text, |name, value| take(name, number_in(value)));
    }
}

fn context_of(text: &str) -> Result<Context, serde_json::Error> {
    let (mut time, mut step, mut epoch) = (None, None, None);
    visit(text, |name, value| match name {
        "timestamp" => {
            let written =
                context::leading_time(value.trim_matches('"').as_bytes()).map(|(time, _)| time);
            time = written.or_else(|| context::unix_time(number::parse(number_in(value).ok()?)?));
        }
        "step" | "global_step" => step = number_in(value).ok().and_then(Step::parse),
        "epoch" => epoch = number_in(value).ok().and_then(Step::parse),
        _ => {}
    })?;
    Ok(Context { time, step: step.or(epoch) })
}

fn number_in(value: &str) -> Result<&[u8], Refusal> {
    number::read_alone(value.trim_matches('"').as_bytes())
}

/// Python writes `NaN` and `Infinity` bare, which JSON doesn't allow.
fn quote_non_finite(text: &str) -> String {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"("(?:[^"\\]|\\.)*")|NaN|-?Infinity"#).expect("the pattern is valid")
    });
    let quote = |found: &Captures| {
        if found.get(1).is_some() { found[0].to_owned() } else { format!("\"{}\"", &found[0]) }
    };
    TOKEN.replace_all(text, quote).into_owned()
}

/// Gives each member's name, and its value as written.
fn visit(text: &str, take: impl FnMut(&str, &str)) -> Result<(), serde_json::Error> {
    struct Members<F>(F);

    impl<'de, F: FnMut(&str, &str)> Visitor<'de> for Members<F> {
        type Value = ();

        fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
            formatter.write_str("an object")
        }

        fn visit_map<M: MapAccess<'de>>(mut self, mut map: M) -> Result<(), M::Error> {
            #[derive(serde::Deserialize)]
            struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

            while let Some((Name(name), value)) = map.next_entry::<Name, &RawValue>()? {
                self.0(&name, value.get());
            }
            Ok(())
        }
    }

    let mut deserializer = serde_json::Deserializer::from_str(text);
    deserializer.deserialize_map(Members(take))?;
    deserializer.end()
}
