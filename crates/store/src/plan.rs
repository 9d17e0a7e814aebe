//! Deciding which variables lie at a segment's root and which in subgroups.
//!
//! Stock readers join the roots of all a launch's segments, so what one segment chose binds the
//! next. The [`Plan`] carries that.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use fluxline_model::{Field, Stamp, Value};
use serde::{Deserialize, Serialize};

use crate::{
    block::Region,
    naming::{GROUP_PREFIX, OWN_NAMES, dataset_name, without_slashes},
};

/// Every segment repeats the root's coordinates, so larger ones stay ordinary variables.
const MAX_COORDINATE_BYTES: u64 = 256 << 10;

/// One array at one step: a whole variable, or a box of it that cannot be joined with others.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Entry {
    pub field: Field,
    pub part: Option<Region>,
}

impl Entry {
    pub fn shape(&self) -> &[u64] {
        self.part.as_ref().map_or(&self.field.shape, |part| &part.count)
    }

    pub fn bytes(&self) -> u64 {
        self.shape().iter().product::<u64>() * u64::from(self.field.variable.dtype.size)
    }

    /// Its field, and whether it is appended to other ranks' blocks.
    pub fn as_block(&self) -> (&Field, bool) {
        (&self.field, self.part.as_ref().is_some_and(|part| part.appended))
    }

    pub fn is_static(&self) -> bool {
        self.field.variable.is_static
    }
}

pub struct Outline {
    pub stamp: Stamp,
    /// Shared with the step before, where they are known to be the same.
    pub entries: Arc<[Entry]>,
}

fn alike(a: &Outline, b: &Outline) -> bool {
    Arc::ptr_eq(&a.entries, &b.entries)
}

/// One dataset.
pub struct Array {
    pub name: String,
    pub entry: Entry,
    /// The file's names for the axes after the step's.
    pub dims: Vec<String>,
    /// For each of its steps: the position in the segment, and among that step's entries.
    pub sources: Vec<(usize, usize)>,
}

impl Array {
    /// The dataset's, which begins with the steps unless it is static.
    pub fn shape(&self) -> Vec<u64> {
        let steps = (!self.entry.is_static()).then_some(self.sources.len() as u64);
        steps.into_iter().chain(self.entry.shape().iter().copied()).collect()
    }

    /// Whether it is the coordinate of its own dimension.
    pub fn is_scale(&self) -> bool {
        self.dims.first() == Some(&self.name)
    }
}

pub struct Group {
    /// Empty for the root.
    pub name: String,
    pub positions: Vec<usize>,
    pub arrays: Vec<Array>,
}

/// The names and dimensions in use within one group.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Scope {
    /// By the user's name: the file's name, and the length.
    dims: BTreeMap<String, (String, u64)>,
    taken: BTreeSet<String>,
}

impl Scope {
    /// Takes an array in and returns its dimensions, unless it clashes with what is here.
    /// `variables` are the dataset names that a dimension must leave free.
    fn admit(&mut self, entry: &Entry, variables: &BTreeSet<String>) -> Option<Vec<String>> {
        let variable = &entry.field.variable;
        let dims: Vec<_> = entry.field.dims().zip(entry.shape().iter().copied()).collect();
        let clashes =
            |(dim, length): &(String, u64)| self.dims.get(dim).is_some_and(|d| d.1 != *length);
        if dims.iter().any(clashes) || !self.taken.insert(dataset_name(&variable.name)) {
            return None;
        }
        let name_of = |(dim, length): (String, u64)| {
            let mut name = without_slashes(&dim);
            let known = self.dims.entry(dim).or_insert_with(|| {
                if name.starts_with(GROUP_PREFIX) {
                    name.insert(0, '_');
                }
                while OWN_NAMES.contains(&name.as_str())
                    || variables.contains(&name)
                    || !self.taken.insert(name.clone())
                {
                    name.push_str("_index");
                }
                (name, length)
            });
            known.0.clone()
        };
        Some(dims.into_iter().map(name_of).collect())
    }

    /// Takes in a vector as the scale of the dimension that shares its name.
    fn admit_coordinate(&mut self, field: &Field) -> Option<Vec<String>> {
        let name = dataset_name(field.name());
        (!self.dims.contains_key(field.name()) && self.taken.insert(name.clone())).then(|| {
            self.dims.insert(field.name().to_owned(), (name.clone(), field.shape[0]));
            vec![name]
        })
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Plan {
    begun: bool,
    /// The variables that have been in every step unchanged, with their dimensions. `None` until
    /// a step has had any.
    regular: Option<BTreeMap<String, (Field, Vec<String>)>>,
    scope: Scope,
    /// The scales of the root's dimensions. xarray needs them in every file if they are in one.
    pub coordinates: Vec<(Field, Value)>,
    /// Dimensions that the launch uses, although this file's arrays may not.
    #[serde(skip)]
    other_dims: Vec<String>,
}

fn stepped(step: &Outline) -> impl Iterator<Item = &Field> {
    let whole = |entry: &&Entry| entry.part.is_none() && !entry.is_static();
    step.entries.iter().filter(whole).map(|entry| &entry.field)
}

/// For each field, the position of the first step that lacks it in that form.
fn first_changes<'a>(fields: impl Iterator<Item = &'a Field>, steps: &[Outline]) -> Vec<usize> {
    let mut lasted: Vec<_> = fields.map(|field| (field, 0)).collect();
    let by_name: HashMap<_, _> = lasted.iter().enumerate().map(|(i, f)| (f.0.name(), i)).collect();
    let mut position = 0;
    for run in steps.chunk_by(alike) {
        for field in stepped(&run[0]) {
            if let Some((known, count)) = by_name.get(field.name()).map(|&i| &mut lasted[i])
                && *count == position
                && *known == field
            {
                *count += run.len();
            }
        }
        position += run.len();
    }
    lasted.into_iter().map(|(_, count)| count).collect()
}

impl Plan {
    /// For a file of static variables that stock readers will join with this plan's segments.
    pub fn for_remnant(&self) -> Self {
        let other_dims = self.coordinates.iter().map(|(field, _)| field.name().into()).collect();
        Self { other_dims, ..Self::default() }
    }

    /// How many of these steps the next segment should take. It ends where a regular variable
    /// changes, so that one short last chunk does not push all the others off the root.
    pub fn cut(&self, steps: &[Outline]) -> usize {
        let listed =
            &steps[..steps.len() - usize::from(steps.last().is_some_and(|s| s.stamp.hidden))];
        let changes = match (&self.regular, listed.iter().position(|s| stepped(s).count() > 0)) {
            (Some(regular), _) => first_changes(regular.values().map(|known| &known.0), listed),
            (None, Some(0)) => {
                let mut changes = first_changes(stepped(&listed[0]), listed);
                // What changes from the first step to the second was never regular.
                changes.retain(|&change| change > 1 || listed.len() == 2);
                changes
            }
            (None, first) => Vec::from_iter(first),
        };
        let inside = changes.into_iter().filter(|change| (1..listed.len()).contains(change));
        inside.min().unwrap_or(steps.len())
    }

    /// Lays out one file of these steps. The root comes first.
    pub fn arrange(&mut self, steps: &[Outline]) -> Vec<Group> {
        let mut arrays = collect_arrays(steps);
        let variables = arrays.iter().map(|array| array.name.clone()).collect();
        let listed: Vec<_> = (0..steps.len()).filter(|&at| !steps[at].stamp.hidden).collect();
        let used_dims: BTreeSet<_> =
            (arrays.iter().flat_map(|array| array.entry.field.variable.dims.clone()))
                .chain(self.other_dims.clone())
                .collect();
        let is_coordinate = |entry: &Entry| {
            let Field { variable, shape } = &entry.field;
            entry.is_static()
                && shape.len() == 1
                && entry.bytes() <= MAX_COORDINATE_BYTES
                && used_dims.contains(&variable.name)
                && variable.dims.iter().all(|dim| *dim == variable.name)
        };
        // Scales claim their dimensions first, and stepped variables before other static ones.
        arrays.sort_by_key(|array| (!is_coordinate(&array.entry), array.entry.is_static()));

        let choosing = self.regular.is_none();
        let mut regular = BTreeMap::new();
        let (mut root, mut others) = (Vec::new(), Vec::new());
        for mut array in arrays {
            let (entry, field) = (&array.entry, &array.entry.field);
            let dims = if entry.part.is_some() {
                None
            } else if is_coordinate(entry) && !self.begun {
                self.scope.admit_coordinate(field)
            } else if entry.is_static() {
                self.scope.admit(entry, &variables)
            } else if array.sources.len() != listed.len() {
                None
            } else if choosing {
                self.scope.admit(entry, &variables)
            } else {
                let known = self.regular.as_ref().and_then(|regular| regular.get(field.name()));
                known.filter(|known| known.0 == *field).map(|known| known.1.clone())
            };
            let Some(dims) = dims else {
                others.push(array);
                continue;
            };
            if !entry.is_static() {
                regular.insert(field.name().to_owned(), (field.clone(), dims.clone()));
            }
            array.dims = dims;
            root.push(array);
        }
        self.begun = true;
        if !choosing || steps.iter().any(|step| stepped(step).count() > 0) {
            self.regular = Some(regular);
        }
        let root = Group { name: String::new(), positions: listed, arrays: root };
        std::iter::once(root).chain(subgroups(others, steps, &variables)).collect()
    }
}

/// Equal entries of different steps share a dataset. A static one stands alone.
fn collect_arrays(steps: &[Outline]) -> Vec<Array> {
    let mut arrays: Vec<Array> = Vec::new();
    let mut known = HashMap::new();
    // Most steps repeat the one before, which saves hashing their attributes.
    let mut last_step: Vec<usize> = Vec::new();
    for (position, step) in steps.iter().enumerate() {
        last_step.resize(step.entries.len(), usize::MAX);
        let repeats = position > 0 && alike(&steps[position - 1], step);
        for (index, entry) in step.entries.iter().enumerate() {
            let array = &mut last_step[index];
            if entry.is_static() {
                *array = arrays.len();
            } else if !repeats && arrays.get(*array).is_none_or(|array| array.entry != *entry) {
                *array = *known.entry(entry).or_insert(arrays.len());
            }
            if *array == arrays.len() {
                let (name, entry) = (dataset_name(entry.field.name()), entry.clone());
                arrays.push(Array { name, entry, dims: Vec::new(), sources: Vec::new() });
            }
            arrays[*array].sources.push((position, index));
        }
    }
    arrays
}

/// Arrays of the same steps share a subgroup, as far as their names and dimensions allow.
fn subgroups(arrays: Vec<Array>, steps: &[Outline], variables: &BTreeSet<String>) -> Vec<Group> {
    let mut groups: Vec<(Scope, Group)> = Vec::new();
    let mut latest: HashMap<Vec<usize>, usize> = HashMap::new();
    let mut begun_at: HashMap<usize, usize> = HashMap::new();
    for mut array in arrays {
        let positions: Vec<_> = array.sources.iter().map(|source| source.0).collect();
        let shared = (latest.get(&positions))
            .and_then(|&group| Some((group, groups[group].0.admit(&array.entry, variables)?)));
        let (group, dims) = shared.unwrap_or_else(|| {
            let twins = begun_at.entry(positions[0]).or_default();
            *twins += 1;
            let suffix = if *twins > 1 { format!("_{twins}") } else { String::new() };
            let name = format!("{GROUP_PREFIX}{}{suffix}", steps[positions[0]].stamp.number);
            let mut scope = Scope::default();
            let dims = scope.admit(&array.entry, variables).unwrap_or_default();
            latest.insert(positions.clone(), groups.len());
            groups.push((scope, Group { name, positions, arrays: Vec::new() }));
            (groups.len() - 1, dims)
        });
        array.dims = dims;
        groups[group].1.arrays.push(array);
    }
    groups.into_iter().map(|(_, group)| group).collect()
}
