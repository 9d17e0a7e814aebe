//! Bindings of the files and trees on a hub.

use std::{path::PathBuf, sync::Arc};

use fluxline_flow::Target;
use fluxline_hub::find_files;
use fluxline_link::{Address, client::Client, protocol::Route};
use fluxline_remote::{Read, looks_like_tree};
use numpy::PyReadwriteArray1;
use pyo3::prelude::*;

use crate::{
    calls::{invites, json, raise, released},
    reader::Pick,
};

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<TreeNode>()?;
    module.add_class::<Tree>()?;
    module.add_class::<RawFile>()?;
    module.add_function(wrap_pyfunction!(likely_tree, module)?)?;
    module.add_function(wrap_pyfunction!(list_files, module)?)?;
    module.add_function(wrap_pyfunction!(free_space, module)?)
}

/// Whether an address on a hub is more likely a tree's than a run's; `None` for a local path.
#[pyfunction]
fn likely_tree(target: &str) -> PyResult<Option<bool>> {
    Ok(match Target::parse(target).map_err(raise)? {
        Target::Hub(address) => Some(looks_like_tree(&address)),
        Target::Folder(_) => None,
    })
}

#[pyfunction]
fn list_files(py: Python<'_>, target: &str, invite: Option<PathBuf>) -> PyResult<Vec<u8>> {
    released(py, || match Target::parse(target)? {
        Target::Hub(address) => Client::new(address, invites(invite)?).fetch(Route::Files, &()),
        Target::Folder(path) => Ok(json(&find_files(&path, &|_| true, usize::MAX)).into_bytes()),
    })
}

#[pyfunction]
fn free_space(py: Python<'_>, target: &str, invite: Option<PathBuf>) -> PyResult<Option<u64>> {
    released(py, || match Target::parse(target)? {
        Target::Hub(address) => Client::new(address, invites(invite)?).call(Route::Space, &()),
        Target::Folder(path) => fluxline_hub::free_space(&path).map(Some),
    })
}

#[pyclass(frozen, module = "fluxline._core")]
struct TreeNode(Arc<fluxline_remote::Node>);

#[pymethods]
impl TreeNode {
    #[getter]
    fn line(&self) -> &str {
        &self.0.line
    }

    /// The same description, not an equal one: a large group's is too long to compare.
    fn __eq__(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    fn __hash__(&self) -> usize {
        Arc::as_ptr(&self.0).addr() >> 4
    }

    fn of_any_version(&self) -> Self {
        Self(Arc::new(self.0.of_any_version()))
    }
}

/// A node, what to pick along each axis, and which fields.
type Wanted<'py> = (Bound<'py, TreeNode>, Vec<Pick<'py>>, Vec<String>);

fn reads(wanted: Vec<Wanted<'_>>) -> Vec<Read> {
    let read = |(node, picks, fields): Wanted<'_>| Read {
        node: node.get().0.clone(),
        axes: picks.iter().map(Pick::axis).collect(),
        fields,
    };
    wanted.into_iter().map(read).collect()
}

#[pyclass(frozen, module = "fluxline._core")]
struct Tree(fluxline_remote::Tree);

#[pymethods]
impl Tree {
    #[new]
    fn new(py: Python<'_>, url: &str, invite: Option<PathBuf>) -> PyResult<Self> {
        released(py, || fluxline_remote::Tree::open(Address::parse(url)?, invites(invite)?))
            .map(Self)
    }

    #[getter]
    fn target(&self) -> String {
        self.0.address().to_string()
    }

    fn version(&self) -> Option<String> {
        self.0.version()
    }

    fn is_literal(&self) -> bool {
        self.0.is_literal()
    }

    fn has_changed(&self, py: Python<'_>) -> PyResult<bool> {
        released(py, || self.0.has_changed())
    }

    fn refresh(&self, py: Python<'_>) -> PyResult<()> {
        released(py, || self.0.refresh())
    }

    fn forget(&self) {
        self.0.forget();
    }

    fn look_up(&self, py: Python<'_>, path: &str, fully: bool) -> PyResult<TreeNode> {
        released(py, || self.0.look_up(path, fully)).map(TreeNode)
    }

    fn nodes(&self, py: Python<'_>, paths: Vec<String>, values: bool) -> PyResult<Vec<TreeNode>> {
        Ok(released(py, || self.0.nodes(&paths, values))?.into_iter().map(TreeNode).collect())
    }

    fn read(
        &self,
        py: Python<'_>,
        wanted: Vec<Wanted<'_>>,
        mut outs: Vec<PyReadwriteArray1<'_, u8>>,
    ) -> PyResult<()> {
        let outs = outs.iter_mut().map(|out| out.as_slice_mut()).collect::<Result<Vec<_>, _>>()?;
        let reads = reads(wanted);
        released(py, || self.0.read(reads.iter().zip(outs).collect()))
    }

    fn read_packed(&self, py: Python<'_>, wanted: Vec<Wanted<'_>>) -> PyResult<Vec<Vec<u8>>> {
        let reads = reads(wanted);
        released(py, || self.0.read_packed(&reads))
    }

    fn envelope(&self, py: Python<'_>, wanted: Wanted<'_>, bins: Vec<u64>) -> PyResult<String> {
        let read = reads(vec![wanted]).remove(0);
        released(py, || self.0.envelope(read, bins))
    }

    fn prefetch(&self, wanted: Vec<Wanted<'_>>) {
        self.0.prefetch(&reads(wanted).into_iter().map(|r| (r.node, r.axes)).collect::<Vec<_>>());
    }

    fn search(
        &self,
        py: Python<'_>,
        path: String,
        name: Option<String>,
        attrs: Vec<(String, Option<String>)>,
    ) -> PyResult<Vec<String>> {
        released(py, || self.0.search(path, name, attrs))
    }

    fn span(
        &self,
        py: Python<'_>,
        path: &str,
        dim: &str,
        range: (f64, f64),
    ) -> PyResult<(usize, String, u64, u64)> {
        let span = released(py, || self.0.span(path, dim, range.0, range.1))?;
        Ok((span.axis, span.scale, span.start, span.count))
    }
}

#[pyclass(frozen, module = "fluxline._core")]
struct RawFile(fluxline_remote::RawFile);

#[pymethods]
impl RawFile {
    #[new]
    fn new(py: Python<'_>, url: &str, invite: Option<PathBuf>) -> PyResult<Self> {
        released(py, || fluxline_remote::RawFile::open(Address::parse(url)?, invites(invite)?))
            .map(Self)
    }

    fn facts(&self) -> (u64, &str) {
        (self.0.size, &self.0.version)
    }

    fn read(
        &self,
        py: Python<'_>,
        offset: u64,
        mut out: PyReadwriteArray1<'_, u8>,
    ) -> PyResult<()> {
        let out = out.as_slice_mut()?;
        released(py, || self.0.read(offset, out))
    }
}
