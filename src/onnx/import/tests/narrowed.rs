//! A file that is saved in bf16 gets a newer opset and narrow constants, and its nodes must keep their meaning.

use super::{Sample, list, shaped};
use crate::error::Result;
use crate::onnx::import::support;
use crate::onnx::proto::{Attribute, TensorProto, kind};
use crate::onnx::{File, Precision};

/// `p` is a product of small whole numbers, so it is narrow and exact.
fn after_a_product(opset: i64) -> Sample {
    let x = shaped(&[1, 2, 4], &[3f32, -1.0, 4.0, 2.0, -5.0, 9.0, 0.0, 7.0]);
    let identity = Vec::from_iter((0..16).map(|at| f32::from(at % 5 == 0)));
    let sample = Sample::new().opset(opset).input("x", x).constant("w", shaped(&[4, 4], &identity));
    sample.node("p = MatMul x w")
}

fn in_bf16(sample: &Sample) -> Result<File> {
    Ok(sample.file()?.narrowed(&sample.options.clone().precision(Precision::BF16))?.file().clone())
}

#[test]
fn attributes_that_became_inputs_or_changed_their_default_keep_their_meaning() -> Result<()> {
    let old = |node: &str| after_a_product(9).node(node);
    let first_of_two = |mut sample: Sample| {
        sample.graph.node.last_mut().unwrap().output.push("second".into());
        sample
    };
    for sample in [
        old("y = Slice p").ints("starts", &[1]).ints("ends", &[3]).ints("axes", &[2]),
        first_of_two(old("y = TopK p").int("k", 2)),
        old("y = Pad p").ints("pads", &[0, 0, 1, 0, 1, 0]).float("value", 6.0),
        old("y = Clip p").float("min", -2.0).float("max", 5.0),
        old("y = Clip p").float("max", 5.0),
        old("y = Squeeze p").ints("axes", &[0]),
        old("y = Unsqueeze p").ints("axes", &[1, 4]),
        old("y = ReduceSum p").ints("axes", &[1]),
        old("y = ReduceMax p").ints("axes", &[2]),
        first_of_two(old("y = Split p").int("axis", 2).ints("split", &[1, 3])),
        first_of_two(old("y = Split p").int("axis", 2)),
        old("y = Hardmax p").int("axis", 2),
        old("y = Dropout p").float("ratio", 0.5),
        old("q = Reshape p flat")
            .constant("flat", list(&[8i64]))
            .constant("at", list(&[5i64]))
            .constant("new", list(&[1f32]))
            .node("y = Scatter q at new"),
    ] {
        let (file, node) = (in_bf16(&sample)?, sample.graph.node.last().unwrap());
        assert_eq!(support::check(&file.proto)?, 22);
        assert_eq!(sample.evaluate(file.import(&sample.options)?, None), sample.run(), "{node:?}");
    }
    Ok(())
}

#[test]
fn a_node_that_a_newer_opset_cannot_express_is_refused() {
    let flattening = after_a_product(11).node("y = Softmax p").int("axis", 1);
    let upsampling = after_a_product(9).constant("by", list(&[1f32, 1.0, 2.0])).node("y = Upsample p by");
    for sample in [flattening, upsampling] {
        let message = in_bf16(&sample).map(drop).unwrap_err().to_string();
        assert!(message.contains("would mean something else"), "{message}");
    }
}

#[test]
fn each_form_of_a_constant_node_keeps_its_values() -> Result<()> {
    let values = [2f32, -3.0, 0.5, 4.0];
    let tensor = Some(TensorProto::from_array("", &list(&values)).into());
    for (name, kind, value) in [
        ("value_float", kind::FLOAT, Attribute { f: Some(3.0), ..Default::default() }),
        ("value_floats", kind::FLOATS, Attribute { floats: values.to_vec(), ..Default::default() }),
        ("value", kind::TENSOR, Attribute { t: tensor, ..Default::default() }),
    ] {
        let sample = after_a_product(18).node("c = Constant").with(name, kind, value).node("y = Mul p c");
        assert_eq!(sample.evaluate(in_bf16(&sample)?.import(&sample.options)?, None), sample.run(), "{name}");
    }
    Ok(())
}
