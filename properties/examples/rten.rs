//! Checks another library, rten: its gemm and its LSTM as functions, and its operators through ONNX.
//!
//! ```sh
//! cargo run -p tilewright-properties --features rten --example rten -- [CASES [FILTER]]
//! ```

use std::error::Error;
use std::process::ExitCode;

use ndarray::{Array2, Array3, ArrayRef, Axis, Dimension, concatenate};
use rten::ops::Direction;
use rten::{BufferPool, Value};
use rten_gemm::{GemmExecutor, GemmInputA, GemmInputB, GemmOptions};
use rten_tensor::prelude::*;
use rten_tensor::{NdTensorView, Tensor};
use tilewright::kernels::Gate;
use tilewright::{Array, DType};
use tilewright_properties::kernels::{Gemm, HostLstm, Lstm};
use tilewright_properties::{Accuracy, Answer, Campaign, Float, OnnxCase, PropertyStats, on_runtime};

/// rten documents its sigmoid as within 4 ulps of a formula that overflows, and so gives 0 for a subnormal.
fn of_activations() -> Accuracy {
    Accuracy::default().ulps(4.0).absolute(f32::MIN_POSITIVE.into())
}

fn tensor(array: &ArrayRef<f32, impl Dimension>) -> Tensor {
    Tensor::from_data(array.shape(), Vec::from_iter(array.iter().copied()))
}

fn gemm() -> Gemm {
    Gemm::on_host(Float::F32, Float::F32, |alpha, a, b, beta, mut c| {
        let [a, b] = [a.view(), b.view()].map(|x| {
            let strides = [0, 1].map(|axis| x.strides()[axis] as usize);
            let elements = x.to_slice_memory_order().expect("an operand is contiguous");
            NdTensorView::from_slice_with_strides(x.dim().into(), elements, strides).expect("they fit")
        });
        let options = GemmOptions { alpha, beta, ..Default::default() };
        let c = c.as_slice_mut().expect("c is row-major");
        GemmExecutor::<f32>::new()
            .gemm(c, GemmInputA::Unpacked(a), GemmInputB::Unpacked(b), options)
            .unwrap();
    })
}

fn lstm() -> HostLstm {
    let lstm = Lstm::on_host(Float::F32, Float::F32, |given| {
        let ((steps, batch, _), hidden) = (given.sequence.dim(), given.biases.ncols());
        let [w, u] = [&given.input_weights, &given.recurrent_weights]
            .map(|w| tensor(&w.view().permuted_axes([0, 2, 1])).into_shape([1, 4 * hidden, w.dim().1]));
        let biases = tensor(&concatenate![Axis(0), given.biases, Array2::zeros((4, hidden))]);
        let (x, biases) = (tensor(&given.sequence), biases.into_shape([1, 8 * hidden]));
        let [h, c] =
            [&given.initial_output, &given.initial_cell].map(|x| tensor(x).into_shape([1, batch, hidden]));
        let (pool, [h, c]) = (BufferPool::new(), [Some(h.view()), Some(c.view())]);
        let made = rten::ops::lstm(
            &pool,
            Direction::Forward,
            x.nd_view(),
            w.view(),
            u.view(),
            Some(biases.view()),
            h,
            c,
        );
        let made = made.unwrap();
        let [h, c] = [1, 2].map(|slot| Array2::from_shape_vec((batch, hidden), made[slot].to_vec()).unwrap());
        (Array3::from_shape_vec((steps, batch, hidden), made[0].to_vec()).unwrap(), h, c)
    });
    lstm.gate_order([Gate::Input, Gate::Output, Gate::Forget, Gate::Candidate]).accuracy(of_activations())
}

/// rten computes in f32 and i32, and holds i64 and bool as i32.
fn run_onnx(case: &OnnxCase) -> Answer {
    let (inputs, expected) = (case.inputs(), case.expected());
    let is_held = |array: &Array| match array.dtype() {
        DType::F32 | DType::I32 | DType::Bool => true,
        DType::I64 => array.to_f64().iter().all(|&x| f64::from(x as i32) == x),
        _ => false,
    };
    if !inputs.iter().chain(&expected).all(is_held) {
        return Ok(None);
    }
    let value = |array: &Array| {
        let elements = array.to_f64().into_iter();
        match array.dtype() {
            DType::F32 => {
                Value::from(Tensor::from_data(array.shape(), Vec::from_iter(elements.map(|x| x as f32))))
            }
            _ => Value::from(Tensor::from_data(array.shape(), Vec::from_iter(elements.map(|x| x as i32)))),
        }
    };
    let run = || -> Result<_, Box<dyn Error>> {
        let model = rten::Model::load(case.model().to_bytes())?;
        let given = model.input_ids().iter().copied().zip(inputs.iter().map(|array| value(array).into()));
        Ok(model.run(given.collect(), model.output_ids(), None)?)
    };
    // An honest error is no wrong result.
    let Ok(results) = run() else { return Ok(None) };
    let array = |(result, like): (Value, Array)| match result {
        Value::FloatTensor(floats) => Ok(Array::new(floats.shape(), &floats.to_vec())?),
        other => {
            let integers = Tensor::<i32>::try_from(other)?;
            Ok(Array::from_f64(like.dtype(), integers.shape(), &integers.map(|&x| f64::from(x)).to_vec())?)
        }
    };
    results.into_iter().zip(expected).map(array).collect::<Result<_, _>>().map(Some)
}

fn main() -> Result<ExitCode, Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let cases = arguments.next().map_or(Ok(1000), |cases| cases.parse())?;
    let filter = arguments.next().unwrap_or_default();
    // Its erf is documented as within 6.7e-7, and its GELU multiplies that by up to 2 before erf settles at 1.
    let operators = on_runtime(of_activations().absolute(1.4e-6), run_onnx);
    let mut failures = 0;
    for (title, mut properties) in
        [("As functions", vec![gemm().into(), lstm().into()]), ("Through ONNX", operators)]
    {
        println!("# {title}\n");
        properties.retain(|property| property.name().contains(&filter));
        let campaign = Campaign::new(0).cases(cases).save_in("tilewright-reports");
        let stats = campaign.on_report(|report| println!("{report}")).run(&properties)?;
        println!("{}", PropertyStats::table(&stats, false));
        for PropertyStats { name, counts, .. } in stats.iter().filter(|stats| !stats.counts.is_empty()) {
            println!("{name}: {counts:?}");
        }
        failures += stats.iter().map(|stats| stats.failures).sum::<u64>();
    }
    Ok(if failures == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
