//! Faults in the ONNX importer and in the readers of files.

use super::Fault;

pub const FAULTS: &[Fault] = &[
    // Two taps that lie two apart need two elements of padding round one input, and get one.
    Fault {
        name: "same_padding_ignores_dilation",
        properties: &["onnx_windows"],
        minimal: &[("shape", 2), ("inputs", 2)],
        file: "src/onnx/import/layers.rs",
        edits: &[(
            ".saturating_add(reach)",
            ".saturating_add(if $on { sizes[axis].saturating_sub(1) } else { reach })",
        )],
    },
    // One odd value beyond 2^53.
    Fault {
        name: "int64_read_through_f64",
        properties: &["array_files"],
        minimal: &[("shape", 1)],
        file: "src/arrays/convert.rs",
        edits: &[(
            "(Number::Integer(value), Kind::Integer(integer)) => {",
            "$found let value = if $on { value as f64 as i128 } else { value };",
        )],
    },
    // One element behind one byte of something else.
    Fault {
        name: "external_offset_ignored",
        properties: &["onnx_tensor_storage"],
        minimal: &[("shape", 1), ("gap", 1)],
        file: "src/onnx/external.rs",
        edits: &[("SeekFrom::Start(offset)", "SeekFrom::Start(if $on { 0 } else { offset })")],
    },
];
