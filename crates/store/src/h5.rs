//! The few HDF5 calls that segments need, behind a safe interface.

use std::{
    cell::Cell,
    env,
    ffi::{CStr, CString, OsStr, c_int, c_void},
    marker::PhantomData,
    os::unix::ffi::OsStrExt,
    path::Path,
    ptr,
    sync::Once,
};

use fluxline_model::{
    Class, Dtype, Error, Result, Value,
    buffer::{ALIGNMENT, LARGE},
    error,
    sync::{Mutex, MutexGuard},
};
use hdf5_metno_sys::{
    h5::*, h5a::*, h5d::*, h5e::*, h5f::*, h5g::*, h5i::*, h5p::*, h5pl::*, h5r::*, h5s::*, h5t::*,
};

/// Proof that this thread holds HDF5's one lock. Every handle borrows it.
pub struct Library {
    _lock: MutexGuard<'static, ()>,
}

static LOCK: Mutex<()> = Mutex::new(());

thread_local!(static FORKING: Cell<Option<MutexGuard<'static, ()>>> = const { Cell::new(None) });

/// Calls HDF5, and turns its negative results into errors.
macro_rules! call {
    ($call:expr) => {{
        // SAFETY: the lock is held, as a `Library` or `Handle` is in scope. Identifiers are live,
        // and each caller passes pointers to data of the size that the other arguments state.
        let result = unsafe { $call };
        if result < 0 { Err(last_error()) } else { Ok(result) }
    }};
}

/// The innermost message on HDF5's error stack, which is the one that names the cause.
fn last_error() -> Error {
    unsafe extern "C" fn keep(depth: u32, entry: *const H5E_error2_t, text: *mut c_void) -> herr_t {
        // SAFETY: HDF5 passes a valid entry, and `text` is the string from below.
        unsafe {
            if depth == 0 && !(*entry).desc.is_null() {
                *text.cast::<String>() = CStr::from_ptr((*entry).desc).to_string_lossy().into();
            }
        }
        0
    }
    let mut text = String::new();
    // SAFETY: the lock is held by the call that failed, and `text` outlives the walk.
    unsafe { H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, Some(keep), (&raw mut text).cast()) };
    error!(Storage, "HDF5: {text}")
}

/// Text ends at its first zero byte, as it does for HDF5.
fn c_text(bytes: impl AsRef<[u8]>) -> CString {
    let text = bytes.as_ref().split(|&byte| byte == 0).next().unwrap_or_default();
    CString::new(text).unwrap_or_default()
}

/// How a dataset's bytes are placed.
pub enum Storage {
    /// No bytes at all: a dimension without a coordinate.
    Never,
    Contiguous,
    /// One chunk for each index of the first axis, so that each can be aligned.
    ByFirstAxis,
    /// Compressed chunks of this shape, which [`Handle::store_chunk`] adds.
    Deflated {
        chunk: Vec<u64>,
        shuffle: bool,
        level: u8,
    },
}

pub struct Handle<'a> {
    id: hid_t,
    library: PhantomData<&'a Library>,
}

impl Drop for Handle<'_> {
    fn drop(&mut self) {
        let _ = call!(H5Idec_ref(self.id));
    }
}

fn handle<'a>(id: Result<hid_t>) -> Result<Handle<'a>> {
    Ok(Handle { id: id?, library: PhantomData })
}

fn space<'a>(shape: &[u64]) -> Result<Handle<'a>> {
    handle(call!(H5Screate_simple(shape.len() as c_int, shape.as_ptr(), ptr::null())))
}

fn copy_type<'a>(id: hid_t, size: usize) -> Result<Handle<'a>> {
    let copy = handle(call!(H5Tcopy(id)))?;
    call!(H5Tset_size(copy.id, size))?;
    Ok(copy)
}

fn text_type<'a>(size: usize) -> Result<Handle<'a>> {
    let text = copy_type(*H5T_C_S1, size)?;
    call!(H5Tset_cset(text.id, H5T_CSET_UTF8))?;
    Ok(text)
}

fn compound<'a>(size: usize, members: &[(&CStr, usize, hid_t)]) -> Result<Handle<'a>> {
    let compound = handle(call!(H5Tcreate(H5T_COMPOUND, size)))?;
    for (name, offset, member) in members {
        call!(H5Tinsert(compound.id, name.as_ptr(), *offset, *member))?;
    }
    Ok(compound)
}

fn float_type<'a>(size: usize, exponent: usize, mantissa: usize) -> Result<Handle<'a>> {
    let float = copy_type(*H5T_IEEE_F64LE, 16)?;
    let sign = exponent + mantissa;
    call!(H5Tset_precision(float.id, 128))?;
    call!(H5Tset_fields(float.id, sign, mantissa, exponent, 0, mantissa))?;
    call!(H5Tset_precision(float.id, sign + 1))?;
    call!(H5Tset_size(float.id, size))?;
    call!(H5Tset_ebias(float.id, (1 << (exponent - 1)) - 1))?;
    Ok(float)
}

/// Booleans and complex numbers follow h5py's conventions, as HDF5 1.10 has neither.
fn datatype<'a>(dtype: Dtype) -> Result<Handle<'a>> {
    let size = dtype.size as usize;
    let sized = |ids: [hid_t; 4]| copy_type(ids[size.ilog2() as usize], size);
    match dtype.class {
        Class::Int => sized([*H5T_STD_I8LE, *H5T_STD_I16LE, *H5T_STD_I32LE, *H5T_STD_I64LE]),
        Class::Uint => sized([*H5T_STD_U8LE, *H5T_STD_U16LE, *H5T_STD_U32LE, *H5T_STD_U64LE]),
        Class::Float => match size {
            2 => float_type(2, 5, 10),
            4 => copy_type(*H5T_IEEE_F32LE, 4),
            8 => copy_type(*H5T_IEEE_F64LE, 8),
            _ => float_type(16, 15, 112),
        },
        Class::Extended => {
            let float = float_type(16, 15, 64)?;
            call!(H5Tset_norm(float.id, H5T_NORM_NONE))?;
            Ok(float)
        }
        Class::Complex | Class::ExtendedComplex => {
            let class = if dtype.class == Class::Complex { Class::Float } else { Class::Extended };
            let part = datatype(Dtype { class, size: dtype.size / 2 })?;
            compound(size, &[(c"r", 0, part.id), (c"i", size / 2, part.id)])
        }
        Class::Bool => {
            let truth = handle(call!(H5Tenum_create(*H5T_STD_I8LE)))?;
            for (name, value) in [(c"FALSE", 0_i8), (c"TRUE", 1)] {
                call!(H5Tenum_insert(truth.id, name.as_ptr(), (&raw const value).cast()))?;
            }
            Ok(truth)
        }
        Class::Text | Class::Bytes => {
            let text = if dtype.class == Class::Text {
                text_type(size)?
            } else {
                copy_type(*H5T_C_S1, size)?
            };
            call!(H5Tset_strpad(text.id, H5T_STR_NULLPAD))?;
            Ok(text)
        }
    }
}

/// Makes this copy of HDF5 safe inside another program. It must have run, on one of that program's
/// own threads, before a thread starts that will use HDF5.
pub fn prepare() {
    // A fork waits until HDF5 is idle. Else the child would find it locked, and in mid-call.
    unsafe extern "C" fn before() {
        FORKING.set(Some(LOCK.lock()));
    }
    unsafe extern "C" fn after() {
        FORKING.take();
    }
    static PREPARED: Once = Once::new();
    PREPARED.call_once(|| {
        // SAFETY: the handlers only take and release a lock whose holders never fork.
        unsafe { libc::pthread_atfork(Some(before), Some(after), Some(after)) };
        // These are meant for the program's own HDF5. This one reads them once, as it starts.
        let given = |name| Some((name, env::var_os(name)?));
        let hidden: Vec<_> =
            ["HDF5_DRIVER", "HDF5_VOL_CONNECTOR"].into_iter().filter_map(given).collect();
        if !hidden.is_empty() {
            // SAFETY: a variable that exists is replaced in place, so no reader's list is moved.
            let set = |name, value: &OsStr| unsafe { env::set_var(name, value) };
            hidden.iter().for_each(|(name, _)| set(name, OsStr::new("")));
            let _ = Library::start();
            hidden.iter().for_each(|(name, value)| set(name, value));
        }
    });
}

impl Library {
    pub fn lock() -> Result<Self> {
        prepare();
        Self::start()
    }

    fn start() -> Result<Self> {
        let library = Self { _lock: LOCK.lock() };
        // Background threads may still be at work while the process exits.
        let _ = call!(H5dont_atexit());
        call!(H5open())?;
        call!(H5Eset_auto2(H5E_DEFAULT, None, ptr::null_mut()))?;
        // It would load any library there to try on a damaged file, and anyone can make that folder.
        let mut plugin_folders = 0;
        call!(H5PLsize(&mut plugin_folders))?;
        (0..plugin_folders).try_for_each(|_| call!(H5PLremove(0)).map(drop))?;
        Ok(library)
    }

    fn access(&self) -> Result<Handle<'_>> {
        let access = handle(call!(H5Pcreate(*H5P_CLS_FILE_ACCESS)))?;
        // Immutable files need no locks, and some cluster file systems have none.
        call!(H5Pset_file_locking(access.id, 0, 1))?;
        // The 1.8 format checksums its metadata, takes large attributes and opens everywhere.
        call!(H5Pset_libver_bounds(access.id, H5F_LIBVER_V18, H5F_LIBVER_V18))?;
        Ok(access)
    }

    /// Large datasets and chunks begin at multiples of [`ALIGNMENT`]. Room is set aside in blocks of
    /// so many bytes for `metadata` and for `small` datasets, so that each kind lies together.
    pub fn create(&self, path: &Path, metadata: u64, small: u64) -> Result<Handle<'_>> {
        let access = self.access()?;
        call!(H5Pset_alignment(access.id, LARGE as u64, ALIGNMENT as u64))?;
        call!(H5Pset_meta_block_size(access.id, metadata))?;
        call!(H5Pset_small_data_block_size(access.id, small))?;
        let path = c_text(path.as_os_str().as_bytes());
        handle(call!(H5Fcreate(path.as_ptr(), H5F_ACC_TRUNC, H5P_DEFAULT, access.id)))
    }

    pub fn open(&self, path: &Path, writable: bool) -> Result<Handle<'_>> {
        let (path, access) = (c_text(path.as_os_str().as_bytes()), self.access()?);
        let mode = if writable { H5F_ACC_RDWR } else { H5F_ACC_RDONLY };
        handle(call!(H5Fopen(path.as_ptr(), mode, access.id)))
    }
}

/// An object's address, as the attributes of dimension scales hold it.
pub type Reference = hobj_ref_t;

impl<'a> Handle<'a> {
    /// Closes a file, with the errors that dropping it would hide.
    pub fn close(self) -> Result<()> {
        call!(H5Fclose(std::mem::ManuallyDrop::new(self).id)).map(drop)
    }

    pub fn group(&self, name: &str) -> Result<Handle<'a>> {
        let name = c_text(name);
        handle(call!(H5Gcreate2(self.id, name.as_ptr(), H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT)))
    }

    /// Makes a dataset and reserves its place in the file, without writing to it.
    pub fn dataset(
        &self,
        name: &str,
        dtype: Dtype,
        shape: &[u64],
        storage: &Storage,
    ) -> Result<Handle<'a>> {
        let create = handle(call!(H5Pcreate(*H5P_CLS_DATASET_CREATE)))?;
        if let Storage::Deflated { chunk, shuffle, level } = storage {
            call!(H5Pset_chunk(create.id, chunk.len() as c_int, chunk.as_ptr()))?;
            if *shuffle {
                call!(H5Pset_shuffle(create.id))?;
            }
            // This only names the filter, as an optional one, so HDF5 itself needs no zlib.
            call!(H5Pset_deflate(create.id, u32::from(*level)))?;
        } else if !matches!(storage, Storage::Never) {
            call!(H5Pset_alloc_time(create.id, H5D_alloc_time_t::H5D_ALLOC_TIME_EARLY))?;
            call!(H5Pset_fill_time(create.id, H5D_fill_time_t::H5D_FILL_TIME_NEVER))?;
        }
        if matches!(storage, Storage::ByFirstAxis) {
            let chunk = [&[1], &shape[1..]].concat();
            call!(H5Pset_chunk(create.id, chunk.len() as c_int, chunk.as_ptr()))?;
        }
        let (name, dtype, space) = (c_text(name), datatype(dtype)?, space(shape)?);
        let default = H5P_DEFAULT;
        handle(call!(H5Dcreate2(
            self.id,
            name.as_ptr(),
            dtype.id,
            space.id,
            default,
            create.id,
            default
        )))
    }

    /// Makes a small dataset and writes it.
    pub fn dataset_of(&self, name: &str, value: &Value) -> Result<Handle<'a>> {
        assert_eq!(value.dtype.bytes(&value.shape)?, value.data.len() as u64);
        let dataset = self.dataset(name, value.dtype, &value.shape, &Storage::Contiguous)?;
        let (dtype, data) = (datatype(value.dtype)?, value.data.as_ptr().cast());
        call!(H5Dwrite(dataset.id, dtype.id, H5S_ALL, H5S_ALL, H5P_DEFAULT, data))?;
        Ok(dataset)
    }

    /// Where a contiguous dataset lies in the file: its offset and length.
    pub fn extent(&self) -> (u64, u64) {
        // SAFETY: the lock is held and the identifier is live.
        let (offset, length) = unsafe { (H5Dget_offset(self.id), H5Dget_storage_size(self.id)) };
        if offset == HADDR_UNDEF { (0, 0) } else { (offset, length) }
    }

    pub fn open_dataset(&self, path: &str) -> Result<Handle<'a>> {
        handle(call!(H5Dopen2(self.id, c_text(path).as_ptr(), H5P_DEFAULT)))
    }

    /// Adds a chunk that is compressed already. Indices left out of its `corner` are 0.
    pub fn store_chunk(&self, corner: &[u64], bytes: &[u8]) -> Result<()> {
        let mut full = [0; H5S_MAX_RANK as usize];
        full[..corner.len()].copy_from_slice(corner);
        let data = bytes.as_ptr().cast();
        call!(H5Dwrite_chunk(self.id, H5P_DEFAULT, 0, full.as_ptr(), bytes.len(), data)).map(drop)
    }

    /// Where each chunk begins in the file. The 1.8 format's tree lists them in C order, and asking
    /// for one by its corner would walk all of it.
    pub fn chunk_offsets(&self) -> Result<Vec<u64>> {
        extern "C" fn keep(_: *const u64, _: u32, at: u64, _: u64, list: *mut c_void) -> c_int {
            // SAFETY: `list` is the vector from below.
            unsafe { (*list.cast::<Vec<u64>>()).push(at) };
            0
        }
        let mut offsets: Vec<u64> = Vec::new();
        call!(H5Dchunk_iter(self.id, H5P_DEFAULT, Some(keep), (&raw mut offsets).cast()))?;
        Ok(offsets)
    }

    /// `data` must hold an element of `dtype` for each one of `shape`.
    fn raw_attribute<T>(
        &self,
        name: &str,
        dtype: &Handle,
        shape: &[u64],
        data: &[T],
    ) -> Result<()> {
        let (name, space, default) = (c_text(name), space(shape)?, H5P_DEFAULT);
        let attribute = handle(call!(H5Acreate2(
            self.id,
            name.as_ptr(),
            dtype.id,
            space.id,
            default,
            default
        )))?;
        call!(H5Awrite(attribute.id, dtype.id, data.as_ptr().cast())).map(drop)
    }

    pub fn attribute(&self, name: &str, value: &Value) -> Result<()> {
        assert_eq!(value.dtype.bytes(&value.shape)?, value.data.len() as u64);
        if value.dtype.class != Class::Text {
            return self.raw_attribute(name, &datatype(value.dtype)?, &value.shape, &value.data);
        }
        // h5py returns text of variable length as `str`, and any other as bytes.
        let texts: Vec<_> = value.data.chunks(value.dtype.size as usize).map(c_text).collect();
        let pointers: Vec<_> = texts.iter().map(|text| text.as_ptr()).collect();
        self.raw_attribute(name, &text_type(H5T_VARIABLE)?, &value.shape, &pointers)
    }

    pub fn reference(&self) -> Result<Reference> {
        let mut reference = 0;
        call!(H5Rcreate((&raw mut reference).cast(), self.id, c".".as_ptr(), H5R_OBJECT1, -1))?;
        Ok(reference)
    }

    /// Gives each axis its scale. With [`Self::make_scale`] this does what `H5DSattach_scale` does,
    /// in time that is linear in the number of datasets.
    pub fn attach_scales(&self, scales: &[Reference]) -> Result<()> {
        let one = |scale: &Reference| hvl_t { len: 1, p: ptr::from_ref(scale).cast_mut().cast() };
        let lists: Vec<_> = scales.iter().map(one).collect();
        let dtype = handle(call!(H5Tvlen_create(*H5T_STD_REF_OBJ)))?;
        self.raw_attribute("DIMENSION_LIST", &dtype, &[lists.len() as u64], &lists)
    }

    /// Marks a dataset as the scale of these axes of other datasets.
    pub fn make_scale(&self, name: &str, users: &[(Reference, u32)]) -> Result<()> {
        for (attribute, text) in [("CLASS", "DIMENSION_SCALE"), ("NAME", name)] {
            let text = c_text(text).into_bytes_with_nul();
            self.raw_attribute(attribute, &copy_type(*H5T_C_S1, text.len())?, &[], &text)?;
        }
        if users.is_empty() {
            return Ok(());
        }
        let rows: Vec<_> = users.iter().map(|&(user, axis)| [user, u64::from(axis)]).collect();
        let members = [(c"dataset", 0, *H5T_STD_REF_OBJ), (c"dimension", 8, *H5T_STD_I32LE)];
        self.raw_attribute("REFERENCE_LIST", &compound(16, &members)?, &[rows.len() as u64], &rows)
    }
}
