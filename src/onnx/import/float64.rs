//! The device has no float64, so what a file has in that type is computed in f32.

use crate::error::Result;
use crate::numeric::{Array, DType};
use crate::onnx::proto::{GraphProto, TensorProto, ValueInfo};
use crate::onnx::tensor::code_of;

pub(super) fn is_declared(value: &ValueInfo) -> bool {
    value.tensor_type().is_some_and(|tensor| tensor.elem_type == code_of(DType::F64))
}

/// A file's values in the type that the device has for them. A finite one beyond f32's range is clamped, since it is
/// usually a mask.
pub(super) fn on_device(tensor: &TensorProto) -> Result<Array> {
    let values = tensor.to_array()?;
    let Ok(doubles) = values.as_slice::<f64>() else { return Ok(values) };
    let single = |&x: &f64| if x.is_finite() { (x as f32).clamp(f32::MIN, f32::MAX) } else { x as f32 };
    Array::new(values.shape(), &doubles.iter().map(single).collect::<Vec<_>>())
}

/// What a user should be told, if the graph has any float64.
pub(super) fn notices(graph: &GraphProto) -> Result<Vec<String>> {
    let code = code_of(DType::F64);
    let attributes =
        || graph.all_nodes().flat_map(|node| node.attribute.iter().map(move |a| (node.label(), a)));
    let constants = attributes().filter_map(|(node, attribute)| Some((node, attribute.t.as_deref()?)));
    let stored = graph.initializer.iter().map(|tensor| (tensor.name(), tensor)).chain(constants);
    let stored: Vec<_> = stored.filter(|(_, tensor)| tensor.data_type == code).collect();

    let inputs = graph.input.iter().filter(|input| is_declared(input)).map(|input| input.name.as_str());
    let casts =
        attributes().filter(|(_, a)| a.name == "to" && a.i() == i64::from(code)).map(|(node, _)| node);
    let first = inputs.chain(stored.iter().map(|(name, _)| *name)).chain(casts).next();
    let mut notices = Vec::from_iter(first.map(|name| {
        format!("the device has no float64, so '{name}' and all else of that type is computed in f32")
    }));
    for (name, tensor) in stored {
        let values = tensor.to_array()?;
        if let Some(x) =
            values.as_slice::<f64>()?.iter().find(|&&x| x.is_finite() && (x as f32).is_infinite())
        {
            notices
                .push(format!("'{name}' holds {x:e}, beyond f32's range, and is clamped to ±{:e}", f32::MAX));
        }
    }
    Ok(notices)
}
