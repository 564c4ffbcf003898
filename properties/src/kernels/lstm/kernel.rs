//! The LSTM under test.

use tilewright::kernels::{
    Lstm, LstmCell, LstmGradients, LstmInputs, LstmOutputGradients, LstmSaved, LstmState, LstmWeights,
};
use tilewright::{DType, Graph, Program, Result, Tensor};

/// What every pass of an [`LstmKernel`] is given.
#[non_exhaustive]
pub struct LstmCall<'a> {
    /// The graph to add to.
    pub graph: &'a mut Graph,
    /// The program to add to.
    pub program: &'a mut Program,
    /// The equations.
    pub cell: LstmCell,
    /// The type of the partial sums.
    pub partials: DType,
    /// All the settings and the case's plan, for a kernel that builds on tilewright's.
    pub layer: Lstm,
    /// The parameters.
    pub weights: LstmWeights,
    /// The sequence, the initial state and the lengths.
    pub inputs: LstmInputs,
}

/// An LSTM on the graph API, to be checked against the arithmetic of [`tilewright::kernels::Lstm`], whose methods
/// these follow. Replace the passes that you have; the rest are tilewright's, or are derived from yours.
pub trait LstmKernel: Send + Sync + 'static {
    /// The forward pass of training.
    fn forward_saving(&self, call: &mut LstmCall) -> Result<(LstmState, LstmSaved)> {
        call.layer.forward_saving(call.graph, call.program, &call.weights, &call.inputs)
    }

    /// The last state and the output sequence.
    fn forward(&self, call: &mut LstmCall) -> Result<(LstmState, Tensor)> {
        self.forward_saving(call).map(|(last, saved)| (last, saved.states.output))
    }

    /// The last state alone.
    fn last_state(&self, call: &mut LstmCall) -> Result<LstmState> {
        Ok(self.forward(call)?.0)
    }

    /// The backward pass. It must give the input's gradient, and the carried ones if asked to `save_carried`.
    fn backward(
        &self,
        call: &mut LstmCall,
        saved: &LstmSaved,
        given: &LstmOutputGradients,
        save_carried: bool,
    ) -> Result<LstmGradients> {
        let layer = call.layer.save_carried(save_carried);
        layer.backward(call.graph, call.program, &call.weights, &call.inputs, saved, given)
    }

    /// The gradient at the parameters.
    fn deltas(
        &self,
        call: &mut LstmCall,
        states: &LstmState,
        gate_gradients: &Tensor,
    ) -> Result<LstmWeights> {
        let deltas = call.layer.add_weights(call.graph, "deltas", call.weights.peepholes.is_some())?;
        call.layer.deltas(call.graph, call.program, &deltas, &call.inputs, states, gate_gradients)?;
        Ok(deltas)
    }

    /// `weights -= rate * deltas`.
    fn update(
        &self,
        call: &mut LstmCall,
        states: &LstmState,
        gate_gradients: &Tensor,
        rate: f32,
    ) -> Result<()> {
        call.layer.update(call.graph, call.program, &call.weights, &call.inputs, states, gate_gradients, rate)
    }

    /// The backward pass fused with the update.
    fn backward_and_update(
        &self,
        call: &mut LstmCall,
        saved: &LstmSaved,
        given: &LstmOutputGradients,
        rate: f32,
    ) -> Result<LstmGradients> {
        let gradients = self.backward(call, saved, given, false)?;
        self.update(call, &saved.states, &gradients.gates, rate).map(|()| gradients)
    }
}

/// Tilewright's LSTM, through each of its own entry points.
pub(crate) struct Ours;

impl LstmKernel for Ours {
    fn forward(&self, call: &mut LstmCall) -> Result<(LstmState, Tensor)> {
        call.layer.forward(call.graph, call.program, &call.weights, &call.inputs)
    }

    fn last_state(&self, call: &mut LstmCall) -> Result<LstmState> {
        call.layer.last_state(call.graph, call.program, &call.weights, &call.inputs)
    }

    fn backward_and_update(
        &self,
        call: &mut LstmCall,
        saved: &LstmSaved,
        given: &LstmOutputGradients,
        rate: f32,
    ) -> Result<LstmGradients> {
        call.layer.backward_and_update(
            call.graph,
            call.program,
            &call.weights,
            &call.inputs,
            saved,
            given,
            rate,
        )
    }
}
