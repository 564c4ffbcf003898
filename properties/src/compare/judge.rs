//! Each op's outputs on the device, against the oracle on the device's own inputs.

use ndarray::{ArrayD, ArrayRefD};
use tilewright::DType;
use tilewright::model::{Model, Op, OpKind, Options, TensorInfo};

use super::device::Observer;
use super::distance::Distance;
use super::nodes::Node;
use super::{Element, Elements, Formulas, NodeAccount};
use crate::bound::{Bounded, Judgement, Range};
use crate::device::values;
use crate::evaluate::{Arithmetic, Expected, Step, Unevaluated, Value, in_order};
use crate::{Float, regions};

/// Holds a model's ops to their bounds.
pub(super) struct Judge<'a> {
    pub(super) model: &'a Model,
    pub(super) formulas: &'a Formulas<'a>,
    pub(super) arithmetic: Arithmetic,
    pub(super) options: &'a Options,
}

impl Judge<'_> {
    /// All of a node's account that needs no f64 run of the whole model.
    pub(super) fn account(&self, node: &Node, observer: &Observer) -> NodeAccount {
        let results = || node.results.iter().map(|result| &self.model.tensors()[result.index()]);
        let dtype = results().next().map(TensorInfo::dtype);
        let mut account = NodeAccount {
            name: node.name.clone(),
            dtype: dtype.map(|dtype| dtype.to_string()).unwrap_or_default(),
            is_float: dtype.is_some_and(DType::is_float),
            constant: results().all(TensorInfo::is_fixed),
            ..NodeAccount::default()
        };
        let mut moves = Vec::new();
        for op in &node.ops {
            let (name, only_moves) = (op.kind().operator().name(), self.take_in(&mut account, op, observer));
            let list = if only_moves && !matches!(op.kind(), OpKind::Gather(_)) {
                &mut moves
            } else {
                &mut account.ops
            };
            if !list.contains(&name) {
                list.push(name);
            }
        }
        if account.ops.len() > 1 {
            account.ops.retain(|op| op != "Cast");
        }
        if account.ops.is_empty() {
            account.ops = moves;
        }
        account
    }

    /// Takes one of a node's own ops into its account, and tells whether it only moves elements.
    fn take_in(&self, account: &mut NodeAccount, op: &Op, observer: &Observer) -> bool {
        if observer.stored.makes(op) {
            return true;
        }
        let got: Vec<Value> = op.outputs().iter().map(|&output| observer.value(output)).collect();
        let expect = |step: &Step| step.expected(&[], self.arithmetic);
        let Some((ideal, bounds)) = observer.stored.in_parts(op, |input| observer.get(input), expect) else {
            let step = Step::new(self.model, op, |input| observer.value(input));
            self.judge(account, &step, &got, "");
            return step.only_moves();
        };
        let computed = op.inputs().iter().filter(|&&input| !observer.stored.has(input));
        let output = Output {
            op: &op.kind().operator().name(),
            tensor: &self.model.tensors()[op.outputs()[0].index()],
            inputs: &Vec::from_iter(computed.map(|&input| observer.value(input))),
            got: &got[0],
        };
        account.judge(&output, &ideal, bounds.as_deref());
        false
    }

    /// Takes one op into the account. `within` is empty, or names the node in a branch or a loop that it belongs to.
    fn judge(&self, account: &mut NodeAccount, step: &Step, got: &[Value], within: &str) {
        let (op, name) = (step.op(), step.op().kind().operator().name());
        let label = if within.is_empty() { name.clone() } else { format!("{name} in node {within}") };
        let expected = match op.kind().bodies() {
            [] => self.expected(op, step, got).map_err(|cause| match cause {
                Unevaluated::NoOracle => format!("{name} has no oracle"),
                cause => cause.to_string(),
            }),
            _ => self.look_inside(account, step, within),
        };
        // An infinity or a NaN that leaves a branch or a loop has started at an op inside it, or before.
        let inputs = if op.kind().bodies().is_empty() { step.inputs() } else { got };
        for (slot, got) in got.iter().enumerate() {
            let output = Output { op: &label, tensor: step.output(slot), inputs, got };
            match &expected {
                Ok(all) => account.judge(&output, &all[slot].0, all[slot].1.as_deref()),
                Err(cause) => account.accept(&output, cause.clone()),
            }
        }
    }

    /// Judges the ops in a branch or a loop, and gives the outputs that it must have, to the bit.
    fn look_inside(
        &self,
        account: &mut NodeAccount,
        step: &Step,
        within: &str,
    ) -> Result<Vec<Expected>, String> {
        let outputs =
            regions::on_device::<Box<dyn std::error::Error>>(step, self.options, &mut |inner, got| {
                let own = inner.op().name().map_or_else(|| format!("{:?}", inner.op().id()), String::from);
                self.judge(
                    account,
                    inner,
                    got,
                    &if within.is_empty() { own } else { format!("{within}/{own}") },
                );
                Ok(())
            });
        let outputs = outputs.map_err(|cause| format!("its body cannot run by itself: {cause}"))?;
        if self.arithmetic.stochastic {
            return Err("under stochastic rounding only the ops inside it are checked".into());
        }
        let exactly = |value: Value| match &value {
            Value::Floats(values) => (value.clone(), Some(values.mapv(Bounded::exact))),
            Value::Integers(_) => (value, None),
        };
        Ok(outputs.into_iter().map(exactly).collect())
    }

    fn expected(&self, op: &Op, step: &Step, got: &[Value]) -> Result<Vec<Expected>, Unevaluated> {
        let Some(outputs) = self.formulas.apply(op, step) else { return step.expected(got, self.arithmetic) };
        let fits = outputs.iter().map(|output| output.shape()).eq(got.iter().map(Value::shape));
        assert!(fits, "the oracle of {} must give the shapes of its outputs", op.kind().operator().name());
        let expected = |(slot, bounds): (usize, ArrayD<Bounded>)| {
            let (dtype, ideal) = (step.output(slot).dtype(), bounds.mapv(Bounded::value));
            let stored = dtype
                .is_float()
                .then(|| bounds.mapv_into(|bound| bound.stored(self.arithmetic.rounding(dtype))));
            (Value::typed(ideal, dtype), stored)
        };
        Ok(outputs.into_iter().enumerate().map(expected).collect())
    }
}

/// One output of one op.
struct Output<'a> {
    op: &'a str,
    tensor: &'a TensorInfo,
    inputs: &'a [Value],
    got: &'a Value,
}

/// Counts elements, and keeps the one with the highest rank.
#[derive(Default)]
struct Tally {
    count: u64,
    best: Option<(f64, usize, [f64; 3])>,
}

impl Tally {
    fn add(&mut self, rank: f64, position: usize, figures: [f64; 3]) {
        self.count += 1;
        if self.best.is_none_or(|(best, ..)| rank > best) {
            self.best = Some((rank, position, figures));
        }
    }

    fn add_to(self, elements: &mut Elements, output: &Output) {
        elements.count += self.count;
        let element = |(_, position, [device, oracle, bound]): (f64, usize, [f64; 3])| {
            let shape = output.got.shape();
            let at = |axis: usize| position / shape[axis + 1..].iter().product::<usize>() % shape[axis];
            let (op, dtype) = (output.op.to_owned(), output.tensor.dtype().to_string());
            Element { op, dtype, index: (0..shape.len()).map(at).collect(), device, oracle, bound }
        };
        elements.example = elements.example.take().or_else(|| self.best.map(element));
    }
}

impl NodeAccount {
    /// Takes in an output for which the oracle gives `ideal`. Integers have no `bounds`.
    fn judge(&mut self, output: &Output, ideal: &Value, bounds: Option<&ArrayRefD<Bounded>>) {
        match (output.got, bounds) {
            (Value::Floats(got), Some(bounds)) => self.judge_floats(output, got, ideal.floats(), bounds),
            _ => {
                let mut wrong = Tally::default();
                let pairs = output.got.integers().iter().zip(ideal.integers()).enumerate();
                for (position, (&got, &ideal)) in pairs.filter(|(_, (got, ideal))| got != ideal) {
                    wrong.add(got.abs_diff(ideal) as f64, position, [got as f64, ideal as f64, 0.0]);
                    self.worst_error_over_bound = f64::INFINITY;
                }
                wrong.add_to(&mut self.wrong, output);
                self.own_error = self.own_error.max(Distance::between(output.got, ideal).relative);
            }
        }
        self.elements += output.got.shape().iter().product::<usize>() as u64;
    }

    /// Takes in an output that has no oracle. An infinity or a NaN that starts there is still worth pointing at.
    fn accept(&mut self, output: &Output, because: String) {
        self.unchecked_because.get_or_insert(because);
        let (got, before) = (output.got.to_f64(), self.bound_over_value);
        self.judge_floats(output, &got, &got, &got.mapv(|_| Bounded::UNBOUNDED));
        (self.elements, self.bound_over_value) = (self.elements + got.len() as u64, before);
    }

    fn judge_floats(
        &mut self,
        output: &Output,
        got: &ArrayRefD<f64>,
        ideal: &ArrayRefD<f64>,
        bounds: &ArrayRefD<Bounded>,
    ) {
        let given = |is: fn(f64) -> bool| {
            output
                .inputs
                .iter()
                .any(|input| matches!(input, Value::Floats(input) if input.iter().any(|&x| is(x))))
        };
        let (got, ideal, bounds) = (&*in_order(got), &*in_order(ideal), &*in_order(bounds));
        let dtype = output.tensor.dtype();
        let is_narrow = dtype.is_float() && dtype != DType::F32;
        if is_narrow && !self.narrow_types.contains(&dtype.to_string()) {
            self.narrow_types.push(dtype.to_string());
        }
        let least_normal = values::float(dtype).map_or(0.0, Float::least_normal);
        let is_exponential = output.op.split(' ').next() == Some("Exp");
        let all_finite = got.iter().all(|x| x.is_finite());
        let (given_nan, given_infinity) =
            if all_finite { (false, false) } else { (given(f64::is_nan), given(f64::is_infinite)) };
        let [mut wrong, mut overflows, mut nans, mut infinities, mut flushed] =
            std::array::from_fn(|_| Tally::default());
        for (position, ((&got, &ideal), &bound)) in got.iter().zip(ideal).zip(bounds).enumerate() {
            let (figures, judgement) = ([got, ideal, bound.error()], bound.judge(got, ideal));
            let saturated = matches!((judgement, bound.range), (Judgement::Overflowed, Range::Overflows(_)));
            match judgement {
                Judgement::Unchecked => {
                    self.unchecked += 1;
                    self.unchecked_because
                        .get_or_insert_with(|| "a value on the way may have overflowed".to_owned());
                }
                Judgement::Overflowed => {}
                Judgement::Within(share) => {
                    self.bound_over_value += u64::from(ideal != 0.0 && bound.error() > ideal.abs());
                    self.worst_error_over_bound = self.worst_error_over_bound.max(share);
                }
                Judgement::Outside(share) => {
                    let share = if share.is_nan() { f64::INFINITY } else { share };
                    self.worst_error_over_bound = self.worst_error_over_bound.max(share);
                    wrong.add(share, position, figures);
                }
            }
            // In f64 too an exponential can overflow.
            let too_large = ideal.is_finite() || (is_exponential && !given_infinity);
            if too_large && (saturated || !got.is_finite()) && !matches!(judgement, Judgement::Outside(_)) {
                overflows.add(ideal.abs(), position, figures);
            } else if got.is_infinite() && !given_infinity {
                infinities.add(0.0, position, figures);
            }
            if got.is_nan() && !given_nan {
                nans.add(0.0, position, figures);
            }
            if is_narrow && got == 0.0 && ideal != 0.0 && ideal.abs() < least_normal {
                flushed.add(ideal.abs(), position, figures);
            }
            if got.is_finite() && dtype.is_float() {
                self.largest = self.largest.max(got.abs());
            }
            if got.is_finite() && dtype == DType::F16 {
                self.largest_in_f16 = self.largest_in_f16.max(got.abs());
            }
        }
        wrong.add_to(&mut self.wrong, output);
        overflows.add_to(&mut self.overflows, output);
        flushed.add_to(&mut self.flushed, output);
        nans.add_to(&mut self.nans, output);
        infinities.add_to(&mut self.infinities, output);
        let pairs = got.iter().copied().zip(ideal.iter().copied());
        let finite = pairs.filter(|(got, ideal)| got.is_finite() && ideal.is_finite());
        self.own_error = self.own_error.max(Distance::over(finite).relative);
    }
}
