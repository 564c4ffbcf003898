//! All-reduce, reduce-scatter and all-gather, over every grouping of the replicas.

use ndarray::{Array1, ArrayD};
use proptest::prelude::{Strategy, any};
use proptest::sample::select;
use serde::{Deserialize, Serialize};
use tilewright::kernels::{self, Collective, Groups};
use tilewright::{Array, CompileOptions, Engine, EngineOptions, Graph, Program, Target};
use tilewright_oracles::collective::{self as oracle, Operator};

use crate::bound::{Accumulator, Bounded, Overflow, Rounding};
use crate::data::Data;
use crate::device::{Device, Layout, values};
use crate::large::{Family, LONG, Stretch, VAST_TILE};
use crate::{Check, Failure, Float, Property, strategy};

const MAX_REPLICAS: usize = 1024;

const OPERATORS: [(Collective, Operator); 8] = [
    (Collective::Add, Operator::Add),
    (Collective::Mean, Operator::Mean),
    (Collective::Mul, Operator::Mul),
    (Collective::Min, Operator::Min),
    (Collective::Max, Operator::Max),
    (Collective::And, Operator::And),
    (Collective::Or, Operator::Or),
    (Collective::SumOfSquares, Operator::SumOfSquares),
];

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Case {
    operator: Collective,
    shape: Vec<usize>,
    float: Float,
    /// The replicas are `[blocks, members, stride]`, and a group runs along the middle axis.
    blocks: usize,
    members: usize,
    stride: usize,
    tiles: usize,
    layout: Layout,
    stochastic_rounding: bool,
    data: Data,
}

pub(crate) struct Collectives;

impl Case {
    fn replicas(&self) -> usize {
        strategy::volume(&[self.blocks, self.members, self.stride])
    }

    /// Runs all three collectives on `inputs`, one for each replica.
    fn run(&self, inputs: &[ArrayD<f64>]) -> tilewright::Result<Engine> {
        let mut graph = Graph::replicated(Target::mk2().with_tiles(self.tiles)?, self.replicas())?;
        let x = self.layout.place(&mut graph, "x", values::dtype(self.float), &self.shape)?.tensor;
        let (mut program, groups) = (Program::new(), Groups::strided(self.members, self.stride));
        let outputs = [
            ("all-reduce", kernels::all_reduce(&mut graph, &mut program, self.operator, &x, groups)?),
            ("reduce-scatter", kernels::reduce_scatter(&mut graph, &mut program, self.operator, &x, groups)?),
            ("all-gather", kernels::all_gather(&mut graph, &mut program, &x, groups)?),
        ];
        outputs.iter().try_for_each(|(name, tensor)| graph.add_host_read(name, tensor))?;
        graph.add_host_write("x", &x)?;
        let mut checked = CompileOptions::default().check_plans(true);
        if x.len() > *LONG.end() {
            checked = checked.tile_bytes(VAST_TILE);
        }
        let executable = tilewright::compile_with(&graph, &[program], checked)?;
        let mut options = EngineOptions::default().poison(true).threads(1);
        if self.stochastic_rounding {
            options = options.rounding(tilewright::Rounding::Stochastic);
        }
        let mut engine = Engine::with_options(&executable, options)?;
        for (replica, values) in inputs.iter().enumerate() {
            engine.write_replica(replica, "x", &values::from_floats(values, self.float))?;
        }
        engine.run(0)?;
        Ok(engine)
    }

    /// The bound of one result, from the members' values and the oracle's result.
    fn bound(&self, terms: impl Iterator<Item = Bounded>, value: f64) -> Bounded {
        let result = match self.operator {
            Collective::Add => Accumulator::F32.sum(terms),
            Collective::Mean => Accumulator::F32.sum(terms) / self.members as f64,
            Collective::Mul => terms.reduce(|a, b| a * b).expect("a group has members"),
            Collective::SumOfSquares => Accumulator::F32.dot(terms.map(|x| (x, x))),
            _ => return Bounded::exact(value),
        };
        result.stored(Rounding::new(self.float, self.stochastic_rounding, Overflow::Infinity))
    }
}

impl Property for Collectives {
    type Case = Case;

    fn name(&self) -> &str {
        "collective"
    }

    fn strategy(&self) -> impl Strategy<Value = Case> {
        let operator = select(OPERATORS.map(|(operator, _)| operator).to_vec());
        let replicas = (1..3usize, 1..6usize, 1..3usize);
        let device = (strategy::tiles(), select(&Layout::ALL[..]), any::<bool>());
        (operator, strategy::shape(3, 400), strategy::working_float(), replicas, device, Data::any())
            .prop_map(
                |(
                    operator,
                    shape,
                    float,
                    (blocks, members, stride),
                    (tiles, layout, stochastic_rounding),
                    data,
                )| Case {
                    operator,
                    shape,
                    float,
                    blocks,
                    members,
                    stride,
                    tiles,
                    layout,
                    stochastic_rounding,
                    data,
                },
            )
    }

    fn validate(&self, case: &Case) -> Result<(), String> {
        if [case.blocks, case.members, case.stride].contains(&0) || case.replicas() > MAX_REPLICAS {
            return Err(format!("there must be 1 to {MAX_REPLICAS} replicas"));
        }
        Device::plain(case.tiles).validate(&[&case.shape[..], &[case.replicas()]].concat())
    }

    fn default_cases(&self) -> u64 {
        200
    }

    fn check(&self, case: &Case, check: &mut Check) -> Result<(), Failure> {
        let input = |replica| case.data.floats(&format!("x{replica}"), case.shape.as_slice(), case.float);
        let inputs: Vec<_> = (0..case.replicas()).map(input).collect();
        inputs.iter().enumerate().for_each(|(replica, x)| check.input(&format!("x on replica {replica}"), x));
        let mut engine = case.run(&inputs)?;
        let mut read = |replica, name| engine.read_replica(replica, name).map(|array| Array::to_f64(&array));
        let operator =
            OPERATORS.iter().find(|pair| pair.0 == case.operator).expect("all operators are listed").1;
        check.classify(values::dtype(case.float), case.data.is_well_scaled());

        for (block, offset) in ndarray::indices((case.blocks, case.stride)) {
            let group: Vec<_> = (0..case.members)
                .map(|member| (block * case.members + member) * case.stride + offset)
                .collect();
            let own: Vec<_> = group.iter().map(|&replica| inputs[replica].clone()).collect();
            let combined = oracle::all_reduce(&own, operator);
            let bounds = ArrayD::from_shape_fn(combined.raw_dim(), |at| {
                case.bound(own.iter().map(|x| Bounded::exact(x[&at])), combined[&at])
            });
            let mut share_bounds = bounds.iter().copied().chain(std::iter::repeat(Bounded::exact(0.0)));
            let gathered = oracle::all_gather(&own);
            let first = read(group[0], "all-reduce")?;
            check.within("all-reduce", &first, &combined, &bounds)?;
            for (&replica, share) in group.iter().zip(oracle::reduce_scatter(&own, operator)) {
                check.same_bits("all-reduce", "the replica", &first, &read(replica, "all-reduce")?)?;
                let bounds = Array1::from_iter(share_bounds.by_ref().take(share.len())).into_dyn();
                check.within(
                    "reduce-scatter",
                    &read(replica, "reduce-scatter")?,
                    &share.into_dyn(),
                    &bounds,
                )?;
                check.equal("all-gather", &read(replica, "all-gather")?, &gathered)?;
            }
        }
        Ok(())
    }
}

impl Stretch for Collectives {
    fn families(&self) -> Vec<Family<Case>> {
        let elements = Family::axis(|case: &mut Case, turn| {
            turn.along_any(&mut case.shape);
            (case.blocks, case.members, case.stride) = (1, 2, 1);
            turn.exact(&mut case.data);
            turn.tiles(&mut case.tiles);
        });
        let replicas = |axis: usize, operator: Option<Collective>| {
            Family::new(2, 257..=280, move |case: &mut Case, turn| {
                let mut counts = [1, 2, 1];
                counts[axis] = turn.len;
                [case.blocks, case.members, case.stride] = counts;
                (case.shape, case.tiles, case.operator) = (vec![2], 1, operator.unwrap_or(case.operator));
                turn.exact(&mut case.data);
            })
        };
        vec![
            elements,
            replicas(0, None),
            replicas(1, Some(Collective::Add)),
            replicas(1, Some(Collective::Mean)),
            replicas(2, None),
        ]
    }
}
