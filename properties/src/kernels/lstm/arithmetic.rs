//! The error bounds of one step of one row: the kernel's formulas on [`Bounded`] numbers.
//!
//! A dot product has [`Accumulator`]'s bound, every other operation one f32 rounding, and each tensor that the kernel
//! may store one rounding to its type, twice as wide if that is stochastic. An activation's bound covers the whole
//! interval of its argument, so near a kink either branch passes. The backward pass takes its slopes from saved
//! values; where those are the device's own they are exact, and no kink is in doubt.

use ndarray::{ArrayRef1, Axis, s};
use tilewright::kernels::{Gate, LstmActivation, LstmCell};
use tilewright_oracles::lstm::Parameters;

use super::case::Problem;
use crate::bound::{Accumulator, Accuracy, Bounded, Rounding};
use crate::kernels::gemm::TERMS_PER_ROUNDING;
use crate::kernels::{nonlinearity, softmax};

pub(super) type Row = Vec<Bounded>;

pub(super) fn exact(values: &ArrayRef1<f64>) -> Row {
    values.iter().copied().map(Bounded::exact).collect()
}

fn zip(a: &[Bounded], b: &[Bounded], formula: impl Fn(Bounded, Bounded) -> Bounded) -> Row {
    a.iter().zip(b).map(|(&a, &b)| formula(a, b)).collect()
}

fn times(a: &[Bounded], b: &[Bounded]) -> Row {
    zip(a, b, |a, b| a * b)
}

fn plus(a: &[Bounded], b: &[Bounded]) -> Row {
    zip(a, b, |a, b| a + b)
}

/// The gradient at an activation's argument, from its result `y` and the gradient there.
fn back(activation: LstmActivation, y: &[Bounded], dy: &[Bounded]) -> Row {
    match activation {
        LstmActivation::Pointwise(function) => {
            zip(y, dy, |y, dy| dy * nonlinearity::slope_from_value(function, y))
        }
        _ => softmax::row_gradient(y, dy, false),
    }
}

pub(super) struct Arithmetic<'a> {
    cell: LstmCell,
    parameters: &'a Parameters,
    pub rounding: Rounding,
    pub accumulator: Accumulator,
    /// For a kernel on the host, that of its activations.
    host: Option<Accuracy>,
}

impl<'a> Arithmetic<'a> {
    pub fn new(problem: &'a Problem) -> Self {
        let case = problem.case;
        let accumulator =
            Accumulator::rounding_every(TERMS_PER_ROUNDING, case.device.rounding(case.partials));
        Self {
            cell: case.cell,
            parameters: &problem.parameters,
            rounding: case.device.rounding(case.dtype),
            accumulator,
            host: None,
        }
    }

    /// For the forward pass of a kernel that rounds to nearest, and adds the terms before a gate in any order.
    pub fn on_host(problem: &'a Problem, accuracy: Accuracy) -> Self {
        let [rounding, partials] = [problem.case.dtype, problem.case.partials].map(Rounding::nearest);
        let accumulator = Accumulator::rounding_every(1, partials);
        Self { rounding, accumulator, host: Some(accuracy), ..Self::new(problem) }
    }

    fn stored(&self, row: Row) -> Row {
        row.into_iter().map(|x| x.stored(self.rounding)).collect()
    }

    pub fn activated(&self, activation: LstmActivation, z: &[Bounded]) -> Row {
        let row = match activation {
            LstmActivation::Pointwise(function) => {
                z.iter().map(|&z| nonlinearity::value(function, z)).collect()
            }
            _ => softmax::row(z, false),
        };
        self.stored(row.into_iter().map(|y| self.host.unwrap_or_default().of(y)).collect())
    }

    /// `sum + P * v`, for one row of the peepholes.
    fn peep(&self, sum: Row, peephole: usize, v: &[Bounded]) -> Row {
        match &self.parameters.peepholes {
            Some(weights) => plus(&sum, &times(&exact(&weights.row(peephole)), v)),
            None => sum,
        }
    }

    /// `x W + h U + b + P * c`, with this row of the peepholes if the gate has one.
    fn argument(&self, gate: Gate, x: &[Bounded], h: &[Bounded], seen: Option<(usize, &[Bounded])>) -> Row {
        let slot = self.cell.gate_order.iter().position(|&other| other == gate).expect("the case is valid");
        let Parameters { input_weights, recurrent_weights, biases, peepholes } = self.parameters;
        let unit = |unit| {
            let [xw, hu] = [(x, input_weights), (h, recurrent_weights)].map(|(v, weights)| {
                let column = weights.slice(s![slot, .., unit]);
                v.iter().copied().zip(column.into_iter().copied().map(Bounded::exact))
            });
            let bias = Bounded::exact(biases[[slot, unit]]);
            let peeped = peepholes.as_ref().zip(seen);
            let peeped = peeped.map(|(weights, (row, c))| (Bounded::exact(weights[[row, unit]]), c[unit]));
            if self.host.is_some() {
                return self.accumulator.dot(xw.chain(hu).chain([(Bounded::exact(1.0), bias)]).chain(peeped));
            }
            let sum = self.accumulator.dot(xw) + self.accumulator.dot(hu) + bias;
            peeped.map_or(sum, |(weight, c)| sum + weight * c)
        };
        (0..h.len()).map(unit).collect()
    }

    /// `h'`, `c'`, `out(c')`, the four gates and, with a clip, their slopes.
    pub fn forward_step(&self, x: &[Bounded], h: &[Bounded], c: &[Bounded]) -> Vec<Row> {
        let LstmCell { recurrent_activation: rec, candidate_activation: act, output_activation: out, .. } =
            self.cell;
        let (zero, one) = (Bounded::exact(0.0), Bounded::exact(1.0));
        let limit = self.cell.clip.map(f64::from);
        let gate = |activation, z: &Row| {
            let clip = |&z: &Bounded| limit.map_or(z, |limit| z.monotone(|z| z.clamp(-limit, limit), 0.0));
            self.activated(activation, &z.iter().map(clip).collect::<Row>())
        };

        let z_f = self.argument(Gate::Forget, x, h, Some((0, c)));
        let z_i = self.argument(Gate::Input, x, h, Some((1, c)));
        let z_g = self.argument(Gate::Candidate, x, h, None);
        let (i, g) = (gate(rec, &z_i), gate(act, &z_g));
        let f = if self.cell.coupled {
            self.stored(i.iter().map(|&i| one - i).collect())
        } else {
            gate(rec, &z_f)
        };
        let new_c = self.stored(plus(&times(&f, c), &times(&i, &g)));
        let z_o = self.argument(Gate::Output, x, h, Some((2, &new_c)));
        let (o, activated) = (gate(rec, &z_o), self.activated(out, &new_c));

        let mut rows = vec![self.stored(times(&o, &activated)), new_c, activated, f, i, g, o];
        if let Some(limit) = limit {
            let inside = |z: Bounded| z.if_above(-limit, (-z).if_above(-limit, one, zero), zero);
            rows.extend([z_f, z_i, z_g, z_o].map(|z| z.into_iter().map(inside).collect()));
        }
        rows
    }

    /// From the rows of [`forward_step`](Self::forward_step): `dx` and the four `dz`, and then `dh` and `dc`.
    pub fn backward_step(
        &self,
        c: &[Bounded],
        saved: &[Row],
        d_sequence: &[Bounded],
        [dh, dc]: &[Row; 2],
    ) -> (Vec<Row>, [Row; 2]) {
        let LstmCell { recurrent_activation: rec, candidate_activation: act, output_activation: out, .. } =
            self.cell;
        let [_, _, activated, f, i, g, o, slopes @ ..] = saved else { panic!("a step saves seven rows") };
        let gate = |gate: Gate, activation, y: &Row, dy: Row| {
            let dz = back(activation, y, &dy);
            self.stored(slopes.get(gate as usize).map(|slopes| times(&dz, slopes)).unwrap_or(dz))
        };

        let dh = plus(dh, d_sequence);
        let dz_o = gate(Gate::Output, rec, o, times(&dh, activated));
        let dc = self.peep(plus(dc, &back(out, activated, &times(&dh, o))), 2, &dz_o);
        let dz_g = gate(Gate::Candidate, act, g, times(&dc, i));
        let (dz_i, dz_f) = if self.cell.coupled {
            let difference = zip(g, c, |g, c| g - c);
            (gate(Gate::Input, rec, i, times(&dc, &difference)), vec![Bounded::exact(0.0); c.len()])
        } else {
            (gate(Gate::Input, rec, i, times(&dc, g)), gate(Gate::Forget, rec, f, times(&dc, c)))
        };
        let dc = self.stored(self.peep(self.peep(times(&dc, f), 0, &dz_f), 1, &dz_i));

        let dz = [dz_f, dz_i, dz_g, dz_o];
        let terms: Row = self.cell.gate_order.iter().flat_map(|&gate| dz[gate as usize].clone()).collect();
        let [dx, dh] = [&self.parameters.input_weights, &self.parameters.recurrent_weights].map(|weights| {
            let sums = weights.axis_iter(Axis(1)).map(|factors| {
                self.accumulator.dot(terms.iter().copied().zip(factors.iter().copied().map(Bounded::exact)))
            });
            self.stored(sums.collect())
        });
        ([dx].into_iter().chain(dz).collect(), [dh, dc])
    }
}
