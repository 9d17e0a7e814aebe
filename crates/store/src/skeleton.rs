//! Writing a segment's HDF5 structure, with room left for the values.

use std::{collections::BTreeMap, path::Path};

use fluxline_model::{
    Attrs, Class, Dtype, Field, Result, Value,
    buffer::{ALIGNMENT, LARGE},
};

use crate::{
    deflate::Chunks,
    h5::{Handle, Library, Reference, Storage},
    index::{FORMAT, Index, StoredArray},
    naming::{OWN_GROUP, attribute_name, dataset_name},
    plan::{Array, Group},
};

/// Makes the file with its variables, and lists them in `index`.
pub fn begin<'a>(
    library: &'a Library,
    path: &Path,
    groups: &[Group],
    coordinates: &[(Field, Value)],
    index: &mut Index,
) -> Result<Handle<'a>> {
    let arrays = || groups.iter().flat_map(|group| &group.arrays);
    let sizes = arrays().map(|array| array.entry.bytes() * array.sources.len() as u64);
    let small: u64 = sizes.filter(|&bytes| bytes < LARGE as u64).sum();
    let stamps: u64 = groups.iter().map(|group| group.positions.len() as u64 * 16).sum();
    // Heaps take from these blocks too, and most of the last one may stay empty.
    let small = 2048 + (small + stamps) / 8;
    let file = library.create(path, 2048 + 512 * arrays().count() as u64, small)?;
    write_attributes(&file, &index.launch.attrs)?;
    file.attribute("fluxline_format", &Value::integer(FORMAT.into()))?;
    file.attribute("fluxline_launch", &Value::text(&index.launch.name))?;
    for group in groups {
        if group.name.is_empty() {
            write_group(&file, group, coordinates, index)?;
        } else {
            write_group(&file.group(&group.name)?, group, &[], index)?;
        }
    }
    Ok(file)
}

/// Adds the tables and the index, closes the file, and returns the index's offset and length.
pub fn finish(file: Handle, index: &mut Index) -> Result<(u64, u64)> {
    let extent = write_own_group(&file.group(OWN_GROUP)?, index)?;
    file.close().map(|()| extent)
}

fn write_own_group(group: &Handle, index: &mut Index) -> Result<(u64, u64)> {
    let mut scales = Scales::new(group);
    let mut table = |name: &str, dim: &str, words: u64| {
        let dtype = Dtype { class: Class::Uint, size: 8 };
        let dataset = group.dataset(name, dtype, &[words], &Storage::Contiguous)?;
        scales.attach(&dataset, &[dim], &[words]).map(|()| dataset.extent().0)
    };
    index.checksums = table("checksums", "page", index.pages + 1)?;
    if index.summaries.1 > 0 {
        index.summaries.0 = table("summaries", "word", index.summaries.1 / 8)?;
    }
    let data = index.encode()?;
    let (dtype, shape) = (Dtype { class: Class::Uint, size: 1 }, vec![data.len() as u64]);
    let value = Value { dtype, shape, data: data.into() };
    let dataset = group.dataset_of("index", &value)?;
    scales.attach(&dataset, &["byte"], &value.shape)?;
    scales.finish().map(|()| dataset.extent())
}

fn write_group(
    handle: &Handle,
    group: &Group,
    coordinates: &[(Field, Value)],
    index: &mut Index,
) -> Result<()> {
    let mut scales = Scales::new(handle);
    let mut auxiliary = Vec::new();
    if !group.positions.is_empty() {
        let stamps = || group.positions.iter().map(|&position| index.steps[position]);
        let numbers = Value::integers(stamps().map(|stamp| stamp.number as i64));
        scales.add("step", handle.dataset_of("step", &numbers)?, "step".into())?;
        let time = handle.dataset_of("time", &Value::floats(stamps().map(|stamp| stamp.time)))?;
        scales.attach(&time, &["step"], &numbers.shape)?;
        auxiliary.push("time");
    }
    for (field, value) in coordinates {
        let name = dataset_name(field.name());
        let dataset = handle.dataset_of(&name, value)?;
        describe(&dataset, field, &[])?;
        scales.add(&name, dataset, name.clone())?;
    }
    // xarray refuses a coordinate that some files lack, as a stepped one may come to be.
    let stepped = group.arrays.iter().filter(|a| group.name.is_empty() && !a.entry.is_static());
    let not_coordinates: Vec<_> = stepped.map(|array| array.entry.field.name()).collect();
    // Attributes take heaps from where small values go, and would come between them.
    let reserved = group.arrays.chunks(2048).flat_map(|arrays| {
        let reserve = |array| Ok((array, reserve(handle, &group.name, array, index)?));
        arrays.iter().map(reserve).collect::<Vec<Result<_>>>()
    });
    for reserved in reserved {
        let (array, (dataset, shape)) = reserved?;
        describe(&dataset, &array.entry.field, &not_coordinates)?;
        if array.entry.part.as_ref().is_some_and(|part| part.appended) {
            dataset.attribute("fluxline_appended", &Value::integer(1))?;
        } else if let Some(part) = &array.entry.part {
            let vector = |numbers: &[u64]| Value::integers(numbers.iter().map(|&n| n as i64));
            dataset.attribute("fluxline_start", &vector(&part.start))?;
            dataset.attribute("fluxline_shape", &vector(&array.entry.field.shape))?;
        }
        if array.is_scale() {
            scales.add(&array.name, dataset, array.name.clone())?;
            continue;
        }
        let step = (!array.entry.is_static()).then_some("step");
        let dims: Vec<_> = step.into_iter().chain(array.dims.iter().map(String::as_str)).collect();
        scales.attach(&dataset, &dims, &shape)?;
        // Marked as coordinates, static variables are not broadcast along the steps.
        auxiliary.extend(array.entry.is_static().then_some(array.name.as_str()));
    }
    write_coordinates(handle, auxiliary)?;
    scales.finish()
}

/// Makes an array's dataset and lists it in the index. Returns it with its shape.
fn reserve<'a>(
    handle: &Handle<'a>,
    group: &str,
    array: &Array,
    index: &mut Index,
) -> Result<(Handle<'a>, Vec<u64>)> {
    let (entry, steps) = (&array.entry, array.sources.len() as u64);
    let (shape, variable) = (array.shape(), &entry.field.variable);
    let chunks = Chunks::plan(&shape, variable);
    // Direct writes need each large step to begin on a boundary. Chunks end at 4 GiB.
    let chunked = (2..=1024).contains(&steps)
        && (LARGE as u64..1 << 31).contains(&entry.bytes())
        && !entry.bytes().is_multiple_of(ALIGNMENT as u64);
    let storage = match &chunks {
        Some(chunks) => chunks.storage(&shape, variable),
        None if chunked => Storage::ByFirstAxis,
        None => Storage::Contiguous,
    };
    let dataset = handle.dataset(&array.name, variable.dtype, &shape, &storage)?;
    let offsets = match storage {
        Storage::ByFirstAxis => dataset.chunk_offsets(),
        Storage::Deflated { .. } => Ok(Vec::new()),
        _ => Ok(vec![dataset.extent().0]),
    }?;
    let positions: Vec<_> = array.sources.iter().map(|source| source.0 as u32).collect();
    let stored = StoredArray {
        path: format!("{group}/{}", array.name),
        entry: entry.clone(),
        positions: (!positions.iter().copied().eq(0..index.steps.len() as u32))
            .then_some(positions),
        offsets,
        first_page: index.pages,
        chunks,
        rows: None,
    };
    index.pages += steps * stored.pages_per_step();
    index.arrays.push(stored);
    Ok((dataset, shape))
}

fn write_attributes(handle: &Handle, attrs: &Attrs) -> Result<()> {
    attrs.iter().try_for_each(|(name, value)| handle.attribute(&attribute_name(name), value))
}

fn describe(dataset: &Handle, field: &Field, not_coordinates: &[&str]) -> Result<()> {
    let variable = &field.variable;
    let mut attrs = variable.attrs.clone();
    attrs.extend(variable.units.as_ref().map(|units| ("units".into(), Value::text(units))));
    write_attributes(dataset, &attrs)?;
    if variable.dtype.class == Class::Text {
        // Tells xarray to decode the bytes.
        dataset.attribute("_Encoding", &Value::text("utf-8"))?;
    }
    let coords = variable.coords.iter().filter(|name| !not_coordinates.contains(&name.as_str()));
    let coords: Vec<_> = coords.map(|name| dataset_name(name)).collect();
    write_coordinates(dataset, coords.iter().map(String::as_str).collect())
}

/// The CF attribute is a list divided by spaces, so it cannot hold a name that has one.
fn write_coordinates(handle: &Handle, mut names: Vec<&str>) -> Result<()> {
    names.retain(|name| !name.contains(char::is_whitespace));
    match names.is_empty() {
        true => Ok(()),
        false => handle.attribute("coordinates", &Value::text(&names.join(" "))),
    }
}

struct Scale<'a> {
    dataset: Handle<'a>,
    label: String,
    reference: Reference,
    users: Vec<(Reference, u32)>,
}

/// The dimension scales of one group.
struct Scales<'a, 'b> {
    group: &'b Handle<'a>,
    by_name: BTreeMap<String, Scale<'a>>,
}

impl<'a, 'b> Scales<'a, 'b> {
    fn new(group: &'b Handle<'a>) -> Self {
        Self { group, by_name: BTreeMap::new() }
    }

    fn add(&mut self, name: &str, dataset: Handle<'a>, label: String) -> Result<()> {
        let scale = Scale { reference: dataset.reference()?, dataset, label, users: Vec::new() };
        self.by_name.insert(name.to_owned(), scale);
        Ok(())
    }

    fn attach(&mut self, dataset: &Handle, dims: &[&str], shape: &[u64]) -> Result<()> {
        let user = dataset.reference()?;
        let mut references = Vec::new();
        for (axis, (&dim, &length)) in dims.iter().zip(shape).enumerate() {
            if !self.by_name.contains_key(dim) {
                // netCDF-4 knows a dimension without a coordinate by this exact label.
                let label =
                    format!("This is a netCDF dimension but not a netCDF variable.{length:10}");
                let dtype = Dtype { class: Class::Float, size: 4 };
                self.add(dim, self.group.dataset(dim, dtype, &[length], &Storage::Never)?, label)?;
            }
            if let Some(scale) = self.by_name.get_mut(dim) {
                scale.users.push((user, axis as u32));
                references.push(scale.reference);
            }
        }
        if references.is_empty() { Ok(()) } else { dataset.attach_scales(&references) }
    }

    fn finish(self) -> Result<()> {
        (self.by_name.values()).try_for_each(|s| s.dataset.make_scale(&s.label, &s.users))
    }
}
