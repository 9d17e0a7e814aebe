//! Invites: a token, and how to recognise the hub that it may be shown to.

use std::{
    cmp::Reverse,
    env,
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
};

use fluxline_model::{Result, error, fail, names::RunPath};
use serde::{Deserialize, Serialize};

use crate::{
    secret::write_private,
    tokens::{Access, token_id},
    typed,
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
        let fields = typed::read_toml(path, "an invite")?;
        let malformed = |cause: &str| {
            error!(
                Invalid,
                "{} is not an invite ({cause}); copy it again from the hub",
                path.display()
            )
        };
        // A message about a wrong type would quote the value.
        if fields.get("token").is_some_and(|token| !token.is_str()) {
            return Err(malformed("its token is malformed"));
        }
        let mut invite: Self =
            fields.try_into().map_err(|cause: toml::de::Error| malformed(cause.message()))?;
        // A mail program may break a long value with a space.
        let tidy = |text: &str| text.replace(char::is_whitespace, "").to_ascii_lowercase();
        invite.token = tidy(&invite.token);
        invite.host = invite.host.as_deref().map(tidy);
        invite.fingerprint = invite.fingerprint.map(|print| tidy(&print).replace(':', ""));
        if invite.fingerprint.is_none() && invite.host.is_none() {
            return Err(malformed("it has no fingerprint"));
        }
        let is_sha256 = |print: &str| hex::decode(print).is_ok_and(|bytes| bytes.len() == 32);
        if !invite.fingerprint.as_deref().is_none_or(is_sha256) {
            return Err(malformed("its fingerprint is not 64 hexadecimal digits"));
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
        let paths: Vec<_> = match typed::variable("FLUXLINE_INVITE") {
            Some(list) => env::split_paths(&list)
                .map(|path| typed::trim_path(path.into()))
                .filter(|path| !path.is_empty())
                .map(PathBuf::from)
                .collect(),
            None => {
                let entries = logins().and_then(|folder| fs::read_dir(folder).ok());
                let mut paths: Vec<_> =
                    entries.into_iter().flatten().flatten().map(|e| e.path()).collect();
                // macOS leaves hidden twins of files on network shares.
                let is_hidden = |name: &OsStr| name.as_encoded_bytes().starts_with(b".");
                paths.retain(|path| {
                    path.extension().is_some_and(|ending| ending == "toml")
                        && !path.file_name().is_some_and(is_hidden)
                });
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
