//! NumPy's arrays and types as the core's, and back.

use fluxline_model::{Attrs, Class, Dtype, Result, Value, fail, strided::View};
use numpy::{PyUntypedArray, npyffi::_PyArray_GET_ITEM_DATA, prelude::*};
use pyo3::{prelude::*, types::PyBytes};

/// Whether NumPy's `longdouble` is the x87 format here. Elsewhere it is IEEE.
const X87: bool = cfg!(any(target_arch = "x86_64", target_arch = "x86"));

/// An array, and whether its byte strings are UTF-8 text.
pub type Storable<'py> = (Bound<'py, PyUntypedArray>, bool);

pub fn data_pointer(array: &Bound<'_, PyUntypedArray>) -> *mut u8 {
    // SAFETY: the pointer is that of a live array.
    unsafe { (*_PyArray_GET_ITEM_DATA(array.as_array_ptr())).data.cast() }
}

pub fn view<'a>((array, is_text): &'a Storable<'_>) -> Result<(View<'a>, Dtype, Vec<u64>)> {
    let descr = array.dtype();
    let size = descr.itemsize();
    let class = match (descr.kind(), size) {
        (b'b', _) => Class::Bool,
        (b'i', _) => Class::Int,
        (b'u', _) => Class::Uint,
        (b'f', 16) if X87 => Class::Extended,
        (b'f', _) => Class::Float,
        (b'c', 32) if X87 => Class::ExtendedComplex,
        (b'c', _) => Class::Complex,
        (b'S', _) if *is_text => Class::Text,
        (b'S', _) => Class::Bytes,
        _ => fail!(Invalid, "arrays of {descr} cannot be stored"),
    };
    let dtype = Dtype { class, size: size.try_into().unwrap_or(u32::MAX) };
    dtype.validate()?;
    let shape: Vec<_> = array.shape().iter().map(|&length| length as u64).collect();
    dtype.bytes(&shape)?;
    let swap = if descr.byteorder() == b'>' { dtype.word() } else { 1 };
    // SAFETY: these are the array's own pointer, shape and strides, and it is borrowed for 'a.
    let view =
        unsafe { View::new(data_pointer(array), array.shape(), array.strides(), size, swap) };
    Ok((view, dtype, shape))
}

pub fn attrs(given: &[(String, Storable<'_>)]) -> Result<Attrs> {
    let convert = |(name, storable): &(String, Storable<'_>)| {
        let (view, dtype, shape) = view(storable)?;
        if view.bytes() > fluxline_model::variable::MAX_ATTRIBUTE_BYTES {
            fail!(Invalid, "attribute {name:?} is over 1 MiB; put it as a static variable");
        }
        let mut data = vec![0; view.bytes()];
        view.copy_to(0, &mut data);
        Ok((name.clone(), Value { dtype, shape, data: data.into() }))
    };
    given.iter().map(convert).collect()
}

/// NumPy's name for a type, and whether it is text.
pub fn type_code(dtype: Dtype) -> Result<(String, bool)> {
    let kind = match (dtype.class, dtype.word()) {
        (Class::Float | Class::Complex, 16) if X87 => '?',
        (Class::Extended | Class::ExtendedComplex, _) if !X87 => '?',
        (Class::Bool, _) => 'b',
        (Class::Int, _) => 'i',
        (Class::Uint, _) => 'u',
        (Class::Float | Class::Extended, _) => 'f',
        (Class::Complex | Class::ExtendedComplex, _) => 'c',
        (Class::Text | Class::Bytes, _) => 'S',
    };
    if kind == '?' {
        fail!(
            Invalid,
            "this {dtype} is another processor's long double; export the run and read it with h5py"
        );
    }
    Ok((format!("<{kind}{}", dtype.size), dtype.class == Class::Text))
}

/// Each attribute's name, type, shape and bytes.
pub type RawAttrs<'py> = Vec<(String, (String, bool), Vec<u64>, Bound<'py, PyBytes>)>;

pub fn raw_attrs<'py>(py: Python<'py>, attrs: &Attrs) -> PyResult<RawAttrs<'py>> {
    let convert = |(name, value): (&String, &Value)| {
        Ok((
            name.clone(),
            type_code(value.dtype)?,
            value.shape.clone(),
            PyBytes::new(py, &value.data),
        ))
    };
    attrs.iter().map(convert).collect::<Result<_>>().map_err(crate::calls::raise)
}
