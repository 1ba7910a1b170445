//! Generated events: valid ones, ones that are wrong in one respect, and damaged ones.
//!
//! The events are encoded here field by field, so that they don't share a mistake with the decoder.

use std::cell::Cell;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, TestRunner};
use trialtap_core::spec::{Format, Reading, Source};

use super::*;
use crate::Value;

fn varint(mut number: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
    bytes
}

fn integer_field(field: u8, number: i64) -> Vec<u8> {
    [vec![field << 3], varint(number.cast_unsigned())].concat()
}

/// A field of 4 or 8 bytes.
fn fixed_field(field: u8, bytes: &[u8]) -> Vec<u8> {
    let wire_type = if bytes.len() == 4 { 5 } else { 1 };
    [&[field << 3 | wire_type], bytes].concat()
}

/// A string, a message or a packed list.
fn bytes_field(field: u8, bytes: &[u8]) -> Vec<u8> {
    [&[field << 3 | 2], &varint(bytes.len() as u64)[..], bytes].concat()
}

fn record(data: &[u8]) -> Vec<u8> {
    let with_checksum = |bytes: &[u8]| [bytes, &masked_checksum(bytes).to_le_bytes()].concat();
    [with_checksum(&(data.len() as u64).to_le_bytes()), with_checksum(data)].concat()
}

/// The data of a record, if both of its checksums hold.
fn unframe(record: &[u8]) -> Option<&[u8]> {
    let (header, rest) = record.split_first_chunk()?;
    checked(rest.get(..data_length(header)? as usize + CHECKSUM_BYTES)?)
}

/// One element of a tensor.
#[derive(Debug, Clone)]
struct Element {
    data_type: i64,
    /// As the tensor's `content` holds it.
    content: Vec<u8>,
    /// As a field of the list for its type.
    listed: Vec<u8>,
    number: f64,
}

fn element() -> impl Strategy<Value = Element> {
    let float = prop::num::f32::ANY.prop_map(|number| Element {
        data_type: 1,
        content: number.to_le_bytes().into(),
        listed: bytes_field(5, &number.to_le_bytes()),
        number: number.into(),
    });
    let double = prop::num::f64::ANY.prop_map(|number| Element {
        data_type: 2,
        content: number.to_le_bytes().into(),
        listed: fixed_field(6, &number.to_le_bytes()),
        number,
    });
    let int = any::<i32>().prop_map(|number| Element {
        data_type: 3,
        content: number.to_le_bytes().into(),
        listed: integer_field(7, number.into()),
        number: number.into(),
    });
    let long = any::<i64>().prop_map(|number| Element {
        data_type: 9,
        content: number.to_le_bytes().into(),
        listed: integer_field(10, number),
        number: number as f64,
    });
    let bits = prop_oneof![any::<u16>(), select(&[0x7c00, 0xfc00, 0x7f80][..])];
    let short_float =
        (bits, select(&[(14, 7), (19, 10)][..])).prop_map(|(bits, (data_type, fraction_bits))| {
            Element {
                data_type,
                content: bits.to_le_bytes().into(),
                listed: integer_field(13, bits.into()),
                number: value_of_16_bits(bits, fraction_bits),
            }
        });
    prop_oneof![float, double, int, long, short_float]
}

/// The value of a 16-bit float, by the definition in IEEE 754.
fn value_of_16_bits(bits: u16, fraction_bits: i32) -> f64 {
    let max_exponent = (1 << (15 - fraction_bits)) - 1;
    let exponent = i32::from(bits >> fraction_bits) & max_exponent;
    let fraction = f64::from(bits % (1 << fraction_bits)) / 2f64.powi(fraction_bits);
    let bias = max_exponent / 2;
    let magnitude = match exponent {
        0 => fraction * 2f64.powi(1 - bias),
        _ if exponent == max_exponent && fraction == 0.0 => f64::INFINITY,
        _ if exponent == max_exponent => f64::NAN,
        _ => (1.0 + fraction) * 2f64.powi(exponent - bias),
    };
    if bits >> 15 == 0 { magnitude } else { -magnitude }
}

/// How an element is stored in an event. Only the first four ways make it a scalar.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Storage {
    SimpleValue,
    List,
    Content,
    ShapeOfOnes,
    ShapeOfTwo,
    TwoInList,
    ContentTooLong,
    StringType,
    OtherPlugin,
    NoTag,
}

const SCALARS: [Storage; 4] =
    [Storage::SimpleValue, Storage::List, Storage::Content, Storage::ShapeOfOnes];
const NEARLY_SCALARS: [Storage; 6] = [
    Storage::ShapeOfTwo,
    Storage::TwoInList,
    Storage::ContentTooLong,
    Storage::StringType,
    Storage::OtherPlugin,
    Storage::NoTag,
];

/// An event with one value under the tag `loss`.
#[derive(Debug, Clone)]
struct GeneratedEvent {
    data: Vec<u8>,
    step: i64,
    number: f64,
    /// The number is stored with at most the precision of an `f32`.
    is_single_precision: bool,
}

fn event(storages: &'static [Storage]) -> impl Strategy<Value = GeneratedEvent> {
    let parts = (element(), select(storages), any::<i64>(), prop::num::f64::ANY);
    parts.prop_map(|(element, storage, step, wall_time)| {
        let summary = bytes_field(1, &tagged_value(&element, storage));
        let time = fixed_field(1, &wall_time.to_le_bytes());
        let is_single_precision =
            storage == Storage::SimpleValue || matches!(element.data_type, 1 | 14 | 19);
        let number =
            if is_single_precision { (element.number as f32).into() } else { element.number };
        let data = [time, integer_field(2, step), bytes_field(5, &summary)].concat();
        GeneratedEvent { data, step, number, is_single_precision }
    })
}

fn tagged_value(element: &Element, storage: Storage) -> Vec<u8> {
    let shape = |sizes: [i64; 2]| {
        bytes_field(2, &sizes.map(|size| bytes_field(2, &integer_field(1, size))).concat())
    };
    let listed = element.listed.clone();
    let elements = match storage {
        Storage::SimpleValue => {
            let simple = fixed_field(2, &(element.number as f32).to_le_bytes());
            return [bytes_field(1, b"loss"), simple].concat();
        }
        Storage::List | Storage::StringType | Storage::OtherPlugin | Storage::NoTag => listed,
        Storage::Content => bytes_field(4, &element.content),
        Storage::ShapeOfOnes => [shape([1, 1]), listed].concat(),
        Storage::ShapeOfTwo => [shape([1, 2]), listed].concat(),
        Storage::TwoInList => listed.repeat(2),
        Storage::ContentTooLong => bytes_field(4, &element.content.repeat(2)),
    };
    let data_type = if storage == Storage::StringType { 7 } else { element.data_type };
    let tag = if storage == Storage::NoTag { "" } else { "loss" };
    let plugin = if storage == Storage::OtherPlugin { "hparams" } else { "scalars" };
    [
        bytes_field(1, tag.as_bytes()),
        bytes_field(8, &[integer_field(1, data_type), elements].concat()),
        bytes_field(9, &bytes_field(1, &bytes_field(1, plugin.as_bytes()))),
    ]
    .concat()
}

/// What reading one event with no list of names gave.
struct EventOutcome {
    is_event: bool,
    /// The name, the value and the step of each observation.
    rows: Vec<(String, String, Option<Step>)>,
    not_finite: Vec<f64>,
    /// How many reasons for skipping there were.
    skipped: usize,
}

fn read(data: &[u8]) -> EventOutcome {
    let source = Source::Directory("logs/".into());
    let reading = Reading::new(Default::default(), source, Format::Auto, Vec::new()).unwrap();
    let mut intake = Intake::new(&reading, &[], Default::default());
    let mut rows = Vec::new();
    let mut not_finite = Vec::new();
    let run = TensorboardRun { path: "logs", name: "" };
    let is_event = read_event(data, &run, &mut intake, &mut |row| match row.value {
        Value::NotFinite(kind) => not_finite.push(kind.number()),
        Value::Printed(text) => rows.push((row.name.to_owned(), text.to_owned(), row.step)),
    });
    EventOutcome { is_event, rows, not_finite, skipped: intake.skipped().count() }
}

/// Runs a property on 2,000 cases. The property returns which of the `outcomes` a case had, and
/// each must make up at least 1 in 100: a property says nothing about cases that never come.
fn check_reaching<T: std::fmt::Debug, const OUTCOMES: usize>(
    cases: impl Strategy<Value = T>,
    outcomes: [&str; OUTCOMES],
    property: impl Fn(T) -> Result<&'static str, TestCaseError>,
) {
    const CASES: u32 = 2000;
    let counts = outcomes.map(|outcome| (outcome, Cell::new(0)));
    let config = Config { cases: CASES, failure_persistence: None, ..Config::default() };
    let result = TestRunner::new(config).run(&cases, |case| {
        let outcome = property(case)?;
        let (_, count) = counts.iter().find(|(name, _)| *name == outcome).unwrap();
        count.update(|count| count + 1);
        Ok(())
    });
    result.unwrap_or_else(|failure| panic!("{failure}"));
    let counts = counts.map(|(outcome, count)| (outcome, count.get()));
    println!("{counts:?}");
    assert!(counts.iter().all(|(_, count)| *count >= CASES / 100), "{counts:?}");
}

#[test]
fn a_framed_scalar_gives_exactly_its_number_or_is_reported_as_not_finite() {
    check_reaching(event(&SCALARS), ["value", "not finite"], |event| {
        let record = record(&event.data);
        let outcome = read(unframe(&record).unwrap());
        if !event.number.is_finite() {
            prop_assert_eq!((outcome.rows.len(), outcome.skipped), (0, 1));
            prop_assert_eq!(format!("{:?}", outcome.not_finite), format!("[{:?}]", event.number));
            return Ok("not finite");
        }
        prop_assert_eq!((outcome.rows.len(), outcome.skipped), (1, 0));
        let (name, value, step) = &outcome.rows[0];
        prop_assert_eq!((name.as_str(), *step), ("loss", Some(Step::Whole(event.step))));
        let number: f64 =
            if event.is_single_precision { value.parse::<f32>()?.into() } else { value.parse()? };
        prop_assert_eq!(number, event.number);
        Ok("value")
    });
}

#[test]
fn a_damaged_event_gives_only_finite_numbers() {
    let damage = prop::collection::vec(any::<(Index, u8)>(), 1..4);
    let outcomes = ["value", "event with no value", "no event"];
    check_reaching((event(&SCALARS), damage), outcomes, |(mut event, damage)| {
        for (place, byte) in damage {
            *place.get_mut(&mut event.data) = byte;
        }
        let outcome = read(&event.data);
        for (name, value, _) in &outcome.rows {
            prop_assert!(!name.is_empty() && value.parse().is_ok_and(f64::is_finite), "{}", value);
        }
        prop_assert!(outcome.is_event || outcome.rows.is_empty());
        Ok(match (outcome.is_event, outcome.rows.len()) {
            (false, _) => "no event",
            (true, 0) => "event with no value",
            (true, _) => "value",
        })
    });
}

proptest! {
    #[test]
    fn what_is_nearly_a_scalar_is_a_valid_event_with_no_value(event in event(&NEARLY_SCALARS)) {
        let outcome = read(&event.data);
        prop_assert_eq!((outcome.is_event, outcome.rows, outcome.skipped), (true, Vec::new(), 0));
    }

    #[test]
    fn a_record_that_is_changed_or_cut_anywhere_fails_a_checksum(
        event in event(&SCALARS),
        place: Index,
        flipped_bits in 1..=u8::MAX,
    ) {
        let mut record = record(&event.data);
        prop_assert_eq!(unframe(&record), Some(&event.data[..]));
        let place = place.index(record.len());
        prop_assert_eq!(unframe(&record[..place]), None);
        record[place] ^= flipped_bits;
        prop_assert_eq!(unframe(&record), None);
    }
}
