//! Every value that a model takes on the device in one step, and the checks that read them.

use std::collections::HashMap;

use ndarray::ArrayD;
use tilewright::model::{Anchor, Model, Op, OpKind, Options, Origin, Outputs, Session, TensorId, TensorInfo};
use tilewright::{Array, DType};
use tilewright_oracles::elementwise::zip;

use super::build::Built;
use crate::bound::{Bounded, Rounding};
use crate::device::values;
use crate::evaluate::{Arithmetic, Expected, Step, Unevaluated, Value};
use crate::kernels::reduce;
use crate::ops::describe;
use crate::{Check, Failure, regions};

pub(super) struct Trace<'a> {
    model: &'a Model,
    options: Options,
    batches: usize,
    replicas: usize,
    /// For each tensor, `[batches, replicas, ...]`. A weight is as that batch found it.
    values: Vec<Value>,
    /// For each weight and state that the device holds, what each replica is left with.
    left: HashMap<TensorId, Vec<Value>>,
}

impl<'a> Trace<'a> {
    pub(super) fn record(
        built: &'a Built,
        options: &Options,
        [batches, replicas]: [usize; 2],
    ) -> Result<Self, Failure> {
        let (model, mut observed) = (&built.model, built.model.clone());
        model.tensors().iter().try_for_each(|tensor| observed.anchor(tensor.id(), Anchor::All))?;
        let mut session = Session::new(&observed, options)?;
        let outputs = session.run(&built.inputs)?;
        let mut trace = Self {
            model,
            options: options.clone(),
            batches,
            replicas,
            values: Vec::new(),
            left: HashMap::new(),
        };
        for tensor in model.tensors() {
            trace.values.push(trace.unsqueezed(outputs.get(tensor.id())?, batches, tensor)?);
            if matches!(tensor.origin(), Origin::Weight(_) | Origin::State) {
                let left =
                    (0..replicas).map(|replica| Ok(Value::from(&session.weight_on(replica, tensor.id())?)));
                trace.left.insert(tensor.id(), left.collect::<tilewright::Result<_>>()?);
            }
        }
        for (input, given) in &built.inputs {
            let given = trace.unsqueezed(given, batches, model.tensor(*input)?)?;
            same(
                &mut Check::default(),
                "an input",
                "its way to the device",
                &given,
                &trace.values[input.index()],
            )?;
        }
        Ok(trace)
    }

    fn unsqueezed(&self, values: &Array, batches: usize, tensor: &TensorInfo) -> tilewright::Result<Value> {
        Ok(Value::from(&values.reshape(&[&[batches, self.replicas], tensor.shape()].concat())?))
    }

    /// A tensor in one batch on one replica. A weight also has a value after the last batch.
    fn at(&self, tensor: TensorId, batch: usize, replica: usize) -> Value {
        match batch < self.batches {
            true => self.values[tensor.index()].index(batch).index(replica),
            false => self.left[&tensor][replica].clone(),
        }
    }

    /// Holds each op to its bound, given the device's own inputs.
    pub(super) fn check_ops(&self, arithmetic: Arithmetic, check: &mut Check) -> Result<(), Failure> {
        for (batch, replica) in ndarray::indices((self.batches, self.replicas)) {
            for tensor in self.model.tensors() {
                if let (Origin::Constant(given), _) | (Origin::Weight(given), 0) = (tensor.origin(), batch) {
                    same(
                        check,
                        "a source",
                        "its way to the device",
                        &given.into(),
                        &self.at(tensor.id(), batch, replica),
                    )?;
                }
            }
            self.check_masks(batch, replica, check)?;
            for op in self.model.ops() {
                self.check_op(op, batch, replica, arithmetic, check).inspect_err(|_| {
                    check.note(|| {
                        format!(
                            "The op that fails makes {:?}, in batch {batch} on replica {replica}.",
                            op.outputs()
                        )
                    });
                    for &input in op.inputs() {
                        check.input(&format!("{input:?}"), &self.at(input, batch, replica).to_f64());
                    }
                })?;
            }
        }
        Ok(())
    }

    /// A dropout's gradient has its seed, and so must drop the same elements. A zero hides whether it was dropped.
    fn check_masks(&self, batch: usize, replica: usize, check: &mut Check) -> Result<(), Failure> {
        let mut first = HashMap::new();
        for op in self.model.ops().filter(|op| matches!(op.kind(), OpKind::Dropout(_))) {
            let [x, y] = [op.inputs()[0], op.outputs()[0]].map(|tensor| self.at(tensor, batch, replica));
            let kept = zip(x.floats(), y.floats(), |x, y| (x != 0.0).then_some(y != 0.0));
            let earlier = first.entry(op.inputs()[1]).or_insert_with(|| kept.clone());
            let [now, before] = [(&kept, &*earlier), (&*earlier, &kept)].map(|(a, b)| zip(a, b, Option::or));
            check.equal("a dropout's mask", &now, &before)?;
        }
        Ok(())
    }

    fn check_op(
        &self,
        op: &Op,
        batch: usize,
        replica: usize,
        arithmetic: Arithmetic,
        check: &mut Check,
    ) -> Result<(), Failure> {
        let name = op.kind().operator().name();
        let mut got: Vec<Value> =
            op.outputs().iter().map(|&output| self.at(output, batch, replica)).collect();
        check.classify(self.model.dtype(op.outputs()[0])?, false);
        let description = describe(op.kind()).1;
        let mut updated = (description.updates().iter())
            .filter_map(|&slot| op.inputs().get(slot))
            .map(|&tensor| self.at(tensor, batch + 1, replica));
        if let Some(kept) = updated.next() {
            same(check, &name, "its way to the next batch", &got[0], &kept)?;
        }
        got.extend(updated);
        let on_replicas =
            description.is_collective().then(|| self.values[op.inputs()[0].index()].index(batch));
        let step =
            Step::new(self.model, op, |input| self.at(input, batch, replica)).among_replicas(on_replicas);
        self.check_step(&step, &got, arithmetic, check)
    }

    fn check_step(
        &self,
        step: &Step,
        got: &[Value],
        arithmetic: Arithmetic,
        check: &mut Check,
    ) -> Result<(), Failure> {
        let (name, (kind, description)) = (step.op().kind().operator().name(), describe(step.op().kind()));
        if !step.op().kind().bodies().is_empty() {
            let outputs = regions::on_device(step, &self.options, &mut |inner, got| {
                check.classify(inner.output(0).dtype(), false);
                self.check_step(inner, got, arithmetic, check)
            })?;
            // Stochastic noise belongs to a worker, and a body by itself runs on other workers.
            let mut pairs = outputs.iter().zip(got).filter(|_| !arithmetic.stochastic);
            check.count(&format!("{kind} ops checked"), (!arithmetic.stochastic).into());
            check.classify("", false);
            return pairs.try_for_each(|(alone, got)| {
                same(check, &name, "running its bodies by themselves", alone, got)
            });
        }
        let expected = match step.expected(got, arithmetic) {
            Err(Unevaluated::NoOracle) if description.draws() => {
                check.count(&format!("{kind} ops left to the comparison of two builds"), 1);
                return Ok(());
            }
            expected => expected?,
        };
        assert_eq!(expected.len(), got.len(), "the oracle of {kind} must give each of its results");
        let says_something = |(ideal, bounds): &Expected| match bounds {
            Some(bounds) => bounds.iter().any(|bound| bound.error().is_finite()),
            None => !ideal.shape().contains(&0),
        };
        check.count(&format!("{kind} ops checked"), expected.iter().any(says_something).into());
        got.iter()
            .zip(expected)
            .try_for_each(|(got, (ideal, bounds))| within(check, &name, got, &ideal, bounds))
    }

    /// Requires a run of the same ops, which differs by this `change`, to give every tensor the same bits.
    pub(super) fn check_all_same(
        &self,
        other: &Self,
        change: &str,
        check: &mut Check,
    ) -> Result<(), Failure> {
        check.classify("", false);
        check.count(&format!("second runs that vary {change}"), 1);
        self.model.ops().try_for_each(|op| {
            op.outputs().iter().map(|output| output.index()).try_for_each(|at| {
                same(check, &op.kind().operator().name(), change, &self.values[at], &other.values[at])
            })
        })
    }

    /// Requires another build of the model to give these anchors, and to leave the same weights.
    pub(super) fn check_same(
        &self,
        anchors: &[(TensorId, Anchor)],
        outputs: &Outputs,
        session: &mut Session,
        check: &mut Check,
    ) -> Result<(), Failure> {
        const CHANGE: &str = "the passes";
        check.classify("", false);
        for (kind, _) in session.plan().model().ops().map(|op| describe(op.kind())) {
            if !self.model.ops().any(|op| describe(op.kind()).0 == kind) {
                check.count(&format!("{kind} ops left to the comparison of two builds"), 1);
            }
        }
        for &(tensor, anchor) in anchors {
            let (info, all) = (self.model.tensor(tensor)?, &self.values[tensor.index()]);
            let got = self.unsqueezed(
                outputs.get(tensor)?,
                if anchor == Anchor::All { self.batches } else { 1 },
                info,
            )?;
            match anchor {
                Anchor::All => same(check, "an anchor", CHANGE, all, &got)?,
                Anchor::Sum => check_sum(check, &got.index(0), all, info.dtype())?,
                // It is read after the last update, as the weights below are.
                Anchor::Final if self.left.contains_key(&tensor) => {
                    same(check, "an anchor", CHANGE, &self.left[&tensor][0], &got.index(0).index(0))?;
                }
                _ => same(check, "an anchor", CHANGE, &all.index(self.batches - 1), &got.index(0))?,
            }
        }
        let weights =
            self.model.tensors().iter().filter(|tensor| matches!(tensor.origin(), Origin::Weight(_)));
        for weight in weights.map(TensorInfo::id) {
            for (replica, left) in self.left[&weight].iter().enumerate() {
                same(check, "a weight", CHANGE, left, &Value::from(&session.weight_on(replica, weight)?))?;
            }
        }
        Ok(())
    }
}

/// Holds an anchor to the sum of `terms` over their first axis.
fn check_sum(check: &mut Check, got: &Value, terms: &Value, dtype: DType) -> Result<(), Failure> {
    let (name, sum) = ("a summed anchor", reduce::Op::Sum);
    let Some(float) = values::float(dtype) else {
        return check.equal(name, got.integers(), &sum.of_integers(terms.integers(), dtype, &[0]));
    };
    let bounds = sum.bounds(terms.floats(), &[0]).mapv_into(|bound| bound.stored(Rounding::nearest(float)));
    check.within(name, got.floats(), &sum.of_floats(terms.floats(), &[0]), &bounds)
}

fn within(
    check: &mut Check,
    name: &str,
    got: &Value,
    ideal: &Value,
    bounds: Option<ArrayD<Bounded>>,
) -> Result<(), Failure> {
    match bounds {
        Some(bounds) => check.within(name, got.floats(), ideal.floats(), &bounds),
        None => check.equal(name, got.integers(), ideal.integers()),
    }
}

pub(super) fn same(
    check: &mut Check,
    name: &str,
    change: &str,
    before: &Value,
    after: &Value,
) -> Result<(), Failure> {
    match before {
        Value::Floats(before) => check.same_bits(name, change, before, after.floats()),
        Value::Integers(before) => check.equal(name, after.integers(), before),
    }
}
