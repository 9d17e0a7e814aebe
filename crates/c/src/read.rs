//! Reading values, attributes and times into the caller's memory.

use std::ffi::{c_char, c_void};

use fluxline_model::{
    Dtype, Result, error, fail,
    selection::{Axis, elements, slabs},
};

use crate::{
    arguments,
    contents::Stored,
    convert,
    inquire::error_about,
    memory::{Arrangement, Memory, NO_STRIDES},
    reader::Reader,
    status::Status,
    types::{Element, Type},
};

/// The most that is held on its way to being converted or spread out. A small slab stays in the
/// processor's cache, but each one from a hub takes a round trip.
const LOCAL_SLAB_BYTES: u64 = 2 << 20;
const REMOTE_SLAB_BYTES: u64 = 32 << 20;

/// The part of a variable to read, and the array that takes it. Set what you need and leave the
/// rest zero. Each pointer to int64_t is NULL, or has `ndim` numbers.
#[repr(C)]
pub struct Slice {
    pub ndim: i32,
    /// How many elements to read along each axis.
    pub count: *const i64,
    /// The first one. NULL for the whole variable, whose shape `count` must then be.
    pub start: *const i64,
    /// Reads every nth element. It needs `start`.
    pub every: *const i64,
    /// How many cells at each end of each axis are in memory but left alone.
    pub ghosts: *const i64,
    /// Bytes from one element to the next in memory along each axis. NULL for C order.
    pub strides: *const i64,
    /// One element of the type being read, for holes. With NULL, a hole is an error.
    pub fill: *const c_void,
}

impl Slice {
    const SCALAR: Self = {
        let (none, fill) = (std::ptr::null(), std::ptr::null());
        Self { ndim: 0, count: none, start: none, every: none, ghosts: none, strides: none, fill }
    };

    /// # Safety
    /// The slice's pointers must be valid.
    unsafe fn axes(&self, count: &[u64], shape: &[u64]) -> Result<Vec<Axis>> {
        // SAFETY: each is NULL or has a number for each axis.
        let (start, every) = unsafe {
            let start = arguments::lengths(self.start, count.len(), "start")?;
            (start, arguments::lengths(self.every, count.len(), "every")?)
        };
        let Some(start) = start else {
            if every.is_some() {
                fail!(Invalid, "every needs a start");
            }
            // A scalar and an array of one element stand for one another.
            let is_one = |lengths: &[u64]| lengths.iter().all(|&length| length == 1);
            if count != shape && !(is_one(count) && is_one(shape)) {
                let hint = if count.len() + 1 == shape.len() { ", or select a step" } else { "" };
                fail!(
                    Invalid,
                    "its shape is {shape:?}, not {count:?}; give a start for a part{hint}"
                );
            }
            return Ok(fluxline_model::selection::whole(shape));
        };
        let step = |axis: usize| every.map_or(1, |every| every[axis]);
        let axes: Vec<_> = (0..count.len())
            .map(|axis| Axis::Range { start: start[axis], count: count[axis], step: step(axis) })
            .collect();
        if axes.len() != shape.len() || !axes.iter().zip(shape).all(|(a, &length)| a.fits(length)) {
            let every = every.map_or(String::new(), |every| format!(", every {every:?},"));
            fail!(
                Invalid,
                "count {count:?} from start {start:?}{every} does not fit shape {shape:?}"
            );
        }
        Ok(axes)
    }
}

impl Reader {
    /// # Safety
    /// The name must be NULL or valid.
    pub(crate) unsafe fn with_array(
        &self,
        name: *const c_char,
        work: impl Fn(&dyn Stored) -> Result<()>,
    ) -> Result<()> {
        // SAFETY: as the caller promises.
        let name = unsafe { arguments::text(name, "the name") }?;
        self.opened()
            .contents()
            .with_array(name, &work)
            .map_err(|cause| error_about(cause, Some(name)))
    }
}

/// Reads one slab as the caller's type. The stored type may have no value for the fill, so holes
/// are found by reading with two fills of its own.
fn read_converted(
    array: &dyn Stored,
    axes: Vec<Axis>,
    (wanted, fill): (Element, Option<&[u8]>),
    stored: &mut Vec<u8>,
    out: &mut [u8],
) -> Result<()> {
    let dtype = array.about().dtype;
    let size = dtype.size as usize;
    let read = |own_fill: u8, stored: &mut Vec<u8>| {
        stored.resize(elements(&axes) as usize * size, 0);
        array.read(axes.clone(), fill.map(|_| vec![own_fill; size]).as_deref(), stored)
    };
    read(0, stored)?;
    convert::from_stored(dtype, stored, wanted, out)?;
    let is_zero = |element: &[u8]| element.iter().all(|&byte| byte == 0);
    if let Some(fill) = fill.filter(|_| stored.chunks_exact(size).any(is_zero)) {
        let mut again = Vec::new();
        read(1, &mut again)?;
        let both = stored.chunks_exact(size).zip(again.chunks_exact(size));
        for (_, hole) in both.zip(out.chunks_exact_mut(fill.len())).filter(|((a, b), _)| a != b) {
            hole.copy_from_slice(fill);
        }
    }
    Ok(())
}

/// # Safety
/// The memory must be writable.
unsafe fn read_into(
    array: &dyn Stored,
    axes: Vec<Axis>,
    fill: Option<&[u8]>,
    memory: &mut Memory,
) -> Result<()> {
    let (stored, wanted) = (array.about().dtype, memory.element);
    convert::check(stored, wanted)?;
    // SAFETY: as the caller promises.
    if let Some(packed) = unsafe { memory.packed() }.filter(|_| wanted.is(stored)) {
        return array.read(axes, fill, packed);
    }
    let most = if array.is_local() { LOCAL_SLAB_BYTES } else { REMOTE_SLAB_BYTES };
    let (mut unconverted, mut slab, mut offset) = (Vec::new(), Vec::new(), 0);
    for axes in slabs(axes, (most / u64::from(stored.size.max(wanted.dtype.size))).max(1)) {
        let length = elements(&axes) as usize * wanted.size();
        let read = |out: &mut [u8]| match wanted.is(stored) {
            true => array.read(axes, fill, out),
            false => read_converted(array, axes, (wanted, fill), &mut unconverted, out),
        };
        // SAFETY: as the caller promises.
        unsafe {
            if let Some(packed) = memory.packed() {
                read(&mut packed[offset..][..length])?;
            } else {
                slab.resize(length, 0);
                read(&mut slab)?;
                memory.scatter(offset, &slab);
            }
        }
        offset += length;
    }
    Ok(())
}

/// Reads a slice of a variable into `data`, converting it to `type`. `slice` is NULL for a scalar.
/// Floats are rounded; any other value that the type cannot hold is an error. After an error,
/// `data` may hold anything.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fluxline_read(
    reader: *mut Reader,
    name: *const c_char,
    r#type: Type,
    slice: *const Slice,
    data: *mut c_void,
) -> Status {
    // SAFETY: the caller's pointers are valid.
    unsafe {
        let slice = slice.as_ref().unwrap_or(&Slice::SCALAR);
        let read = |array: &dyn Stored| {
            let (element, mut room) = (Element::of(r#type)?, NO_STRIDES);
            let &Slice { ndim, count, ghosts, strides, fill, .. } = slice;
            let arrangement = Arrangement { ndim, count, ghosts, strides };
            let mut memory = Memory::new(data.cast(), element, arrangement, &mut room)?;
            let axes = slice.axes(memory.count, &array.about().shape)?;
            // It may be an element of the array itself.
            let fill = (!fill.is_null())
                .then(|| std::slice::from_raw_parts(fill.cast::<u8>(), element.size()).to_vec());
            read_into(array, axes, fill.as_deref(), &mut memory)
        };
        Reader::call(reader, |reader| reader.with_array(name, read))
    }
}

/// Reads all of an attribute into `data`, which has exactly `count` elements of `type`. `name` is
/// as for fluxline_attributes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fluxline_read_attribute(
    reader: *mut Reader,
    name: *const c_char,
    attribute: *const c_char,
    r#type: Type,
    count: i64,
    data: *mut c_void,
) -> Status {
    // SAFETY: the caller's pointers are valid.
    unsafe {
        Reader::call(reader, |reader| {
            let value = reader.attribute(name, attribute)?;
            let attribute = arguments::text(attribute, "the attribute's name")?;
            let has = value.shape.iter().product::<u64>();
            let copied = if count == has as i64 {
                copy_out((value.dtype, &value.data), Element::of(r#type)?, count, data)
            } else {
                Err(error!(Invalid, "it has {has} elements, not {count}"))
            };
            copied.map_err(|cause| cause.about(format_args!("cannot read attribute {attribute:?}")))
        })
    }
}

/// # Safety
/// `data` must be NULL or have room for `count` elements, which is as many as there are.
unsafe fn copy_out(
    (dtype, stored): (Dtype, &[u8]),
    wanted: Element,
    count: i64,
    data: *mut c_void,
) -> Result<()> {
    let (none, mut room) = (std::ptr::null(), NO_STRIDES);
    let arrangement = Arrangement { ndim: 1, count: &count, ghosts: none, strides: none };
    // SAFETY: as the caller promises.
    let mut memory = unsafe { Memory::new(data.cast(), wanted, arrangement, &mut room) }?;
    // SAFETY: as above.
    convert::from_stored(dtype, stored, wanted, unsafe { memory.packed() }.unwrap_or_default())
}

fn time_length(array: &dyn Stored) -> Result<u64> {
    (array.time_base()?.map(|base| array.about().shape[base.axis]))
        .ok_or_else(|| error!(NotFound, "it has no time axis; read it by position"))
}

/// Reads `count` of a variable's times, from place `start` of its time axis on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fluxline_read_times(
    reader: *mut Reader,
    name: *const c_char,
    start: i64,
    count: i64,
    times: *mut f64,
) -> Status {
    let read = |array: &dyn Stored| {
        let length = time_length(array)?;
        let places = Axis::Range { start: start as u64, count: count as u64, step: 1 };
        if start < 0 || count < 0 || !places.fits(length) {
            fail!(Invalid, "count {count} from start {start} does not fit its {length} times");
        } else if count > 0 && times.is_null() {
            fail!(Invalid, "the place for the times is NULL");
        } else if count > 0 {
            let found = array.times(places)?;
            // SAFETY: the caller has room for `count`.
            unsafe { times.copy_from(found.as_ptr(), found.len().min(count as usize)) };
        }
        Ok(())
    };
    // SAFETY: the caller's pointers are valid.
    unsafe { Reader::call(reader, |reader| reader.with_array(name, read)) }
}

/// Finds the places of a variable's time axis whose times are `from` to `to`, both included.
/// Either may be infinite, and `*count` may be 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fluxline_find_times(
    reader: *mut Reader,
    name: *const c_char,
    from: f64,
    to: f64,
    start: *mut i64,
    count: *mut i64,
) -> Status {
    let find = |array: &dyn Stored| {
        time_length(array)?;
        if from.partial_cmp(&to).is_none_or(std::cmp::Ordering::is_gt) {
            fail!(Invalid, "times {from} to {to} are not a range; give the earlier one first");
        }
        let places = array.find_times(from, to)?;
        // SAFETY: the caller's pointers are valid.
        unsafe {
            arguments::store(start, places.start as i64);
            arguments::store(count, places.end.saturating_sub(places.start) as i64);
        }
        Ok(())
    };
    // SAFETY: the caller's pointers are valid.
    unsafe { Reader::call(reader, |reader| reader.with_array(name, find)) }
}
