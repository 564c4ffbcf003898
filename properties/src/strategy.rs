//! Strategies for the parts of a case, leaning on the edges where kernels break.

use proptest::prelude::{Just, Strategy, prop_oneof};
use proptest::sample::select;
use tilewright::DType;

use crate::Float;
use crate::float::INTEGERS;

/// Primes, and either side of vector widths, block sizes, worker counts and usual tile counts.
const EDGES: [usize; 36] = [
    0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 11, 12, 13, 15, 16, 17, 23, 31, 32, 33, 47, 63, 64, 65, 97, 127, 128, 129,
    255, 256, 257, 1023, 1025, 2047, 2049, 4099,
];

/// A size from `least` to `most`: usually under ten, often an edge, and sometimes anything.
pub fn size(least: usize, most: usize) -> impl Strategy<Value = usize> {
    let inside = EDGES.into_iter().filter(|edge| (least..most).contains(edge));
    let edges: Vec<usize> = inside.chain([most]).collect();
    // An empty operand checks little, so 0 comes only as one edge among the others.
    let small = least.max(1).min(most);
    prop_oneof![5 => small..=most.min(small + 8), 4 => select(edges), 1 => least..=most]
}

/// A shape of at most `rank` axes and `elements` elements, in which any axis may be the long one.
pub fn shape(rank: usize, elements: usize) -> impl Strategy<Value = Vec<usize>> {
    let sizes = proptest::collection::vec(size(0, elements), rank);
    let ranks = prop_oneof![1 => Just(0), 15 => rank.min(1)..=rank];
    (ranks, sizes).prop_map(move |(rank, mut shape)| {
        shape.truncate(rank);
        fit(&mut shape, elements);
        shape
    })
}

/// Halves the largest of `sizes` until their product, zeros aside, is at most `most`.
pub fn fit(sizes: &mut [usize], most: usize) {
    while volume(sizes) > most.max(1) {
        if let Some(largest) = sizes.iter_mut().max() {
            *largest /= 2;
        }
    }
}

/// The product of the sizes other than 0, saturating. It bounds every array whose axes are among them.
pub(crate) fn volume(sizes: &[usize]) -> usize {
    sizes.iter().fold(1, |product, &size| product.saturating_mul(size.max(1)))
}

/// A tile count: usually 1 to 64, and one time in twenty up to a whole chip's 1472.
pub fn tiles() -> impl Strategy<Value = usize> {
    prop_oneof![38 => size(1, 64), 1 => 65..=1472usize, 1 => select(&[1216usize, 1471, 1472][..])]
}

/// f32 or f16.
pub fn float() -> impl Strategy<Value = Float> {
    Types::Basic.working_float()
}

/// A format that every floating kernel of the device takes: f32, f16 or bf16.
pub fn working_float() -> impl Strategy<Value = Float> {
    Types::All.working_float()
}

/// The element types that a kernel under test is given.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum Types {
    /// For a kernel from elsewhere, unless it asks for more: the types up to bool.
    #[default]
    Basic,
    All,
}

impl Types {
    pub(crate) fn has(self, dtype: DType) -> bool {
        matches!(self, Self::All) || dtype <= DType::Bool
    }

    /// Those of the formats that pass `test`.
    pub(crate) fn floats(self, test: fn(DType) -> bool) -> Vec<Float> {
        Float::ALL.iter().copied().filter(|float| self.has(float.dtype()) && test(float.dtype())).collect()
    }

    pub(crate) fn working_float(self) -> impl Strategy<Value = Float> {
        select(self.floats(DType::is_working_float))
    }

    /// For the operands of a product, which may also be of a storage format.
    pub(crate) fn factor(self) -> impl Strategy<Value = Float> {
        select(
            [vec![self.floats(DType::is_working_float); 3].concat(), self.floats(DType::is_float)].concat(),
        )
    }

    /// For indices and labels, of which `usual` is the most common.
    pub(crate) fn integer(self, usual: DType) -> impl Strategy<Value = DType> {
        let all = INTEGERS.iter().map(|row| row.0).filter(|&dtype| self.has(dtype));
        prop_oneof![1 => Just(usual), 3 => select(all.collect::<Vec<_>>())]
    }
}

/// Often none, and otherwise a tile memory so small that planners must split and serialise a small case.
pub(crate) fn tile_bytes() -> impl Strategy<Value = Option<usize>> {
    proptest::option::weighted(0.4, (9..=14u32).prop_map(|power| 1 << power))
}
