//! ONNX's LSTM, as one run of [`Lstm`] for each direction.

use ndarray::{Array2, Array3, ArrayD, Axis, Ix3};

use super::tensor::from_floats;
use super::{Attribute, Node, Result, Tensor, Values, invalid, require};
use crate::lstm::Gate::{Candidate, Forget, Input, Output};
use crate::lstm::{Inputs, Lstm, Parameters, State};
use crate::nonlinearity::Nonlinearity;

/// Whether each direction runs backwards.
pub(super) fn reversals(node: &Node) -> Result<&'static [bool]> {
    match node.text("direction")? {
        "forward" => Ok(&[false]),
        "reverse" => Ok(&[true]),
        "bidirectional" => Ok(&[false, true]),
        other => Err(invalid(format!("there is no direction {other:?}"))),
    }
}

/// The activations of all directions. Each takes the next alpha and beta only if it has a use for them.
pub(super) fn activations(node: &Node, usual: &[&str]) -> Result<Vec<Nonlinearity>> {
    let directions = reversals(node)?.len();
    let factors = |name| match node.attribute(name) {
        Some(Attribute::Floats(items)) => Ok(items.clone().into_iter().map(f64::from)),
        None => Ok(Vec::new().into_iter().map(f64::from)),
        _ => Err(invalid(format!("{name} must be a list of floats"))),
    };
    let (mut alphas, mut betas) = (factors("activation_alpha")?, factors("activation_beta")?);
    let names: Vec<&str> = match node.attribute("activations") {
        Some(Attribute::Texts(names)) => names.iter().map(String::as_str).collect(),
        Some(_) => Vec::new(),
        None => usual.repeat(directions),
    };
    require(names.len() == usual.len() * directions, "each direction needs its activations")?;
    let activation = |name: &str| {
        // A factor that is left out is that of the operator of the same name, if there is one.
        let next = |factors: &mut dyn Iterator<Item = f64>, factor| {
            let default = || super::Schema::history(name).last()?.default(factor)?.parse().ok();
            factors.next().or_else(default).ok_or_else(|| invalid(format!("{name} needs its {factor}")))
        };
        let (mut alpha, mut beta) = (|| next(&mut alphas, "alpha"), || next(&mut betas, "beta"));
        Ok(match name {
            "Sigmoid" => Nonlinearity::Sigmoid,
            "Tanh" => Nonlinearity::Tanh,
            "Relu" => Nonlinearity::Relu,
            "Softsign" => Nonlinearity::Softsign,
            "Softplus" => Nonlinearity::Softplus,
            "LeakyRelu" => Nonlinearity::LeakyRelu { alpha: alpha()? },
            "ThresholdedRelu" => Nonlinearity::ThresholdedRelu { alpha: alpha()? },
            "Elu" => Nonlinearity::Elu { alpha: alpha()? },
            "Affine" => Nonlinearity::Affine { alpha: alpha()?, beta: beta()? },
            "ScaledTanh" => Nonlinearity::ScaledTanh { alpha: alpha()?, beta: beta()? },
            "HardSigmoid" => Nonlinearity::HardSigmoid { alpha: alpha()?, beta: beta()? },
            _ => return Err(invalid(format!("there is no activation {name:?}"))),
        })
    };
    names.into_iter().map(activation).collect()
}

impl Node {
    /// An LSTM's settings, weights and data for each of its directions.
    pub fn lstm_runs(&self) -> Result<Vec<(Lstm, Parameters, Inputs)>> {
        let reversed = reversals(self)?;
        let batch_first = self.flag("layout")?;
        let three_axes = |x: ArrayD<f64>, swapped: bool| {
            let x = x.into_dimensionality::<Ix3>().map_err(|_| invalid("an operand needs three axes"))?;
            Ok(if swapped { x.permuted_axes([1, 0, 2]) } else { x })
        };
        let sequence = three_axes(self.floats(0)?, batch_first)?;
        let ((steps, batch, width), count) = (sequence.dim(), reversed.len());
        let hidden = three_axes(self.floats(2)?, false)?.dim().2;
        require(steps * batch * width * hidden > 0, "an axis is empty")?;
        require(
            !self.sets("hidden_size") || self.int("hidden_size")? == hidden as i64,
            "R has another size",
        )?;
        let operand = |slot, shape: &[usize]| {
            let x = self.optional(slot).map_or_else(|| ArrayD::zeros(shape), Tensor::floats);
            require(x.shape() == shape, "an operand has the wrong shape").map(|()| x)
        };
        let (w, r) = (operand(1, &[count, 4 * hidden, width])?, operand(2, &[count, 4 * hidden, hidden])?);
        let (b, p) = (operand(3, &[count, 8 * hidden])?, operand(7, &[count, 3 * hidden])?);
        let state_shape = if batch_first { [batch, count, hidden] } else { [count, batch, hidden] };
        let [h, c] = [5, 6].map(|slot| three_axes(operand(slot, &state_shape)?, batch_first));
        let (h, c, lengths) = (h?, c?, operand(4, &[batch])?);
        require(lengths.iter().all(|length| (0.0..=steps as f64).contains(length)), "a length is too long")?;
        let lengths = self.optional(4).map(|_| lengths.iter().map(|&length| length as usize).collect());
        let clip = self.sets("clip").then(|| self.float("clip")).transpose()?;
        require(clip.is_none_or(|clip| clip > 0.0), "the clip must be positive")?;
        let (functions, coupled) =
            (activations(self, &["Sigmoid", "Tanh", "Tanh"])?, self.flag("input_forget")?);

        let run = |(d, &reverse): (usize, &bool)| {
            let by_gate = |x: &ArrayD<f64>, rows| {
                Array3::from_shape_fn((4, rows, hidden), |(gate, i, unit)| x[[d, gate * hidden + unit, i]])
            };
            let bias = |(gate, unit)| b[[d, gate * hidden + unit]] + b[[d, (4 + gate) * hidden + unit]];
            // From input, output, forget to forget, input, output.
            let peephole = |(gate, unit): (usize, usize)| p[[d, [2, 0, 1][gate] * hidden + unit]];
            let of_direction = |x: &Array3<f64>| x.index_axis(Axis(0), d).to_owned();
            let lstm = Lstm {
                gate_order: [Input, Output, Forget, Candidate],
                recurrent_activation: functions[3 * d].into(),
                candidate_activation: functions[3 * d + 1].into(),
                output_activation: functions[3 * d + 2].into(),
                clip,
                coupled,
                reverse,
            };
            let parameters = Parameters {
                input_weights: by_gate(&w, width),
                recurrent_weights: by_gate(&r, hidden),
                biases: Array2::from_shape_fn((4, hidden), bias),
                peepholes: self.optional(7).map(|_| Array2::from_shape_fn((3, hidden), peephole)),
            };
            let initial = State { output: of_direction(&h), cell: of_direction(&c) };
            (lstm, parameters, Inputs { sequence: sequence.clone(), initial, lengths: lengths.clone() })
        };
        Ok(reversed.iter().enumerate().map(run).collect())
    }

    /// An output of a recurrent operator, from each direction's `[steps, batch, hidden]` or `[batch, hidden]`.
    ///
    /// # Panics
    /// If there is no direction, or their shapes differ.
    pub fn join_directions<T: Clone>(&self, parts: &[ArrayD<T>]) -> Result<ArrayD<T>> {
        let batch_axis = parts[0].ndim() - 2;
        let views: Vec<_> = parts.iter().map(|part| part.view()).collect();
        let joined = ndarray::stack(Axis(batch_axis), &views).expect("the directions have one shape");
        let batch_first: &[usize] = if batch_axis == 0 { &[1, 0, 2] } else { &[2, 0, 1, 3] };
        Ok(if self.flag("layout")? { joined.permuted_axes(batch_first) } else { joined })
    }
}

pub(super) fn lstm(node: &Node) -> Result<Vec<Values>> {
    let mut outputs = [const { Vec::new() }; 3];
    for (lstm, parameters, inputs) in node.lstm_runs()? {
        let run = lstm.forward(&parameters, &inputs);
        outputs[0].push(run.saved.state.output.into_dyn());
        outputs[1].push(run.last.output.into_dyn());
        outputs[2].push(run.last.cell.into_dyn());
    }
    outputs.iter().map(|parts| Ok(from_floats(&node.join_directions(parts)?))).collect()
}
