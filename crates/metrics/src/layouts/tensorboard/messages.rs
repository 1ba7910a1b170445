//! TensorFlow's protobuf messages, with only the fields that lead to a scalar. The decoder skips
//! all other fields.

use half::{bf16, f16};
use prost::Message;

// The values of TensorFlow's `DataType` that are read.
const FLOAT: i32 = 1;
const DOUBLE: i32 = 2;
const INT32: i32 = 3;
const INT64: i32 = 9;
const BFLOAT16: i32 = 14;
const HALF: i32 = 19;

/// TensorFlow's `Event`.
#[derive(Message)]
pub struct TensorboardEvent {
    /// In seconds since 1970.
    #[prost(double, tag = "1")]
    pub wall_time: f64,
    #[prost(int64, tag = "2")]
    pub step: i64,
    #[prost(message, optional, tag = "5")]
    summary: Option<TensorboardSummary>,
}

/// TensorFlow's `Summary`.
#[derive(Message)]
struct TensorboardSummary {
    #[prost(message, repeated, tag = "1")]
    values: Vec<TaggedValue>,
}

/// TensorFlow's `Summary.Value`. PyTorch stores a scalar in `simple`, and TensorFlow 2 in `tensor`.
#[derive(Message)]
struct TaggedValue {
    #[prost(string, tag = "1")]
    tag: String,
    #[prost(float, optional, tag = "2")]
    simple: Option<f32>,
    #[prost(message, optional, tag = "8")]
    tensor: Option<Tensor>,
    #[prost(message, optional, tag = "9")]
    metadata: Option<SummaryMetadata>,
}

/// TensorFlow's `SummaryMetadata`.
#[derive(Message)]
struct SummaryMetadata {
    #[prost(message, optional, tag = "1")]
    plugin: Option<PluginData>,
}

/// Names the part of TensorBoard that shows a value.
#[derive(Message)]
struct PluginData {
    #[prost(string, tag = "1")]
    name: String,
}

/// TensorFlow's `TensorProto`. Its elements are either in the list for their type, or in `content`.
#[derive(Message)]
struct Tensor {
    #[prost(int32, tag = "1")]
    data_type: i32,
    #[prost(message, optional, tag = "2")]
    shape: Option<TensorShape>,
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
    /// The bits of 16-bit floats.
    #[prost(int32, repeated, tag = "13")]
    halves: Vec<i32>,
}

/// TensorFlow's `TensorShapeProto`.
#[derive(Message)]
struct TensorShape {
    #[prost(message, repeated, tag = "2")]
    dimensions: Vec<TensorDimension>,
}

/// TensorFlow's `TensorShapeProto.Dim`.
#[derive(Message)]
struct TensorDimension {
    #[prost(int64, tag = "1")]
    size: i64,
}

impl TensorboardEvent {
    /// The tag of each scalar, with the shortest text that gives the stored number back.
    pub fn scalars(&self) -> impl Iterator<Item = (&str, String)> {
        let values = self.summary.iter().flat_map(|summary| &summary.values);
        let tagged = values.filter(|value| !value.tag.is_empty());
        tagged.filter_map(|value| Some((value.tag.as_str(), value.scalar()?)))
    }
}

impl TaggedValue {
    fn scalar(&self) -> Option<String> {
        if let Some(number) = self.simple {
            return Some(format!("{number:?}"));
        }
        // Other plug-ins, such as the one for hyperparameters, store a placeholder of 0.
        let plugin = self.metadata.as_ref().and_then(|metadata| metadata.plugin.as_ref());
        if plugin.is_some_and(|plugin| !matches!(plugin.name.as_str(), "" | "scalars")) {
            return None;
        }
        self.tensor.as_ref()?.scalar()
    }
}

impl Tensor {
    /// The tensor's only element, if it has just one and that is a number.
    fn scalar(&self) -> Option<String> {
        let mut dimensions = self.shape.iter().flat_map(|shape| &shape.dimensions);
        if dimensions.any(|dimension| dimension.size != 1) {
            return None;
        }
        Some(match self.data_type {
            FLOAT => format!("{:?}", self.only_element(&self.floats, f32::from_le_bytes)?),
            DOUBLE => format!("{:?}", self.only_element(&self.doubles, f64::from_le_bytes)?),
            INT32 => self.only_element(&self.ints, i32::from_le_bytes)?.to_string(),
            INT64 => self.only_element(&self.longs, i64::from_le_bytes)?.to_string(),
            BFLOAT16 => format!("{:?}", bf16::from_bits(self.only_half_bits()?).to_f32()),
            HALF => format!("{:?}", f16::from_bits(self.only_half_bits()?).to_f32()),
            _ => return None,
        })
    }

    /// The one element of `list`, or else the one that `decode` makes of all of `content`.
    fn only_element<T: Copy, const BYTES: usize>(
        &self,
        list: &[T],
        decode: impl Fn([u8; BYTES]) -> T,
    ) -> Option<T> {
        match list {
            [only] => Some(*only),
            _ => self.content.as_slice().try_into().ok().map(decode),
        }
    }

    fn only_half_bits(&self) -> Option<u16> {
        let bits = self.only_element(&self.halves, |bytes| u16::from_le_bytes(bytes).into())?;
        Some(bits as u16)
    }
}
