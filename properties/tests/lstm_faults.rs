//! Faulty LSTMs on the simulator, each of which the unchanged properties must catch in f16 and in f32.

use std::num::NonZeroUsize;

use tilewright::kernels::{
    Activation, Binary, LstmActivation, LstmGradients, LstmOutputGradients, LstmSaved, LstmState, binary,
};
use tilewright::{DType, Result, Tensor};
use tilewright_properties::Campaign;
use tilewright_properties::kernels::{Lstm, LstmCall, LstmKernel};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    GatesSwapped,
    LengthOffByOne,
    CellFromTheWrongStep,
    SlopeInSaturation,
}

/// Has its fault in one type only, so that no case of the other can expose it.
struct Faulty(Fault, DType);

impl Faulty {
    fn has(&self, fault: Fault, call: &LstmCall) -> bool {
        (self.0, self.1) == (fault, call.inputs.sequence.dtype())
    }
}

impl LstmKernel for Faulty {
    fn forward_saving(&self, call: &mut LstmCall) -> Result<(LstmState, LstmSaved)> {
        let (mut cell, mut inputs) = (call.cell, call.inputs.clone());
        if self.has(Fault::GatesSwapped, call) {
            cell.gate_order.swap(0, 1);
        }
        if let Some(lengths) = inputs.lengths.as_mut().filter(|_| self.has(Fault::LengthOffByOne, call)) {
            let one = call.graph.add_scalar(DType::U32, 1.0)?;
            let at_least_one = binary(call.graph, call.program, Binary::Max, lengths, &one)?;
            *lengths = binary(call.graph, call.program, Binary::Sub, &at_least_one, &one)?;
        }
        call.layer.cell(cell).forward_saving(call.graph, call.program, &call.weights, &inputs)
    }

    fn backward(
        &self,
        call: &mut LstmCall,
        saved: &LstmSaved,
        given: &LstmOutputGradients,
        save_carried: bool,
    ) -> Result<LstmGradients> {
        let (mut cell, mut saved) = (call.cell, saved.clone());
        let (cells, steps) = (&saved.states.cell, saved.states.cell.shape()[0]);
        if self.has(Fault::CellFromTheWrongStep, call) && steps > 1 {
            saved.states.cell = Tensor::concat(&[cells.slice(0, 1..steps)?, cells.slice(0, 0..1)?], 0)?;
        }
        if let LstmActivation::Pointwise(Activation::HardSigmoid { alpha, beta }) = cell.recurrent_activation
            && self.has(Fault::SlopeInSaturation, call)
        {
            cell.recurrent_activation = Activation::Affine { alpha, beta }.into();
        }
        let layer = call.layer.cell(cell).save_carried(save_carried);
        layer.backward(call.graph, call.program, &call.weights, &call.inputs, &saved, given)
    }
}

fn assert_caught(fault: Fault, property: fn(Faulty) -> Lstm) {
    for dtype in [DType::F16, DType::F32] {
        let campaign = Campaign::new(0).threads(NonZeroUsize::MIN).fail_fast();
        let stats = campaign.run(&[property(Faulty(fault, dtype)).into()]).unwrap().remove(0);
        let report =
            stats.reports.first().unwrap_or_else(|| panic!("{} misses {fault:?} in {dtype}", stats.name));
        println!("{fault:?} in {dtype}: {} finds it in {:?} cases", stats.name, report.cases_to_find());
        assert!(report.summary().contains("differs from the oracle"), "{report}");
    }
}

#[test]
fn two_gates_swapped() {
    assert_caught(Fault::GatesSwapped, Lstm::forward);
}

#[test]
fn a_length_off_by_one() {
    assert_caught(Fault::LengthOffByOne, Lstm::forward);
}

#[test]
fn the_previous_cell_from_the_wrong_step() {
    assert_caught(Fault::CellFromTheWrongStep, Lstm::backward);
}

#[test]
fn the_hard_sigmoid_keeps_its_slope_in_saturation() {
    assert_caught(Fault::SlopeInSaturation, Lstm::backward);
}
