//! A sender's options: from the call, else the environment, else a TOML file, else the default.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::Duration,
};

use bytesize::ByteSize;
use fluxline_link::{Invite, tuner::MAX_CONNECTIONS, typed};
use fluxline_model::{OnPath, Result, error, fail, reduction::Reduction};
use serde::{Deserialize, Serialize};
use toml::{Table, Value};

use crate::Target;

/// By variable. `*` stands for those that are not named.
pub type Reductions = BTreeMap<String, Reduction>;

/// It is serialised for an agent, without what only the writer itself uses.
#[derive(Clone, Serialize, Deserialize)]
pub struct Options {
    /// Bytes of backlog in memory.
    pub buffer: u64,
    /// `None` for a source that would rather wait.
    pub spool: Option<PathBuf>,
    /// `None` to use the disk but for a reserve.
    pub spool_limit: Option<u64>,
    /// Bytes a second to a hub, and to a folder.
    pub rate_limit: Option<u64>,
    pub disk_rate: Option<u64>,
    /// How much later than the first rank the last one writes to a folder.
    pub stagger: Duration,
    pub connections: usize,
    pub compression: bool,
    /// Empty to use the user's own.
    pub invites: Vec<Invite>,
    /// The socket of this node's agent.
    #[serde(skip)]
    pub agent: Option<PathBuf>,
    #[serde(skip)]
    pub keep: Option<u32>,
    #[serde(skip)]
    pub reduce: Reductions,
    /// A second target, which gets the same steps under its own reductions.
    #[serde(skip)]
    pub copy: Option<Target>,
    #[serde(skip)]
    pub copy_reduce: Reductions,
}

const GENERAL: [&str; 9] = [
    "buffer",
    "spool",
    "spool_limit",
    "rate_limit",
    "disk_rate",
    "stagger",
    "connections",
    "compression",
    "agent",
];
/// These lose or spread data, so they never reach a writer that they were not meant for.
const PER_TARGET: [&str; 4] = ["keep", "reduce", "copy", "copy_reduce"];

/// Reads options that are given as one text, such as `keep = 2, buffer = "1 GB"`.
pub fn table(text: &str) -> Result<Table> {
    let text = &typed::as_seen(text);
    let inline = || format!("{{{text}}}").parse().and_then(Value::try_into);
    text.parse().or_else(|_| inline()).map_err(|cause: toml::de::Error| {
        error!(
            Invalid,
            "options {text:?}: {}; write them as in keep = 2, buffer = '1 GB'",
            cause.message()
        )
    })
}

/// The names and values of a table, as [`Options::resolve`] takes them.
pub fn pairs(table: &Table) -> Vec<(String, String)> {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    table.iter().map(|(name, value)| (name.clone(), text(value))).collect()
}

impl Options {
    /// `given` holds names and values as a user would type them.
    pub fn resolve(given: &[(String, String)]) -> Result<Self> {
        Self::resolve_for(None, given)
    }

    /// As [`Self::resolve`], with the file's sections for a writer's target.
    pub fn resolve_for(target: Option<&Target>, given: &[(String, String)]) -> Result<Self> {
        let mut options = Self {
            buffer: 512 << 20,
            spool: None,
            spool_limit: None,
            rate_limit: None,
            disk_rate: None,
            stagger: Duration::ZERO,
            connections: MAX_CONNECTIONS,
            compression: true,
            invites: Vec::new(),
            agent: None,
            keep: None,
            reduce: Reductions::new(),
            copy: None,
            copy_reduce: Reductions::new(),
        };
        options.set("spool", "fluxline-spool")?;
        if let Some(path) = typed::variable("FLUXLINE_CONFIG") {
            let path = Path::new(&path);
            let file = typed::read_toml(path, "the options that FLUXLINE_CONFIG names")?;
            options.read(file, target).map_err(|cause| cause.about(path.display()))?;
        }
        for name in GENERAL {
            let variable = format!("FLUXLINE_{}", name.to_uppercase());
            if let Some(value) = typed::variable(&variable) {
                let unreadable = |_| error!(Invalid, "{variable} is not UTF-8; set it again");
                let value = value.into_string().map_err(unreadable)?;
                options.set(name, &value).map_err(|cause| cause.about(variable))?;
            }
        }
        given.iter().try_for_each(|(name, value)| options.set(name, value))?;
        Ok(options)
    }

    fn read(&mut self, mut file: Table, target: Option<&Target>) -> Result<()> {
        let sections: BTreeMap<String, Table> =
            file.remove("target").map_or(Ok(BTreeMap::new()), Value::try_into).map_err(|_| {
                error!(Invalid, "a target's options go under [target.\"ITS FOLDER OR ADDRESS\"]")
            })?;
        for (name, value) in pairs(&file) {
            if PER_TARGET.contains(&name.as_str()) {
                fail!(
                    Invalid,
                    "put {name} under [target.\"FOLDER OR ADDRESS\"], to say whose it is"
                );
            }
            self.set(&name, &value)?;
        }
        let mut matching = Vec::new();
        for (key, section) in &sections {
            // A mistake shows whichever target it is for.
            let (above, mut unused) = (Target::parse(key.trim())?.to_string(), self.clone());
            unused
                .set_all(section)
                .map_err(|cause| cause.about(format_args!("[target.{key:?}]")))?;
            let own = target.map(Target::to_string).unwrap_or_default();
            let rest = Path::new(&own).strip_prefix(&above).map(Path::to_owned);
            matching.extend(rest.ok().map(|rest| (above.len(), rest, section)));
        }
        // The most particular section has the last word.
        matching.sort_by_key(|found| found.0);
        for (_, rest, section) in matching {
            self.set_all(section)?;
            if let Some(copy) = self.copy.as_mut().filter(|_| section.contains_key("copy")) {
                *copy = Target::parse(&format!("{copy}/{}", rest.display()))?;
            }
        }
        Ok(())
    }

    fn set_all(&mut self, table: &Table) -> Result<()> {
        pairs(table).iter().try_for_each(|(name, value)| self.set(name, value))
    }

    fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let value = typed::trim(value);
        let is = |words: &[&str]| words.iter().any(|word| value.eq_ignore_ascii_case(word));
        let on = !is(&["off", "false", "none"]);
        let wrong = |remedy: &str| error!(Invalid, "{name} = {value:?}: give {remedy}");
        let size = |least: ByteSize| {
            // "Mb" could be bits, which are eight times fewer than the bytes that it would get.
            let seen = typed::as_seen(value);
            let text = seen.trim_end_matches("/s");
            let bits = text.ends_with('b') && text.contains(char::is_uppercase);
            if bits {
                return Err(wrong(
                    "bytes with a capital B, as in \"200 MB\": a small b means bits",
                ));
            }
            let size = text.parse::<ByteSize>().ok().filter(|&size| size >= least);
            size.map(|size| size.as_u64())
                .ok_or_else(|| wrong(&format!("bytes, {least} or more, as in \"200 MB\"")))
        };
        let limit = |least| on.then(|| size(least)).transpose();
        let path = || on.then(|| std::path::absolute(value).on("find", value.as_ref())).transpose();
        match name {
            "buffer" => self.buffer = size(ByteSize::kib(64))?,
            "spool" => self.spool = path()?,
            "agent" => self.agent = path()?,
            "spool_limit" => self.spool_limit = limit(ByteSize::mb(1))?,
            "rate_limit" => self.rate_limit = limit(ByteSize::kb(1))?,
            "disk_rate" => self.disk_rate = limit(ByteSize::kb(100))?,
            "stagger" => {
                let seconds =
                    if on { value.trim_end_matches('s').trim().parse().ok() } else { Some(0.0) };
                let seconds = seconds.filter(|seconds| (0.0..=50.0).contains(seconds));
                self.stagger =
                    Duration::from_secs_f64(seconds.ok_or_else(|| wrong("0 to 50 seconds"))?);
            }
            "connections" => {
                let count =
                    value.parse().ok().filter(|count| (1..=MAX_CONNECTIONS).contains(count));
                self.connections =
                    count.ok_or_else(|| wrong(&format!("1 to {MAX_CONNECTIONS}")))?;
            }
            "compression" if !on || is(&["auto", "true"]) => self.compression = on,
            "compression" => return Err(wrong("\"auto\" or \"off\"")),
            "keep" => {
                let steps =
                    || value.parse().ok().filter(|&n| n > 0).ok_or_else(|| wrong("1 or more"));
                self.keep = on.then(steps).transpose()?;
            }
            "copy" => self.copy = on.then(|| Target::parse(value)).transpose()?,
            "reduce" => self.reduce = reductions(value).map_err(|cause| cause.about(name))?,
            "copy_reduce" => {
                self.copy_reduce = reductions(value).map_err(|cause| cause.about(name))?
            }
            _ => {
                let names = [&GENERAL[..], &PER_TARGET].concat().join(", ");
                fail!(Invalid, "{name:?} is not an option; there are {names}");
            }
        }
        Ok(())
    }
}

fn reductions(text: &str) -> Result<Reductions> {
    let by_variable: BTreeMap<String, Table> =
        text.parse().and_then(Value::try_into).map_err(|_| {
            error!(Invalid, "give settings for each variable, as in {{phi = {{stride = 2}}}}")
        })?;
    let read = |(name, settings): (String, Table)| {
        let reduction: Result<Reduction> = settings
            .try_into()
            .map_err(|cause| error!(Invalid, "{}", cause.to_string().trim().replace('\n', " ")));
        match reduction.and_then(|reduction| reduction.validate().map(|()| reduction)) {
            Ok(reduction) => Ok((name, reduction)),
            Err(cause) => Err(cause.about(format_args!("{name:?}"))),
        }
    };
    by_variable.into_iter().map(read).collect()
}
