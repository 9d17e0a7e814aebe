//! Joining a step's blocks into as few arrays as they allow.

use fluxline_model::Error;

use crate::{
    block::{Block, Region, arrange},
    plan::Entry,
};

/// An array of a segment at one step, with the blocks that tile it.
pub type Joined = (Entry, Vec<Block>);

/// Blocks that tile their variable become one array, and other neighbours become boxes, so that no
/// stock reader sees zeros in a hole. Blocks that contradict one another are kept as they came, and
/// added to `conflicts`. Unless the step is `whole`, other ranks' blocks lie elsewhere.
pub fn join(
    mut blocks: Vec<Block>,
    whole: bool,
    conflicts: &mut Vec<(String, Error)>,
) -> Vec<Joined> {
    blocks.sort_by(|a, b| a.field.name().cmp(b.field.name()));
    let (mut joined, mut blocks) = (Vec::new(), blocks.into_iter().peekable());
    while let Some(first) = blocks.next() {
        let unplaced = first.region.appended && !whole;
        let mut group = vec![first];
        // Appended blocks are neighbours only if no other rank comes between.
        while let Some(block) = blocks.next_if(|next| {
            let last = &group[group.len() - 1];
            next.field.name() == last.field.name()
                && (!unplaced || next.region.rank.abs_diff(last.region.rank) <= 1)
        }) {
            group.push(block);
        }
        if let Err(cause) = arrange(&mut group) {
            conflicts.push((group[0].field.name().to_owned(), cause));
            joined.extend(group.into_iter().map(alone));
            continue;
        }
        let (field, rank) = (group[0].field.clone(), group[0].region.rank);
        // An empty block only says that the variable exists.
        if group.iter().any(|block| block.bytes() > 0) {
            group.retain(|block| block.bytes() > 0);
        } else {
            group.truncate(1);
        }
        if group.iter().map(Block::bytes).sum::<u64>() == field.bytes() {
            let part =
                unplaced.then(|| Region { rank, appended: true, ..Region::whole(&field.shape) });
            joined.push((Entry { field, part }, group));
        } else {
            joined.extend(boxes(group));
        }
    }
    joined
}

fn alone(block: Block) -> Joined {
    (Entry { field: block.field.clone(), part: Some(block.region.clone()) }, vec![block])
}

/// Merges blocks that share a whole face, one axis after another.
fn boxes(blocks: Vec<Block>) -> impl Iterator<Item = Joined> {
    let field = blocks[0].field.clone();
    let mut boxes: Vec<_> = blocks.into_iter().map(|b| (b.region.clone(), vec![b])).collect();
    for axis in (0..field.shape.len()).rev() {
        let face = |region: &Region| {
            let mut face = [region.start.clone(), region.count.clone()];
            face.iter_mut().for_each(|numbers| numbers[axis] = 0);
            face
        };
        boxes.sort_by_cached_key(|(region, _)| (face(region), region.start[axis]));
        boxes.dedup_by(|(next, its_blocks), (region, blocks)| {
            let touches = next.start[axis] == region.start[axis] + region.count[axis];
            let merges = touches && face(next) == face(region);
            if merges {
                region.count[axis] += next.count[axis];
                region.rank = region.rank.min(next.rank);
                blocks.append(its_blocks);
            }
            merges
        });
    }
    let entry = move |region| Entry { field: field.clone(), part: Some(region) };
    boxes.into_iter().map(move |(region, blocks)| (entry(region), blocks))
}
