//! Invites: a token, and how to recognise the hub that it may be shown to.

use std::{
    cmp::Reverse,
    env, fs,
    path::{Path, PathBuf},
};

use fluxline_model::{OnPath, Result, error, fail, names::RunPath};
use serde::{Deserialize, Serialize};

use crate::{
    secret::write_private,
    tokens::{Access, token_id},
};

#[derive(Clone, Serialize, Deserialize)]
pub struct Invite {
    /// SHA-256 of the hub's certificate. It identifies the hub under any name, tunnels included.
    pub fingerprint: Option<String>,
    /// In place of a fingerprint: the name on a certificate that the system trusts.
    pub host: Option<String>,
    /// Beside a fingerprint, for curl, which can pin a key but not a certificate.
    pub pin: Option<String>,
    pub token: String,
    /// What the token allows, so that a client with several picks the right one.
    #[serde(default)]
    pub access: Access,
    #[serde(default)]
    pub prefix: String,
}

impl Invite {
    pub fn read(path: &Path) -> Result<Self> {
        let text = fs::read_to_string(path).on("read the invite", path)?;
        let malformed = |cause: &str| {
            error!(
                Invalid,
                "{} is not an invite ({cause}); copy it again from the hub",
                path.display()
            )
        };
        // Only the message: the parser's full report would quote the token.
        let mut invite: Self = toml::from_str(&text).map_err(|cause| malformed(cause.message()))?;
        let tidy = |text: &str| text.trim().to_ascii_lowercase();
        invite.token = tidy(&invite.token);
        invite.host = invite.host.as_deref().map(tidy);
        invite.fingerprint = invite.fingerprint.map(|print| tidy(&print).replace(':', ""));
        if invite.fingerprint.is_none() && invite.host.is_none() {
            return Err(malformed("it has no fingerprint"));
        }
        if invite.token.is_empty() || !invite.token.bytes().all(|c| c.is_ascii_alphanumeric()) {
            return Err(malformed("its token is malformed"));
        }
        Ok(invite)
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        let fields = toml::to_string(self).unwrap_or_default();
        write_private(path, &format!("# Keep this private. Use: fluxline login FILE\n{fields}"))
    }

    /// Keeps a copy that this user's programs find by themselves, and returns its path.
    pub fn remember(&self) -> Result<PathBuf> {
        let folder =
            logins().ok_or_else(|| error!(Invalid, "HOME is not set; use FLUXLINE_INVITE"))?;
        let path = folder.join(format!("{}.toml", token_id(&self.token)));
        self.write(&path).map(|()| path)
    }

    pub fn covers(&self, needed: Access, run: &RunPath) -> bool {
        self.access.allows(needed) && RunPath::parse(&self.prefix).is_ok_and(|p| run.is_within(&p))
    }

    /// Those that `FLUXLINE_INVITE` lists or, without it, those remembered, newest first.
    pub fn available() -> Result<Vec<Self>> {
        let paths: Vec<_> = match env::var_os("FLUXLINE_INVITE").filter(|list| !list.is_empty()) {
            Some(list) => env::split_paths(&list).collect(),
            None => {
                let entries = logins().and_then(|folder| fs::read_dir(folder).ok());
                let mut paths: Vec<_> =
                    entries.into_iter().flatten().flatten().map(|e| e.path()).collect();
                paths.retain(|path| path.extension().is_some_and(|ending| ending == "toml"));
                paths.sort_by_cached_key(|path| {
                    Reverse(path.metadata().and_then(|m| m.modified()).ok())
                });
                paths
            }
        };
        if paths.is_empty() {
            fail!(
                Denied,
                "no invite for any hub: run `fluxline login FILE` with the file that `fluxline \
                 serve --invite` wrote, or set FLUXLINE_INVITE=FILE"
            );
        }
        paths.iter().map(|path| Self::read(path)).collect()
    }
}

fn logins() -> Option<PathBuf> {
    let configured = env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|f| f.is_absolute());
    Some(configured.or_else(|| Some(env::home_dir()?.join(".config")))?.join("fluxline/invites"))
}
