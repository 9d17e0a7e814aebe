//! A sender's options: from the call, else the environment, else a TOML file, else the default.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use bytesize::ByteSize;
use fluxline_link::{Invite, tuner::MAX_CONNECTIONS};
use fluxline_model::{OnPath, Result, error, fail};

#[derive(Clone)]
pub struct Options {
    /// Bytes of backlog in memory.
    pub buffer: u64,
    /// `None` for a source that would rather wait.
    pub spool: Option<PathBuf>,
    /// `None` to use the disk but for a reserve.
    pub spool_limit: Option<u64>,
    /// Bytes a second.
    pub rate_limit: Option<u64>,
    pub connections: usize,
    pub compression: bool,
    /// Empty to use the user's own.
    pub invites: Vec<Invite>,
}

const NAMES: [&str; 6] =
    ["buffer", "spool", "spool_limit", "rate_limit", "connections", "compression"];

impl Options {
    /// `given` holds names and values as a user would type them.
    pub fn resolve(given: &[(String, String)]) -> Result<Self> {
        let mut options = Self {
            buffer: 512 << 20,
            spool: None,
            spool_limit: None,
            rate_limit: None,
            connections: MAX_CONNECTIONS,
            compression: true,
            invites: Vec::new(),
        };
        options.set("spool", "fluxline-spool")?;
        if let Some(path) = env::var_os("FLUXLINE_CONFIG").filter(|path| !path.is_empty()) {
            options.read(path.as_ref())?;
        }
        for name in NAMES {
            let variable = format!("FLUXLINE_{}", name.to_uppercase());
            if let Some(value) = env::var(&variable).ok().filter(|value| !value.is_empty()) {
                options.set(name, &value).map_err(|cause| cause.about(variable))?;
            }
        }
        given.iter().try_for_each(|(name, value)| options.set(name, value))?;
        Ok(options)
    }

    fn read(&mut self, path: &Path) -> Result<()> {
        let table: toml::Table =
            (fs::read_to_string(path).on("read FLUXLINE_CONFIG", path)?.parse())
                .map_err(|cause| error!(Invalid, "{}: {cause}", path.display()))?;
        table.iter().try_for_each(|(name, value)| {
            let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            self.set(name, &text).map_err(|cause| cause.about(path.display()))
        })
    }

    fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let value = value.trim();
        let is = |words: &[&str]| words.iter().any(|word| value.eq_ignore_ascii_case(word));
        let off = is(&["off", "false", "none"]);
        let size = |least: ByteSize| {
            // "Mb" could be bits, which are eight times fewer than the bytes that it would get.
            let text = value.trim_end_matches("/s");
            let bits = text.ends_with('b') && text.contains(char::is_uppercase);
            let size = text.parse::<ByteSize>().ok().filter(|&size| size >= least && !bits);
            size.map(|size| size.as_u64()).ok_or_else(|| {
                error!(Invalid, "{name} = {value:?}: give bytes, {least} or more, as in \"200 MB\"")
            })
        };
        match name {
            "buffer" => self.buffer = size(ByteSize::kib(64))?,
            "spool" if off => self.spool = None,
            "spool" => self.spool = Some(std::path::absolute(value).on("find", value.as_ref())?),
            "spool_limit" => {
                self.spool_limit = (!off).then(|| size(ByteSize::mb(1))).transpose()?
            }
            "rate_limit" => self.rate_limit = (!off).then(|| size(ByteSize::kb(1))).transpose()?,
            "connections" => {
                let count =
                    value.parse().ok().filter(|count| (1..=MAX_CONNECTIONS).contains(count));
                self.connections = count.ok_or_else(|| {
                    error!(Invalid, "connections = {value:?}: give 1 to {MAX_CONNECTIONS}")
                })?;
            }
            "compression" if off || is(&["auto", "true"]) => self.compression = !off,
            "compression" => fail!(Invalid, "compression = {value:?}: give \"auto\" or \"off\""),
            _ => fail!(Invalid, "{name:?} is not an option; there are {}", NAMES.join(", ")),
        }
        Ok(())
    }
}
