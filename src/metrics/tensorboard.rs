//! TensorBoard's event files: records with checksums, each holding one `Event` message.

use prost::Message;

use super::context::{self, Context};
use super::number::Refusal;
use super::{Intake, Observation, Step, quote};

/// A length and its checksum.
pub const HEADER_BYTES: usize = 12;
pub const CHECKSUM_BYTES: usize = 4;

/// The length of the data that follows `header`, if its checksum holds.
pub fn data_length(header: &[u8; HEADER_BYTES]) -> Option<u64> {
    checked(header)?.try_into().ok().map(u64::from_le_bytes)
}

/// The bytes before a trailing checksum, if it holds.
pub fn checked(bytes: &[u8]) -> Option<&[u8]> {
    let (data, stored) = bytes.split_last_chunk::<CHECKSUM_BYTES>()?;
    (crc32c::crc32c(data).rotate_right(15).wrapping_add(0xa282_ead8) == u32::from_le_bytes(*stored))
        .then_some(data)
}

/// The directory that an event file is in.
pub struct TensorboardRun<'a> {
    pub path: &'a str,
    /// The part of `path` below the source.
    pub name: &'a str,
}

/// Takes the scalars of one record. False if it holds no event.
pub fn read_event(
    data: &[u8],
    run: &TensorboardRun,
    intake: &mut Intake,
    emit: &mut impl FnMut(&Observation),
) -> bool {
    let Ok(event) = Event::decode(data) else { return false };
    let context =
        Context { time: context::unix_time(event.wall_time), step: Some(Step::Whole(event.step)) };
    for value in event
        .summary
        .iter()
        .flat_map(|summary| &summary.values)
        .filter(|value| !value.tag.is_empty())
    {
        let Some(number) = value.scalar() else { continue };
        let full_name = if run.name.is_empty() {
            value.tag.clone()
        } else {
            format!("{}/{}", run.name, value.tag)
        };
        let quoted = || quote(format!("{full_name}={number}").as_bytes(), 0);
        let names = intake.names_for(&full_name, |listed| run.has(&value.tag, listed), quoted);
        for name in names {
            if number.parse().is_ok_and(f64::is_finite) {
                intake.accept(&name, &number, context, emit);
            } else {
                intake.refuse(&name, Refusal::NotFinite, quoted);
            }
        }
    }
    true
}

impl TensorboardRun<'_> {
    /// A listed name is a whole tag, perhaps after the last directories of the run's path.
    fn has(&self, tag: &str, listed: &str) -> bool {
        let directories = listed.strip_suffix(tag).and_then(|rest| rest.strip_suffix('/'));
        let above = directories
            .filter(|names| !names.is_empty())
            .and_then(|names| self.path.strip_suffix(names));
        listed == tag || above.is_some_and(|above| above.is_empty() || above.ends_with('/'))
    }
}

// Only the fields that lead to a scalar. The decoder passes over the rest.

#[derive(Message)]
struct Event {
    #[prost(double, tag = "1")]
    wall_time: f64,
    #[prost(int64, tag = "2")]
    step: i64,
    #[prost(message, optional, tag = "5")]
    summary: Option<Summary>,
}

#[derive(Message)]
struct Summary {
    #[prost(message, repeated, tag = "1")]
    values: Vec<Value>,
}

#[derive(Message)]
struct Value {
    #[prost(string, tag = "1")]
    tag: String,
    #[prost(float, optional, tag = "2")]
    simple: Option<f32>,
    #[prost(message, optional, tag = "8")]
    tensor: Option<Tensor>,
    #[prost(message, optional, tag = "9")]
    metadata: Option<Metadata>,
}

#[derive(Message)]
struct Metadata {
    #[prost(message, optional, tag = "1")]
    plugin: Option<Plugin>,
}

#[derive(Message)]
struct Plugin {
    #[prost(string, tag = "1")]
    name: String,
}

#[derive(Message)]
struct Tensor {
    #[prost(int32, tag = "1")]
    data_type: i32,
    #[prost(message, optional, tag = "2")]
    shape: Option<Shape>,
    #[prost(bytes, tag = "4")]
    content: Vec<u8>,
    #[prost(float, repeated, tag = "5")]
    floats: Vec<f32>,
    #[prost(double, repeated, tag = "6")]
    doubles: Vec<f64>,
    #[prost(int32, repeated, tag = "7")]
    ints: Vec<i32>,
    #[prost(int64, repeated, tag = "10")]
    longs: Vec<i64>,
    #[prost(int32, repeated, tag = "13")]
    halves: Vec<i32>,
}

#[derive(Message)]
struct Shape {
    #[prost(message, repeated, tag = "2")]
    dimensions: Vec<Dimension>,
}

#[derive(Message)]
struct Dimension {
    #[prost(int64, tag = "1")]
    size: i64,
}

impl Value {
    /// The shortest text that gives the stored number back.
    fn scalar(&self) -> Option<String> {
        // Other plug-ins, such as the one for hyperparameters, store a placeholder of 0.
        let plugin = self.metadata.as_ref().and_then(|metadata| metadata.plugin.as_ref());
        let tensor = self
            .tensor
            .as_ref()
            .filter(|_| plugin.is_none_or(|plugin| matches!(&*plugin.name, "" | "scalars")));
        self.simple.map(|number| format!("{number:?}")).or_else(|| tensor?.scalar())
    }
}

impl Tensor {
    fn scalar(&self) -> Option<String> {
        if self
            .shape
            .iter()
            .flat_map(|shape| &shape.dimensions)
            .any(|dimension| dimension.size != 1)
        {
            return None;
        }
        let half = || {
            self.element(&self.halves, |bytes| u16::from_le_bytes(bytes).into())
                .map(i32::cast_unsigned)
        };
        // The numbers of TensorFlow's `DataType`.
        Some(match self.data_type {
            1 => format!("{:?}", self.element(&self.floats, f32::from_le_bytes)?),
            2 => format!("{:?}", self.element(&self.doubles, f64::from_le_bytes)?),
            3 => self.element(&self.ints, i32::from_le_bytes)?.to_string(),
            9 => self.element(&self.longs, i64::from_le_bytes)?.to_string(),
            14 => format!("{:?}", f32::from_bits(half()? << 16)),
            19 => format!("{:?}", from_half(half()?)),
            _ => return None,
        })
    }

    fn element<T: Copy, const BYTES: usize>(
        &self,
        typed: &[T],
        decode: impl Fn([u8; BYTES]) -> T,
    ) -> Option<T> {
        match typed {
            [only] => Some(*only),
            _ => self.content.as_slice().try_into().ok().map(decode),
        }
    }
}

fn from_half(bits: u32) -> f32 {
    // Exponent and fraction move to their places in a wider float, and the product corrects the exponent's bias.
    let size = if bits & 0x7c00 == 0x7c00 {
        f32::NAN
    } else {
        f32::from_bits((bits & 0x7fff) << 13) * 2f32.powi(112)
    };
    if bits & 0x8000 == 0 { size } else { -size }
}
