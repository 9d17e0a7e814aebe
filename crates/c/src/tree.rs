//! An HDF5 file or MDSplus tree that a hub serves. Its variables are named by their paths.

use std::{cell::OnceCell, ops::Range, path::Path, sync::Arc};

use fluxline_model::{
    Attrs, Class, Dtype, Kind, Result, error,
    selection::{Axis, whole},
};
use fluxline_remote::{Element, Node, Tree};

use crate::contents::{About, Contents, Stored, TimeBase, read_reals};

pub struct Served(pub Arc<Tree>);

struct Dataset {
    tree: Arc<Tree>,
    node: Arc<Node>,
    about: About,
    /// The time axis and the path of its times, once they have been looked for.
    clock: OnceCell<Option<(usize, String)>>,
}

impl Dataset {
    fn open(tree: &Arc<Tree>, path: &str) -> Result<Self> {
        let node = tree.node(path)?;
        let element = node.element()?;
        let shape = node.shape.clone().ok_or_else(|| error!(NotFound, "it has no values"))?;
        let text = |width: usize| Dtype { class: Class::Text, size: width.max(1) as u32 };
        let dtype = match (element, node.size) {
            (Element::Fixed(dtype), _) => dtype,
            (Element::Text, Some(width)) => text(width as usize),
            // Only the texts themselves tell how wide the widest is.
            (Element::Text, None) => {
                let all = tree.read_text(&node, &whole(&shape))?;
                text(all.iter().map(String::len).max().unwrap_or(0))
            }
        };
        let about =
            About { dims: node.dims.clone(), units: node.units(), ..About::bare(dtype, shape) };
        Ok(Self { tree: tree.clone(), node, about, clock: OnceCell::new() })
    }

    fn find_clock(&self) -> Result<Option<(usize, String)>> {
        let is_time = |name: &String| name.eq_ignore_ascii_case("time");
        let Node { path, dims, scales, .. } = self.node.as_ref();
        if let Some(axis) = dims.iter().position(is_time)
            && let Some([only]) = scales.get(axis).map(Vec::as_slice)
        {
            return Ok(Some((axis, only.clone())));
        }
        // The hub knows more ways to find it, but listing a file should not ask for each dataset.
        let mut worth_asking = scales.iter().any(|paths| !paths.is_empty());
        for group in Path::new(path).ancestors().skip(1).filter(|_| self.tree.is_literal()) {
            worth_asking |= self.tree.sketch(&group.to_string_lossy())?.members.iter().any(is_time);
        }
        if !worth_asking {
            return Ok(None);
        }
        match self.tree.span(path, "time", f64::NEG_INFINITY, f64::INFINITY) {
            Ok(span) => Ok(Some((span.axis, span.scale))),
            Err(cause) if cause.kind == Kind::Invalid => Ok(None),
            Err(cause) => Err(cause),
        }
    }

    fn clock(&self) -> Result<Option<(usize, Self)>> {
        if self.clock.get().is_none() {
            let _ = self.clock.set(self.find_clock()?);
        }
        let Some(Some((axis, path))) = self.clock.get() else { return Ok(None) };
        let clock = Self::open(&self.tree, path)?;
        let fits = self.about.shape.get(*axis).is_some_and(|&length| clock.about.shape == [length]);
        Ok(fits.then_some((*axis, clock)))
    }
}

impl Stored for Dataset {
    fn about(&self) -> &About {
        &self.about
    }

    fn is_local(&self) -> bool {
        false
    }

    /// A file has no holes, so it needs no fill.
    fn read(&self, axes: Vec<Axis>, _: Option<&[u8]>, out: &mut [u8]) -> Result<()> {
        if self.about.dtype.class != Class::Text {
            return self.tree.read_numbers(&self.node, &axes, out);
        }
        let texts = self.tree.read_text(&self.node, &axes)?;
        out.fill(0);
        for (text, padded) in texts.iter().zip(out.chunks_mut(self.about.dtype.size as usize)) {
            let place = padded.get_mut(..text.len());
            let place =
                place.ok_or_else(|| error!(Invalid, "it is not UTF-8; read it from Python"));
            place?.copy_from_slice(text.as_bytes());
        }
        Ok(())
    }

    fn time_base(&self) -> Result<Option<TimeBase>> {
        Ok(self.clock()?.map(|(axis, clock)| TimeBase { axis, units: clock.about.units }))
    }

    fn times(&self, places: Axis) -> Result<Vec<f64>> {
        self.clock()?.map_or(Ok(Vec::new()), |(_, clock)| read_reals(&clock, places))
    }

    fn find_times(&self, from: f64, to: f64) -> Result<Range<u64>> {
        let span = self.tree.span(&self.node.path, "time", from, to)?;
        Ok(span.start..span.start.saturating_add(span.count))
    }
}

impl Contents for Served {
    fn names(&self) -> Result<Vec<String>> {
        self.0.datasets()
    }

    /// A read fails if the file has changed, and by then its description has been renewed.
    fn with_array(&self, name: &str, work: &dyn Fn(&dyn Stored) -> Result<()>) -> Result<()> {
        let attempt = || work(&Dataset::open(&self.0, name)?);
        attempt().or_else(|cause| if cause.kind == Kind::Conflict { attempt() } else { Err(cause) })
    }

    fn attrs(&self, name: Option<&str>) -> Result<Attrs> {
        Ok(self.0.node(name.unwrap_or("/"))?.attrs())
    }
}
