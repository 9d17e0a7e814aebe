//! Reading and checking manifests, at little cost where a step repeats the one before.

use std::{collections::HashMap, sync::Arc};

use bytes::Bytes;
use fluxline_model::{
    Field, Manifest, Placement, Put, Result, Stamp, Variable, fail, launch::MAX_STEP, record,
};
use fluxline_store::block::Region;

pub struct PlacedPut {
    pub field: Field,
    pub region: Region,
    /// Where its values begin in the share.
    pub offset: u64,
}

/// Sorted by name, then in the order they were put.
pub type Puts = Arc<[PlacedPut]>;

struct Last {
    encoded: Vec<u8>,
    values: u64,
    puts: Puts,
}

#[derive(Default)]
pub struct Manifests {
    /// By rank.
    last: HashMap<u32, Last>,
    /// Decoded once, not at each step.
    variables: HashMap<Bytes, Arc<Variable>>,
    variable_bytes: usize,
}

impl Manifests {
    /// For a share that has so many bytes of `values`. If the puts are those of the rank's last
    /// share, so is their `Arc`.
    pub fn read(&mut self, bytes: &[u8], rank: u32, values: u64) -> Result<(Stamp, Puts)> {
        let split = Manifest::split(bytes);
        let (stamp, puts) = match split.zip(self.last.get(&rank)) {
            Some(((stamp, encoded), last)) if last.values == values && last.encoded == encoded => {
                (stamp, last.puts.clone())
            }
            _ => {
                let Manifest { stamp, puts } = record::decode(bytes, "manifest")?;
                let placed = puts.into_iter().map(|put| self.place(put, rank, values));
                let mut placed = placed.collect::<Result<Vec<_>>>()?;
                placed.sort_by(|a, b| a.field.name().cmp(b.field.name()));
                let puts = Puts::from(placed);
                if let Some((_, encoded)) = split {
                    self.last
                        .insert(rank, Last { encoded: encoded.into(), values, puts: puts.clone() });
                }
                (stamp, puts)
            }
        };
        if stamp.number > MAX_STEP || stamp.previous >= Some(stamp.number) {
            fail!(Invalid, "step {} is out of order or past the limit", stamp.number);
        }
        Ok((stamp, puts))
    }

    fn place(&mut self, put: Put, rank: u32, values: u64) -> Result<PlacedPut> {
        let variable = self.variable(put.variable)?;
        put.placement.validate(&put.count)?;
        let appended = put.placement == Placement::Append;
        let (shape, start) = match put.placement {
            Placement::Within { shape, start } => (shape, start),
            _ => (put.count.clone(), vec![0; put.count.len()]),
        };
        variable.validate_shape(&shape)?;
        if variable.dtype.bytes(&put.count)?.saturating_add(put.offset) > values {
            fail!(Invalid, "the values of {:?} lie outside their step", variable.name);
        }
        let region = Region { rank, start, count: put.count, appended };
        Ok(PlacedPut { field: Field { variable, shape }, region, offset: put.offset })
    }

    fn variable(&mut self, encoded: Bytes) -> Result<Arc<Variable>> {
        if let Some(known) = self.variables.get(&encoded) {
            return Ok(known.clone());
        }
        let variable: Arc<Variable> = record::decode(&encoded, "variable")?;
        variable.validate()?;
        // Attributes may change at every step.
        self.variable_bytes += encoded.len();
        if self.variable_bytes > 8 << 20 {
            (self.variables, self.variable_bytes) = Default::default();
        }
        self.variables.insert(encoded, variable.clone());
        Ok(variable)
    }
}
