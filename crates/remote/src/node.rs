//! The description of a group or dataset, and its numbers and text in Fluxline's own types.

use base64::{Engine, prelude::BASE64_STANDARD};
use fluxline_model::{Attrs, Class, Dtype, Error, Result, Value, error};
use serde::Deserialize;
use serde_json::Value as Json;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NodeKind {
    Group,
    #[default]
    Dataset,
    Type,
    /// Listed, but not readable.
    Broken,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Node {
    pub path: String,
    /// The path by which it was found, if that is another.
    pub(crate) asked: Option<String>,
    pub kind: NodeKind,
    pub members: Vec<String>,
    /// `None` for a dataset without values.
    pub shape: Option<Vec<u64>>,
    /// For each axis, its name or "", and the paths of the vectors that label it.
    pub dims: Vec<String>,
    pub scales: Vec<Vec<String>>,
    /// Bytes per element, if they are fixed.
    pub size: Option<u32>,
    pub chunks: Option<Vec<u64>>,
    pub(crate) filters: Vec<u32>,
    pub(crate) form: String,
    /// Whether costly facts are left out.
    pub(crate) brief: bool,
    /// Whether it can change while the tree's version does not.
    pub(crate) volatile: bool,
    pub(crate) link: Option<Json>,
    pub(crate) identity: Option<String>,
    pub(crate) error: Option<Error>,
    pub(crate) dtype: Json,
    pub(crate) attrs: Vec<(String, Json)>,
    /// Present if the description brings them along.
    pub(crate) values: Option<serde::de::IgnoredAny>,
    /// The tree's, when it was described.
    #[serde(skip)]
    pub(crate) version: Option<String>,
    /// Whether a read takes the tree as it then is, and so must be a single request.
    #[serde(skip)]
    pub(crate) any_version: bool,
    /// The whole description, as JSON.
    #[serde(skip)]
    pub line: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    Fixed(Dtype),
    Text,
}

impl Node {
    pub(crate) fn parse(line: &str, version: Option<String>) -> Result<Self> {
        let node: Self = serde_json::from_str(line)
            .map_err(|cause| error!(Damaged, "the hub's description is malformed: {cause}"))?;
        let volatile = node.volatile || version.is_none();
        Ok(Self { version, volatile, line: line.to_owned(), ..node })
    }

    /// For reading from a tree that keeps changing: any version will do, and nothing is cached.
    pub fn of_any_version(&self) -> Self {
        Self { version: None, volatile: true, any_version: true, ..self.clone() }
    }

    pub fn element(&self) -> Result<Element> {
        let path = &self.path;
        match (self.kind, stored(&self.dtype)) {
            (NodeKind::Dataset, Some(Stored::Numbers(dtype, _))) => Ok(Element::Fixed(dtype)),
            (NodeKind::Dataset, Some(Stored::Text(_))) => Ok(Element::Text),
            (NodeKind::Dataset, None) => {
                Err(error!(Invalid, "{path} holds neither numbers nor text; read it from Python"))
            }
            _ => Err(error!(Invalid, "{path} is not a dataset; name one of its members")),
        }
    }

    /// Those that hold numbers or text.
    pub fn attrs(&self) -> Attrs {
        self.attrs.iter().filter_map(|(name, json)| Some((name.clone(), value(json)?))).collect()
    }

    pub fn units(&self) -> Option<String> {
        let named = |wanted: &str| self.attrs.iter().find(|a| a.0.eq_ignore_ascii_case(wanted));
        let units = value(&named("units").or_else(|| named("unit"))?.1)?;
        (units.dtype.class == Class::Text).then(|| unpadded(&units.data))
    }

    pub(crate) fn to_little_endian(&self, values: &mut [u8]) {
        if let Some(Stored::Numbers(dtype, true)) = stored(&self.dtype) {
            swap(dtype, values);
        }
    }

    pub(crate) fn texts(&self, values: &[u8]) -> Result<Vec<String>> {
        texts(self.size, values).ok_or_else(|| error!(Damaged, "{}: malformed text", self.path))
    }
}

enum Stored {
    /// And whether they are big-endian.
    Numbers(Dtype, bool),
    /// Of this length, or of any.
    Text(Option<u32>),
}

fn stored(dtype: &Json) -> Option<Stored> {
    let code = match dtype["type"].as_str() {
        Some("text") => return Some(Stored::Text(dtype["length"].as_u64().map(|n| n as u32))),
        Some("enum") => dtype["base"].as_str()?,
        _ => dtype.as_str()?,
    };
    let size = code.get(2..)?.parse().ok()?;
    let x87 = cfg!(target_arch = "x86_64");
    let class = match (code.get(1..2)?, size) {
        ("b", _) => Class::Bool,
        ("i", _) => Class::Int,
        ("u", _) => Class::Uint,
        ("f", 16) if x87 => Class::Extended,
        ("c", 32) if x87 => Class::ExtendedComplex,
        ("f", _) => Class::Float,
        ("c", _) => Class::Complex,
        _ => return None,
    };
    let dtype = Dtype { class, size };
    dtype.validate().ok().map(|()| Stored::Numbers(dtype, code.starts_with('>')))
}

fn swap(dtype: Dtype, values: &mut [u8]) {
    values.chunks_exact_mut(dtype.word()).for_each(<[u8]>::reverse);
}

fn unpadded(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim_end_matches('\0').to_owned()
}

/// Text of any length comes in blocks: a count, that many lengths, and the bytes.
fn texts(length: Option<u32>, mut bytes: &[u8]) -> Option<Vec<String>> {
    if let Some(length) = length {
        return Some(bytes.chunks(length.max(1) as usize).map(unpadded).collect());
    }
    let mut texts = Vec::new();
    while let Some((count, rest)) = bytes.split_first_chunk() {
        let lengths;
        (lengths, bytes) = rest.split_at_checked(usize::from_le_bytes(*count).checked_mul(8)?)?;
        for length in lengths.as_chunks().0 {
            texts.push(unpadded(bytes.split_off(..usize::from_le_bytes(*length))?));
        }
    }
    Some(texts)
}

fn value(json: &Json) -> Option<Value> {
    if let Some(text) = json.as_str() {
        return Some(Value::text(text));
    }
    let shape: Vec<u64> = Deserialize::deserialize(&json["shape"]).ok()?;
    let mut data = BASE64_STANDARD.decode(json["data"].as_str()?).ok()?;
    let dtype = match stored(&json["dtype"])? {
        Stored::Numbers(dtype, big_endian) => {
            if big_endian {
                swap(dtype, &mut data);
            }
            dtype
        }
        Stored::Text(length) => {
            let texts = texts(length, &data)?;
            let width = texts.iter().map(String::len).max().unwrap_or(0).max(1);
            data = vec![0; width * texts.len()];
            for (padded, text) in data.chunks_mut(width).zip(&texts) {
                padded[..text.len()].copy_from_slice(text.as_bytes());
            }
            Dtype { class: Class::Text, size: width as u32 }
        }
    };
    let whole = dtype.bytes(&shape).ok()? == data.len() as u64;
    whole.then(|| Value { dtype, shape, data: data.into() })
}
