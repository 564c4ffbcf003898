//! The MNIST example: its training against the oracles, its accuracy, and its reading of files.

#[path = "../examples/common"]
mod common {
    pub mod mnist;
    pub mod softmax_regression;
}

use std::io::Read;
use std::path::Path;

use common::mnist::{CLASSES, Cause, Digits, PIXELS, shipped_slice};
use common::softmax_regression::{LEARNING_RATE, Mode, Regression, STEPS_PER_RUN};
use ndarray::{Array2, Ix2};
use tilewright::EngineOptions;
use tilewright_oracles::loss::Loss;
use tilewright_oracles::{gemm, softmax};

fn read(model: &mut Regression, name: &str) -> Array2<f64> {
    model.engine.read(name).unwrap().to_f64().into_dimensionality::<Ix2>().unwrap()
}

/// The oracles take the same 300 steps from the same weights, and carry a bound on the device's error.
///
/// With E the bound on a weight or bias, a logit is off by at most d = sum(E x) + E + (n + 2) u (|W| x + |b|), for
/// n = 784 terms. Logits that are each off by at most D move a probability p by at most p (1 - p) (e^2D - 1) e^2D,
/// as its slopes sum to 2 p (1 - p), which itself changes by no more than that factor on the way. Computing the
/// softmax adds (spread + 16) u p, and the update rounds the delta, its products and the sum.
#[test]
fn the_first_300_steps_follow_the_oracles() {
    let (u, rate) = (2f64.powi(-24), f64::from(LEARNING_RATE));
    let digits = Digits::read(&shipped_slice(), "train", 100.0).unwrap();
    let mut model = Regression::new(4, 0, EngineOptions::default().poison(true)).unwrap();
    model.feed(&digits).unwrap();
    let (mut weights, mut biases) = (read(&mut model, "weights"), read(&mut model, "biases"));
    let start = weights.clone();
    let (mut weight_bounds, mut bias_bounds) = (Array2::zeros(weights.dim()), Array2::zeros(biases.dim()));
    let mut correct = 0;
    for (image, &label) in digits.images.chunks(PIXELS).zip(&digits.labels).take(STEPS_PER_RUN) {
        let x = Array2::from_shape_fn((PIXELS, 1), |(pixel, _)| f64::from(image[pixel]));
        let logits = gemm::matmul(&weights, &x) + &biases;
        let p = softmax::softmax(&logits, 0);
        let loss = Loss::CrossEntropy { epsilon: 0.0, output_scale: 1.0, delta_scale: 1.0 };
        let scores = loss.apply(&p.t(), &[label]).unwrap();
        let deltas = scores.deltas.t();
        correct += scores.correct;

        // Only the pixels that are not 0 can round.
        let terms = image.iter().filter(|&&pixel| pixel != 0.0).count() as f64;
        let magnitudes = gemm::matmul(&weights.abs(), &x) + biases.abs();
        let logit_bounds = gemm::matmul(&weight_bounds, &x) + &bias_bounds + magnitudes * (terms + 2.0) * u;
        let largest = |values: &Array2<f64>| values.fold(0.0, |most: f64, x| most.max(x.abs()));
        let growth = (2.0 * largest(&logit_bounds)).exp();
        let rounding = (2.0 * largest(&logits) + 16.0) * u;
        let delta_bounds =
            p.mapv(|p| p * (1.0 - p) * (growth - 1.0) * growth + p * rounding) + deltas.abs() * 3.0 * u;

        weights -= &(gemm::matmul(&deltas, &x.t()) * rate);
        biases -= &(&deltas * rate);
        let inked = x.t().mapv(|pixel| f64::from(pixel != 0.0));
        weight_bounds += &(gemm::matmul(&delta_bounds, &x.t()) * rate + weights.abs() * inked * u);
        bias_bounds += &(delta_bounds * rate + biases.abs() * u);
    }

    assert_eq!(model.run(Mode::Train).unwrap(), correct);
    for (name, oracle, bounds) in [("weights", &weights, &weight_bounds), ("biases", &biases, &bias_bounds)] {
        let errors = (read(&mut model, name) - oracle).abs();
        assert!(
            errors.iter().zip(bounds).all(|(error, bound)| error <= bound),
            "the {name} stray from the oracles'"
        );
    }
    // The check bites: the bounds are far smaller than what training did.
    let moved = (weights - start).abs().sum();
    assert!(
        weight_bounds.sum() < moved / 50.0,
        "bounds of {} against changes of {moved}",
        weight_bounds.sum()
    );
}

/// The test accuracy in percent after each of so many further epochs.
fn accuracies<const N: usize>(folder: &Path, tiles: usize, epochs: [usize; N]) -> [f64; N] {
    let [training, test] = ["train", "t10k"].map(|set| Digits::read(folder, set, 100.0).unwrap());
    let mut model = Regression::new(tiles, 0, EngineOptions::default()).unwrap();
    epochs.map(|epochs| {
        for _ in 0..epochs * model.feed(&training).unwrap() {
            model.run(Mode::Train).unwrap();
        }
        let correct: u32 = (0..model.feed(&test).unwrap()).map(|_| model.run(Mode::Test).unwrap()).sum();
        100.0 * f64::from(correct) / test.labels.len() as f64
    })
}

#[test]
fn it_learns_the_shipped_slice() {
    let [before, after] = accuracies(&shipped_slice(), 7, [0, 15]);
    assert!(before < 25.0 && after > 50.0, "from {before} % to {after} %");
}

#[test]
#[ignore = "needs TILEWRIGHT_DATA"]
fn it_reaches_the_reference_accuracy_on_all_of_mnist() {
    let data = std::env::var_os("TILEWRIGHT_DATA").expect("TILEWRIGHT_DATA names the data folder");
    let [early, late] = accuracies(&Path::new(&data).join("mnist"), 4, [2, 48]);
    assert!((80.0..=84.0).contains(&early) && late >= 90.0, "{early} % after 2 epochs and {late} % after 50");
}

const IMAGES: &str = "t10k-images-idx3-ubyte";
const LABELS: &str = "t10k-labels-idx1-ubyte";

fn packed(name: &str) -> Vec<u8> {
    std::fs::read(shipped_slice().join(format!("{name}.gz"))).unwrap()
}

fn unpacked(name: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    flate2::read::GzDecoder::new(packed(name).as_slice()).read_to_end(&mut bytes).unwrap();
    bytes
}

fn read_files(files: &[(&str, &[u8])]) -> Result<Digits, Cause> {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, bytes)| std::fs::write(folder.path().join(name), bytes).unwrap());
    Digits::read(folder.path(), "t10k", 100.0).map_err(|error| {
        assert!(error.to_string().contains("t10k-"), "{error} names no file");
        error.cause
    })
}

#[test]
fn files_read_the_same_gzipped_or_not_whatever_their_names() {
    let expected = Digits::read(&shipped_slice(), "t10k", 100.0).unwrap();
    assert_eq!(expected.labels[..5], [7, 2, 1, 0, 4]);
    let found =
        read_files(&[("t10k-images.idx3-ubyte.gz", &unpacked(IMAGES)), (LABELS, &packed(LABELS))]).unwrap();
    assert!(found.images == expected.images && found.labels == expected.labels);
    assert_eq!(Digits::read(&shipped_slice(), "t10k", 10.0).unwrap().images.len(), 60 * PIXELS);
}

#[test]
fn bad_files_are_refused_with_their_cause() {
    let (images, labels) = (unpacked(IMAGES), unpacked(LABELS));
    let refusal =
        |images: &[u8], labels: &[u8]| read_files(&[(IMAGES, images), (LABELS, labels)]).err().unwrap();
    let with_count = |file: &[u8], count: u32| [&file[..4], &count.to_be_bytes(), &file[8..]].concat();
    assert!(matches!(refusal(&images[..5000], &labels), Cause::Truncated { found: 4984, .. }));
    assert!(matches!(refusal(&images[..10], &labels), Cause::Unreadable(_)));
    assert!(matches!(refusal(&packed(IMAGES)[..5000], &labels), Cause::Unreadable(_)));
    assert!(matches!(refusal(&with_count(&images, 601), &labels), Cause::Truncated { .. }));
    assert!(matches!(refusal(&with_count(&images, u32::MAX), &labels), Cause::TooLarge(_)));
    assert!(matches!(refusal(&with_count(&images, 599), &labels), Cause::Overlong(_)));
    assert!(matches!(refusal(&labels, &labels), Cause::Foreign(3)));
    assert!(matches!(
        refusal(&images, &with_count(&labels[..108], 100)),
        Cause::Counts { images: 600, labels: 100 }
    ));
    let wrong_label = [&labels[..8], &[CLASSES as u8], &labels[9..]].concat();
    assert!(matches!(refusal(&images, &wrong_label), Cause::Label { index: 0, label: 10 }));
    assert!(matches!(read_files(&[(IMAGES, &images)]), Err(Cause::Missing)));
}
