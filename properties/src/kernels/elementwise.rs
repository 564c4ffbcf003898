//! Unary and binary functions, select, cast and scaled add, on every element type.

mod onnx;

use ndarray::{ArrayD, Axis};
use proptest::prelude::{Just, Strategy, prop_oneof};
use proptest::sample::select;
use serde::{Deserialize, Serialize};
use tilewright::kernels::{self, Binary, Scale, Unary};
use tilewright::{Array, DType, Result, Tensor};
use tilewright_oracles::elementwise::{self as oracle, zip};
use tilewright_oracles::rounding::Precision;

use super::broadcast::Broadcast;
use crate::bound::{Bounded, Rounding};
use crate::data::{Data, Kind};
use crate::device::values::{self, integer_type, integers, numbers};
use crate::device::{Bench, Device};
use crate::large::{Family, Stretch, Turn};
use crate::{Check, Failure, Float, Property, strategy};

/// Lists the device's functions, and gives the oracle's function of the same name.
macro_rules! namesakes {
    ($all:ident, $oracle:ident, $type:ident: $($name:ident)*) => {
        pub(crate) const $all: &[$type] = &[$($type::$name),*];

        pub(crate) fn $oracle(op: $type) -> oracle::$type {
            match op {
                $($type::$name => oracle::$type::$name,)*
                _ => panic!("{op:?} has no oracle"),
            }
        }
    };
}
namesakes!(UNARY, unary_oracle, Unary: Neg Abs Sign Square Floor Ceil Sqrt Rsqrt Reciprocal Exp Log Erf Not
    Round Sin Cos Tan Asin Acos Atan Sinh Cosh Asinh Acosh Atanh Log1p Expm1 BitNot);
namesakes!(BINARY, binary_oracle, Binary: Add Sub Mul Div Pow Min Max Remainder Modulo
    Equal NotEqual Less LessOrEqual Greater GreaterOrEqual And Or Xor BitAnd BitOr BitXor ShiftLeft ShiftRight);

/// Whether it is a trigonometric function or one of their kin, which are rounded from f64.
pub(crate) fn is_through_f64(op: Unary) -> bool {
    use Unary::*;
    matches!(op, Sin | Cos | Tan | Asin | Acos | Atan | Sinh | Cosh | Asinh | Acosh | Atanh | Log1p | Expm1)
}

/// The bound of the function's `value` at `x`, in f32, from the documented errors. `None` if it is correctly rounded.
pub(crate) fn unary_bound(op: Unary, x: f64, value: f64) -> Option<Bounded> {
    match op {
        Unary::Exp | Unary::Log => Some(Bounded::approximated(value, 2.0)),
        _ if is_through_f64(op) => Some(Bounded::approximated(value, 2.0)),
        Unary::Erf => Some(Bounded::approximated(value, 3.0)),
        Unary::Rsqrt if x == 0.0 => Some(Bounded::exact(value)),
        Unary::Rsqrt => Some(Bounded::exact(1.0) / Bounded::rounded(x.sqrt())),
        _ => None,
    }
}

/// Likewise for a function of two.
pub(crate) fn binary_bound(op: Binary, value: f64) -> Option<Bounded> {
    (op == Binary::Pow).then(|| Bounded::approximated(value, 2.0))
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
enum Op {
    Unary(Unary),
    Binary(Binary),
    Select,
    Cast(DType),
    /// `a += scale * b`, which is always in place.
    ScaledAdd {
        b: Float,
        scale: Factor,
    },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Factor {
    /// The case's c, which is then an f32 scalar, as a constant.
    Constant,
    Tensor(Float),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Destination {
    New,
    /// Into a; for a cast, into an existing tensor.
    InPlace,
    /// Likewise, while b is a view of a, backwards along its first axis.
    Aliased,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Case {
    op: Op,
    /// Of a.
    dtype: DType,
    shape: Vec<usize>,
    destination: Destination,
    /// For a, b, and c, which is the condition or the scale.
    broadcast: [Option<Broadcast>; 3],
    data: Data,
    device: Device,
}

/// What the oracle says the result is.
enum Expected {
    /// Correctly rounded in f32, then stored.
    Rounded(ArrayD<f64>),
    Bounded(ArrayD<f64>, ArrayD<Bounded>),
    Integers(ArrayD<i128>),
}

impl Case {
    fn name(&self) -> String {
        match self.op {
            Op::Unary(op) => format!("{op:?}"),
            Op::Binary(op) => format!("{op:?}"),
            Op::Select => "Select".to_owned(),
            Op::Cast(to) => format!("Cast to {to}"),
            Op::ScaledAdd { .. } => "ScaledAdd".to_owned(),
        }
    }

    fn in_place(&self) -> bool {
        self.destination != Destination::New || matches!(self.op, Op::ScaledAdd { .. })
    }

    fn b_type(&self) -> Option<DType> {
        match self.op {
            Op::Unary(_) | Op::Cast(_) => None,
            Op::Binary(_) | Op::Select => Some(self.dtype),
            Op::ScaledAdd { b, .. } => Some(values::dtype(b)),
        }
    }

    fn aliased(&self) -> bool {
        self.destination == Destination::Aliased
            && self.b_type() == Some(self.dtype)
            && !self.shape.is_empty()
    }

    fn result_type(&self) -> Result<DType> {
        match self.op {
            Op::Unary(op) => op.output_type(self.dtype),
            Op::Binary(op) => {
                op.output_type(self.dtype).map(|new| if self.in_place() { self.dtype } else { new })
            }
            Op::Cast(to) => Ok(to),
            Op::ScaledAdd { .. } if !self.dtype.is_working_float() => {
                Err(tilewright::Error::dtype("ScaledAdd", format!("it is not defined on {}", self.dtype)))
            }
            Op::Select | Op::ScaledAdd { .. } => Ok(self.dtype),
        }
    }

    /// a, b and c. One that the op does not take is never put on the device.
    fn operands(&self) -> [Array; 3] {
        let [mut a, b, mut c] =
            self.broadcast.each_ref().map(|broadcast| Broadcast::shape(broadcast, &self.shape));
        if self.in_place() && !matches!(self.op, Op::Cast(_)) {
            a.clone_from(&self.shape);
        }
        let c_type = match self.op {
            Op::ScaledAdd { scale: Factor::Tensor(float), .. } => values::dtype(float),
            Op::ScaledAdd { scale: Factor::Constant, .. } => {
                c.clear();
                DType::F32
            }
            _ => DType::Bool,
        };
        let a = values::generate(self.data, "a", &a, self.dtype);
        let b = match self.aliased() {
            true => values::reversed(&a, Axis(0)),
            false => values::generate(self.data, "b", &b, self.b_type().unwrap_or(DType::Bool)),
        };
        [a, b, values::generate(self.data, "c", &c, c_type)]
    }

    fn build(&self, [a, b, c]: &[Array; 3], bench: &mut Bench) -> Result<()> {
        bench.no_sum_is_rounded = true;
        let name = self.name();
        let writes_a = self.in_place() && !matches!(self.op, Op::Cast(_));
        let a = bench.input("a", a)?;
        let b = match self.b_type() {
            _ if self.aliased() => a.reverse(0)?,
            Some(_) => bench.input("b", b)?,
            None => a.clone(),
        };
        let third = match self.op {
            Op::Select | Op::ScaledAdd { scale: Factor::Tensor(_), .. } => Some(bench.input("c", c)?),
            Op::Cast(to) if self.in_place() => {
                Some(bench.input("out", &values::generate(self.data, "out", &self.shape, to))?)
            }
            _ => None,
        };
        let (graph, program) = (&mut bench.graph, &mut bench.program);
        let into = |done: Result<()>, tensor: &Tensor| done.map(|()| tensor.clone());
        let result = match (self.op, &third) {
            (Op::Unary(op), _) if writes_a => into(kernels::unary_in_place(graph, program, op, &a), &a),
            (Op::Unary(op), _) => kernels::unary(graph, program, op, &a),
            (Op::Binary(op), _) if writes_a => into(kernels::binary_in_place(graph, program, op, &a, &b), &a),
            (Op::Binary(op), _) => kernels::binary(graph, program, op, &a, &b),
            (Op::Select, Some(c)) if writes_a => {
                into(kernels::select_in_place(graph, program, c, &a, &b), &a)
            }
            (Op::Select, c) => kernels::select(graph, program, c.as_ref().expect("a select has a c"), &a, &b),
            (Op::Cast(_), Some(out)) => into(kernels::cast_into(graph, program, &a, out), out),
            (Op::Cast(to), None) => kernels::cast(graph, program, &a, to),
            (Op::ScaledAdd { .. }, tensor) => {
                let constant = || Scale::Constant(c.to_f64()[[]] as f32);
                into(
                    kernels::scaled_add(
                        graph,
                        program,
                        &a,
                        tensor.as_ref().map_or_else(constant, Scale::Tensor),
                        &b,
                    ),
                    &a,
                )
            }
        }?;
        if self.in_place() {
            bench.may_change(if writes_a { "a" } else { "out" });
        }
        bench.output(&name, &result)
    }

    fn of_floats(&self, [a, b, c]: &[Array; 3]) -> Expected {
        let [a, b, c] = [a, b, c].map(Array::to_f64);
        let approximated = |bounds: ArrayD<Option<Bounded>>, values| match bounds.iter().all(Option::is_some)
        {
            true => Expected::Bounded(values, bounds.mapv(|bound| bound.unwrap_or(Bounded::UNBOUNDED))),
            false => Expected::Rounded(values),
        };
        match self.op {
            Op::Unary(op) => {
                let values = a.mapv(|a| unary_oracle(op).apply(a));
                approximated(zip(&a, &values, |a, value| unary_bound(op, a, value)), values)
            }
            Op::Binary(op) => {
                let values = zip(&a, &b, |a, b| binary_oracle(op).apply(a, b));
                approximated(values.mapv(|value| binary_bound(op, value)), values)
            }
            Op::Select => Expected::Rounded(oracle::select(&c.mapv(oracle::to_bool), &a, &b)),
            Op::Cast(to) => match (self.stretched(a), to) {
                (a, to) if to.is_float() => Expected::Rounded(a),
                (a, DType::Bool) => Expected::Integers(a.mapv(|a| oracle::to_bool(a).into())),
                (a, _) => Expected::Integers(a.mapv(|a| integer_type(to).truncate(a))),
            },
            Op::ScaledAdd { .. } => {
                // A product of two f32s is exact in f64, so the oracle may take it ready scaled.
                let values = oracle::scaled_add(&a, 1.0, &zip(&c, &b, |c, b| c * b));
                let products = zip(&c, &b, |c, b| Bounded::exact(c) * Bounded::exact(b));
                Expected::Bounded(values, zip(&a, &products, |a, product| Bounded::exact(a) + product))
            }
        }
    }

    fn of_integers(&self, [a, b, c]: &[Array; 3]) -> Expected {
        let ([a, b, c], of) = ([a, b, c].map(integers), integer_type(self.dtype));
        Expected::Integers(match self.op {
            Op::Unary(op) => a.mapv(|a| of.unary(unary_oracle(op), a)),
            Op::Binary(op) => zip(&a, &b, |a, b| of.binary(binary_oracle(op), a, b)),
            Op::Select => oracle::select(&c.mapv(|c| c != 0), &a, &b),
            Op::Cast(to) if to.is_float() => {
                // An i64 is rounded on its way to the oracle too, so the last bit cannot be predicted.
                let a = self.stretched(a);
                return Expected::Bounded(a.mapv(|a| a as f64), a.mapv(Bounded::of_integer));
            }
            Op::Cast(DType::Bool) => self.stretched(a).mapv(|a| (a != 0).into()),
            Op::Cast(to) => self.stretched(a).mapv(|a| integer_type(to).wrap(a)),
            Op::ScaledAdd { .. } => unreachable!("a valid scaled add is of floats"),
        })
    }

    /// The input of a cast, in the shape of its result.
    fn stretched<T: Clone>(&self, a: ArrayD<T>) -> ArrayD<T> {
        if self.in_place() {
            a.broadcast(&*self.shape).expect("a stretches to the shape").to_owned()
        } else {
            a
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Elementwise {
    Unary,
    Binary,
    Select,
    Cast,
    ScaledAdd,
}

impl Elementwise {
    /// An op with a type that it is defined on.
    fn ops(self) -> impl Strategy<Value = (Op, DType)> {
        let (types, floats) = (values::device_types(), strategy::Types::All.floats(DType::is_working_float));
        let ops: Vec<Op> = match self {
            Self::Unary => UNARY.iter().copied().map(Op::Unary).collect(),
            Self::Binary => BINARY.iter().copied().map(Op::Binary).collect(),
            Self::Select => vec![Op::Select],
            // Only narrow floats have modes of rounding and of overflow, so they are the target twice as often.
            Self::Cast => {
                let narrow = Float::ALL.iter().filter(|float| float.is_narrow()).map(|float| float.dtype());
                types.iter().copied().chain(narrow).map(Op::Cast).collect()
            }
            Self::ScaledAdd => {
                let scales = || floats.iter().copied().map(Factor::Tensor).chain([Factor::Constant]);
                floats.iter().flat_map(|&b| scales().map(move |scale| Op::ScaledAdd { b, scale })).collect()
            }
        };
        let defined = |&(op, dtype): &(Op, DType)| match op {
            Op::Unary(op) => op.output_type(dtype).is_ok(),
            Op::Binary(op) => op.output_type(dtype).is_ok(),
            Op::ScaledAdd { .. } => dtype.is_working_float(),
            Op::Select | Op::Cast(_) => true,
        };
        let pairs =
            ops.into_iter().flat_map(|op| types.iter().map(move |&dtype| (op, dtype))).filter(defined);
        // Floats have more that can go wrong, so they come up three times as often.
        let weighted =
            pairs.flat_map(|pair| std::iter::repeat_n(pair, if pair.1.is_working_float() { 4 } else { 1 }));
        select(weighted.collect::<Vec<_>>())
    }
}

impl Property for Elementwise {
    type Case = Case;

    fn name(&self) -> &str {
        match self {
            Self::Unary => "elementwise_unary",
            Self::Binary => "elementwise_binary",
            Self::Select => "elementwise_select",
            Self::Cast => "elementwise_cast",
            Self::ScaledAdd => "scaled_add",
        }
    }

    fn strategy(&self) -> impl Strategy<Value = Case> {
        let destination = prop_oneof![3 => Just(Destination::New), 2 => Just(Destination::InPlace), 1 => Just(Destination::Aliased)];
        let broadcast = [(); 3].map(|()| Broadcast::sometimes());
        // A cast goes wrong at the ends of its types' ranges, which most kinds of data do not reach.
        let extreme = Data::of(select(&[Kind::Wide, Kind::Special][..]));
        let data = match self {
            Self::Cast => prop_oneof![2 => Data::any(), 1 => extreme].boxed(),
            _ => Data::any().boxed(),
        };
        (self.ops(), strategy::shape(4, 1100), destination, broadcast, data, Device::any(3)).prop_map(
            |((op, dtype), shape, destination, broadcast, data, device)| Case {
                op,
                dtype,
                shape,
                destination,
                broadcast,
                data,
                device,
            },
        )
    }

    fn validate(&self, case: &Case) -> Result<(), String> {
        case.result_type().map_err(|error| error.to_string())?;
        case.device.validate(&case.shape)
    }

    fn default_cases(&self) -> u64 {
        match self {
            Self::Binary | Self::Cast => 2000,
            Self::Unary => 1300,
            Self::Select | Self::ScaledAdd => 300,
        }
    }

    fn check(&self, case: &Case, check: &mut Check) -> Result<(), Failure> {
        check.classify(case.dtype, case.data.is_well_scaled());
        let (name, operands) = (case.name(), case.operands());
        if let Op::ScaledAdd { scale: Factor::Constant, .. } = case.op {
            check.input("scale", &numbers(&operands[2]));
        }
        let outputs = case.device.run(check, |bench| case.build(&operands, bench))?;
        let got = outputs.typed(&name, case.result_type()?)?;
        let expected =
            if case.dtype.is_float() { case.of_floats(&operands) } else { case.of_integers(&operands) };

        let Some(float) = values::float(got.dtype()) else {
            let expected = match expected {
                Expected::Integers(values) => values,
                Expected::Rounded(truths) | Expected::Bounded(truths, _) => {
                    truths.mapv(|truth| truth as i128)
                }
            };
            return check.equal(&name, &integers(got), &expected);
        };
        let (got, rounding) = (got.to_f64(), case.device.rounding(float));
        let stored = |bound: Bounded| bound.stored(rounding);
        match expected {
            Expected::Bounded(values, bounds) => check.within(&name, &got, &values, &bounds.mapv(stored)),
            Expected::Rounded(values) => {
                check.within(&name, &got, &values, &values.mapv(Bounded::rounded).mapv(stored))?;
                if rounding != Rounding::nearest(float) {
                    return Ok(());
                }
                // IEEE arithmetic leaves no choice, not even at a tie.
                check.equal(
                    &name,
                    &got,
                    &values.mapv(|value| float.oracle().round(Precision::F32.round(value))),
                )
            }
            Expected::Integers(_) => unreachable!("the result is a float"),
        }
    }
}

impl Stretch for Elementwise {
    fn families(&self) -> Vec<Family<Case>> {
        let stretch = |case: &mut Case, turn: Turn| {
            turn.along_any(&mut case.shape);
            (case.broadcast[0], case.data) = (None, case.data.with_kind(Kind::Moderate));
            turn.device(&mut case.device);
        };
        // Each type, destination and kind of operand is read in chunks by its own lines.
        let chunks = Family::new(30, 513..=1100, move |case: &mut Case, turn| {
            stretch(case, turn);
            case.shape.iter_mut().filter(|len| **len != turn.len).for_each(|len| *len = 1);
            case.device.tiles = 1;
        });
        // A tile holds a broadcast operand once, and reads it by a pattern that depends on the axes and the layout.
        let repeats = Family::new(24, 2049..=4500, |case: &mut Case, turn| {
            const REPEATED: [&[usize]; 6] = [&[0], &[1], &[2], &[0, 1], &[0, 2], &[1, 2]];
            let short = [turn.pick(&[3, 5, 8]), turn.pick(&[2, 7, 13, 37])];
            case.shape = vec![short[0], short[1]];
            case.shape.insert(turn.number / 6 % 3, turn.len.div_ceil(short[0] * short[1]));
            let [first, other] =
                [turn.number, turn.number + 1].map(|number| Broadcast::along(REPEATED[number % 6]));
            case.broadcast = [other.clone().filter(|_| turn.every(5)), first, other];
            (case.data, case.device.tiles) = (case.data.with_kind(Kind::Moderate), 1 + turn.number / 8);
        });
        match self {
            Self::Unary | Self::Cast => vec![Family::axis(stretch), chunks],
            _ => vec![Family::axis(stretch), chunks, repeats],
        }
    }
}
