//! Listing a launch's complete steps, with each variable and layout told only once.

use std::{collections::HashMap, sync::Arc};

use fluxline_model::{
    Field, Stamp, Variable,
    listing::{Contents, Layout},
};

#[derive(Default)]
pub struct Inventory {
    pub contents: Contents,
    variable_ids: HashMap<Arc<Variable>, u32>,
    layout_ids: HashMap<Layout, u32>,
}

impl Inventory {
    /// The number of the layout of a step that has these blocks: for each its field, and whether it
    /// is appended.
    pub fn layout(&mut self, mut blocks: Vec<(&Field, bool)>) -> u32 {
        blocks.sort_by_key(|block| block.0.name());
        let Contents { variables, layouts, steps } = &mut self.contents;
        let previous = steps.last().map_or(&[][..], |step| &layouts[step.1 as usize]);
        let member = |(index, blocks): (usize, &[(&Field, bool)])| {
            let (Field { variable, shape }, appended) = blocks[0];
            // Comparing with the last step's is cheaper than hashing attributes.
            let same =
                previous.get(index).map(|m| m.0).filter(|&id| variables[id as usize] == *variable);
            let id = same.unwrap_or_else(|| {
                *self.variable_ids.entry(variable.clone()).or_insert_with(|| {
                    variables.push(variable.clone());
                    variables.len() as u32 - 1
                })
            });
            let mut whole = shape.clone();
            if appended {
                let lengths = blocks.iter().filter_map(|block| block.0.shape.first());
                whole[0] = lengths.fold(0, |sum, &length| length.saturating_add(sum));
            }
            // One that is past the limit fails when it is read, and spares the others.
            (
                id,
                if appended && variable.validate_shape(&whole).is_err() {
                    shape.clone()
                } else {
                    whole
                },
            )
        };
        let by_name = blocks.chunk_by(|a, b| a.0.name() == b.0.name());
        let layout: Layout = by_name.enumerate().map(member).collect();
        if layout == previous
            && let Some(step) = steps.last()
        {
            return step.1;
        }
        *self.layout_ids.entry(layout).or_insert_with_key(|layout| {
            layouts.push(layout.clone());
            layouts.len() as u32 - 1
        })
    }

    pub fn list(&mut self, stamp: Stamp, layout: u32) {
        self.contents.steps.push((stamp, layout));
    }
}
