//! Turns a plan into compute sets.

use std::sync::Arc;

use super::codelets::{Multiply, MultiplyFields, SumFields, SumPartials};
use super::plan::{GROUPS, GemmPlan, K, M, N};
use super::{Product, Scaling};
use crate::error::Result;
use crate::graph::{Binding, Graph, Program, Tensor, Tiles};
use crate::numeric::DType;
use crate::threshold::threshold;

/// `[groups, m, k]`, `[groups, k, n]` and `[groups, m, n]`, and the tiles that multiply them.
pub(super) struct Operands {
    pub a: Tensor,
    pub b: Tensor,
    pub c: Tensor,
    pub tiles: Tiles,
}

/// A block of C, with its grid index.
struct OutputBlock {
    index: [usize; 4],
    c: Tensor,
    /// One row for each tile along K, if the plan has partial sums.
    partials: Option<Tensor>,
}

pub(super) fn add_passes(
    graph: &mut Graph,
    program: &mut Program,
    plan: &GemmPlan,
    operands: &Operands,
    partials: DType,
    scaling: Scaling,
) -> Result<()> {
    let [groups, rows, depths, columns] = plan.0;
    threshold!("gemm", groups.passes() > 1, rows.passes() > 1, depths.passes() > 1, columns.passes() > 1);
    if scaling.beta == 0.0 && groups.passes() * rows.passes() * columns.passes() > 1 {
        program.discard(&operands.c);
    }
    for (g, m, n) in ndarray::indices((groups.passes(), rows.passes(), columns.passes())) {
        let mut blocks = Vec::new();
        for g in groups.blocks_of(g) {
            for (m, n) in rows.blocks_of(m).flat_map(|m| columns.blocks_of(n).map(move |n| (m, n))) {
                let c = operands.c.block(&[groups.range(g), rows.range(m), columns.range(n)])?;
                blocks.push(OutputBlock { index: [g, m, 0, n], c, partials: None });
            }
        }
        if plan.has_partials() {
            add_partials(graph, plan, &operands.tiles, &mut blocks, partials)?;
        }
        for pass in 0..depths.passes() {
            let scaling = if plan.has_partials() { Scaling::NONE } else { scaling };
            let product = Product { m: 0, k: 0, n: 0, partials, resumes: pass > 0, scaling };
            multiply(graph, program, plan, operands, &blocks, pass, product)?;
        }
        if plan.has_partials() {
            add_up(
                graph,
                program,
                plan,
                &operands.tiles,
                &blocks,
                SumPartials { partials, output: operands.c.dtype(), scaling },
            )?;
        }
    }
    Ok(())
}

fn add_partials(
    graph: &mut Graph,
    plan: &GemmPlan,
    tiles: &Tiles,
    blocks: &mut [OutputBlock],
    dtype: DType,
) -> Result<()> {
    let shares = plan.0[K].split;
    let all = graph.add_variable(
        "gemm partials",
        dtype,
        &[shares * blocks.iter().map(|b| b.c.len()).sum::<usize>()],
    )?;
    let mut start = 0;
    for block in blocks {
        let len = block.c.len();
        let partials = all.slice(0, start..start + shares * len)?.reshape(&[shares, len])?;
        let rows = plan
            .tiles_along(tiles, K, block.index)
            .into_iter()
            .zip((0..shares).map(|row| row * len..(row + 1) * len));
        graph.map_ranges(&partials, rows)?;
        block.partials = Some(partials);
        start += shares * len;
    }
    Ok(())
}

/// One pass along K. `product` has everything but the sizes.
fn multiply(
    graph: &mut Graph,
    program: &mut Program,
    plan: &GemmPlan,
    operands: &Operands,
    blocks: &[OutputBlock],
    pass: usize,
    product: Product,
) -> Result<()> {
    let set = graph.add_compute_set("gemm");
    // Blocks come in at most sixteen shapes.
    let mut codelets: Vec<Arc<Multiply>> = Vec::new();
    for block in blocks {
        for (share, depth) in plan.0[K].blocks_of(pass).enumerate() {
            let index = [block.index[GROUPS], block.index[M], depth, block.index[N]];
            let [g, m, k, n] = [GROUPS, M, K, N].map(|axis| plan.0[axis].range(index[axis]));
            let out =
                block.partials.as_ref().map_or(Ok(block.c.clone()), |partials| partials.index(0, share))?;
            let (groups, product) = (g.len(), Product { m: m.len(), k: k.len(), n: n.len(), ..product });
            let known =
                codelets.iter().position(|codelet| (codelet.groups, codelet.product) == (groups, product));
            if known.is_none() {
                codelets.push(Arc::new(Multiply {
                    groups,
                    product,
                    input: operands.a.dtype(),
                    output: out.dtype(),
                }));
            }
            let (a, b) = (operands.a.block(&[g.clone(), m, k.clone()])?, operands.b.block(&[g, k, n])?);
            graph.add_named(
                set,
                plan.tile(&operands.tiles, index),
                &codelets[known.unwrap_or(codelets.len() - 1)],
                MultiplyFields { a: &a, b: &b, c: &out },
            )?;
        }
    }
    program.execute(set);
    Ok(())
}

/// The tiles that made a block's partial sums each finish a part of it.
fn add_up(
    graph: &mut Graph,
    program: &mut Program,
    plan: &GemmPlan,
    tiles: &Tiles,
    blocks: &[OutputBlock],
    codelet: SumPartials,
) -> Result<()> {
    let (set, codelet) = (graph.add_compute_set("gemm sum"), Arc::new(codelet));
    for (block, partials) in blocks.iter().filter_map(|block| Some((block, block.partials.as_ref()?))) {
        for (tile, part) in
            graph.deal(block.c.dtype(), 0..block.c.len(), plan.finishing_tiles(tiles, block.index))
        {
            let terms = partials.slice(1, part.clone())?;
            let parts = SumFields { partials: Binding::Whole(&terms), c: Binding::range(&block.c, &part) };
            graph.bind_named(set, tile, &codelet, parts)?;
        }
    }
    program.execute(set);
    Ok(())
}
