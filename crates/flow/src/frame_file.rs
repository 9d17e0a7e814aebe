//! Files of frames, one after another: spools and rosters.

use std::{
    fs::File,
    ops::Range,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use bytes::Bytes;
use fluxline_model::{
    Kind, OnPath, Result,
    buffer::Pool,
    codec::Codec,
    frame::{Frame, HEADER_BYTES, Header, Label, MAGIC, pack_all},
};
use fluxline_store::disk::{LazyFile, sync, sync_folder, write_pieces};

pub const SPOOL_ENDING: &str = ".spool";
/// Lets one read bring in many small frames.
const READ_AHEAD: usize = 64 << 10;

/// The bytes that a frame takes in a file.
pub fn filed_length(frame: &Frame) -> u64 {
    (HEADER_BYTES + frame.body.len()) as u64
}

pub struct Appender {
    pub name: Arc<LazyFile>,
    file: File,
    /// Everything before this is on disk.
    pub end: u64,
}

impl Appender {
    pub fn create(path: PathBuf) -> Result<Self> {
        let file = File::create_new(&path).on("create", &path)?;
        Ok(Self::resume(path, file, 0))
    }

    /// Goes on at `end`, over whatever a crash left after it.
    pub fn resume(path: PathBuf, file: File, end: u64) -> Self {
        Self { name: Arc::new(LazyFile::new(path)), file, end }
    }

    /// Writes and syncs frames, and returns where they begin.
    pub fn append<'a>(&mut self, frames: impl IntoIterator<Item = &'a Frame>) -> Result<u64> {
        let (pieces, start, path) = (pack_all(frames, Codec::None), self.end, &self.name.path);
        let written = write_pieces(&self.file, &pieces, start).and_then(|()| sync(&self.file));
        if written.is_err() {
            // After a failed sync the cache may show bytes that the disk lacks.
            let _ = self.file.set_len(start);
        }
        if written.is_err() && start == 0 && path.to_string_lossy().ends_with(SPOOL_ENDING) {
            // Each retry makes a new one.
            let _ = std::fs::remove_file(path);
        }
        written.on("write", path)?;
        // A process that cannot see our lock may have taken the file for an orphan.
        path.metadata().on("keep", path)?;
        if start == 0 {
            sync_folder(path.parent().unwrap_or(Path::new("")))?;
        }
        self.end += pieces.iter().map(|piece| piece.len() as u64).sum::<u64>();
        Ok(start)
    }
}

/// Reads the one frame that begins at `position`.
pub fn read_frame(file: &File, path: &Path, position: u64) -> Result<Frame> {
    let pool = Pool::shared();
    let mut header = [0; HEADER_BYTES];
    file.read_exact_at(&mut header, position).on("read", path)?;
    let frame = Header::decode(&header).and_then(|header| {
        let mut stored = pool.sized(header.stored as usize)?;
        file.read_exact_at(&mut stored, position + HEADER_BYTES as u64).on("read", path)?;
        header.unpack(stored.freeze(), pool)
    });
    frame.map_err(|cause| cause.about(path.display()))
}

/// Finds the sound frames of a file that may be growing, torn or damaged.
#[derive(Default)]
pub struct Scanner {
    /// The end of the last sound frame.
    pub position: u64,
    /// The ranges between sound frames that hold none.
    skipped: Vec<Range<u64>>,
    /// Where the file ends in something other than the beginning of a frame.
    bad_tail: Option<Range<u64>>,
}

impl Scanner {
    pub fn starting_at(position: u64) -> Self {
        Self { position, ..Self::default() }
    }

    /// Byte ranges that fail their checksums. A last frame that is merely cut short is not among
    /// them: it was never synced, so nobody was told that it is safe.
    pub fn damage(&self) -> impl Iterator<Item = &Range<u64>> {
        self.skipped.iter().chain(&self.bad_tail)
    }

    /// Whether there is damage that a sound frame follows, which no torn write explains.
    pub fn has_skipped(&self) -> bool {
        !self.skipped.is_empty()
    }

    pub fn scan_all(
        &mut self,
        name: &LazyFile,
        found: impl FnMut(Frame, u64) -> Result<()>,
    ) -> Result<()> {
        let length = name.path.metadata().on("read", &name.path)?.len();
        self.scan(name, length, found)
    }

    /// Passes on each sound frame before `end`, with its position.
    pub fn scan(
        &mut self,
        name: &LazyFile,
        end: u64,
        mut found: impl FnMut(Frame, u64) -> Result<()>,
    ) -> Result<()> {
        if end <= self.position || self.bad_tail.as_ref().is_some_and(|tail| tail.end == end) {
            return Ok(());
        }
        let (file, pool) = (name.open()?, Pool::shared());
        let (mut at, mut window) = (self.position, Bytes::new());
        self.bad_tail = None;
        loop {
            let header = window.first_chunk().map(Header::decode);
            let needed =
                HEADER_BYTES + header.iter().flatten().map(|h| h.stored as usize).sum::<usize>();
            if window.len() < needed {
                if end - at < needed as u64 {
                    self.bad_tail = (at > self.position).then_some(self.position..end);
                    return Ok(());
                }
                let mut bytes = vec![0; (end - at).min((needed + READ_AHEAD) as u64) as usize];
                file.read_exact_at(&mut bytes, at).on("read", &name.path)?;
                window = bytes.into();
                continue;
            }
            let body = window.slice(HEADER_BYTES..needed);
            let step = match header.map(|header| header?.unpack(body, pool)) {
                Some(Ok(frame)) => {
                    self.skipped.extend((at > self.position).then_some(self.position..at));
                    found(frame, at)?;
                    self.position = at + needed as u64;
                    needed
                }
                Some(Err(cause)) if cause.kind != Kind::Damaged => {
                    return Err(cause.about(name.path.display()));
                }
                // A sound header can be trusted for the length of its damaged body.
                _ if needed > HEADER_BYTES => needed,
                _ => 1 + memchr::memchr(MAGIC[0], &window[1..]).unwrap_or(window.len() - 1),
            };
            at += step as u64;
            window = window.slice(step..);
        }
    }
}

/// The label of the frame at `position`, if its header is sound.
pub fn read_label(name: &LazyFile, position: u64) -> Option<Label> {
    let mut header = [0; HEADER_BYTES];
    name.open().ok()?.read_exact_at(&mut header, position).ok()?;
    Some(Header::decode(&header).ok()?.label)
}
