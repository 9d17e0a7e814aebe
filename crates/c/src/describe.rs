//! Dimensions, units, coordinates and attributes, kept until their variable's next put.

use std::{
    collections::{BTreeSet, HashMap},
    ffi::{c_char, c_void},
};

use fluxline_flow::writer::Description;
use fluxline_model::{Dtype, Result, Value, Variable, fail, variable::MAX_ATTRIBUTE_BYTES};

use crate::{
    arguments,
    memory::{Memory, NO_STRIDES},
    put::Block,
    status::{Status, barrier},
    types::{Element, Type},
    writer::Writer,
};

#[derive(Default)]
pub struct Notes {
    /// The types of these variables mean nothing.
    all: HashMap<String, Variable>,
    /// Those that have changed since their last put.
    untold: BTreeSet<String>,
}

impl Notes {
    fn change(&mut self, name: &str, change: impl FnOnce(&mut Variable)) -> Result<()> {
        let known = self.all.get(name);
        let mut variable = known.cloned().unwrap_or_else(|| Variable::new(name, Dtype::FLOAT64));
        change(&mut variable);
        if known != Some(&variable) {
            variable.validate().map_err(|cause| cause.about(format_args!("{name:.60?}")))?;
            self.all.insert(name.to_owned(), variable);
            self.untold.insert(name.to_owned());
        }
        Ok(())
    }

    #[inline]
    pub fn untold(&self, name: &str) -> Description {
        let Some(variable) = self.untold.get(name).and_then(|name| self.all.get(name)) else {
            return Description::default();
        };
        Description {
            dims: Some(variable.dims.clone()),
            units: variable.units.clone(),
            coords: Some(variable.coords.clone()),
            attrs: Some(variable.attrs.clone()),
            is_static: None,
        }
    }

    #[inline]
    pub fn mark_told(&mut self, name: &str) {
        self.untold.remove(name);
    }
}

fn names(list: &str) -> Vec<String> {
    let names = list.split(',').map(|name| name.trim().to_owned());
    if list.trim().is_empty() { Vec::new() } else { names.collect() }
}

/// Describes a variable, from its next put on. `dims` names every axis, as in "z, y, x". `coords`
/// names the variables that give its positions, as in "R, Z". What is NULL stays as it was.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fluxline_describe(
    writer: *mut Writer,
    name: *const c_char,
    dims: *const c_char,
    units: *const c_char,
    coords: *const c_char,
) -> Status {
    // SAFETY: the caller's pointers are valid.
    barrier(|| unsafe {
        let name = arguments::text(name, "the name")?;
        let dims = arguments::optional_text(dims, "dims")?.map(names);
        let units = arguments::optional_text(units, "units")?.map(str::to_owned);
        let coords = arguments::optional_text(coords, "coords")?.map(names);
        Writer::lock(writer)?.notes.change(name, |variable| {
            variable.dims = dims.unwrap_or(std::mem::take(&mut variable.dims));
            variable.units = units.or(variable.units.take());
            variable.coords = coords.unwrap_or(std::mem::take(&mut variable.coords));
        })
    })
}

/// Sets an attribute of a variable, from its next put on. The value is given as to fluxline_put,
/// and `block` is NULL for a scalar. A launch's attributes are options: `attrs.code = "GTC"`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fluxline_set_attribute(
    writer: *mut Writer,
    name: *const c_char,
    attribute: *const c_char,
    r#type: Type,
    data: *const c_void,
    block: *const Block,
) -> Status {
    // SAFETY: the caller's pointers are valid.
    barrier(|| unsafe {
        let name = arguments::text(name, "the variable's name")?;
        let attribute = arguments::text(attribute, "the attribute's name")?;
        let (element, mut strides) = (Element::of(r#type)?, NO_STRIDES);
        let arrangement = Block::or_scalar(block.as_ref()).arrangement();
        let memory = Memory::new(data.cast_mut().cast(), element, arrangement, &mut strides)?;
        if memory.elements() * element.size() > MAX_ATTRIBUTE_BYTES {
            fail!(Invalid, "attribute {attribute:?} is over 1 MiB; put it as a static variable");
        }
        let (dtype, shape) = (element.stored(), memory.count.to_vec());
        let value = Value { dtype, shape, data: memory.stored_bytes().into() };
        Writer::lock(writer)?.notes.change(name, |variable| {
            variable.attrs.insert(attribute.to_owned(), value);
        })
    })
}
