//! Padding, which the model composes of slices and concatenations.

use tilewright::model::Padding;

use super::Form;

pub(super) fn form() -> Form {
    Form::new("pad", |b, x| {
        let (x, axis) = b.with_axis(x)?;
        let shape = b.shape(x);
        let mut pads = vec![(0, 0); shape.len()];
        pads[axis] = (b.choose(3), b.choose(4));
        let padding = match b.choose(4) {
            mode @ 1.. if shape[axis] > 0 => [Padding::Edge, Padding::Reflect, Padding::Wrap][mode - 1],
            _ => Padding::Value(b.other(b.dtype(x), &[])?),
        };
        b.model.pad(x, &pads, padding)
    })
}
