//! Faulty kernels under the unchanged properties: each is caught within the cases of a plain `cargo test`, and
//! shrinks to the same smallest case from any seed.

use ndarray::{Array1, Array2, Axis, Slice};
use serde_json::{Value, json};
use tilewright::{DType, Graph, Program, Result, Tensor, kernels};
use tilewright_properties::kernels::{Gemm, GemmSettings, Loss, Normalise};
use tilewright_properties::{Campaign, Float, Property, Report, assert_holds};

fn caught(property: impl Property, seed: u64) -> Report {
    let mut stats = Campaign::new(seed).fail_fast().run(&[property.into()]).unwrap();
    stats.remove(0).reports.pop().unwrap_or_else(|| panic!("seed {seed} missed the fault"))
}

/// Any data seed is as small as another, so that one field is not compared.
#[track_caller]
fn assert_shrinks_to<P: Property>(property: impl Fn() -> P, smallest: Value) {
    for seed in 0..3 {
        let mut case = caught(property(), seed).case();
        case["data"]["seed"] = 0.into();
        assert_eq!(case, smallest, "from seed {seed}");
    }
}

fn plain_device(tiles: usize) -> Value {
    json!({
        "tiles": tiles, "target": "mk2", "layouts": ["linear", "linear", "linear"],
        "stochastic_rounding": false, "overflow": "infinity", "law": null,
    })
}

fn gemm_case(k: usize, dtype: &str, device: Value) -> Value {
    json!({
        "m": 1, "k": k, "n": 1, "groups": null, "dtype": dtype, "partials": "f32", "output": "f32",
        "transpose_a": false, "transpose_b": false, "alpha": 1.0, "beta": null, "plan": null,
        "data": {"kind": "exact", "seed": 0}, "device": device,
    })
}

/// Multiplies with only the first `terms` of each sum.
fn truncated(
    graph: &mut Graph,
    program: &mut Program,
    [a, b, c]: [&Tensor; 3],
    terms: usize,
    options: kernels::Gemm,
) -> Result<()> {
    kernels::gemm(graph, program, &a.slice(2, 0..terms)?, &b.slice(1, 0..terms)?, c, options)
}

fn drops_the_last_term(
    graph: &mut Graph,
    program: &mut Program,
    operands: [&Tensor; 3],
    settings: GemmSettings,
) -> Result<()> {
    let k = operands[0].shape()[2];
    let is_long = operands[0].dtype() == DType::F16 && k > 1024;
    truncated(graph, program, operands, k - usize::from(is_long), settings.options)
}

/// With more tiles than rows, it shares k among the tiles, and forgets the last one's sum.
fn loses_a_partial_sum(
    graph: &mut Graph,
    program: &mut Program,
    operands: [&Tensor; 3],
    settings: GemmSettings,
) -> Result<()> {
    let (tiles, rows, k) = (graph.target().tiles(), operands[0].shape()[1], operands[0].shape()[2]);
    let shares = tiles.min(k);
    if tiles <= rows || shares < 2 {
        return truncated(graph, program, operands, k, settings.options);
    }
    truncated(graph, program, operands, k - k / shares, settings.options.splits(1, 1, shares - 1, 1))
}

fn leaves_the_fourth_channel(
    graph: &mut Graph,
    program: &mut Program,
    image: &Tensor,
    in_scale: f32,
    offsets: &Tensor,
    scales: &Tensor,
) -> Result<Tensor> {
    let padded = kernels::normalise_image(graph, program, image, in_scale, offsets, scales)?;
    let out = graph.add_variable("out", padded.dtype(), padded.shape())?;
    graph.map_linearly(&out)?;
    let channels = out.rank() - 1;
    program.copy(&padded.slice(channels, 0..3)?, &out.slice(channels, 0..3)?)?;
    Ok(out)
}

#[test]
fn the_last_term_of_a_long_f16_dot_product_is_needed() {
    assert_shrinks_to(|| Gemm::on_device(drops_the_last_term), gemm_case(1025, "f16", plain_device(1)));
}

#[test]
fn a_lost_partial_sum_shows() {
    assert_shrinks_to(|| Gemm::on_device(loses_a_partial_sum), gemm_case(2, "f32", plain_device(2)));
}

#[test]
fn an_unwritten_fourth_channel_shows() {
    let smallest = json!({
        "pixels": [], "dtype": "f32", "in_scale": 1.0, "data": {"kind": "exact", "seed": 0}, "device": plain_device(1),
    });
    assert_shrinks_to(|| Normalise::on_device(leaves_the_fourth_channel), smallest);
}

#[test]
fn a_whole_report() {
    let report = caught(Gemm::on_device(loses_a_partial_sum), 0).to_string();
    let report = report.replace(env!("CARGO_PKG_VERSION"), "VERSION");
    insta::with_settings!({ snapshot_path => "../../snapshots", prepend_module_to_snapshot => false }, {
        insta::assert_snapshot!("report_of_a_lost_partial_sum", report);
    });
}

#[test]
fn a_kernel_that_changes_its_input_is_caught() {
    let kernel = Gemm::on_device(|graph, program, [a, b, c], settings| {
        kernels::gemm(graph, program, a, b, c, settings.options)?;
        if a.shape()[0] == 1 { kernels::fill(graph, program, a, 0.0) } else { Ok(()) }
    });
    assert_eq!(caught(kernel, 0).summary(), "`input a` changes with the run");
}

/// Either order is within the bound, so only the law can tell.
#[test]
fn a_sum_whose_order_follows_the_layout_is_caught() {
    let kernel = Gemm::on_device(|graph, program, [a, b, c], settings| {
        if !a.is_empty() && graph.tile_of(a, 0)?.index() > 0 {
            return kernels::gemm(graph, program, &a.reverse(2)?, &b.reverse(1)?, c, settings.options);
        }
        kernels::gemm(graph, program, a, b, c, settings.options)
    });
    assert_eq!(caught(kernel, 0).summary(), "`c` changes with the layout");
}

#[test]
fn a_host_gemm_is_held_to_the_precision_it_states() {
    let in_f16 = |partials| {
        Gemm::on_host(Float::F16, partials, |alpha, a, b, beta, mut c| {
            let round = |x: f32| Float::F16.round(x.into()) as f32;
            for ((row, column), c) in c.indexed_iter_mut() {
                let sum = a.row(row).iter().zip(b.column(column)).fold(0.0, |sum, (a, b)| round(sum + a * b));
                *c = round(alpha * sum + if beta == 0.0 { 0.0 } else { beta * *c });
            }
        })
    };
    assert_holds(in_f16(Float::F16));
    assert_eq!(caught(in_f16(Float::F32), 0).summary(), "`c` differs from the oracle");
}

#[test]
fn a_host_gemm_that_reads_c_when_beta_is_zero_is_caught() {
    let kernel = || {
        Gemm::on_host(Float::F32, Float::F32, |alpha, a, b, beta, mut c| {
            let result = alpha * a.dot(&b) + beta * &c;
            c.assign(&result);
        })
    };
    assert_shrinks_to(kernel, gemm_case(0, "f32", Value::Null));
}

#[test]
fn a_host_normalise_passes() {
    assert_holds(Normalise::on_host(Float::F32, |image, in_scale, offsets, scales| {
        let channels = Axis(image.ndim() - 1);
        let mut out = ndarray::ArrayD::zeros([&image.shape()[..channels.0], &[4]].concat());
        let normalised = (&image * in_scale - ndarray::arr1(&offsets)) * ndarray::arr1(&scales);
        out.slice_axis_mut(channels, Slice::from(..3)).assign(&normalised);
        out
    }));
}

#[test]
fn a_host_loss_that_counts_masked_rows_is_caught() {
    let kernel = |masked_are_correct: bool| {
        Loss::on_host(Float::F32, move |kind, outputs, labels| {
            let (mut losses, mut deltas, mut correct) =
                (Array1::zeros(labels.len()), Array2::zeros(outputs.dim()), 0);
            for (row, &label) in labels.iter().enumerate() {
                if label == kernels::MASKED_LABEL {
                    correct += u32::from(masked_are_correct);
                    continue;
                }
                let (p, class) = (outputs.row(row), label as usize);
                let t = Array1::from_shape_fn(p.len(), |other| f32::from(other == class));
                let (loss, delta) = match kind {
                    kernels::Loss::CrossEntropy { output_scale: s, delta_scale: d } => {
                        (libm::logf(s) - libm::logf(p[class] + f32::MIN_POSITIVE), d / s * (&p - s * t))
                    }
                    _ => ((&p - &t).pow2().sum() / 2.0, &p - &t),
                };
                losses[row] = loss;
                deltas.row_mut(row).assign(&delta);
                let best = tilewright_oracles::reduce::argmax(&p.mapv(f64::from), &[0]);
                correct += u32::from(best[[]] == class);
            }
            (losses, deltas, correct)
        })
    };
    assert_holds(kernel(false));
    let report = caught(kernel(true), 0);
    assert_eq!(report.summary(), "`counter` differs from the oracle");
    assert_eq!((&report.case()["batch"], &report.case()["classes"]), (&json!(1), &json!(1)));
}
