//! Converting between stored elements and the caller's. A value is kept, or it is an error.

use fluxline_model::{Class, Dtype, Result, error, fail, strided::View};

use crate::{numbers, types::Element};

/// A copy of the caller's elements as they are stored.
pub fn to_stored(element: Element, view: &View) -> Vec<u8> {
    match (element.dtype.class, element.size()) {
        (Class::Bool, 1) => return truths::<1>(view),
        (Class::Bool, 2) => return truths::<2>(view),
        (Class::Bool, 4) => return truths::<4>(view),
        (Class::Bool, _) => return truths::<8>(view),
        _ => {}
    }
    let mut bytes = vec![0; view.bytes()];
    view.copy_to(0, &mut bytes);
    if element.dtype.class == Class::Text {
        for text in bytes.chunks_exact_mut(element.size()) {
            // What follows the zero byte in a C buffer may be anything.
            let mut length = text.iter().position(|&byte| byte == 0).unwrap_or(text.len());
            while element.blanks && text[..length].ends_with(b" ") {
                length -= 1;
            }
            text[length..].fill(0);
        }
    }
    bytes
}

fn truths<const SIZE: usize>(view: &View) -> Vec<u8> {
    const BATCH: usize = 1024;
    let (mut truths, mut batch) = (vec![0; view.bytes() / SIZE], [[0; SIZE]; BATCH]);
    for (index, truths) in truths.chunks_mut(BATCH).enumerate() {
        let logicals = &mut batch[..truths.len()];
        view.copy_to(index * BATCH * SIZE, logicals.as_flattened_mut());
        // Compilers write .true. as 1 or as -1.
        truths.iter_mut().zip(logicals).for_each(|(truth, logical)| *truth = logical[0] & 1);
    }
    truths
}

/// Refuses a conversion that no value would survive.
pub fn check(stored: Dtype, wanted: Element) -> Result<()> {
    let is_text = |dtype: Dtype| matches!(dtype.class, Class::Text | Class::Bytes);
    let is_wide = |dtype: Dtype| dtype.word() > 8;
    let wanted_type = wanted.dtype;
    let possible = stored == wanted_type
        || if is_text(stored) || is_text(wanted_type) {
            is_text(stored) && is_text(wanted_type)
        } else {
            !is_wide(stored)
                && !is_wide(wanted_type)
                && (stored.class != Class::Complex || wanted_type.class == Class::Complex)
        };
    if !possible {
        let x87 = |dtype: Dtype| match dtype.class {
            Class::Extended | Class::ExtendedComplex => " (x87)",
            _ => "",
        };
        fail!(
            Invalid,
            "it is {stored}{}, which does not convert to {}{}; read it as its own type",
            x87(stored),
            wanted.stored(),
            x87(wanted_type)
        );
    }
    Ok(())
}

/// Converts as many elements as `from` holds.
pub fn from_stored(stored: Dtype, from: &[u8], wanted: Element, to: &mut [u8]) -> Result<()> {
    check(stored, wanted)?;
    let (from_size, to_size) = (stored.size as usize, wanted.size());
    if wanted.is(stored) {
        to.copy_from_slice(from);
    } else if matches!(stored.class, Class::Text | Class::Bytes) {
        for (from, to) in from.chunks_exact(from_size).zip(to.chunks_exact_mut(to_size)) {
            copy_text(from, wanted, to)?;
        }
    } else {
        numbers::convert(stored, from, wanted.dtype, to).map_err(|unfit| {
            let wanted = wanted.stored();
            error!(Invalid, "it holds {unfit}, which {wanted} cannot; read it as {stored}")
        })?;
    }
    Ok(())
}

fn copy_text(from: &[u8], wanted: Element, to: &mut [u8]) -> Result<()> {
    let length = from.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
    let needed = length + usize::from(wanted.dtype.class == Class::Text && !wanted.blanks);
    if needed > to.len() {
        fail!(Invalid, "it holds text that needs {needed} bytes, and there are {}", to.len());
    }
    to[..length].copy_from_slice(&from[..length]);
    to[length..].fill(if wanted.blanks { b' ' } else { 0 });
    Ok(())
}
