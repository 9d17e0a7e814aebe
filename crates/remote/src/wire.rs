//! Requests and replies about trees, as both ends see them. `docs/protocol.md` describes them.

use std::ops::Range;

use bytes::Bytes;
use fluxline_model::{
    Class, Dtype, Result, error,
    selection::{Axis, Slice},
};
use serde::{Deserialize, Serialize};

/// Larger chunks are not handled one by one.
pub const MAX_CHUNK_BYTES: u64 = 64 << 20;
/// The most nodes that one reply describes unasked.
pub const PAGE_NODES: usize = 5000;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Question {
    /// Answered with the size of the file.
    Version {},
    /// `paths` in full; then sketches of `ahead` and of what lies below both, `most` at most.
    /// With `values`, small datasets among `paths` bring their values.
    Nodes {
        paths: Vec<String>,
        ahead: Vec<String>,
        most: usize,
        values: bool,
    },
    Search {
        path: String,
        name: Option<String>,
        attrs: Vec<(String, Option<String>)>,
    },
    /// The least and the greatest number in so many `bins` along each axis of a slice.
    Envelope {
        path: String,
        form: String,
        axes: Vec<Axis>,
        bins: Vec<u64>,
    },
    /// The indices whose labels along `dim` lie from `low` to `high`.
    Span {
        path: String,
        dim: String,
        low: Option<f64>,
        high: Option<f64>,
    },
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Answer {
    /// `None` forbids caching.
    pub version: Option<String>,
    /// Whether only the paths that groups list exist.
    pub literal: bool,
    /// Lines of JSON, compressed with zstd.
    lines: Bytes,
}

impl Answer {
    pub fn new(version: Option<String>, literal: bool, lines: &[u8]) -> Result<Self> {
        let lines = zstd::bulk::compress(lines, 3)
            .map_err(|cause| error!(Storage, "cannot compress a reply: {cause}"))?;
        Ok(Self { version, literal, lines: lines.into() })
    }

    pub fn bytes(&self) -> u64 {
        self.lines.len() as u64
    }

    pub fn lines(&self) -> Result<String> {
        let text = zstd::decode_all(&self.lines[..]).ok().and_then(|b| String::from_utf8(b).ok());
        text.ok_or_else(|| error!(Damaged, "the hub's description is malformed"))
    }
}

#[derive(Serialize, Deserialize)]
pub struct Order {
    /// What the reader takes the tree to be. The hub refuses if it has changed.
    pub version: Option<String>,
    pub pieces: Vec<Piece>,
}

/// A slice of one dataset. The empty path is the file itself, as a vector of bytes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Piece {
    pub path: String,
    /// The description's, so that the reader never gets bytes of another meaning.
    pub form: String,
    pub shape: Vec<u64>,
    /// Bytes per element, if they are fixed.
    pub size: Option<u32>,
    pub axes: Vec<Axis>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fields: Vec<String>,
    /// Asks for a frame for each chunk: the chunks' shape, and which of those that `axes` touch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chunks: Option<(Vec<u64>, Range<u64>)>,
}

/// Checks that `axes` lie within `shape`, and returns the bytes that they select.
pub fn selected_bytes(path: &str, shape: &[u64], size: u32, axes: &[Axis]) -> Result<u64> {
    let slice = Slice {
        launch: String::new(),
        variable: path.to_owned(),
        dtype: Dtype { class: Class::Bytes, size },
        shape: shape.to_vec(),
        steps: vec![0],
        axes: axes.to_vec(),
        fill: None,
    };
    slice.validate()
}

/// A reply to an [`Order`] is frames: a tag, a 32-bit length, and that many bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tag {
    /// Shows that the hub is working.
    Beat,
    /// The next of the piece's values.
    Values,
    /// The next chunk as it is stored, and then its 32-bit mask of skipped filters.
    Stored,
    /// The selected values of the next chunk.
    Picked,
    /// One element, which fills the next chunk.
    Filled,
    /// The piece is whole, and of the version that was ordered.
    End,
}

pub const HEADER_BYTES: usize = 5;

impl Tag {
    const ALL: [Self; 6] =
        [Self::Beat, Self::Values, Self::Stored, Self::Picked, Self::Filled, Self::End];

    pub fn header(self, length: usize) -> [u8; HEADER_BYTES] {
        let [a, b, c, d] = (length as u32).to_le_bytes();
        [self as u8, a, b, c, d]
    }

    pub fn parse([tag, length @ ..]: [u8; HEADER_BYTES]) -> Option<(Self, usize)> {
        Some((*Self::ALL.get(usize::from(tag))?, u32::from_le_bytes(length) as usize))
    }
}
