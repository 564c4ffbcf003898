//! The ways an operand can lie on the tiles. Saved cases name these, so each keeps its meaning.

use serde::{Deserialize, Serialize};
use tilewright::{DType, Graph, Linear, Result, Tensor, TileId};

use crate::data::{Data, Kind};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Layout {
    #[default]
    Linear,
    /// All on the last tile.
    OneTile,
    /// Short runs of uneven length on random tiles.
    Scattered,
    /// A view of a variable that has the axes in the opposite order.
    Transposed,
    /// Every other element of the last axis of a larger variable.
    Sliced,
    /// A view that runs backwards along every axis.
    Reversed,
    /// Two variables joined along the longest axis.
    Concatenated,
    /// As the kernel would have it; one element to a grain if it has no preference.
    Preferred,
}

/// A mapped operand, and any elements of its variables that are outside it.
pub(crate) struct Placed {
    pub(crate) tensor: Tensor,
    pub(super) gaps: Option<Tensor>,
}

impl Layout {
    pub(crate) const ALL: [Self; 8] = [
        Self::Linear,
        Self::OneTile,
        Self::Scattered,
        Self::Transposed,
        Self::Sliced,
        Self::Reversed,
        Self::Concatenated,
        Self::Preferred,
    ];

    pub(super) fn another(self) -> Self {
        Self::ALL[(self as usize + 3) % Self::ALL.len()]
    }

    pub(crate) fn place(
        self,
        graph: &mut Graph,
        name: &str,
        dtype: DType,
        shape: &[usize],
    ) -> Result<Placed> {
        let last_tile = TileId::new(graph.target().tiles() - 1);
        // The default minimum would leave most of these small tensors on a single tile.
        let thin = Linear::default().minimum(0);
        let mut variable = |shape: &[usize], linear: Linear| -> Result<Tensor> {
            let tensor = graph.add_variable(name, dtype, shape)?;
            graph.map_linearly_with(&tensor, linear)?;
            Ok(tensor)
        };
        let mut gaps = None;
        let tensor = match (self, shape) {
            (Self::OneTile, _) => variable(shape, thin.grain(usize::MAX).first_tile(last_tile))?,
            (Self::Preferred, _) => variable(shape, thin.grain(1))?,
            (Self::Scattered, _) => scattered(graph, name, dtype, shape)?,
            (Self::Linear, _) | (_, []) => variable(shape, Linear::default())?,
            (Self::Transposed, _) => {
                let order: Vec<usize> = (0..shape.len()).rev().collect();
                let stored: Vec<usize> = shape.iter().rev().copied().collect();
                variable(&stored, thin)?.permute(&order)?
            }
            (Self::Sliced, [outer @ .., len]) => {
                let (axis, longer) = (outer.len(), 2 * len + 1);
                let whole = variable(&[outer, &[longer]].concat(), thin)?;
                gaps = Some(whole.slice_step(axis, 0..longer, 2)?);
                whole.slice_step(axis, 1..longer, 2)?
            }
            (Self::Reversed, _) => {
                (0..shape.len()).try_fold(variable(shape, thin)?, |view, axis| view.reverse(axis))?
            }
            (Self::Concatenated, _) => {
                let axis = (0..shape.len()).max_by_key(|&axis| shape[axis]).unwrap_or(0);
                let (mut front, mut back) = (shape.to_vec(), shape.to_vec());
                front[axis] /= 2;
                back[axis] -= front[axis];
                let parts =
                    [variable(&front, thin)?, variable(&back, Linear::default().first_tile(last_tile))?];
                Tensor::concat(&parts, axis)?
            }
        };
        Ok(Placed { tensor, gaps })
    }
}

fn scattered(graph: &mut Graph, name: &str, dtype: DType, shape: &[usize]) -> Result<Tensor> {
    const RUNS: usize = 40;
    let tensor = graph.add_variable(name, dtype, shape)?;
    let (flat, len) = (tensor.flatten(), tensor.len());
    let random = Data::new(Kind::Exact, 0);
    let mut cuts = random.integers(name, RUNS - 1, 0, len as i64).to_vec();
    cuts.extend([0, len as i64]);
    cuts.sort_unstable();
    let tiles = random.integers(&format!("{name} tiles"), RUNS, 0, graph.target().tiles() as i64 - 1);
    for (run, tile) in cuts.windows(2).zip(tiles) {
        graph.map_to_tile(&flat.slice(0, run[0] as usize..run[1] as usize)?, TileId::new(tile as usize))?;
    }
    Ok(tensor)
}
