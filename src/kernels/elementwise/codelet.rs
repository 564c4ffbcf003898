//! The one codelet behind every elementwise kernel.

use super::repeats::Repeats;
use super::{Binary, Unary, power};
use crate::graph::{Codelet, Fault, Field, Fields, Worker};
use crate::kernels::Activation;
use crate::kernels::lanes::{CHUNK, Lane, Numbers, NumbersMut, Whole, lane_type, specialised};
use crate::kernels::operands::pieces;
use crate::numeric::{DType, Simd};
use crate::target::Target;
use crate::threshold::threshold;

/// A function of up to three operands, `a`, `b` and `c`.
#[derive(Clone, Copy, Debug)]
pub(super) enum Formula {
    /// `a`, in the output's type.
    Cast,
    Unary(Unary),
    Binary(Binary),
    /// `a` where `c` holds, and else `b`.
    Select,
    /// `a + c * b`.
    ScaledAdd,
    Activate(Activation),
    /// `a` times the derivative at input `b`.
    Gradient(Activation),
    /// `a` times the derivative at output `b`.
    GradientFromOutput(Activation),
}

impl Formula {
    pub fn name(self) -> String {
        let bare =
            |activation: Activation| format!("{activation:?}").split(' ').next().unwrap_or("").to_owned();
        match self {
            Self::Unary(op) => format!("{op:?}"),
            Self::Binary(op) => format!("{op:?}"),
            Self::Activate(activation) => bare(activation),
            Self::Gradient(activation) => bare(activation) + "Gradient",
            Self::GradientFromOutput(activation) => bare(activation) + "GradientFromOutput",
            Self::Cast | Self::Select | Self::ScaledAdd => format!("{self:?}"),
        }
    }
}

/// Its fields are the output and then the operands. An operand of one element stands for a run of that value.
#[derive(Clone, Copy)]
pub(super) struct Map {
    pub formula: Formula,
    pub output: DType,
    pub operands: [Option<DType>; 3],
    /// Whether the output field is also operand `a`, which then has no field of its own.
    pub in_place: bool,
}

impl Map {
    fn operand_types(&self) -> impl Iterator<Item = DType> {
        self.operands.into_iter().flatten()
    }

    /// Whether all operands are read as one type. Otherwise it is a power of mixed types.
    pub fn reads_in_lanes(&self) -> bool {
        !matches!((self.formula, self.operands), (Formula::Binary(op), [Some(a), Some(b), _]) if op.mixes(a, b))
    }

    /// `repeats` says how each input field is read.
    fn run_with(
        &self,
        fields: &mut Fields,
        worker: &mut Worker,
        repeats: &[Repeats; 3],
    ) -> Result<(), Fault> {
        let (formula, simd) = (self.formula, worker.simd);
        // Reading an integer as f32 is already its cast.
        let widens = matches!(formula, Formula::Cast) && self.output == DType::F32;
        match self.operands[0].map(|dtype| if widens { DType::F32 } else { lane_type(dtype) }) {
            Some(DType::F32) => {
                self.run_on(fields, worker, repeats, |a, b, c| of_floats(formula, simd, a, b, c))
            }
            Some(DType::U64) => {
                self.run_on::<u64>(fields, worker, repeats, |a, b, c| of_integers(formula, a, b, c))
            }
            _ => self.run_on::<i64>(fields, worker, repeats, |a, b, c| of_integers(formula, a, b, c)),
        }
    }

    /// Operand `a` has field 1, or none if it is the output.
    #[inline(always)]
    fn input<'r, 'a: 'r>(
        &self,
        fields: &mut Fields<'a>,
        slot: usize,
        repeats: &'r [Repeats; 3],
    ) -> Result<Option<Input<'r>>, Fault> {
        Ok(match (slot + usize::from(!self.in_place), self.operands[slot]) {
            (field @ 1.., Some(_)) => Some((Numbers::of(fields, field)?, &repeats[field - 1])),
            _ => None,
        })
    }

    /// Loads `a`, lets `compute` change it with `b` and `c` at hand, and stores it, chunk by chunk.
    fn run_on<L: Lane>(
        &self,
        fields: &mut Fields,
        worker: &mut Worker,
        repeats: &[Repeats; 3],
        compute: impl Fn(&mut [L], &[L], &[L]),
    ) -> Result<(), Fault> {
        let mut output = NumbersMut::of(fields, 0)?;
        let first = self.input(fields, 0, repeats)?;
        let (second, third) = (self.input(fields, 1, repeats)?, self.input(fields, 2, repeats)?);
        let (a, rest) = L::buffers(fields.staging()).split_at_mut(CHUNK);
        let (b, c) = rest.split_at_mut(CHUNK);
        for range in pieces(output.current().len(), CHUNK) {
            threshold!(
                "elementwise* scaled_add nonlinearity*",
                range.start >= CHUNK,
                range.start > u16::MAX.into()
            );
            threshold!(
                "elementwise_unary elementwise_binary elementwise_select",
                range.start > 0 && self.in_place,
                range.start > 0 && !self.output.is_float()
            );
            let (start, len) = (range.start, range.len());
            let (b, c) = (operand(&second, start, &mut b[..len]), operand(&third, start, &mut c[..len]));
            if let Some(out) = L::in_place(&mut output) {
                first.iter().for_each(|input| read(input, start, &mut out[start..][..len]));
                compute(&mut out[start..][..len], b, c);
                continue;
            }
            let a = &mut a[..len];
            match &first {
                Some(input) => read(input, start, a),
                None => L::read(&output.current(), start, a),
            }
            compute(a, b, c);
            L::write(&mut output, start, a, worker);
        }
        Ok(())
    }
}

/// An input field, and how it is read.
type Input<'a> = (Numbers<'a>, &'a Repeats);

#[inline]
fn read<L: Lane>((input, repeats): &Input, start: usize, out: &mut [L]) {
    if input.len() == 1 {
        out.fill(input.get(0));
    } else if repeats.is_none() {
        L::read(input, start, out);
    } else {
        repeats.read(input, start, out);
    }
}

/// As [`read`], but in place where it can be.
#[inline]
fn operand<'b, L: Lane>(input: &Option<Input<'b>>, start: usize, buffer: &'b mut [L]) -> &'b [L] {
    match input {
        Some((input, repeats)) if input.len() != 1 && repeats.is_none() => {
            return L::load(input, start, buffer);
        }
        Some(input) => read(input, start, buffer),
        None => {}
    }
    buffer
}

#[inline(always)]
fn update<L: Copy>(a: &mut [L], b: &[L], c: &[L], formula: impl Fn(L, L, L) -> L) {
    for ((a, &b), &c) in a.iter_mut().zip(b).zip(c) {
        *a = formula(*a, b, c);
    }
}

fn of_floats(formula: Formula, simd: Simd, a: &mut [f32], b: &[f32], c: &[f32]) {
    match formula {
        Formula::Cast => {}
        Formula::Activate(activation) => activation.apply(simd, a),
        Formula::Gradient(activation) => activation.chain(simd, b, a),
        Formula::GradientFromOutput(activation) => activation.chain_from_outputs(simd, b, a),
        Formula::Select => simd.dispatch(
            #[inline(always)]
            || update(a, b, c, |a, b, c| if c != 0.0 { a } else { b }),
        ),
        Formula::ScaledAdd => simd.dispatch(
            #[inline(always)]
            || update(a, b, c, |a, b, c| c.mul_add(b, a)),
        ),
        Formula::Unary(op) => simd.dispatch(
            #[inline(always)]
            move || {
                use Unary::*;
                specialised!(
                    op,
                    [Neg, Abs, Square, Sqrt, Rsqrt, Reciprocal, Exp, Erf, Round],
                    for a in a {
                        *a = op.of_float(*a);
                    }
                )
            },
        ),
        Formula::Binary(op) => simd.dispatch(
            #[inline(always)]
            move || {
                use Binary::*;
                specialised!(
                    op,
                    [Add, Sub, Mul, Div, Pow, Min, Max, Equal, NotEqual],
                    for (a, &b) in a.iter_mut().zip(b) {
                        *a = op.of_floats(*a, b);
                    }
                )
            },
        ),
    }
}

fn of_integers<L: Whole>(formula: Formula, a: &mut [L], b: &[L], c: &[L]) {
    match formula {
        Formula::Cast => {}
        Formula::Unary(op) => update(a, b, c, |a, _, _| L::wrapped(op.of_integer(a.into()))),
        Formula::Binary(op) => specialised!(
            op,
            [Binary::Add, Binary::Sub],
            update(a, b, c, |a, b, _| L::wrapped(op.of_integers(a.into(), b.into())))
        ),
        Formula::Select => update(a, b, c, |a, b, c| if c != L::default() { a } else { b }),
        _ => unreachable!("the kernels refuse {formula:?} of integers"),
    }
}

impl Codelet for Map {
    fn name(&self) -> String {
        let types: Vec<_> =
            self.operand_types().chain([self.output]).map(|dtype| dtype.to_string()).collect();
        format!("{}{}<{}>", self.formula.name(), if self.in_place { "InPlace" } else { "" }, types.join(", "))
    }

    fn fields(&self) -> Vec<Field> {
        let output =
            if self.in_place { Field::in_out("a", self.output) } else { Field::output("out", self.output) };
        let inputs = ["a", "b", "c"]
            .into_iter()
            .zip(self.operand_types())
            .map(|(name, dtype)| Field::input(name, dtype));
        [output].into_iter().chain(inputs.skip(usize::from(self.in_place))).collect()
    }

    fn run(&self, fields: &mut Fields, worker: &mut Worker) -> Result<(), Fault> {
        if !self.reads_in_lanes() {
            return power::run(fields, self.in_place);
        }
        self.run_with(fields, worker, &Default::default())
    }

    fn cycles(&self, lengths: &[usize], target: Target) -> u64 {
        let (elements, vectors) =
            (lengths[0] as u64, lengths[0].div_ceil(target.vector_width(self.output)) as u64);
        match self.formula {
            Formula::Activate(activation) | Formula::Gradient(activation) => {
                vectors * (1 + activation.slots())
            }
            Formula::Unary(Unary::Exp | Unary::Log | Unary::Sqrt | Unary::Rsqrt | Unary::Reciprocal)
            | Formula::Binary(Binary::Div) => elements * 2,
            Formula::Unary(op) if op.is_library_call() => elements * 8,
            Formula::Binary(Binary::Pow | Binary::Remainder | Binary::Modulo) => elements * 8,
            // One slot for each vector loaded; the store goes beside one of them.
            _ => vectors * self.operand_types().count() as u64,
        }
    }

    fn uses_all_workers(&self) -> bool {
        true
    }
}

/// A [`Map`] some of whose input fields hold each element once, however often it is used.
pub(super) struct RepeatingMap {
    pub map: Map,
    pub repeats: [Repeats; 3],
}

impl Codelet for RepeatingMap {
    fn name(&self) -> String {
        format!("Repeating{}", self.map.name())
    }

    fn fields(&self) -> Vec<Field> {
        self.map.fields()
    }

    fn run(&self, fields: &mut Fields, worker: &mut Worker) -> Result<(), Fault> {
        self.map.run_with(fields, worker, &self.repeats)
    }

    fn cycles(&self, lengths: &[usize], target: Target) -> u64 {
        self.map.cycles(lengths, target) + self.repeats.iter().map(Repeats::runs).sum::<u64>()
    }

    fn uses_all_workers(&self) -> bool {
        true
    }

    fn code_bytes(&self) -> usize {
        384
    }

    fn state_bytes(&self) -> usize {
        size_of::<Map>() + self.repeats.iter().map(Repeats::state_bytes).sum::<usize>()
    }
}
