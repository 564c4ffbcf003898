//! Convolution and pooling.

use super::Shapes;
use super::writer::{Value, Writer, int, ints};
use crate::kernels::Window;
use crate::model::ops::{AveragePool, Conv, MaxPool};
use crate::numeric::DType;
use crate::onnx::proto::Attribute;

fn attributes(windows: &[Window]) -> Vec<Attribute> {
    let list = |field: fn(&Window) -> usize| windows.iter().map(field);
    vec![
        ints("kernel_shape", list(|window| window.size)),
        ints("strides", list(|window| window.stride)),
        ints("dilations", list(|window| window.dilation)),
        ints("pads", list(|window| window.pad_before).chain(list(|window| window.pad_after))),
    ]
}

/// ONNX gives no meaning to a window that does not fit, and runtimes refuse empty axes, so such a result is written
/// as the constant that it is.
fn is_constant(shapes: &Shapes) -> bool {
    shapes.output.contains(&0) || shapes.inputs[0].contains(&0)
}

pub(super) fn conv(w: &Writer, conv: &Conv, x: &[Value], shapes: &Shapes) -> Value {
    if is_constant(shapes) {
        return w.full(x[0].dtype, shapes.output, 0.0);
    }
    w.node("Conv", x, attributes(&conv.windows).into_iter().chain([int("group", conv.groups)]))
}

pub(super) fn conv_transpose(w: &Writer, conv: &Conv, x: &[Value], shapes: &Shapes) -> Value {
    if is_constant(shapes) {
        return w.full(x[0].dtype, shapes.output, 0.0);
    }
    // What lies past the last window.
    let unread = conv.windows.iter().zip(&shapes.output[2..]).map(|(window, len)| {
        (window.pad_before + len + window.pad_after - (window.size - 1) * window.dilation - 1) % window.stride
    });
    let own = [int("group", conv.groups), ints("output_padding", unread)];
    w.node("ConvTranspose", x, attributes(&conv.windows).into_iter().chain(own))
}

/// A pooling as ONNX Runtime takes it, which is without padding as wide as the window. Such padding becomes a node
/// of its own.
struct Pooling {
    windows: Vec<Window>,
    ceil_mode: bool,
    /// For `Pad`: the padding, and what `ceil_mode` lets the last window overhang it.
    explicit: Option<[Vec<usize>; 2]>,
}

impl Pooling {
    fn new(windows: &[Window], ceil_mode: bool, shapes: &Shapes) -> Self {
        // How far the last window reaches past the input.
        let beyond = |(axis, window): (usize, &Window)| {
            let reach =
                (shapes.output[2 + axis] - 1) * window.stride + (window.size - 1) * window.dilation + 1;
            reach.saturating_sub(window.pad_before + shapes.inputs[0][2 + axis])
        };
        // Padding beyond that is left out, since it could hold a window that `ceil_mode` drops.
        let (after, overhangs): (Vec<_>, Vec<_>) = (windows.iter().enumerate().map(beyond).zip(windows))
            .map(|(beyond, window)| (beyond.min(window.pad_after), beyond.saturating_sub(window.pad_after)))
            .unzip();
        if windows.iter().all(|window| window.pad_before.max(window.pad_after) < window.size) {
            let ceil_mode = ceil_mode && overhangs.iter().any(|&overhang| overhang > 0);
            return Self { windows: windows.to_vec(), ceil_mode, explicit: None };
        }
        let before = windows.iter().map(|window| window.pad_before).collect();
        let padding = [vec![0; 2], before, vec![0; 2], after].concat();
        let explicit = Some([padding, [vec![0; windows.len() + 4], overhangs].concat()]);
        Self {
            windows: windows.iter().map(|window| window.with_padding(0, 0)).collect(),
            ceil_mode: false,
            explicit,
        }
    }

    fn attributes(&self) -> Vec<Attribute> {
        [attributes(&self.windows), vec![int("ceil_mode", self.ceil_mode)]].concat()
    }
}

pub(super) fn max_pool(w: &Writer, pool: &MaxPool, x: Value, shapes: &Shapes) -> Vec<Value> {
    let (dtype, shape) = (x.dtype, shapes.inputs[0]);
    if is_constant(shapes) {
        return vec![
            w.full(dtype, shapes.output, f64::NEG_INFINITY),
            w.full(DType::I64, shapes.output, -1.0),
        ];
    }
    let pooling = Pooling::new(&pool.windows, pool.ceil_mode, shapes);
    let apply = |x: Value| match pool.indices {
        true => w.step(Ok("MaxPool"), [Some(x)], pooling.attributes(), [x.dtype, DType::I64]).to_vec(),
        false => vec![w.node("MaxPool", &[x], pooling.attributes())],
    };
    let Some([padding, overhang]) = &pooling.explicit else { return apply(x) };
    let pads: Vec<_> = padding.iter().zip(overhang).map(|(padding, overhang)| padding + overhang).collect();
    // As floats, so that the padding is below every integer.
    let mut results = apply(w.pad(w.cast(x, DType::F32), &pads, f64::NEG_INFINITY));
    results[0] = match dtype.integer_limits() {
        Some([least, _]) => w.cast(w.with("Max", results[0], least as f64), dtype),
        None => w.cast(results[0], dtype),
    };
    if let Some(indices) = results.get_mut(1) {
        let places = w.pad(w.reshape(w.count(shape.iter().product()), shape), &pads, -1.0);
        *indices = w.op("Gather", &[w.op("Reshape", &[places, w.list(&[-1])]), *indices]);
    }
    results
}

pub(super) fn average_pool(w: &Writer, pool: &AveragePool, x: Value, shapes: &Shapes) -> Value {
    if is_constant(shapes) {
        return w.full(x.dtype, shapes.output, if pool.count_padding { 0.0 } else { f64::NAN });
    }
    let pooling = Pooling::new(&pool.windows, pool.ceil_mode, shapes);
    let counting = int("count_include_pad", pool.count_padding);
    let apply = |x| w.node("AveragePool", &[x], pooling.attributes().into_iter().chain([counting.clone()]));
    let Some([padding, overhang]) = &pooling.explicit else { return apply(x) };
    let mean = |x, filler| apply(w.pad(w.pad(x, padding, filler), overhang, 0.0));
    // The share of each window's taps that count.
    let ones = w.full(DType::F32, &[&[1, 1], &shapes.inputs[0][2..]].concat(), 1.0);
    w.within(DType::F32, x, |x| {
        w.op("Div", &[mean(x, 0.0), mean(ones, f64::from(u8::from(pool.count_padding)))])
    })
}
