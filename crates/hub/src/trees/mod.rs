//! Serving trees: the HDF5 files under the root, and what the configuration mounts.

mod files;
mod layout;
mod part;
pub mod plain;
mod scattered;
mod values;
mod workers;

use std::{path::PathBuf, pin::Pin, sync::Arc};

pub use files::find_files;
use files::{Opened, is_hdf5};
use fluxline_model::sync::Mutex;
use fluxline_model::{Result, error, fail, names::RunPath};
use fluxline_remote::{
    lru::Lru,
    wire::{Answer, PAGE_NODES, Question},
};
use layout::Layout;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
pub use workers::WorkerSettings;
use workers::Workers;

use crate::{
    root::{Bounds, Root},
    runs::blocking,
};

/// How the hub reaches what it cannot read by itself. `fluxline.serving.worker` lists the tasks.
pub trait Sources: Send + Sync {
    fn ask(&self, place: &Place, task: Json)
    -> Pin<Box<dyn Future<Output = Result<Reply>> + Send>>;
    /// Gets ready for a first task.
    fn wake(&self);
    /// Gives back what has long been idle.
    fn tidy(&self);
}

#[derive(Deserialize)]
pub struct Reply {
    version: Option<String>,
    #[serde(default)]
    literal: bool,
    /// Whether it can change while the version does not.
    #[serde(default)]
    volatile: bool,
    #[serde(default)]
    result: Json,
    #[serde(skip)]
    payload: Vec<u8>,
}

#[derive(Serialize)]
#[serde(tag = "is", rename_all = "snake_case")]
pub enum Place {
    File {
        name: String,
        path: PathBuf,
        bounds: Bounds,
        #[serde(skip)]
        opened: Opened,
    },
    /// Perhaps a run.
    Folder {
        name: String,
        path: PathBuf,
        bounds: Bounds,
    },
    Mount {
        name: String,
    },
}

impl Place {
    fn name(&self) -> &str {
        let (Self::File { name, .. } | Self::Folder { name, .. } | Self::Mount { name }) = self;
        name
    }

    fn opened(&self) -> Option<&Opened> {
        if let Self::File { opened, .. } = self { Some(opened) } else { None }
    }

    fn changed(&self) -> fluxline_model::Error {
        error!(Conflict, "{} has changed; read it again, or once it is written", self.name())
    }

    /// Fails if a file is no longer as it was when the request began.
    fn check(&self) -> Result<()> {
        if self.opened().is_none_or(Opened::is_unchanged) { Ok(()) } else { Err(self.changed()) }
    }

    /// As `check`, and also if the worker found another file at the path. Its version of a file
    /// begins with the inode.
    fn vouch_for(&self, reply: &Reply) -> Result<()> {
        let theirs = reply.version.as_deref().and_then(|version| version.split('-').next());
        match self.opened() {
            Some(opened) if theirs != Some(&format!("{:x}", opened.inode)) => Err(self.changed()),
            _ => self.check(),
        }
    }

    /// The file, if its bytes may be handed out.
    fn hdf5(&self) -> Result<&Opened> {
        match self.opened() {
            Some(opened) if is_hdf5(&opened.file) => Ok(opened),
            Some(_) => fail!(Invalid, "{} is not an HDF5 or netCDF-4 file", self.name()),
            None => fail!(NotFound, "{} is not a file", self.name()),
        }
    }
}

/// Keyed by a file's version too, so that nothing is found once that has changed.
type Cache<K, V> = Mutex<Lru<(String, K), V>>;

pub struct Trees {
    root: Root,
    mounts: Vec<String>,
    pub sources: Box<dyn Sources>,
    answers: Cache<String, Answer>,
    layouts: Cache<String, Arc<Layout>>,
    /// Decompressed, by their offset.
    chunks: Cache<u64, Arc<Vec<u8>>>,
    spares: part::Spares,
}

impl Trees {
    pub fn new(root: Root, settings: WorkerSettings) -> Arc<Self> {
        Arc::new(Self {
            root,
            mounts: settings.mounts.clone(),
            sources: Box::new(Workers::new(settings)),
            answers: Mutex::new(Lru::new(16 << 20)),
            layouts: Mutex::new(Lru::new(160 << 20)),
            chunks: Mutex::new(Lru::new(24 << 20)),
            spares: Arc::default(),
        })
    }

    /// Spares the first reader the start of a worker, on a hub that has files to serve.
    pub async fn get_ready(self: Arc<Self>) {
        let root = self.root.path.clone();
        let found = blocking(move || Ok(find_files(&root, &|_| false, 1))).await;
        if found.is_ok_and(|files| !files.is_empty()) {
            self.sources.wake();
        }
    }

    pub async fn find(self: &Arc<Self>, path: RunPath, prefix: RunPath) -> Result<Place> {
        let trees = self.clone();
        blocking(move || trees.locate(&path, &prefix)).await
    }

    /// May wait for a disk.
    fn locate(&self, path: &RunPath, prefix: &RunPath) -> Result<Place> {
        let name = path.to_string();
        if self.mounts.iter().any(|mount| path.as_str().split('/').next() == Some(mount)) {
            return Ok(Place::Mount { name });
        }
        let bounds = self.root.bounds(prefix);
        let path = bounds.check(&self.root.path.join(path.as_str()), path)?;
        Ok(match Opened::settled(&path)? {
            Some(opened) => Place::File { name, path, bounds, opened },
            None => Place::Folder { name, path, bounds },
        })
    }

    pub async fn answer(&self, place: &Place, mut question: Question) -> Result<Answer> {
        let version = place.opened().map(|opened| opened.version.clone());
        match (&mut question, place) {
            (_, Place::Folder { name, .. }) => fail!(NotFound, "{name} is a folder, not a file"),
            (Question::Version {}, Place::File { .. }) => {
                return Answer::new(version, true, place.hdf5()?.size.to_string().as_bytes());
            }
            (Question::Nodes { paths, ahead, .. }, _)
                if paths.len().max(ahead.len() / 2) > PAGE_NODES =>
            {
                fail!(Invalid, "a request is limited to {PAGE_NODES} nodes; ask for fewer at once")
            }
            (Question::Nodes { most, .. }, _) => *most = PAGE_NODES.min(*most),
            _ => {}
        }
        let task = json!(question);
        let key = version.clone().map(|version| (version, task.to_string()));
        if let Some(known) = key.as_ref().and_then(|key| self.answers.lock().get(key).cloned()) {
            return Ok(known);
        }
        let reply = self.sources.ask(place, task).await?;
        // What was read while the file changed may be of either version. A description will do,
        // as every read states it again.
        let sound = place.vouch_for(&reply);
        if !matches!(question, Question::Nodes { values: false, .. } | Question::Search { .. }) {
            sound.clone()?;
        }
        if let (Ok(()), Some(file)) = (&sound, place.opened()) {
            self.keep_layouts(file, &reply.result);
        }
        let answer = Answer::new(version.or(reply.version), reply.literal, &reply.payload)?;
        if let Some(key) = key.filter(|_| !reply.volatile && sound.is_ok()) {
            let bytes = answer.bytes() + key.1.len() as u64;
            self.answers.lock().insert(key, answer.clone(), bytes);
        }
        Ok(answer)
    }
}
