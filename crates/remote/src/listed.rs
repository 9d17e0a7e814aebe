//! Guessing from a launch's listing which slice a loop will read next.

use std::collections::BTreeMap;

use fluxline_model::{
    Dtype,
    listing::{Contents, Layout},
    selection::{Axis, Slice, whole},
};

use crate::order::Order;

/// How many steps without a variable a walk passes over.
const MOST_SKIPPED: usize = 1000;

/// As much of a launch's listing as tells which steps have a variable.
#[derive(Default)]
pub struct Listed {
    variables: Vec<(String, Dtype)>,
    layouts: Vec<Layout>,
    steps: BTreeMap<u64, u32>,
    /// Of the variables in the layout that was last walked through.
    order: Option<(u32, Order)>,
}

impl Listed {
    pub fn extend(&mut self, contents: &Contents) {
        self.variables.extend(contents.variables.iter().map(|v| (v.name.clone(), v.dtype)));
        self.layouts.extend_from_slice(&contents.layouts);
        self.steps.extend(contents.steps.iter().map(|(stamp, at)| (stamp.number, *at)));
    }

    /// How many of the variable's steps on from `before` is `last`, and the slice as far on again.
    pub fn stride(&self, before: &Slice, last: &Slice) -> Option<(usize, Option<Slice>)> {
        let (&[from], &[to]) = (&before.steps[..], &last.steps[..]) else { return None };
        if carried(before, (to, &last.shape)) != *last {
            return None;
        }
        let stride = self.having(self.steps.range(from.min(to)..from.max(to)), last).count();
        let next = match from < to {
            true => self.having(self.steps.range(to..), last).nth(stride),
            false => self.having(self.steps.range(..=to).rev(), last).nth(stride),
        };
        (stride > 0).then(|| (stride, next.map(|next| carried(last, next))))
    }

    /// The same read of the next variable, if these two go through a step's variables.
    pub fn next_variable(&mut self, before: &Slice, last: &Slice) -> Option<Slice> {
        let number = *self.steps.get(last.steps.first()?)?;
        let (layout, variables) = (self.layouts.get(number as usize)?, &self.variables);
        if self.order.as_ref().is_none_or(|known| known.0 != number) {
            let names = layout.iter().map(|v| Some(variables.get(v.0 as usize)?.0.clone()));
            self.order = Some((number, Order::new(names.collect::<Option<_>>()?)));
        }
        let (_, order) = self.order.as_ref()?;
        let next = order.stride(&before.variable, &last.variable)?.1?;
        let (index, shape) = layout.get(order.place(next)?)?.clone();
        let axes = match picks(before).chain(picks(last)).all(|pick| pick.is_none()) {
            true => whole(&shape),
            false => (before.axes == last.axes).then(|| last.axes.clone())?,
        };
        let (variable, dtype) = variables.get(index as usize)?.clone();
        let next = Slice { variable, dtype, shape, axes, ..last.clone() };
        next.validate().is_ok_and(|bytes| bytes > 0).then_some(next)
    }

    /// Those of `steps` at which the slice's index selects something, with the shape at each.
    fn having<'a>(
        &'a self,
        steps: impl Iterator<Item = (&'a u64, &'a u32)>,
        slice: &'a Slice,
    ) -> impl Iterator<Item = (u64, &'a [u64])> {
        let is_ours = move |index: u32| {
            let variable = self.variables.get(index as usize);
            variable.is_some_and(|v| v.0 == slice.variable && v.1 == slice.dtype)
        };
        let fits = |(pick, &length): (Option<&Axis>, &u64)| {
            pick.map_or(0, |axis| axis.index(axis.count() - 1)) < length
        };
        steps.take(MOST_SKIPPED).filter_map(move |(&step, &layout)| {
            let (_, shape) = self.layouts.get(layout as usize)?.iter().find(|v| is_ours(v.0))?;
            let has_room = shape.len() == slice.shape.len() && picks(slice).zip(shape).all(fits);
            has_room.then_some((step, &shape[..]))
        })
    }
}

/// What a slice takes of each axis, or `None` for all of it.
fn picks(slice: &Slice) -> impl Iterator<Item = Option<&Axis>> {
    let axes = slice.axes.iter().zip(&slice.shape);
    axes.map(|(axis, &length)| (*axis != Axis::all(length)).then_some(axis))
}

/// The same index at another step. A whole axis stays whole, as the number of particles changes.
fn carried(slice: &Slice, (step, shape): (u64, &[u64])) -> Slice {
    let axes = picks(slice).zip(shape).map(|(pick, &n)| pick.cloned().unwrap_or(Axis::all(n)));
    Slice { steps: vec![step], shape: shape.to_vec(), axes: axes.collect(), ..slice.clone() }
}
