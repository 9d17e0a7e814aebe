//! The entry point for IDL's CALL_EXTERNAL, which the routines in `idl/` use.
//!
//! It passes every argument by reference. Text travels as bytes, so nothing here depends on how
//! IDL or GDL lays out a string.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    ffi::{CStr, c_char, c_int, c_void},
    mem::MaybeUninit,
    ptr::{null, null_mut},
    sync::atomic::{AtomicI64, Ordering},
};

use fluxline_model::sync::Mutex;

use crate::{
    inquire::{
        Info, fluxline_attributes, fluxline_inquire, fluxline_inquire_attribute, fluxline_variables,
    },
    read::{
        Slice, fluxline_find_times, fluxline_read, fluxline_read_attribute, fluxline_read_times,
    },
    reader::{Reader, fluxline_open, fluxline_reader_close, fluxline_select_step},
    status::{FLUXLINE_INVALID, FLUXLINE_OK, Status, fluxline_message, report},
};

/// The open readers' addresses. IDL holds only their numbers, which are harmless once stale.
static READERS: Mutex<BTreeMap<i64, usize>> = Mutex::new(BTreeMap::new());
static NEXT_NUMBER: AtomicI64 = AtomicI64::new(1);

thread_local! {
    /// The last call's texts, or its error, each ended by a zero byte.
    static REPLY: RefCell<Vec<u8>> = RefCell::default();
}

type Argument = *mut c_void;

/// The arguments are an operation's name, a place for the size of its reply, and a reader's
/// number, followed by the operation's own. The operation "reply" then fetches the texts.
///
/// cbindgen:ignore
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fluxline_idl(count: c_int, arguments: *const Argument) -> Status {
    // SAFETY: IDL passes `count` pointers, to values of the types that `idl/` gives them.
    unsafe {
        let &[operation, size, number, ref rest @ ..] =
            std::slice::from_raw_parts(arguments, count.max(0) as usize)
        else {
            return FLUXLINE_INVALID;
        };
        let (operation, size) = (CStr::from_ptr(operation.cast()).to_bytes(), size.cast::<i64>());
        let mut reply = REPLY.take();
        if let (b"reply", &[bytes]) = (operation, rest) {
            bytes.cast::<u8>().copy_from(reply.as_ptr(), reply.len().min(*size as usize));
            return FLUXLINE_OK;
        }
        reply.clear();
        let status = perform(operation, number.cast(), rest, &mut reply);
        if status != FLUXLINE_OK {
            reply.clear();
            add(&mut reply, fluxline_message());
        }
        *size = reply.len() as i64;
        REPLY.set(reply);
        status
    }
}

/// # Safety
/// The pointers must be valid for the operation.
unsafe fn perform(
    operation: &[u8],
    number: *mut i64,
    arguments: &[Argument],
    reply: &mut Vec<u8>,
) -> Status {
    // SAFETY: as the caller promises. A reader in the table is open, and the lock keeps it so.
    unsafe {
        let mut readers = READERS.lock();
        if let (b"open", &[target, options]) = (operation, arguments) {
            let mut reader = null_mut();
            let status = fluxline_open(target.cast(), options.cast(), &mut reader);
            if status == FLUXLINE_OK {
                *number = NEXT_NUMBER.fetch_add(1, Ordering::Relaxed);
                readers.insert(*number, reader as usize);
            }
            return status;
        }
        let Some(reader) = readers.get(&*number).map(|&address| address as *mut Reader) else {
            return report(FLUXLINE_INVALID, "that reader is not open; call fluxline_open again");
        };
        let integer = |argument: Argument| *argument.cast::<i64>();
        let optional = |name: Argument| {
            if *name.cast::<u8>() == 0 { null() } else { name.cast_const().cast() }
        };
        let (mut list, mut info) = (null(), MaybeUninit::uninit());
        let status = match (operation, arguments) {
            (b"close", []) => {
                readers.remove(&*number);
                fluxline_reader_close(reader)
            }
            (b"select_step", &[step]) => fluxline_select_step(reader, integer(step)),
            (b"variables", []) => fluxline_variables(reader, null_mut(), &mut list),
            (b"attributes", &[name]) => {
                fluxline_attributes(reader, optional(name), null_mut(), &mut list)
            }
            (b"inquire", &[name, attribute, numbers]) => {
                let status = if optional(attribute).is_null() {
                    fluxline_inquire(reader, name.cast(), info.as_mut_ptr())
                } else {
                    let (name, info) = (optional(name), info.as_mut_ptr());
                    fluxline_inquire_attribute(reader, name, attribute.cast(), info)
                };
                if status == FLUXLINE_OK {
                    describe(info.assume_init_ref(), numbers.cast(), reply);
                }
                status
            }
            (b"find_times", &[name, range, places]) => {
                let ([from, to], places) = (*range.cast::<[f64; 2]>(), places.cast::<i64>());
                fluxline_find_times(reader, name.cast(), from, to, places, places.add(1))
            }
            (b"read_times", &[name, start, count, times]) => {
                let (start, count) = (integer(start), integer(count));
                fluxline_read_times(reader, name.cast(), start, count, times.cast())
            }
            (b"read", &[name, kind, ndim, start, count, every, data]) => {
                let slice = Slice {
                    ndim: integer(ndim) as i32,
                    count: count.cast(),
                    start: start.cast(),
                    every: every.cast(),
                    ghosts: null(),
                    strides: null(),
                    fill: null(),
                };
                fluxline_read(reader, name.cast(), integer(kind) as i32, &slice, data)
            }
            (b"read_attribute", &[name, attribute, kind, count, data]) => {
                let (name, kind, count) = (optional(name), integer(kind) as i32, integer(count));
                fluxline_read_attribute(reader, name, attribute.cast(), kind, count, data)
            }
            _ => report(FLUXLINE_INVALID, "the IDL routines and the library are of two releases"),
        };
        while !list.is_null() && !(*list).is_null() {
            add(reply, *list);
            list = list.add(1);
        }
        status
    }
}

/// Gives the type, the number of axes, the time axis and the shape as numbers, and as texts the
/// units, the time's units, the coordinates and the axes' names.
///
/// # Safety
/// `numbers` must have room for 3 more than the most axes, and the info's reader must be open.
unsafe fn describe(info: &Info, numbers: *mut i64, reply: &mut Vec<u8>) {
    let (head, rank) =
        ([info.r#type, info.ndim, info.time_axis].map(i64::from), info.ndim as usize);
    // SAFETY: as the caller promises.
    unsafe {
        numbers.copy_from(head.as_ptr(), head.len());
        numbers.add(head.len()).copy_from(info.shape.as_ptr(), rank);
        for &text in [info.units, info.time_units, info.coords].iter().chain(&info.dims[..rank]) {
            add(reply, text);
        }
    }
}

/// # Safety
/// The text must end with a zero byte.
unsafe fn add(reply: &mut Vec<u8>, text: *const c_char) {
    // SAFETY: as the caller promises.
    reply.extend(unsafe { CStr::from_ptr(text) }.to_bytes_with_nul());
}
