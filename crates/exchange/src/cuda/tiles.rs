//! Describes a level's packed stream by tiles where it has long runs, and by blocks elsewhere.

use datatype::Layout;

/// The bytes of the packed stream that one entry stands for. `kernels.cu` has the same.
const TILE: usize = 512;

#[derive(Default)]
pub struct Tiling {
    /// The greatest length that divides every run's.
    pub width: usize,
    /// The offset of each block of that width, unless tiles cover all of it.
    pub blocks: Vec<u64>,
    /// For a tile that is inside one run, twice its offset and 1. For any other, twice the number
    /// of earlier blocks that are not listed. It is empty if all are listed.
    pub tiles: Vec<u64>,
    /// The bits that are set in the offset of any run.
    pub offset_bits: u64,
}

impl Tiling {
    pub fn of(level: &Layout) -> Self {
        let width = level.common_width().max(1);
        let mut tiling = Self { width, ..Self::default() };
        let Self { blocks, tiles, offset_bits, .. } = &mut tiling;
        let (mut start, mut unlisted) = (0_usize, 0);
        level.for_each_run(|offset, len| {
            let (offset, whole) = (offset as usize, start.div_ceil(TILE)..(start + len) / TILE);
            let mut covered = 0..0;
            if width < TILE && !whole.is_empty() {
                let within_run = |tile: usize| tile * TILE - start;
                covered = within_run(whole.start).div_ceil(width)..within_run(whole.end) / width;
                tiles.resize(whole.start, 2 * unlisted);
                tiles.extend(whole.map(|tile| 2 * (offset + within_run(tile)) as u64 + 1));
                unlisted += covered.len() as u64;
            }
            let listed = (0..covered.start).chain(covered.end..len / width);
            blocks.extend(listed.map(|block| (offset + block * width) as u64));
            *offset_bits |= offset as u64;
            start += len;
        });
        if !tiles.is_empty() {
            tiles.resize(start.div_ceil(TILE), 2 * unlisted);
        }
        tiling
    }
}

#[cfg(test)]
mod tests {
    use datatype::Block;

    use super::*;

    #[test]
    fn rows_with_single_cells_between_them_need_few_entries() {
        let row =
            |at: isize| [(1, 3999), (3000, 0)].map(|(len, x)| Block { len, offset: 5000 * at + x });
        let blocks: Vec<_> = (0..100).flat_map(row).collect();
        let Tiling { width, blocks, tiles, .. } =
            Tiling::of(&Layout::indexed(&blocks, &Layout::of::<f64>()).unwrap());
        assert!(width == 8 && blocks.len() + tiles.len() < 300_000 / 25);
    }
}
