//! Sorting any list of pairs into blocks that fit the cache and tiles that fit the registers.

/// Twelve sums, three values of one side and one of the other fill AVX2's sixteen registers.
pub const TILE_ROWS: usize = 3;
pub const TILE_COLUMNS: usize = 4;

#[derive(Clone, Copy)]
pub struct Pair {
    /// Positions among the transformed channels.
    pub channels: [usize; 2],
    /// Its row in the results of its group.
    pub row: usize,
}

impl Pair {
    /// The unit of its products, given that of each channel.
    pub fn unit(&self, units: &[f64]) -> f64 {
        units[self.channels[0]] * units[self.channels[1]]
    }
}

/// The products of a few neighbouring channels with a few others.
pub struct Tile {
    /// The first channel of each side.
    pub corner: [usize; 2],
    /// Which of the block's pairs each product is, if it is wanted.
    pub pairs: [[Option<u16>; TILE_COLUMNS]; TILE_ROWS],
}

/// Pairs among few channels, in the order of their rows, each in exactly one tile.
pub struct Block {
    pub group: usize,
    /// How many pairs the blocks before it hold, in all groups.
    pub start: usize,
    pub pairs: Vec<Pair>,
    pub tiles: Vec<Tile>,
    /// Those that the pairs name.
    pub channels: Vec<usize>,
}

/// Sorts a group's `pairs`, which follow `start` others, by rectangles of `shape` channels. That is
/// a multiple of a tile's.
pub fn blocks(group: usize, start: usize, mut pairs: Vec<Pair>, shape: [usize; 2]) -> Vec<Block> {
    let rectangle = |pair: &Pair| [pair.channels[0] / shape[0], pair.channels[1] / shape[1]];
    pairs.sort_by_cached_key(rectangle);
    pairs
        .chunk_by(|a, b| rectangle(a) == rectangle(b))
        // Only repeated pairs can overfill a rectangle.
        .flat_map(|pairs| pairs.chunks(shape[0] * shape[1]))
        .scan(start, |start, pairs| {
            Some(Block::new(group, std::mem::replace(start, *start + pairs.len()), pairs))
        })
        .collect()
}

impl Block {
    fn new(group: usize, start: usize, pairs: &[Pair]) -> Self {
        let mut tiles: Vec<Tile> = Vec::new();
        for (index, &Pair { channels: [i, j], .. }) in (0..).zip(pairs) {
            let (row, column) = (i % TILE_ROWS, j % TILE_COLUMNS);
            let corner = [i - row, j - column];
            let has_room = |tile: &Tile| tile.corner == corner && tile.pairs[row][column].is_none();
            let tile = tiles.iter().rposition(has_room).unwrap_or_else(|| {
                tiles.push(Tile { corner, pairs: Default::default() });
                tiles.len() - 1
            });
            tiles[tile].pairs[row][column] = Some(index);
        }
        tiles.sort_by_key(|tile| [tile.corner[1], tile.corner[0]]);
        let channels = distinct(pairs.iter().flat_map(|pair| pair.channels).collect());
        Self { group, start, pairs: pairs.to_vec(), tiles, channels }
    }
}

pub fn distinct(mut channels: Vec<usize>) -> Vec<usize> {
    channels.sort_unstable();
    channels.dedup();
    channels.shrink_to_fit();
    channels
}
