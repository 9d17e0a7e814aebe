//! A sender's spool: one folder for each writer, holding its target and files of frames.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io::Write,
    ops::Range,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use fluxline_model::{
    OnPath, Opening, Result, error, fail,
    frame::{Frame, MAX_BODY, Role},
};
use fluxline_store::disk::{LazyFile, create_folder, disk_space, sync, sync_folder};

use crate::{
    Target,
    frame_file::{Appender, SPOOL_ENDING, Scanner, filed_length, read_frame},
};

/// Names the target. Its lock shows that a process is using the folder.
const TARGET_FILE: &str = "target";
const DAMAGED_ENDING: &str = "damaged";
/// A file is deleted once all of it is acknowledged, so this is how finely space comes back.
const FILE_BYTES: u64 = 64 << 20;

/// Begins the names of the folders in which a relay keeps its spools, one for each target.
pub const RELAY_PREFIX: &str = "to-";

fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    // A Mac leaves hidden twins of files on some disks.
    let visible = |entry: &fs::DirEntry| !entry.file_name().as_encoded_bytes().starts_with(b"._");
    fs::read_dir(folder).into_iter().flatten().flatten().filter(visible).map(|entry| entry.path())
}

/// Consecutive frames in a spool file.
#[derive(Clone)]
pub struct Stretch {
    pub file: Arc<LazyFile>,
    pub range: Range<u64>,
}

impl Stretch {
    /// The sound frames, and whether those are all.
    pub fn read(&self) -> Result<(Vec<Frame>, bool)> {
        let (mut frames, mut scanner) = (Vec::new(), Scanner::starting_at(self.range.start));
        scanner.scan(&self.file, self.range.end, |frame, _| {
            frames.push(frame);
            Ok(())
        })?;
        Ok((frames, scanner.position == self.range.end && scanner.damage().next().is_none()))
    }

    /// Keeps the file, under another name, after the rest of it has been sent.
    pub fn set_aside(file: &LazyFile) {
        let _ = fs::hard_link(&file.path, file.path.with_extension(DAMAGED_ENDING));
    }
}

/// What a parcel of frames amounts to.
#[derive(Clone, Copy, Default)]
pub struct Summary {
    /// The serial and offset of the first frame.
    pub order: (u64, u64),
    pub bytes: u64,
    pub steps: u64,
    /// A closing, which travels alone and last.
    pub closes: bool,
}

impl Summary {
    pub fn of(frame: &Frame) -> Self {
        let label = &frame.label;
        let (steps, closes) = (u64::from(label.role == Role::End), label.role == Role::Close);
        Self { order: (label.serial, label.offset), bytes: filed_length(frame), steps, closes }
    }

    /// Adds `next` if the two make a parcel of a handy size.
    pub fn absorb(&mut self, next: Self) -> bool {
        let fits = !self.closes && !next.closes && self.bytes + next.bytes <= MAX_BODY as u64;
        if fits {
            self.bytes += next.bytes;
            self.steps += next.steps;
        }
        fits
    }
}

pub struct Spool {
    pub folder: PathBuf,
    target: String,
    opening: Frame,
    limit: Option<u64>,
    /// Held from when the folder is made or adopted.
    lock: Option<File>,
    active: Option<Appender>,
    /// With their sizes. A file is deleted once no stretch refers to it.
    files: Vec<(Arc<LazyFile>, u64)>,
}

impl Spool {
    /// Touches no disk until there is something to write.
    pub fn new(
        root: &Path,
        target: &Target,
        opening: &Opening,
        limit: Option<u64>,
    ) -> Result<Self> {
        let (rank, writer) = (opening.rank, opening.writer);
        let folder = root.join(format!("{}.rank-{rank}.{writer:016x}", opening.launch.name));
        let (target, opening) = (target.to_string(), Frame::open(opening)?);
        Ok(Self { folder, target, opening, limit, lock: None, active: None, files: Vec::new() })
    }

    /// In a folder of its own, as the rank may come to spool too.
    pub fn on_behalf(mut self) -> Self {
        let name = self.folder.file_name().unwrap_or_default().to_string_lossy();
        self.folder.set_file_name(format!("agent.{name}"));
        self
    }

    fn create(&mut self) -> Result<()> {
        let root = self.folder.parent().unwrap_or(Path::new(""));
        create_folder(root)?;
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&self.folder);
        made.on("create the spool", &self.folder)?;
        let path = self.folder.join(TARGET_FILE);
        let mut file = File::create(&path).on("create", &path)?;
        let _ = file.try_lock();
        file.write_all(self.target.as_bytes()).and_then(|()| sync(&file)).on("write", &path)?;
        self.lock = Some(file);
        sync_folder(root)
    }

    /// Writes and syncs parcels. A `last_chance` may use the room that is otherwise left free.
    pub fn write(&mut self, parcels: &[Vec<Frame>], last_chance: bool) -> Result<Vec<Stretch>> {
        // A drain on a machine that cannot see our lock may have emptied the folder.
        if self.lock.is_none() || !self.folder.join(TARGET_FILE).exists() {
            self.active = None;
            self.create()?;
        }
        if !last_chance {
            self.check_room(parcels.iter().flatten().map(filed_length).sum())?;
        }
        let mut active = match self.active.take().filter(|active| active.end < FILE_BYTES) {
            Some(active) => active,
            None => {
                let name = format!("{:016x}{SPOOL_ENDING}", crate::unique_number());
                let active = Appender::create(self.folder.join(name))?;
                self.files.push((active.name.clone(), 0));
                active
            }
        };
        // Each file begins with the opening, so that each can be sent without the others.
        let opening = (active.end == 0).then_some(&self.opening);
        let start = active.append(opening.into_iter().chain(parcels.iter().flatten()))?;
        let mut end = start + opening.map_or(0, filed_length);
        let stretch = |frames: &Vec<Frame>| {
            let start = end;
            end += frames.iter().map(filed_length).sum::<u64>();
            Stretch { file: active.name.clone(), range: start..end }
        };
        let stretches = parcels.iter().map(stretch).collect();
        self.files.last_mut().into_iter().for_each(|file| file.1 = active.end);
        self.active = Some(active);
        Ok(stretches)
    }

    fn check_room(&self, bytes: u64) -> Result<()> {
        let folder = self.folder.display();
        if let Some(limit) = self.limit {
            let used: u64 = self.files.iter().map(|file| file.1).sum();
            if used > 0 && used + bytes > limit {
                fail!(Storage, "the spool {folder} has reached its limit; raise spool_limit");
            }
        } else {
            let (free, size) = disk_space(&self.folder)?;
            if size > 0 && free < bytes + (size / 20).min(4 << 30) {
                fail!(
                    Storage,
                    "the disk of the spool {folder} is nearly full; free some space there"
                );
            }
        }
        Ok(())
    }

    /// Deletes the files that are wholly acknowledged, and the folder with the last of them.
    pub fn collect(&mut self) {
        // The appender and the list each hold one reference.
        self.active.take_if(|active| Arc::strong_count(&active.name) == 2);
        for (file, size) in self.files.extract_if(.., |file| Arc::strong_count(&file.0) == 1) {
            // If it has grown, its writer is alive after all.
            if file.path.metadata().is_ok_and(|now| now.len() <= size) {
                let _ = fs::remove_file(&file.path);
            }
        }
        let only_target = || children(&self.folder).count() <= 1;
        if self.files.is_empty() && self.lock.is_some() && only_target() {
            let _ = fs::remove_file(self.folder.join(TARGET_FILE));
            self.lock = None;
            let _ = fs::remove_dir(&self.folder);
        }
    }
}

/// The spool folder of a writer that may have ended.
pub struct Leftover {
    pub folder: PathBuf,
    pub target: String,
}

/// A leftover that this process has taken over.
pub struct Adopted {
    pub spool: Spool,
    pub opening: Opening,
    /// In the order in which to send them.
    pub parcels: Vec<(Summary, Stretch)>,
    pub damaged: bool,
}

impl Leftover {
    /// Those in `root`, which may be a relay's, or `root` itself if it is one.
    pub fn find(root: &Path) -> Vec<Self> {
        let relayed = children(root).filter(|folder| {
            folder.file_name().is_some_and(|name| name.to_string_lossy().starts_with(RELAY_PREFIX))
        });
        let nested = relayed.flat_map(|folder| children(&folder));
        let mut folders: Vec<_> = children(root).chain(nested).chain([root.to_owned()]).collect();
        folders.sort();
        let read = |folder: PathBuf| {
            let target = fs::read_to_string(folder.join(TARGET_FILE)).ok()?;
            let (_, writer) = folder.to_str()?.rsplit_once(".rank-")?.1.split_once('.')?;
            (writer.len() == 16).then(|| Self {
                folder: folder.clone(),
                target: target.trim_end_matches(['\r', '\n']).into(),
            })
        };
        folders.into_iter().filter_map(read).collect()
    }

    /// Read from the head of a file, so it is cheap.
    pub fn opening(&self) -> Option<Opening> {
        let read =
            |path: PathBuf| read_frame(&File::open(&path).ok()?, &path, 0).ok()?.opening().ok();
        self.files().into_iter().find_map(read)
    }

    /// Its files of frames, those set aside as damaged included.
    pub fn files(&self) -> Vec<PathBuf> {
        let paths = children(&self.folder);
        let is_own = |path: &PathBuf| match path.extension().and_then(|ending| ending.to_str()) {
            Some(DAMAGED_ENDING) => !path.with_extension(&SPOOL_ENDING[1..]).exists(),
            ending => ending == Some(&SPOOL_ENDING[1..]),
        };
        paths.filter(is_own).collect()
    }

    pub fn bytes(&self) -> u64 {
        self.files().iter().filter_map(|path| path.metadata().ok()).map(|about| about.len()).sum()
    }

    /// `None` if its writer, or another drain, is at work.
    fn lock(&self) -> Result<Option<File>> {
        let path = self.folder.join(TARGET_FILE);
        let file = File::options().write(true).open(&path).on("open", &path)?;
        Ok((!matches!(file.try_lock(), Err(TryLockError::WouldBlock))).then_some(file))
    }

    pub fn is_in_use(&self) -> bool {
        matches!(self.lock(), Ok(None))
    }

    /// Reads the folder through, calling `scanning` after each file. `None` if it is in use or
    /// holds nothing.
    pub fn adopt(
        &self,
        limit: Option<u64>,
        scanning: &mut dyn FnMut() -> Result<()>,
    ) -> Result<Option<Adopted>> {
        let Some(lock) = self.lock()? else { return Ok(None) };
        let (mut opening, mut files, mut damaged) = (None, Vec::new(), false);
        let mut parcels: Vec<(Summary, Stretch)> = Vec::new();
        for path in self.files() {
            if path.extension().is_some_and(|ending| ending == DAMAGED_ENDING) {
                continue;
            }
            let size = path.metadata().on("read", &path)?.len();
            let (file, mut scanner) = (Arc::new(LazyFile::new(path)), Scanner::default());
            scanner.scan(&file, size, |frame, at| {
                let (summary, end) = (Summary::of(&frame), at + filed_length(&frame));
                let adjacent =
                    |last: &Stretch| Arc::ptr_eq(&last.file, &file) && last.range.end == at;
                let last = parcels.last_mut().filter(|last| adjacent(&last.1));
                if frame.label.role == Role::Open {
                    opening = Some(frame.opening()?);
                } else if let Some(last) =
                    last.and_then(|last| last.0.absorb(summary).then_some(last))
                {
                    last.1.range.end = end;
                } else {
                    parcels.push((summary, Stretch { file: file.clone(), range: at..end }));
                }
                Ok(())
            })?;
            if scanner.damage().next().is_some() {
                damaged = true;
                Stretch::set_aside(&file);
            }
            files.push((file, size));
            scanning()?;
        }
        if opening.is_none() && (damaged || !parcels.is_empty()) {
            return Err(error!(
                Damaged,
                "{} has lost the name of its launch",
                self.folder.display()
            ));
        }
        parcels.sort_by_key(|(summary, _)| (summary.closes, summary.order));
        let frame = opening.as_ref().map(Frame::open).transpose()?.unwrap_or_default();
        let (folder, target) = (self.folder.clone(), self.target.clone());
        let mut spool =
            Spool { folder, target, opening: frame, limit, lock: Some(lock), active: None, files };
        spool.collect();
        Ok(opening.map(|opening| Adopted { spool, opening, parcels, damaged }))
    }
}
