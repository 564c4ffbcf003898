//! Matrix products.

mod large;
mod onnx;

use ndarray::{Array3, ArrayView2, ArrayView3, ArrayViewMut2, Axis, s};
use proptest::option::weighted;
use proptest::prelude::{Just, Strategy, any, prop_oneof};
use proptest::sample::select;
use serde::{Deserialize, Serialize};
use tilewright::{DType, Graph, Program, Result, Tensor, kernels};
use tilewright_oracles::gemm as oracle;

use crate::bound::{Accumulator, Bounded};
use crate::data::Data;
use crate::device::{Bench, Device, values};
use crate::strategy::Types;
use crate::{Check, Failure, Float, Property, strategy};

/// The device rounds f16 partial sums after this many terms.
pub(crate) const TERMS_PER_ROUNDING: usize = 16;
/// Past this length the worst case for narrow partials says little, and exact data does the checking.
const LONG_SUM: usize = 64;

type OnDevice = dyn Fn(&mut Graph, &mut Program, [&Tensor; 3], GemmSettings) -> Result<()> + Send + Sync;
type OnHost = dyn Fn(f32, ArrayView2<f32>, ArrayView2<f32>, f32, ArrayViewMut2<f32>) + Send + Sync;

#[derive(Default)]
enum Kernel {
    #[default]
    Ours,
    Device(Box<OnDevice>),
    Host {
        dtype: Float,
        partials: Float,
        multiply: Box<OnHost>,
    },
}

/// The property `gemm`: `c = alpha * a * b + beta * c`, where a `beta` of 0 does not read `c`.
#[derive(Default)]
pub struct Gemm(Kernel, Types);

/// What a gemm on the device is asked for.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct GemmSettings {
    /// The factor of the product.
    pub alpha: f32,
    /// The factor of the old `c`.
    pub beta: f32,
    /// The type of the partial sums.
    pub partials: DType,
    /// All of these and the case's plan, for a kernel that builds on tilewright's.
    pub options: kernels::Gemm,
}

impl Gemm {
    /// Checks a kernel on the graph API against the arithmetic of [`tilewright::kernels::Gemm`]. It is given
    /// `[a, b, c]` as `[groups, m, k]`, `[groups, k, n]` and `[groups, m, n]`.
    pub fn on_device(
        kernel: impl Fn(&mut Graph, &mut Program, [&Tensor; 3], GemmSettings) -> Result<()>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        Self(Kernel::Device(Box::new(kernel)), Types::Basic)
    }

    /// Checks `multiply(alpha, a, b, beta, c)`, whose operands and result are values of `dtype` (for FP8 the result is f32), and whose sums are
    /// held in `partials`, in any order. `a` and `b` may be column-major, and `c` is row-major. Where `beta` is 0,
    /// `c` is full of NaN. Any size may be 0.
    ///
    /// ```
    /// use ndarray::linalg::general_mat_mul;
    /// use tilewright_properties::kernels::Gemm;
    /// use tilewright_properties::{Float, assert_holds};
    ///
    /// assert_holds(Gemm::on_host(Float::F32, Float::F32, |alpha, a, b, beta, mut c| {
    ///     general_mat_mul(alpha, &a, &b, beta, &mut c)
    /// }));
    /// ```
    pub fn on_host(
        dtype: Float,
        partials: Float,
        multiply: impl Fn(f32, ArrayView2<f32>, ArrayView2<f32>, f32, ArrayViewMut2<f32>) + Send + Sync + 'static,
    ) -> Self {
        Self(Kernel::Host { dtype, partials, multiply: Box::new(multiply) }, Types::Basic)
    }

    /// Gives a kernel on the device bf16 too, and FP8 as operands, besides f32 and f16.
    #[must_use]
    pub fn every_type(self) -> Self {
        Self(self.0, Types::All)
    }
}

/// Which operands have an axis of groups. One that has none serves every group.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Groups {
    Both(usize),
    OnlyA(usize),
    OnlyB(usize),
}

/// Small products would otherwise seldom be split along k, and never be done in several passes.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Plan {
    /// Blocks along the groups, m, k and n.
    Splits([usize; 4]),
    BytesPerTile(usize),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Case {
    m: usize,
    k: usize,
    n: usize,
    groups: Option<Groups>,
    dtype: Float,
    partials: Float,
    output: Float,
    transpose_a: bool,
    transpose_b: bool,
    alpha: f32,
    /// With none, there is no old c: the product goes to a new tensor.
    beta: Option<f32>,
    plan: Option<Plan>,
    data: Data,
    device: Option<Device>,
}

/// As stored, each with an axis of groups that may have length 1.
struct Operands {
    a: Array3<f64>,
    b: Array3<f64>,
    c: Array3<f64>,
}

impl Case {
    fn group_count(&self) -> usize {
        self.groups.map_or(1, |(Groups::Both(count) | Groups::OnlyA(count) | Groups::OnlyB(count))| count)
    }

    /// Whether a, b and c have an axis of groups.
    fn grouped(&self) -> [bool; 3] {
        match self.groups {
            None => [false; 3],
            Some(Groups::Both(_)) => [true; 3],
            Some(Groups::OnlyA(_)) => [true, false, true],
            Some(Groups::OnlyB(_)) => [false, true, true],
        }
    }

    fn beta(&self) -> f32 {
        self.beta.unwrap_or(0.0)
    }

    fn operands(&self) -> Operands {
        let [in_a, in_b, in_c] = self.grouped().map(|grouped| if grouped { self.group_count() } else { 1 });
        let Self { m, k, n, data, .. } = *self;
        let mut c = data.floats("c", (in_c, m, n), self.output);
        if self.beta() == 0.0 {
            c.fill(f64::NAN);
        }
        Operands {
            a: data.floats("a", if self.transpose_a { (in_a, k, m) } else { (in_a, m, k) }, self.dtype),
            b: data.floats("b", if self.transpose_b { (in_b, n, k) } else { (in_b, k, n) }, self.dtype),
            c,
        }
    }

    /// `[groups, m, k]` and `[groups, k, n]`.
    fn oriented<'a>(&self, operands: &'a Operands) -> [ArrayView3<'a, f64>; 2] {
        [(&operands.a, self.transpose_a), (&operands.b, self.transpose_b)].map(|(stored, transposed)| {
            let (_, rows, columns) = stored.dim();
            let all = stored.broadcast((self.group_count(), rows, columns)).expect("one group or all");
            if transposed { all.permuted_axes([0, 2, 1]) } else { all }
        })
    }

    /// The case's options, but for the transposes.
    fn settings(&self, graph: &Graph) -> GemmSettings {
        let (alpha, beta, partials) = (self.alpha, self.beta(), values::dtype(self.partials));
        let options = kernels::Gemm::default().alpha(alpha).beta(beta).partials(partials);
        let options = match self.plan {
            None => options,
            Some(Plan::Splits([groups, m, k, n])) => options.splits(groups, m, k, n),
            Some(Plan::BytesPerTile(bytes)) => {
                options.memory_share((bytes.max(1) as f64 / graph.target().tile_bytes() as f64).min(1.0))
            }
        };
        GemmSettings { alpha, beta, partials, options: options.output(values::dtype(self.output)) }
    }
}

impl Case {
    fn expected(&self, operands: &Operands) -> Array3<f64> {
        let [a, b] = self.oriented(operands);
        let scaling =
            oracle::Gemm { alpha: self.alpha.into(), beta: self.beta().into(), ..Default::default() };
        scaling.grouped(&a, &b, &operands.c)
    }

    /// The sum is bounded by [`Accumulator::dot`]; scaling it and adding `beta * c` are f32 operations, and the
    /// result is rounded once. A host library may instead scale an operand, or each block's sum, and add into c.
    /// That is a dot product of k + 1 terms with one more rounding in each, so it gets the larger of the two bounds.
    fn bounds(&self, operands: &Operands, device: &Device, on_host: bool) -> Array3<Bounded> {
        let terms = if on_host { 1 } else { TERMS_PER_ROUNDING };
        let accumulator = Accumulator::rounding_every(terms, device.rounding(self.partials));
        let [a, b] = self.oriented(operands);
        let [alpha, beta] = [self.alpha, self.beta()].map(|factor| Bounded::exact(factor.into()));
        Array3::from_shape_fn(operands.c.dim(), |(group, row, column)| {
            let pairs = || {
                (0..self.k)
                    .map(|i| (Bounded::exact(a[[group, row, i]]), Bounded::exact(b[[group, i, column]])))
            };
            let old = (self.beta() != 0.0).then(|| Bounded::exact(operands.c[[group, row, column]]));
            let scaled = alpha * accumulator.dot(pairs());
            let mut result = old.map_or(scaled, |old| scaled + beta * old);
            if on_host {
                let merged =
                    accumulator.dot(pairs().map(|(a, b)| (alpha * a, b)).chain(old.map(|old| (beta, old))));
                result = if merged.error() > result.error() { merged } else { result };
            }
            result.stored(device.rounding(self.output))
        })
    }
}

impl Gemm {
    fn build(&self, case: &Case, operands: &Operands, bench: &mut Bench) -> Result<()> {
        let stored = |values: &Array3<f64>, grouped: bool, float| {
            values::from_floats(values, float).reshape(&values.shape()[usize::from(!grouped)..])
        };
        let [in_a, in_b, in_c] = case.grouped();
        let (a, b) = (stored(&operands.a, in_a, case.dtype)?, stored(&operands.b, in_b, case.dtype)?);
        let settings = case.settings(&bench.graph);
        let options = settings.options.transpose_a(case.transpose_a).transpose_b(case.transpose_b);
        let (dtype, left, right) = (a.dtype(), a.shape(), b.shape());
        let a = bench
            .input_or("a", &a, |graph| kernels::add_matmul_left(graph, "a", dtype, left, right, options))?;
        let b = bench
            .input_or("b", &b, |graph| kernels::add_matmul_right(graph, "b", dtype, left, right, options))?;
        if let (Kernel::Ours, None) = (&self.0, case.beta) {
            let c = kernels::matmul(&mut bench.graph, &mut bench.program, &a, &b, options)?;
            return bench.output("c", &c);
        }
        let c = bench.input("c", &stored(&operands.c, in_c, case.output)?)?;
        if let Kernel::Device(kernel) = &self.0 {
            let (groups, &Case { m, k, n, .. }) = (case.group_count(), case);
            let orient = |x: Tensor, transposed| if transposed { x.transpose() } else { Ok(x) };
            let a = orient(a, case.transpose_a)?.broadcast(&[groups, m, k])?;
            let b = orient(b, case.transpose_b)?.broadcast(&[groups, k, n])?;
            kernel(&mut bench.graph, &mut bench.program, [&a, &b, &c.reshape(&[groups, m, n])?], settings)?;
        } else {
            kernels::gemm(&mut bench.graph, &mut bench.program, &a, &b, &c, options)?;
        }
        bench.output("c", &c)
    }
}

impl Property for Gemm {
    type Case = Case;

    fn name(&self) -> &str {
        "gemm"
    }

    fn strategy(&self) -> impl Strategy<Value = Case> {
        let host = match self.0 {
            Kernel::Host { dtype, partials, .. } => Some((dtype, partials, dtype.of_product())),
            _ => None,
        };
        let (side, count) = (|| strategy::size(0, 300), || strategy::size(0, 5));
        let volume = prop_oneof![30 => Just(12_000), 1 => Just(300_000)];
        let groups = prop_oneof![
            count().prop_map(Groups::Both),
            count().prop_map(Groups::OnlyA),
            count().prop_map(Groups::OnlyB)
        ];
        let plan = prop_oneof![
            [1..3usize, 1..5, 1..9, 1..5].prop_map(Plan::Splits),
            (200..4000usize).prop_map(Plan::BytesPerTile),
        ];
        let factor = || prop_oneof![3 => Just(1.0), 2 => select(&[-1.0, 2.0, 0.5, 0.3, -1.7f32][..])];
        (
            (side(), strategy::size(0, 4099), side(), volume),
            weighted(0.3, groups),
            (self.1.factor(), self.1.working_float(), self.1.working_float()),
            any::<(bool, bool)>(),
            factor(),
            weighted(0.7, prop_oneof![1 => Just(0.0), 2 => factor()]),
            weighted(0.5, plan),
            Data::any(),
            super::device_unless(host.is_some(), 3),
        )
            .prop_map(
                move |((m, k, n, volume), groups, types, transposes, alpha, beta, plan, data, device)| {
                    let ((dtype, partials, output), (transpose_a, transpose_b)) =
                        (host.unwrap_or(types), transposes);
                    let (groups, plan) = if host.is_some() { (None, None) } else { (groups, plan) };
                    let mut case = Case {
                        m,
                        k,
                        n,
                        groups,
                        dtype,
                        partials,
                        output,
                        transpose_a,
                        transpose_b,
                        alpha,
                        beta,
                        plan,
                        data,
                        device,
                    };
                    [case.m, case.k, case.n] = affordable([m, k, n], case.group_count().max(1), volume);
                    case
                },
            )
    }

    fn validate(&self, case: &Case) -> Result<(), String> {
        values::require_working(&[case.partials, case.output])?;
        if !(case.alpha.is_finite() && case.beta().is_finite()) {
            return Err("`alpha` and `beta` must be finite in f32".into());
        }
        case.device.clone().unwrap_or_default().validate(&[case.group_count(), case.m, case.k, case.n])
    }

    fn default_cases(&self) -> u64 {
        1000
    }

    fn check(&self, case: &Case, check: &mut Check) -> Result<(), Failure> {
        let is_long = case.partials.is_narrow() && case.k > LONG_SUM;
        let precision = format!("{}/{} to {}", case.dtype, case.partials, case.output);
        check.classify(precision, case.data.is_well_scaled() && !is_long);
        let (operands, device) = (case.operands(), case.device.clone().unwrap_or_default());
        let bounds = case.bounds(&operands, &device, matches!(self.0, Kernel::Host { .. }));
        let [a, b] = case.oriented(&operands);
        let expected = case.expected(&operands);

        let got = if let Kernel::Host { multiply, .. } = &self.0 {
            let [a, b, mut c] = [a, b, operands.c.view()].map(|operand| operand.mapv(|x| x as f32));
            [("a", &a), ("b", &b), ("c", &c)].iter().for_each(|(name, operand)| check.input(name, operand));
            for (group, c) in c.axis_iter_mut(Axis(0)).enumerate() {
                multiply(case.alpha, a.slice(s![group, .., ..]), b.slice(s![group, .., ..]), case.beta(), c);
            }
            c.mapv(f64::from).into_dyn()
        } else {
            let outputs = device.run(check, |bench| {
                bench.no_sum_is_rounded = bounds.iter().all(|bound| bound.error() == 0.0);
                self.build(case, &operands, bench)
            })?;
            outputs.floats("c", case.output)?
        };
        let shape = expected.shape()[usize::from(case.groups.is_none())..].to_vec();
        let got = if got.shape() == expected.shape() { got.into_shape_clone(&*shape)? } else { got };
        check.within("c", &got, &expected.into_shape_clone(&*shape)?, &bounds.into_shape_clone(&*shape)?)
    }
}

/// Cuts the sizes down until the work is at most `volume` and all three operands fit one tile together. The longer
/// of m and n gives way first, so that long sums stay common.
fn affordable([m, k, n]: [usize; 3], groups: usize, volume: usize) -> [usize; 3] {
    const OPERAND: usize = 6000;
    let mut sizes = [m, k, n];
    loop {
        let [m, k, n] = sizes.map(|size| size.max(1));
        if groups * m * k * n <= volume && groups * (m * k).max(k * n).max(m * n) <= OPERAND {
            return sizes;
        }
        let weights = [m, k.div_ceil(256), n];
        sizes[(0..3).max_by_key(|&axis| (weights[axis], axis == 1)).unwrap_or(1)] /= 2;
    }
}
