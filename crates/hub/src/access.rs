//! An operator's side of access: the hub's identity, and invites for its users.

use std::path::{Path, PathBuf};

use fluxline_link::{
    Invite,
    secret::write_private,
    tls::Identity,
    tokens::{Access, Tokens, token_id},
};
use fluxline_model::{Kind, OnPath, Result, fail, names::RunPath};
use jiff::Timestamp;

use crate::root::state_folder;

/// A certificate that the site provides, and the name on it that clients will use.
pub struct SiteCertificate {
    pub chain: PathBuf,
    pub key: PathBuf,
    /// Without it, invites pin the certificate itself, and must be renewed with it.
    pub host: Option<String>,
}

pub struct Gate {
    state: PathBuf,
    pub tokens: Tokens,
}

/// How invites recognise the hub, as it last started: "host NAME" or "fingerprint HASH PIN".
const RECOGNITION_FILE: &str = "recognition";

impl Gate {
    pub fn new(root: &Path) -> Self {
        let state = state_folder(root);
        Self { tokens: Tokens::new(&state), state }
    }

    /// The gate of a root that has been served.
    pub fn existing(root: &Path) -> Result<Self> {
        let gate = Self::new(root);
        if !gate.state.join(RECOGNITION_FILE).exists() {
            fail!(
                NotFound,
                "{} is not a hub's root; start `fluxline serve` on it first",
                root.display()
            );
        }
        Ok(gate)
    }

    pub fn identity(&self, site: Option<&SiteCertificate>) -> Result<Identity> {
        let identity = match site {
            Some(site) => Identity::load(&site.chain, &site.key)?,
            None => Identity::own(&self.state)?,
        };
        let recognition = match site.and_then(|site| site.host.as_ref()) {
            Some(host) => format!("host {}", host.to_ascii_lowercase()),
            None => format!("fingerprint {} {}", identity.fingerprint, identity.pin),
        };
        // A hub must start again on a full disk, so it writes only what has changed.
        let path = self.state.join(RECOGNITION_FILE);
        if std::fs::read_to_string(&path).ok().as_ref() != Some(&recognition) {
            write_private(&path, &recognition)?;
        }
        Ok(identity)
    }

    fn invite_with(&self, token: String, access: Access, prefix: &str) -> Result<Invite> {
        let path = self.state.join(RECOGNITION_FILE);
        let recognition = std::fs::read_to_string(&path).on("read", &path)?;
        let field =
            |name, nth| Some(recognition.strip_prefix(name)?.split(' ').nth(nth)?.to_owned());
        Ok(Invite {
            fingerprint: field("fingerprint ", 0),
            pin: field("fingerprint ", 1),
            host: field("host ", 0),
            token,
            access,
            prefix: prefix.to_owned(),
        })
    }

    /// Makes a token, writes its invite to `path`, and returns its id.
    pub fn invite(
        &self,
        path: &Path,
        name: &str,
        access: Access,
        prefix: &RunPath,
        expires: Option<Timestamp>,
    ) -> Result<String> {
        if path.symlink_metadata().is_ok() {
            fail!(
                Invalid,
                "{} exists; give the invite another name, or remove that file",
                path.display()
            );
        }
        let token = self.tokens.create(name, access, prefix, expires)?;
        let id = token_id(&token).to_owned();
        let written =
            self.invite_with(token, access, prefix.as_str()).and_then(|invite| invite.write(path));
        written.inspect_err(|_| drop(self.tokens.revoke(&id)))?;
        Ok(id)
    }

    /// Makes the operator's invite, or brings it up to date. Returns whether it was written.
    pub fn ensure_invite(&self, path: &Path) -> Result<bool> {
        let known = match Invite::read(path) {
            Err(cause) if cause.kind == Kind::NotFound => {
                return self
                    .invite(path, "operator", Access::ReadWrite, &RunPath::default(), None)
                    .map(|_| true);
            }
            known => known?,
        };
        if self.tokens.authenticate(&known.token).is_err() {
            fail!(
                Invalid,
                "{} is another hub's invite, or a revoked one; remove it, or give --invite another file",
                path.display()
            );
        }
        let current = self.invite_with(known.token.clone(), known.access, &known.prefix)?;
        let outdated = (&current.fingerprint, &current.pin, &current.host)
            != (&known.fingerprint, &known.pin, &known.host);
        outdated.then(|| current.write(path)).transpose().map(|_| outdated)
    }
}
