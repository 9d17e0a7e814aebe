//! What a reader tells of variables, attributes and blocks without reading values.

use std::ffi::c_char;

use fluxline_model::{Result, Value, error};

use crate::{
    arguments::{self, FLUXLINE_MAX_DIMS},
    contents::{About, TimeBase},
    kept::Kept,
    reader::Reader,
    status::Status,
    types::{Type, code_of},
};

/// A variable or an attribute. Its text is never NULL, and is valid until the reader is closed.
#[repr(C)]
pub struct Info {
    /// The type that reads it without conversion.
    pub r#type: Type,
    pub ndim: i32,
    pub shape: [i64; FLUXLINE_MAX_DIMS],
    /// Each axis's name, or "".
    pub dims: [*const c_char; FLUXLINE_MAX_DIMS],
    pub units: *const c_char,
    /// The variables that give its positions, as in "R, Z".
    pub coords: *const c_char,
    /// The units of its times, or "".
    pub time_units: *const c_char,
    /// The axis that has times, or -1.
    pub time_axis: i32,
    pub is_static: bool,
}

/// One block as its rank put it.
#[repr(C)]
pub struct Summary {
    pub rank: i32,
    pub ndim: i32,
    pub start: [i64; FLUXLINE_MAX_DIMS],
    pub count: [i64; FLUXLINE_MAX_DIMS],
    /// Of the values that are not NaN. If there is none, `min` is above `max`.
    pub min: f64,
    pub max: f64,
    pub nans: i64,
}

fn padded(numbers: &[u64]) -> [i64; FLUXLINE_MAX_DIMS] {
    std::array::from_fn(|axis| numbers.get(axis).map_or(0, |&number| number as i64))
}

impl Info {
    fn new(about: &About, time_base: Option<TimeBase>, kept: &mut Kept) -> Self {
        let mut text =
            |text: Option<&String>| text.map_or(c"".as_ptr(), |text| kept.text(text.as_str()));
        Self {
            r#type: code_of(about.dtype),
            ndim: about.shape.len() as i32,
            shape: padded(&about.shape),
            dims: std::array::from_fn(|axis| text(about.dims.get(axis))),
            units: text(about.units.as_ref()),
            coords: text(Some(&about.coords.join(", "))),
            time_units: text(time_base.as_ref().and_then(|base| base.units.as_ref())),
            time_axis: time_base.map_or(-1, |base| base.axis as i32),
            is_static: about.is_static,
        }
    }
}

impl Reader {
    /// # Safety
    /// The names must be NULL or valid.
    pub(crate) unsafe fn attribute(
        &self,
        name: *const c_char,
        attribute: *const c_char,
    ) -> Result<Value> {
        // SAFETY: as the caller promises.
        let (name, attribute) = unsafe {
            let name = arguments::optional_text(name, "the variable's name")?;
            (name, arguments::text(attribute, "the attribute's name")?)
        };
        let about = |cause| error_about(cause, name);
        let mut attrs = self.opened().contents().attrs(name).map_err(about)?;
        attrs.remove(attribute).ok_or_else(|| {
            let some: Vec<_> = attrs.keys().take(12).collect();
            about(error!(NotFound, "there is no attribute {attribute:?}; there are {some:?}"))
        })
    }
}

pub(crate) fn error_about(
    cause: fluxline_model::Error,
    name: Option<&str>,
) -> fluxline_model::Error {
    match name {
        Some(name) => cause.about(format_args!("cannot read {name:.200?}")),
        None => cause,
    }
}

/// Lists the variables; in a file or tree, the paths of all datasets. The list ends with NULL, and
/// is valid until the reader is closed. Either output may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fluxline_variables(
    reader: *mut Reader,
    count: *mut i64,
    names: *mut *const *const c_char,
) -> Status {
    // SAFETY: the caller's pointers are valid.
    unsafe {
        Reader::call(reader, |reader| {
            let all = reader.opened().contents().names()?;
            arguments::store(count, all.len() as i64);
            arguments::store(names, reader.kept.lock().list(all.iter()));
            Ok(())
        })
    }
}

/// Describes a variable. With `info` NULL, it only says whether there is one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fluxline_inquire(
    reader: *mut Reader,
    name: *const c_char,
    info: *mut Info,
) -> Status {
    // SAFETY: the caller's pointers are valid.
    unsafe {
        Reader::call(reader, |reader| {
            reader.with_array(name, |array| {
                let time_base = array.time_base()?;
                arguments::store(
                    info,
                    Info::new(array.about(), time_base, &mut reader.kept.lock()),
                );
                Ok(())
            })
        })
    }
}

/// Lists the attributes of a variable or group as fluxline_variables does or, with `name` NULL,
/// those of the launch, file or tree.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fluxline_attributes(
    reader: *mut Reader,
    name: *const c_char,
    count: *mut i64,
    attributes: *mut *const *const c_char,
) -> Status {
    // SAFETY: the caller's pointers are valid.
    unsafe {
        Reader::call(reader, |reader| {
            let name = arguments::optional_text(name, "the variable's name")?;
            let attrs = reader.opened().contents().attrs(name);
            let attrs = attrs.map_err(|cause| error_about(cause, name))?;
            arguments::store(count, attrs.len() as i64);
            arguments::store(attributes, reader.kept.lock().list(attrs.keys()));
            Ok(())
        })
    }
}

/// Gives an attribute's type and shape. `name` is as for fluxline_attributes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fluxline_inquire_attribute(
    reader: *mut Reader,
    name: *const c_char,
    attribute: *const c_char,
    info: *mut Info,
) -> Status {
    // SAFETY: the caller's pointers are valid.
    unsafe {
        Reader::call(reader, |reader| {
            let Value { dtype, shape, .. } = reader.attribute(name, attribute)?;
            arguments::store(
                info,
                Info::new(&About::bare(dtype, shape), None, &mut reader.kept.lock()),
            );
            Ok(())
        })
    }
}

/// Lists a variable's blocks in the selected step, without reading their values. The list is valid
/// until this is called again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fluxline_blocks(
    reader: *mut Reader,
    name: *const c_char,
    count: *mut i64,
    blocks: *mut *const Summary,
) -> Status {
    // SAFETY: the caller's pointers are valid.
    unsafe {
        Reader::call(reader, |reader| {
            let name = arguments::text(name, "the name")?;
            let found = reader.opened().run()?.blocks(name);
            let found = found.map_err(|cause| error_about(cause, Some(name)))?;
            let summaries = found.iter().map(|block| Summary {
                rank: block.rank as i32,
                ndim: block.count.len() as i32,
                start: padded(&block.start),
                count: padded(&block.count),
                min: block.extremes.min,
                max: block.extremes.max,
                nans: block.extremes.nans as i64,
            });
            let mut kept = reader.kept.lock();
            kept.blocks = summaries.collect();
            arguments::store(count, kept.blocks.len() as i64);
            arguments::store(blocks, kept.blocks.as_ptr());
            Ok(())
        })
    }
}
