//! Putting an array.

use std::ffi::{c_char, c_void};

use fluxline_flow::writer::{Array, Description};
use fluxline_model::{Class, Placement, Result, fail, strided::View};

use crate::{
    arguments,
    memory::{Arrangement, Memory, NO_STRIDES},
    status::{Status, barrier},
    types::{Element, Type},
    writer::Writer,
};

/// A block's flag: the value holds from this step on, later launches included.
pub const FLUXLINE_STATIC: u32 = 1;
/// The block follows those of lower ranks along the first axis. It needs no shape or start.
pub const FLUXLINE_APPEND: u32 = 2;
/// No copy is made. The array must stay as it is until fluxline_flush or fluxline_close returns.
pub const FLUXLINE_BORROW: u32 = 4;

/// An array in memory, and its place in the global array. Set what you need and leave the rest
/// zero. Each pointer is NULL, or has `ndim` numbers.
#[repr(C)]
pub struct Block {
    pub ndim: i32,
    /// The block's lengths, without ghost cells.
    pub count: *const i64,
    /// The global array's lengths. NULL if the block is all of it.
    pub shape: *const i64,
    /// Where the block begins in the global array. Given with `shape`.
    pub start: *const i64,
    /// How many cells at each end of each axis are in memory but left out.
    pub ghosts: *const i64,
    /// Bytes from one element to the next along each axis. NULL for C order.
    pub strides: *const i64,
    /// FLUXLINE_STATIC, FLUXLINE_APPEND and FLUXLINE_BORROW, joined by |.
    pub flags: u32,
}

impl Block {
    const SCALAR: Self = {
        let none = std::ptr::null();
        Self {
            ndim: 0,
            count: none,
            shape: none,
            start: none,
            ghosts: none,
            strides: none,
            flags: 0,
        }
    };

    pub(crate) fn or_scalar(block: Option<&Self>) -> &Self {
        block.unwrap_or(&Self::SCALAR)
    }

    pub(crate) fn arrangement(&self) -> Arrangement {
        let &Self { ndim, count, ghosts, strides, .. } = self;
        Arrangement { ndim, count, ghosts, strides }
    }

    /// # Safety
    /// The block's pointers must be valid.
    unsafe fn placement(&self, ndim: usize) -> Result<Placement> {
        if self.flags > FLUXLINE_STATIC | FLUXLINE_APPEND | FLUXLINE_BORROW {
            fail!(Invalid, "flags {:#x} are unknown; is the block initialised?", self.flags);
        }
        // SAFETY: each is NULL or has a number for each axis.
        let (shape, start) = unsafe {
            let shape = arguments::lengths(self.shape, ndim, "shape")?;
            (shape, arguments::lengths(self.start, ndim, "start")?)
        };
        Ok(match (shape, start, self.flags & FLUXLINE_APPEND != 0) {
            (None, None, false) => Placement::Whole,
            (None, None, true) => Placement::Append,
            (Some(shape), Some(start), false) => {
                Placement::Within { shape: shape.to_vec(), start: start.to_vec() }
            }
            (.., true) => fail!(Invalid, "a block that is appended takes no shape or start"),
            _ => fail!(Invalid, "give both shape and start, or neither"),
        })
    }
}

/// Copies an array into the current step; it is free to change on return. `data` is its first
/// element, ghost or not. `block` is NULL for a scalar.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fluxline_put(
    writer: *mut Writer,
    name: *const c_char,
    r#type: Type,
    data: *const c_void,
    block: *const Block,
) -> Status {
    barrier(|| {
        let mut strides = NO_STRIDES;
        // SAFETY: the caller's pointers are valid.
        let (name, block) =
            unsafe { (arguments::text(name, "the name")?, Block::or_scalar(block.as_ref())) };
        let about = |cause: fluxline_model::Error| cause.about(format_args!("cannot put {name:?}"));
        let element = Element::of(r#type).map_err(about)?;
        // SAFETY: the caller's block and array are valid.
        let (memory, placement) = unsafe {
            let memory =
                Memory::new(data.cast_mut().cast(), element, block.arrangement(), &mut strides);
            let memory = memory.map_err(about)?;
            let placement = block.placement(memory.count.len()).map_err(about)?;
            (memory, placement)
        };
        let rewritten =
            matches!(element.dtype.class, Class::Bool | Class::Text).then(|| memory.stored_bytes());
        let view = match &rewritten {
            Some(bytes) => View::of_bytes(bytes),
            // SAFETY: the array is valid during the call and, if borrowed, until the next flush.
            None => unsafe { memory.view() },
        };
        let array =
            Array { view, dtype: element.stored(), count: memory.count.to_vec(), placement };

        // SAFETY: the caller's handle is valid.
        let state = &mut *unsafe { Writer::lock(writer) }?;
        let is_static = (block.flags & FLUXLINE_STATIC != 0).then_some(true);
        let description = Description { is_static, ..state.notes.untold(name) };
        if block.flags & FLUXLINE_BORROW != 0 && rewritten.is_none() {
            // SAFETY: by this flag, the caller promises to leave the array alone.
            unsafe { state.core.lend(name, array, description) }?;
        } else {
            state.core.put(name, array, description)?;
        }
        state.notes.mark_told(name);
        Ok(())
    })
}
