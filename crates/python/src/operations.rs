//! Bindings of what operators do: serving, tokens, status, and looking after spools.

use std::{ffi::OsString, path::PathBuf, time::Duration};

use fluxline_flow::{Options, Target, spool::Leftover, verify};
use fluxline_hub::{
    Settings, WorkerSettings,
    access::{Gate, SiteCertificate},
};
use fluxline_link::{Address, Invite, client::Client, protocol::Route, tokens::Access};
use fluxline_model::sync::Mutex;
use fluxline_model::{Result, error, names::RunPath};
use jiff::{Span, Timestamp, civil::DateTime, tz::TimeZone};
use pyo3::prelude::*;

use crate::calls::{json, raise, released, reporter};

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Server>()?;
    module.add_function(wrap_pyfunction!(login, module)?)?;
    module.add_function(wrap_pyfunction!(create_token, module)?)?;
    module.add_function(wrap_pyfunction!(list_tokens, module)?)?;
    module.add_function(wrap_pyfunction!(revoke_token, module)?)?;
    module.add_function(wrap_pyfunction!(hub_status, module)?)?;
    module.add_function(wrap_pyfunction!(default_spool, module)?)?;
    module.add_function(wrap_pyfunction!(list_spools, module)?)?;
    module.add_function(wrap_pyfunction!(verify_spool, module)?)?;
    module.add_function(wrap_pyfunction!(drain, module)?)
}

type Given = Vec<(String, String)>;

#[pyclass(frozen, module = "fluxline._core")]
struct Server {
    server: Mutex<Option<fluxline_hub::Server>>,
    #[pyo3(get)]
    address: String,
    #[pyo3(get)]
    wrote_invite: bool,
}

#[pymethods]
impl Server {
    /// `forward` makes it a relay: the hubs' addresses, invites for them, and options.
    /// `workers`: their command and environment, the mounts, how many, and their timeout.
    #[new]
    fn new(
        py: Python<'_>,
        serving: (PathBuf, String, bool),
        invite: Option<PathBuf>,
        certificate: Option<(PathBuf, PathBuf, Option<String>)>,
        forward: Option<(Vec<String>, Vec<PathBuf>, Given)>,
        workers: (Vec<OsString>, Given, Vec<String>, usize, f64),
    ) -> PyResult<Self> {
        let (root, listen, log) = serving;
        let (command, environment, mounts, count, seconds) = workers;
        let timeout = Duration::try_from_secs_f64(seconds).unwrap_or_default();
        let workers = WorkerSettings { command, environment, mounts, count, timeout };
        let certificate =
            certificate.map(|(chain, key, host)| SiteCertificate { chain, key, host });
        let server = released(py, || {
            let forward = forward.map(|(hubs, invites, given)| {
                let hubs = hubs.iter().map(|hub| Address::parse(hub)).collect::<Result<_>>()?;
                let invites =
                    invites.iter().map(|path| Invite::read(path)).collect::<Result<Vec<_>>>()?;
                if invites.is_empty() {
                    Invite::available()?;
                }
                Ok((hubs, Options { invites, ..Options::resolve(&given)? }))
            });
            fluxline_hub::Server::start(Settings {
                root,
                listen,
                invite,
                certificate,
                forward: forward.transpose()?,
                workers,
                log,
            })
        })?;
        Ok(Self {
            address: server.address.to_string(),
            wrote_invite: server.wrote_invite,
            server: Mutex::new(Some(server)),
        })
    }

    fn stop(&self, py: Python<'_>) {
        py.detach(|| drop(self.server.lock().take()));
    }
}

#[pyfunction]
fn login(invite: PathBuf) -> PyResult<PathBuf> {
    Invite::read(&invite).and_then(|invite| invite.remember()).map_err(raise)
}

/// A time from now, as in "30d", or a date and time in UTC.
fn parse_expiry(text: &str) -> Result<Timestamp> {
    let now = Timestamp::now().to_zoned(TimeZone::UTC);
    let from_now = || Some(now.checked_add(text.parse::<Span>().ok()?).ok()?.timestamp());
    let in_utc = || Some(text.parse::<DateTime>().ok()?.to_zoned(TimeZone::UTC).ok()?.timestamp());
    let expiry = text.parse().ok().or_else(from_now).or_else(in_utc);
    expiry.filter(|&expiry| expiry > now.timestamp()).ok_or_else(|| {
        error!(
            Invalid,
            "--expires {text:?}: give a time from now, as in 12h or 30d, or a coming date"
        )
    })
}

#[pyfunction]
fn create_token(
    root: PathBuf,
    invite: PathBuf,
    name: &str,
    read_write: (bool, bool),
    prefix: &str,
    expires: Option<&str>,
) -> PyResult<String> {
    let access = match read_write {
        (true, true) => Access::ReadWrite,
        (false, true) => Access::Write,
        _ => Access::Read,
    };
    let create = || {
        Gate::existing(&root)?.invite(
            &invite,
            name,
            access,
            &RunPath::parse(prefix)?,
            expires.map(parse_expiry).transpose()?,
        )
    };
    create().map_err(raise)
}

#[pyfunction]
fn list_tokens(root: PathBuf) -> PyResult<String> {
    Gate::existing(&root).and_then(|gate| Ok(json(&gate.tokens.list()?))).map_err(raise)
}

#[pyfunction]
fn revoke_token(root: PathBuf, id: &str) -> PyResult<()> {
    Gate::existing(&root).and_then(|gate| gate.tokens.revoke(id)).map_err(raise)
}

#[pyfunction]
fn hub_status(py: Python<'_>, url: &str) -> PyResult<Vec<u8>> {
    released(py, || Client::new(Address::parse(url)?, Vec::new()).fetch(Route::Status, &()))
}

#[pyfunction]
fn default_spool() -> PyResult<Option<PathBuf>> {
    Ok(Options::resolve(&[]).map_err(raise)?.spool)
}

/// Each writer's folder, target and bytes, and whether it is in use.
#[pyfunction]
fn list_spools(root: PathBuf) -> Vec<(PathBuf, String, u64, bool)> {
    let describe =
        |left: Leftover| (left.folder.clone(), left.target.clone(), left.bytes(), left.is_in_use());
    Leftover::find(&root).into_iter().map(describe).collect()
}

#[pyfunction]
fn verify_spool(py: Python<'_>, root: PathBuf, progress: Py<PyAny>) -> PyResult<String> {
    released(py, || Ok(json(&verify::verify_spool(&root, &mut reporter(&progress))?)))
}

#[pyfunction]
fn drain(
    py: Python<'_>,
    root: PathBuf,
    to: Option<&str>,
    options: Given,
    patient: bool,
    progress: Py<PyAny>,
) -> PyResult<String> {
    released(py, || {
        let (to, options, mut report) =
            (to.map(Target::parse).transpose()?, Options::resolve(&options)?, reporter(&progress));
        let leftovers = Leftover::find(&root);
        Ok(json(&fluxline_flow::drain::drain(
            leftovers,
            to.as_ref(),
            &options,
            patient,
            &mut |done, total, _| report(done, total),
        )?))
    })
}
