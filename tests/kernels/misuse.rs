//! What each kernel says when it is misused.

use tilewright::kernels::{
    self, Activation, Binary, Distribution, Gemm, Loss, Randomness, Reduction, Scale, Unary,
};
use tilewright::{Array, DType, EngineOptions, Error, Program};

use super::{graph, run};

#[test]
fn errors_name_the_kernel_and_the_cause() {
    let (g, p) = (&mut graph(4), &mut Program::new());
    let x = &g.add_spread("x", DType::F32, &[2, 3]).unwrap();
    let half = &g.add_spread("half", DType::F16, &[2, 3]).unwrap();
    let labels = &g.add_spread("labels", DType::U32, &[3]).unwrap();
    let unmapped = &g.add_variable("unmapped", DType::F32, &[2, 3]).unwrap();
    let constant = &g.add_scalar(DType::F32, 1.0).unwrap();
    let foreign = &graph(4).add_spread("foreign", DType::F32, &[3, 2]).unwrap();
    let (row, turned, plain) = (&x.index(0, 0).unwrap(), &x.transpose().unwrap(), Gemm::default());
    let upside_down = Distribution::Uniform { low: 1.0, high: 0.0 };
    let errors = [
        kernels::matmul(g, p, x, x, plain).map(drop),
        kernels::matmul(g, p, half, turned, plain).map(drop),
        kernels::matmul(g, p, row, turned, plain).map(drop),
        kernels::matmul(g, p, x, foreign, plain).map(drop),
        kernels::matmul(g, p, x, turned, plain.beta(1.0)).map(drop),
        kernels::matmul(g, p, x, turned, plain.partials(DType::I32)).map(drop),
        kernels::matmul(g, p, x, turned, plain.memory_share(f64::NAN)).map(drop),
        kernels::gemm(g, p, x, turned, x, plain),
        kernels::add_matmul_left(g, "huge", DType::F32, &[1 << 40, 1 << 40], &[1 << 40, 1], plain).map(drop),
        kernels::unary(g, p, Unary::Exp, labels).map(drop),
        kernels::unary_in_place(g, p, Unary::Exp, unmapped),
        kernels::binary(g, p, Binary::Add, x, turned).map(drop),
        kernels::binary(g, p, Binary::Add, x, half).map(drop),
        kernels::binary_in_place(g, p, Binary::Add, row, x),
        kernels::select(g, p, x, x, x).map(drop),
        kernels::scaled_add(g, p, &row.broadcast(&[2, 3]).unwrap(), Scale::Constant(2.0), x),
        kernels::activate_in_place(g, p, Activation::Relu, constant),
        kernels::activation_gradient_from_output(g, p, Activation::Gelu, x, x).map(drop),
        kernels::reduce(g, p, Reduction::Sum, x, &[0, 0]).map(drop),
        kernels::argmax(g, p, x, &[2]).map(drop),
        kernels::softmax(g, p, x, 2).map(drop),
        kernels::softmax_gradient(g, p, x, turned, 0).map(drop),
        kernels::loss(g, p, Loss::SumSquared, x, labels, None).map(drop),
        kernels::loss(g, p, Loss::SumSquared, turned, row, None).map(drop),
        kernels::loss(g, p, Loss::SumSquared, turned, labels, Some(labels)).map(drop),
        kernels::normalise_image(g, p, turned, 1.0, row, row).map(drop),
        kernels::normalise_image(g, p, half, 1.0, row, row).map(drop),
        kernels::random(g, p, upside_down, DType::F16, x, Randomness::Live).map(drop),
        kernels::dropout(g, p, x, 1.5, Randomness::Live).map(drop),
        kernels::seed_generators(g, p, labels, 0),
    ];
    let messages = errors.map(|result| result.unwrap_err().to_string());
    insta::with_settings!({ snapshot_path => "../../snapshots", prepend_module_to_snapshot => false }, {
        insta::assert_snapshot!("kernel_misuse", messages.join("\n"));
    });
}

#[test]
fn a_label_out_of_range_stops_the_run() {
    for labels in [Array::new(&[2], &[0u32, 3]), Array::new(&[2], &[0i64, -1])] {
        let (mut graph, mut program) = (graph(4), Program::new());
        let outputs = graph.add_scalar(DType::F32, 0.5).unwrap().broadcast(&[2, 3]).unwrap();
        let labels = graph.add_constant("labels", &labels.unwrap()).unwrap();
        graph.map_linearly(&labels).unwrap();
        kernels::loss(&mut graph, &mut program, Loss::CROSS_ENTROPY, &outputs, &labels, None).unwrap();
        let error = run(&graph, program, EngineOptions::default()).unwrap_err();
        assert!(
            matches!(&error, Error::Fault { step, cause, .. } if step == "loss" && cause.ends_with("for 3 classes"))
        );
    }
}
