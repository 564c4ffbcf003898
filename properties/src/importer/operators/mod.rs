//! For each operator, how to draw a node of it and how close its results must be.

mod activations;
mod attention;
mod bits;
mod constants;
mod einsum;
mod elementwise;
mod images;
mod indexing;
mod layers;
mod layout;
mod losses;
mod lstm;
mod norms;
mod quantised;
mod random;
mod recurrent;
mod reductions;
mod signals;
mod windows;

pub(crate) use activations::ACTIVATIONS;
pub(crate) use attention::ATTENTION;
pub(crate) use bits::BITS;
pub(crate) use constants::CONSTANTS;
pub(crate) use elementwise::ELEMENTWISE;
pub(crate) use images::IMAGES;
pub(crate) use indexing::INDEXING;
pub(crate) use layers::LAYERS;
pub(crate) use layout::LAYOUT;
pub(crate) use losses::LOSSES;
pub(crate) use lstm::LSTM;
pub(crate) use norms::NORMS;
pub(crate) use quantised::QUANTISED;
pub(crate) use random::RANDOM;
pub(crate) use recurrent::RECURRENT;
pub(crate) use reductions::REDUCTIONS;
pub(crate) use signals::SIGNALS;
pub(crate) use windows::WINDOWS;

use super::bounds::Rule;
use super::draw::Draw;

pub(crate) struct Operator {
    pub(crate) name: &'static str,
    pub(super) draw: fn(&mut Draw),
    pub(crate) rule: Rule,
}

const fn operator(name: &'static str, draw: fn(&mut Draw), rule: Rule) -> Operator {
    Operator { name, draw, rule }
}

/// One input of any shape.
fn unary(draw: &mut Draw) {
    let shape = draw.shape(0..=4);
    draw.data(&shape);
}

fn to_list(lengths: &[usize]) -> Vec<i64> {
    lengths.iter().map(|&length| length as i64).collect()
}
