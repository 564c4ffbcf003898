//! Any bytes as an ONNX model: reading and importing it must end, in a model or an error.
#![no_main]

use std::sync::Once;

use tilewright::onnx::{Dim, File, ImportOptions, Precision};
use tilewright_fuzz::saved;

static EXTERNAL_DATA: Once = Once::new();

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    EXTERNAL_DATA.call_once(|| drop(saved("weights.bin", &[1; 4096])));
    let Ok(file) = File::read(saved("model.onnx", bytes)) else { return };
    let options = with_open_axes_settled(&file);
    // The length picks the options, so that a plain model can be a seed.
    let options = match (bytes.len() % 8, file.outputs().first()) {
        (0, _) => options.half(true),
        (1, _) => options.precision(Precision::F16),
        (2, Some(loss)) => options.train(loss),
        _ => options,
    };
    if let Err(error) = file.import(&options) {
        assert!(!error.to_string().is_empty());
    }
});

fn with_open_axes_settled(file: &File) -> ImportOptions {
    let length = |dim: &Dim| if let Dim::Fixed(len) = dim { *len } else { 2 };
    file.inputs().iter().fold(ImportOptions::default(), |options, port| {
        options.input_shape(port.name(), &Vec::from_iter(port.shape().unwrap_or_default().iter().map(length)))
    })
}
