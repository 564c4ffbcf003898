//! Any bytes as a `.npy`, `.npz` or `.pb` file: reading it must end, in arrays or an error.
#![no_main]

use tilewright::{Array, arrays, onnx};
use tilewright_fuzz::saved;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let path = saved("arrays", bytes);
    for read in [arrays::read(&path), arrays::read_as_saved(&path)] {
        read.iter().flatten().for_each(|(_, array)| assert_filled(array));
    }
    onnx::read_tensor(&path).iter().for_each(|(_, array)| assert_filled(array));
});

fn assert_filled(array: &Array) {
    let elements = array.shape().iter().fold(1, |count: usize, &len| count.saturating_mul(len));
    assert_eq!(array.bytes().len(), elements * array.dtype().size());
}
