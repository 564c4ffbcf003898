//! Matrix products.

mod codelets;
mod microkernel;
mod passes;
mod plan;
mod product;
mod thin;

pub(crate) use codelets::{SumFields, SumPartials};
pub(crate) use microkernel::{Left, PANEL, PanelRow, Sums, Terms, panels};
use plan::{GROUPS, GemmPlan, K, M, N, Problem};
pub(crate) use product::{Product, START_CYCLES, Scaling};

use super::blocks::grid_index;
use super::cost::STEP_SHARE;
use super::operands::{apart_from, broadcast_shapes, check_factor, check_float, check_same_type};
use crate::error::{Error, Result};
use crate::graph::{Graph, Program, Tensor, Tiles};
use crate::numeric::{DType, element_count};
use crate::threshold::threshold;

/// The options of [`gemm`] and [`matmul`].
///
/// K is cut into shares. Each share is summed in order by f32 fused multiply-adds; with narrow partials the running
/// sum is rounded to their type after every 16 terms and after the last. The shares are added in order in f32. The
/// result is `fma(beta, c, alpha * sum)`, rounded to the output type.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Gemm {
    scaling: Scaling,
    transpose_a: bool,
    transpose_b: bool,
    partials: DType,
    output: Option<DType>,
    memory_share: f64,
    splits: Option<[usize; 4]>,
}

impl Default for Gemm {
    fn default() -> Self {
        Self {
            scaling: Scaling::NONE,
            transpose_a: false,
            transpose_b: false,
            partials: DType::F32,
            output: None,
            memory_share: STEP_SHARE,
            splits: None,
        }
    }
}

impl Gemm {
    /// The factor of the product. The default is 1.
    pub fn alpha(self, alpha: f32) -> Self {
        Self { scaling: Scaling { alpha, ..self.scaling }, ..self }
    }

    /// The factor of the old C. With 0, the default, C is not read.
    pub fn beta(self, beta: f32) -> Self {
        Self { scaling: Scaling { beta, ..self.scaling }, ..self }
    }

    /// Whether A's last two axes are exchanged first.
    pub fn transpose_a(self, transpose_a: bool) -> Self {
        Self { transpose_a, ..self }
    }

    /// Whether B's last two axes are exchanged first.
    pub fn transpose_b(self, transpose_b: bool) -> Self {
        Self { transpose_b, ..self }
    }

    /// The type of the partial sums: f32, the default, f16 or bf16.
    pub fn partials(self, partials: DType) -> Self {
        Self { partials, ..self }
    }

    /// The type of [`matmul`]'s result. The default is that of the inputs, or f32 for FP8.
    pub fn output(self, output: DType) -> Self {
        Self { output: Some(output), ..self }
    }

    /// The share of the target's memory budget that temporary blocks may take before the product is done in several
    /// passes. The default is 0.4.
    pub fn memory_share(self, memory_share: f64) -> Self {
        Self { memory_share, ..self }
    }

    /// Overrides the planner: one pass, with each axis cut into this many blocks. Where the tiles do not suffice,
    /// K is served first, then M, N and the groups.
    pub fn splits(self, groups: usize, m: usize, k: usize, n: usize) -> Self {
        Self { splits: Some([groups, m, k, n]), ..self }
    }
}

/// `c = alpha * a * b + beta * c`. The last two axes are the matrices, and any before them are groups, which
/// broadcast by NumPy's rule. Any size may be 0. `c` may be f32, f16 or bf16.
pub fn gemm(
    graph: &mut Graph,
    program: &mut Program,
    a: &Tensor,
    b: &Tensor,
    c: &Tensor,
    options: Gemm,
) -> Result<()> {
    check_same_type("gemm", a, b)?;
    check_float("gemm", c.dtype())?;
    let layout = Layout::new(graph, a.dtype(), a.shape(), b.shape(), options)?;
    if c.shape() != layout.result {
        return Err(Error::shape(
            "gemm",
            format!("the product is {:?}, but C is {:?}", layout.result, c.shape()),
        ));
    }
    graph.check_writable("gemm", c)?;
    let (a, b) = (apart_from(graph, program, a, c)?, apart_from(graph, program, b, c)?);
    let tiles = layout.tiles(graph, &a, &b);
    layout.multiply(graph, program, tiles, &a, &b, c)
}

/// [`gemm`] into a new tensor, which takes no `beta`.
///
/// ```
/// use tilewright::kernels::{Gemm, matmul};
/// use tilewright::{Array, DType, Engine, Graph, Program, Target, compile};
///
/// let mut graph = Graph::new(Target::mk2().with_tiles(4)?);
/// let a = graph.add_spread("a", DType::F32, &[2, 2])?;
/// let mut program = Program::new();
/// let square = matmul(&mut graph, &mut program, &a, &a, Gemm::default())?;
/// graph.add_host_write("a", &a)?;
/// graph.add_host_read("square", &square)?;
///
/// let mut engine = Engine::new(&compile(&graph, &[program])?)?;
/// engine.write("a", &Array::new(&[2, 2], &[1.0f32, 2.0, 3.0, 4.0])?)?;
/// engine.run(0)?;
/// assert_eq!(engine.read("square")?.as_slice::<f32>()?, [7.0, 10.0, 15.0, 22.0]);
/// # Ok::<(), tilewright::Error>(())
/// ```
pub fn matmul(
    graph: &mut Graph,
    program: &mut Program,
    a: &Tensor,
    b: &Tensor,
    options: Gemm,
) -> Result<Tensor> {
    check_same_type("matmul", a, b)?;
    let dtype = options.output.unwrap_or(a.dtype().of_product());
    check_float("matmul", dtype)?;
    if options.scaling.beta != 0.0 {
        return Err(Error::invalid("matmul", "there is no C for beta to scale; use gemm"));
    }
    let layout = Layout::new(graph, a.dtype(), a.shape(), b.shape(), options)?;
    let tiles = layout.tiles(graph, a, b);
    let c = if graph.spreads_products {
        graph.add_spread("matmul", dtype, &layout.result)?
    } else {
        layout.add_blocked(graph, &tiles, "matmul", dtype, [M, N], K)?.reshape(&layout.result)?
    };
    layout.multiply(graph, program, tiles, a, b, &c)?;
    Ok(c)
}

/// A variable of shape `a`, laid out to be the left operand of a product of these shapes and options.
pub fn add_matmul_left(
    graph: &mut Graph,
    name: &str,
    dtype: DType,
    a: &[usize],
    b: &[usize],
    options: Gemm,
) -> Result<Tensor> {
    Layout::new(graph, dtype, a, b, options)?.add_operand(graph, name, a, options.transpose_a, [M, K], N)
}

/// A variable of shape `b`, laid out to be the right operand of a product of these shapes and options.
pub fn add_matmul_right(
    graph: &mut Graph,
    name: &str,
    dtype: DType,
    a: &[usize],
    b: &[usize],
    options: Gemm,
) -> Result<Tensor> {
    Layout::new(graph, dtype, a, b, options)?.add_operand(graph, name, b, options.transpose_b, [K, N], M)
}

/// A product reduced to `[groups, m, k]` times `[groups, k, n]`, with its plan.
struct Layout {
    options: Gemm,
    input: DType,
    result: Vec<usize>,
    /// Whether one B serves all groups, which then count as more rows of A.
    shares_b: bool,
    plan: GemmPlan,
}

fn oriented(shape: &[usize], transposed: bool) -> Result<(&[usize], [usize; 2])> {
    match shape.split_last_chunk() {
        Some((groups, &[rows, columns])) => {
            Ok((groups, if transposed { [columns, rows] } else { [rows, columns] }))
        }
        None => Err(Error::shape("gemm", format!("an operand of shape {shape:?} is not a matrix"))),
    }
}

fn transposed_if(transposed: bool, tensor: &Tensor) -> Result<Tensor> {
    if transposed { tensor.transpose() } else { Ok(tensor.clone()) }
}

impl Layout {
    fn new(graph: &Graph, input: DType, a: &[usize], b: &[usize], options: Gemm) -> Result<Self> {
        check_factor("gemm", input)?;
        check_float("gemm's partial sums", options.partials)?;
        if !(options.memory_share > 0.0 && options.memory_share <= 1.0) {
            return Err(Error::invalid(
                "gemm",
                format!("a memory share of {} is not in (0, 1]", options.memory_share),
            ));
        }
        let ((a_groups, [m, k]), (b_groups, [depth, n])) =
            (oriented(a, options.transpose_a)?, oriented(b, options.transpose_b)?);
        if k != depth {
            return Err(Error::shape(
                "gemm",
                format!("A {a:?} has {k} terms to a sum, but B {b:?} has {depth}"),
            ));
        }
        let groups = broadcast_shapes("gemm's groups", &[a_groups, b_groups])?;
        let result = [groups.as_slice(), &[m, n]].concat();
        [a, b, &result].into_iter().try_for_each(|shape| element_count(input, shape).map(drop))?;
        let (count, shares_b) = (groups.iter().product::<usize>(), b_groups.iter().all(|&len| len == 1));
        threshold!("gemm", [count, m, k, n] > u16::MAX);
        let problem = Problem {
            sizes: if shares_b { [1, count * m, k, n] } else { [count, m, k, n] },
            input,
            partials: options.partials,
            target: graph.target(),
            memory_share: options.memory_share,
            forced_splits: options.splits,
        };
        Ok(Self { options, input, result, shares_b, plan: problem.plan() })
    }

    fn shape(&self, [rows, columns]: [usize; 2]) -> [usize; 3] {
        [GROUPS, rows, columns].map(|axis| self.plan.0[axis].size)
    }

    /// The tiles that an operand was laid out for, the larger one's if there is a choice.
    fn tiles(&self, graph: &Graph, a: &Tensor, b: &Tensor) -> Tiles {
        graph.tiles_near(self.plan.tiles(), &if a.len() > b.len() { [a, b] } else { [b, a] })
    }

    /// A `[groups, rows, columns]` variable whose blocks are dealt to the tiles that use them, along `shared`.
    fn add_blocked(
        &self,
        graph: &mut Graph,
        tiles: &Tiles,
        name: &str,
        dtype: DType,
        [rows, columns]: [usize; 2],
        shared: usize,
    ) -> Result<Tensor> {
        let block = [GROUPS, rows, columns].map(|axis| self.plan.0[axis].block);
        graph.add_blocked(name, dtype, &self.shape([rows, columns]), &block, |at| {
            let mut index = [0; 4];
            [index[GROUPS], index[rows], index[columns]] = grid_index(at);
            if shared == K {
                self.plan.finishing_tiles(tiles, index)
            } else {
                self.plan.tiles_along(tiles, shared, index)
            }
        })
    }

    fn add_operand(
        &self,
        graph: &mut Graph,
        name: &str,
        shape: &[usize],
        transposed: bool,
        axes: [usize; 2],
        shared: usize,
    ) -> Result<Tensor> {
        if self.shape(axes).iter().product::<usize>() != shape.iter().product::<usize>() {
            // An operand that is broadcast over groups has no one place that suits it.
            return graph.add_spread(name, self.input, shape);
        }
        let (groups, matrix) = oriented(shape, transposed)?;
        let role = if shared == N { "left factor" } else { "right factor" };
        let blocked = graph.add_operand(self.plan.tiles(), role, |graph, tiles| {
            self.add_blocked(graph, tiles, name, self.input, axes, shared)
        })?;
        transposed_if(transposed, &blocked.reshape(&[groups, &matrix].concat())?)
    }

    fn multiply(
        &self,
        graph: &mut Graph,
        program: &mut Program,
        tiles: Tiles,
        a: &Tensor,
        b: &Tensor,
        c: &Tensor,
    ) -> Result<()> {
        [a, b].into_iter().try_for_each(|operand| graph.check_tensor(operand))?;
        if c.is_empty() {
            return Ok(());
        }
        let stretched = |x: Tensor| {
            x.broadcast(&[&self.result[..self.result.len() - 2], &x.shape()[x.rank() - 2..]].concat())
        };
        let a = stretched(transposed_if(self.options.transpose_a, a)?)?.reshape(&self.shape([M, K]))?;
        let b = transposed_if(self.options.transpose_b, b)?;
        let b = if self.shares_b { b } else { stretched(b)? }.reshape(&self.shape([K, N]))?;
        let operands = passes::Operands { a, b, c: c.reshape(&self.shape([M, N]))?, tiles };
        passes::add_passes(graph, program, &self.plan, &operands, self.options.partials, self.options.scaling)
    }
}
