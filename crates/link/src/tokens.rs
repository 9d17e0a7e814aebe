//! A hub's tokens. It keeps one small file for each, with a hash in place of the secret.

use std::{
    fs,
    path::{Path, PathBuf},
};

use fluxline_model::{Kind, OnPath, Result, durable::sync_folder, error, fail, names::RunPath};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::secret::{sha256, write_private};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Access {
    Read,
    Write,
    #[default]
    ReadWrite,
}

impl Access {
    pub fn allows(self, needed: Self) -> bool {
        self == needed || self == Self::ReadWrite
    }

    fn verb(self) -> &'static str {
        ["read", "write", "read and write"][self as usize]
    }
}

/// What a token lets its holder do.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Grant {
    pub id: String,
    /// Says who holds it, in lists and in the log.
    pub name: String,
    pub access: Access,
    pub prefix: String,
    pub created: Timestamp,
    pub expires: Option<Timestamp>,
    pub sha256: String,
}

impl Grant {
    pub fn check(&self, needed: Access, run: &RunPath) -> Result<()> {
        let prefix = RunPath::parse(&self.prefix)?;
        if !self.access.allows(needed) || !run.is_within(&prefix) {
            fail!(
                Denied,
                "token {} may {} under {prefix}, not {} {run}; ask the hub's operator for another",
                self.id,
                self.access.verb(),
                needed.verb()
            );
        }
        Ok(())
    }
}

pub struct Tokens {
    folder: PathBuf,
}

const ID_DIGITS: usize = 12;

impl Tokens {
    pub fn new(state: &Path) -> Self {
        Self { folder: state.join("tokens") }
    }

    fn path(&self, id: &str) -> Result<PathBuf> {
        if id.len() != ID_DIGITS || !id.bytes().all(|digit| digit.is_ascii_hexdigit()) {
            fail!(NotFound, "{id:?} is not a token's id; `fluxline token list` shows them");
        }
        Ok(self.folder.join(format!("{id}.json")))
    }

    /// Returns the token itself, which cannot be had again.
    pub fn create(
        &self,
        name: &str,
        access: Access,
        prefix: &RunPath,
        expires: Option<Timestamp>,
    ) -> Result<String> {
        let mut random = [0; ID_DIGITS / 2 + 32];
        aws_lc_rs::rand::fill(&mut random).map_err(|_| error!(Storage, "no random numbers"))?;
        let token = hex::encode(random);
        let grant = Grant {
            id: token[..ID_DIGITS].to_owned(),
            name: name.to_owned(),
            access,
            prefix: prefix.as_str().to_owned(),
            created: Timestamp::now(),
            expires,
            sha256: sha256(token.as_bytes()),
        };
        let text = serde_json::to_string_pretty(&grant).unwrap_or_default();
        write_private(&self.path(&grant.id)?, &text)?;
        Ok(token)
    }

    fn read(path: &Path) -> Result<Grant> {
        serde_json::from_slice(&fs::read(path).on("read", path)?)
            .map_err(|cause| error!(Damaged, "{} is damaged ({cause}); delete it", path.display()))
    }

    pub fn list(&self) -> Result<Vec<Grant>> {
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        // A Mac may leave a hidden twin beside each file.
        let visible = entries.filter(|entry| !entry.file_name().to_string_lossy().starts_with('.'));
        let paths = visible.map(|entry| entry.path());
        let files = paths.filter(|path| path.extension().is_some_and(|ending| ending == "json"));
        let mut grants = files.map(|path| Self::read(&path)).collect::<Result<Vec<_>>>()?;
        grants.sort_by_key(|grant| grant.created);
        Ok(grants)
    }

    pub fn revoke(&self, id: &str) -> Result<()> {
        let path = self.path(id)?;
        if !path.exists() {
            fail!(NotFound, "there is no token {id}; `fluxline token list` shows them");
        }
        fs::remove_file(&path).on("remove", &path)?;
        sync_folder(&self.folder)
    }

    /// Reads the token's file each time, so that revoking it takes effect at once.
    pub fn authenticate(&self, token: &str) -> Result<Grant> {
        let id = token.get(..ID_DIGITS).unwrap_or_default();
        let grant = match self.path(id).and_then(|path| Self::read(&path)) {
            Ok(grant) if grant.sha256 == sha256(token.as_bytes()) => grant,
            Err(cause) if cause.kind == Kind::Storage => return Err(cause),
            _ => fail!(
                Denied,
                "the token is wrong or revoked; ask the hub's operator for a new invite"
            ),
        };
        if let Some(expiry) = grant.expires.filter(|&expiry| expiry <= Timestamp::now()) {
            fail!(
                Denied,
                "token {id} expired at {expiry:.0}; ask the hub's operator for a new invite"
            );
        }
        Ok(grant)
    }
}

pub fn token_id(token: &str) -> &str {
    token.get(..ID_DIGITS).unwrap_or(token)
}
