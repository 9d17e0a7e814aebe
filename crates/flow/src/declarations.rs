//! What a writer knows of its variables, and the checks on each put.

use std::{
    collections::HashMap,
    mem::{Discriminant, discriminant},
};

use bytes::Bytes;
use fluxline_model::{
    Attrs, Dtype, Placement, Result, Variable, fail, launch::EncodedPut, record,
    reduction::Reduction, strided::View,
};

use crate::options::Reductions;

/// What a `put` says of its variable. What it leaves out stays as the last one said.
#[derive(Clone, Default)]
pub struct Description {
    pub dims: Option<Vec<String>>,
    pub units: Option<String>,
    pub coords: Option<Vec<String>>,
    pub is_static: Option<bool>,
    pub attrs: Option<Attrs>,
}

impl Description {
    fn fits(&self, variable: &Variable) -> bool {
        fn same<T: PartialEq>(given: &Option<T>, known: &T) -> bool {
            given.as_ref().is_none_or(|given| given == known)
        }
        same(&self.dims, &variable.dims)
            && same(&self.coords, &variable.coords)
            && same(&self.is_static, &variable.is_static)
            && same(&self.attrs, &variable.attrs)
            && (self.units.is_none() || self.units == variable.units)
    }

    fn apply(self, known: Variable) -> Variable {
        Variable {
            dims: self.dims.unwrap_or(known.dims),
            units: self.units.or(known.units),
            coords: self.coords.unwrap_or(known.coords),
            is_static: self.is_static.unwrap_or(known.is_static),
            attrs: self.attrs.unwrap_or(known.attrs),
            ..known
        }
    }
}

/// The values of one `put`.
#[derive(Clone)]
pub struct Array<'a> {
    pub view: View<'a>,
    pub dtype: Dtype,
    pub count: Vec<u64>,
    pub placement: Placement,
}

pub struct Declared {
    /// As it is put.
    pub variable: Variable,
    axes: usize,
    pub reduction: Option<Reduction>,
    /// As it is stored.
    encoded: Bytes,
    /// The last block's count and placement as stored, and its entry in a manifest.
    last_block: Option<(Vec<u64>, Placement, EncodedPut)>,
    /// The serial of the last step that has it, and how it was placed there.
    pub last_put: Option<(u64, Discriminant<Placement>)>,
}

impl Declared {
    /// The manifest's entry for a block of it.
    pub fn entry(&mut self, count: Vec<u64>, placement: Placement) -> Result<&EncodedPut> {
        self.last_block.take_if(|last| !last.0.iter().eq(&count) || last.1 != placement);
        Ok(match &mut self.last_block {
            Some(last) => &last.2,
            none => {
                let entry =
                    EncodedPut::new(self.encoded.clone(), count.clone(), placement.clone())?;
                &none.insert((count, placement, entry)).2
            }
        })
    }
}

pub struct Declarations {
    variables: Vec<Declared>,
    by_name: HashMap<String, usize>,
    /// The variable that was put last. Most steps put the same ones in the same order.
    last: usize,
    reductions: Reductions,
}

impl Declarations {
    pub fn new(reductions: Reductions) -> Self {
        Self { variables: Vec::new(), by_name: HashMap::new(), last: 0, reductions }
    }

    /// The names that a reduction was asked for, and that were never put.
    pub fn unused_reductions(&self) -> impl Iterator<Item = &String> {
        self.reductions.keys().filter(|name| *name != "*" && !self.by_name.contains_key(*name))
    }

    fn find(&self, name: &str) -> Option<usize> {
        let next = if self.last + 1 < self.variables.len() { self.last + 1 } else { 0 };
        match self.variables.get(next) {
            Some(guess) if guess.variable.name == name => Some(next),
            _ => self.by_name.get(name).copied(),
        }
    }

    /// Checks a put in the step with this `serial`, and returns its variable.
    pub fn declare(
        &mut self,
        name: &str,
        array: &Array,
        description: Description,
        serial: u64,
    ) -> Result<&mut Declared> {
        array.placement.validate(&array.count)?;
        let shape = match &array.placement {
            Placement::Within { shape, .. } => shape,
            _ => &array.count,
        };
        let position = self.find(name);
        let known = position.map(|position| &self.variables[position]);
        let last_put = known.and_then(|known| known.last_put);
        if let Some((_, placed)) = last_put.filter(|last| last.0 == serial)
            && (array.placement == Placement::Whole || placed != discriminant(&array.placement))
        {
            fail!(Invalid, "this step has it already; call end_step() before putting it again");
        }
        self.last = position.unwrap_or(self.variables.len());
        let known = match known {
            Some(known)
                if (known.variable.dtype, known.axes) == (array.dtype, shape.len())
                    && description.fits(&known.variable) =>
            {
                known.variable.validate_shape(shape)?;
                return Ok(&mut self.variables[self.last]);
            }
            Some(known)
                if description.is_static.is_some_and(|given| given != known.variable.is_static) =>
            {
                fail!(
                    Invalid,
                    "a variable is either static or not, for the whole launch; use another name"
                );
            }
            Some(known) => Variable { dtype: array.dtype, ..known.variable.clone() },
            None => Variable::new(name, array.dtype),
        };
        let (variable, axes) = (description.apply(known), shape.len());
        variable.validate_shape(shape)?;
        let reduction = self.reductions.get(name).or(self.reductions.get("*")).cloned();
        let stored = reduction.as_ref().map(|how| how.describe(&variable, axes)).transpose()?;
        let stored = stored.as_ref().unwrap_or(&variable);
        stored.validate()?;
        let encoded = record::encode(stored)?.into();
        let declared = Declared { variable, axes, reduction, encoded, last_block: None, last_put };
        match position {
            Some(position) => self.variables[position] = declared,
            None => {
                self.by_name.insert(name.to_owned(), self.last);
                self.variables.push(declared);
            }
        }
        Ok(&mut self.variables[self.last])
    }
}
