//! A closure against a whole reference model.

use std::cell::RefCell;
use std::num::NonZeroUsize;

use ndarray::{Array2, ArrayD, Axis, Ix1, Ix2};
use tilewright::kernels::{Activation, Binary, Cumulation, Reduction};
use tilewright::model::{Anchor, Model, Options, Session, TensorId, Window};
use tilewright::{Array, DType, Result, Target};
use tilewright_properties::bound::Leeway;
use tilewright_properties::{AnyProperty, Campaign, Reference, assert_holds};

fn report_of(property: AnyProperty) -> String {
    let text = RefCell::new(String::new());
    let campaign = Campaign::new(0).threads(NonZeroUsize::MIN).fail_fast();
    campaign.on_report(|report| *text.borrow_mut() = report.to_string()).run(&[property]).unwrap();
    text.into_inner()
}

fn matrix(array: &Array) -> Array2<f32> {
    array.to_f64().mapv(|x| x as f32).into_dimensionality::<Ix2>().unwrap()
}

fn stored(dtype: DType, values: ArrayD<f32>) -> Result<Vec<Array>> {
    Ok(vec![Array::from_f64(dtype, values.shape(), &Vec::from_iter(values.iter().map(|&x| f64::from(x))))?])
}

fn product() -> Reference<3> {
    Reference::new("product", [1..=9, 1..=300, 1..=9], |model, [m, k, n]| {
        let (a, b) = (model.input("a", DType::F32, &[m, k])?, model.input("b", DType::F32, &[k, n])?);
        Ok(vec![model.matmul(a, b)?])
    })
}

#[test]
fn a_product_in_tf32_is_explained_and_passes_once_that_is_declared() {
    let cutting = |mask: u32| {
        move |inputs: &[Array]| {
            let [a, b] = [0, 1].map(|at| matrix(&inputs[at]).mapv(|x| f32::from_bits(x.to_bits() & mask)));
            stored(DType::F32, a.dot(&b).into_dyn())
        }
    };
    assert_holds(product().against(cutting(!0)));
    let report = report_of(product().against(cutting(!0x1fff)));
    assert!(report.contains("within bounds if the products are TF32. `Leeway::tf32_products()`"), "{report}");
    assert_holds(product().leeway(Leeway::default().tf32_products()).against(cutting(!0x1fff)));
}

#[test]
fn a_dropped_block_is_shrunk_to_its_first_term_and_not_explained_away() {
    let report = report_of(product().against(|inputs| {
        let (mut a, b) = (matrix(&inputs[0]), matrix(&inputs[1]));
        a.axis_iter_mut(Axis(1)).skip(16).for_each(|mut column| column.fill(0.0));
        stored(DType::F32, a.dot(&b).into_dyn())
    }));
    assert!(report.contains("a [1, 17]") && !report.contains("TF32"), "{report}");
}

#[test]
fn the_types_of_the_reference_state_the_precision() {
    let variance = |wide: DType| {
        Reference::new("variance", [2..=200], move |model, [width]| {
            let x = model.input("x", DType::F32, &[width])?;
            let x = model.cast(x, wide)?;
            let mean = model.reduce(Reduction::Mean, x, None, true)?;
            let centred = model.binary(Binary::Sub, x, mean)?;
            let squares = model.binary(Binary::Mul, centred, centred)?;
            let variance = model.reduce(Reduction::Mean, squares, None, false)?;
            Ok(vec![model.cast(variance, DType::F32)?])
        })
    };
    let by = |formula: fn(ndarray::Array1<f32>, f32) -> f32| {
        move |inputs: &[Array]| {
            let x = inputs[0].to_ndarray::<f32>()?.into_dimensionality::<Ix1>().unwrap();
            let mean = x.mean().unwrap();
            Ok(vec![Array::scalar(formula(x, mean))])
        }
    };
    let one_pass = by(|x, mean| (&x * &x).mean().unwrap() - mean * mean);
    assert_holds(variance(DType::F32).against(by(|x, mean| (x - mean).pow2().mean().unwrap())));
    assert!(report_of(variance(DType::F32).against(one_pass)).contains("\"far\""));
    assert_holds(variance(DType::BF16).against(one_pass));
}

#[test]
fn wrong_types_counts_and_ops_without_a_bound_are_named() {
    let halved = product().against(|x| stored(DType::F16, matrix(&x[0]).dot(&matrix(&x[1])).into_dyn()));
    assert!(report_of(halved).contains("It is f16, not f32"));
    assert!(report_of(product().against(|_| Ok(Vec::new()))).contains("It gives 0, not 1"));
    let remainder = Reference::new("remainder", [1..=9], |model, [len]| {
        let x = model.input("x", DType::F32, &[len])?;
        let y = model.activation(Activation::Tanh, x)?;
        Ok(vec![model.binary(Binary::Remainder, y, x)?])
    });
    let report = report_of(remainder.against(|inputs| Ok(inputs.to_vec())));
    assert!(report.contains("has no bound") && report.contains("emainder"), "{report}");
}

/// Its inputs, then its outputs, of which the last are gradients.
fn network(model: &mut Model, dtype: DType, [rows, width]: [usize; 2]) -> Result<[Vec<TensorId>; 2]> {
    let shapes = [
        ("x", vec![rows, 1, width + 2]),
        ("filters", vec![2, 1, 3]),
        ("w", vec![width, 3]),
        ("scale", vec![3]),
    ];
    let inputs =
        shapes.iter().map(|(name, shape)| model.input(name, dtype, shape)).collect::<Result<Vec<_>>>()?;
    let y = model.conv(inputs[0], inputs[1], &[Window::new(3)], 1)?;
    let y = model.activation(Activation::Gelu, y)?;
    let y = model.matmul(y, inputs[2])?;
    let y = model.layer_norm(y, inputs[3], None, 2, 0.1)?;
    let p = model.softmax(y, 1)?;
    let sums = model.cumulate(Cumulation::Sum, y, 2, true)?;
    let products = model.binary(Binary::Mul, p, sums)?;
    let (greatest, _) = model.top_k(products, 2, 2, true)?;
    let loss = model.reduce(Reduction::Sum, greatest, None, false)?;
    let gradients = model.gradients(loss, &inputs)?;
    let outputs = [p].into_iter().chain(inputs.iter().filter_map(|&input| gradients.of(input))).collect();
    Ok([inputs, outputs])
}

#[test]
fn the_device_keeps_the_carried_bounds_of_a_network_and_its_gradients() {
    let on_device = |dtype: DType, factor: f64| {
        let reference = Reference::new("network", [1..=2, 1..=5], move |model, sizes| {
            network(model, dtype, sizes).map(|[_, outputs]| outputs)
        });
        reference.against(move |values| {
            let mut model = Model::new();
            let [inputs, outputs] = network(&mut model, dtype, [values[0].shape()[0], values[2].shape()[0]])?;
            outputs.iter().try_for_each(|&output| model.anchor(output, Anchor::Final))?;
            let mut session = Session::new(&model, &Options::new(Target::mk2().with_tiles(2)?))?;
            let results = session.run(&Vec::from_iter(inputs.into_iter().zip(values.to_vec())))?;
            let scaled = |(at, &output): (usize, &TensorId)| {
                let y = results.get(output)?;
                let factor = if at == outputs.len() - 1 { factor } else { 1.0 };
                Array::from_f64(dtype, y.shape(), &Vec::from_iter(y.iter_f64().map(|y| y * factor)))
            };
            outputs.iter().enumerate().map(scaled).collect()
        })
    };
    assert_holds(on_device(DType::F32, 1.0));
    assert_holds(on_device(DType::F16, 1.0));
    let run = Campaign::new(0).cases(20).fail_fast().run(&[on_device(DType::F32, 1.01)]).unwrap();
    assert!(run[0].failures > 0);
}
