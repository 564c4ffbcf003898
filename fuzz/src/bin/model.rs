//! Any bytes as an ONNX model: reading, importing and compiling it must end, in a result or an error.
#![no_main]

use std::sync::Once;

use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};
use tilewright::Target;
use tilewright::model::{Options, Plan};
use tilewright::onnx::{Dim, File, ImportOptions, Precision};
use tilewright_fuzz::{protobuf, saved};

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
    if let Err(error) = compile(&file, &options) {
        assert!(!error.to_string().is_empty());
    }
});

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], len: usize, most: usize, seed: u32| {
    let mut random = ChaCha8Rng::seed_from_u64(seed.into());
    let mut below = |count: usize| random.next_u32() as usize % count;
    let whole = if below(8) > 0 { protobuf::mutated(&data[..len], &mut below) } else { None };
    match whole.filter(|message| message.len() <= most) {
        Some(message) => {
            data[..message.len()].copy_from_slice(&message);
            message.len()
        }
        None => libfuzzer_sys::fuzzer_mutate(data, len, most),
    }
});

/// A low limit on compiling keeps huge shapes from taking most of the time.
fn compile(file: &File, import: &ImportOptions) -> tilewright::Result<()> {
    let model = file.import(import)?.with_outputs_anchored()?;
    let options = Options::new(Target::mk2().with_tiles(3)?).compile_limit(1 << 20);
    Plan::new(&model, &options)?.profile().map(drop)
}

fn with_open_axes_settled(file: &File) -> ImportOptions {
    let length = |dim: &Dim| if let Dim::Fixed(len) = dim { *len } else { 2 };
    file.inputs().iter().fold(ImportOptions::default(), |options, port| {
        options.input_shape(port.name(), &Vec::from_iter(port.shape().unwrap_or_default().iter().map(length)))
    })
}
