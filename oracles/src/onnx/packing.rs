//! Pack and Unpack, bit by bit.

use ndarray::{ArrayD, Axis};

use super::tensor::to_shape;
use super::{Element, Node, Number, Result, Values, invalid, require};

struct Packing {
    radix: i128,
    group: usize,
    /// The bits of a group's number, and of a word.
    width: usize,
    word: usize,
}

impl Packing {
    fn of(node: &Node, storage: Element) -> Result<Self> {
        let (radix, group) = match ["bits", "radix", "group_size"].map(|name| node.sets(name)) {
            [true, false, false] => (1 << node.count("bits")?.min(9), 1),
            [false, true, true] => (node.count("radix")? as i128, node.count("group_size")?),
            _ => return Err(invalid("it needs bits, or else a radix and a group size")),
        };
        let numbers = i128::checked_pow(radix, group as u32).filter(|&numbers| numbers < 1 << 63);
        let numbers =
            numbers.filter(|_| (2..=256).contains(&radix)).ok_or(invalid("the codes are too large"))?;
        let width = (0..).find(|&bits| 1 << bits >= numbers).expect("63 bits are enough");
        Ok(Self { radix, group, width, word: if storage.name() == "uint8" { 8 } else { 32 } })
    }

    fn words(&self, codes: usize) -> usize {
        (codes.div_ceil(self.group) * self.width).div_ceil(self.word)
    }
}

fn number(digits: &[i128], base: i128) -> i128 {
    digits.iter().rev().fold(0, |higher, digit| higher * base + digit)
}

fn digits(number: i128, base: i128, count: usize) -> impl Iterator<Item = i128> {
    (0..count as u32).map(move |place| number / base.pow(place) % base)
}

fn by_row(node: &Node, len: usize, row: impl Fn(&[i128]) -> Vec<Number>) -> Result<Values> {
    let (x, axis) = (node.input(0)?.values(), node.axis()?);
    let mut shape = x.shape().to_vec();
    shape[axis] = len;
    let mut y = ArrayD::from_elem(to_shape(shape.iter().map(|&len| len as i128))?, Number::Open);
    for (mut y, x) in y.lanes_mut(Axis(axis)).into_iter().zip(x.lanes(Axis(axis))) {
        y.iter_mut()
            .zip(row(&Vec::from_iter(x.iter().map(|x| x.integer()))))
            .for_each(|(y, value)| *y = value);
    }
    Ok(y)
}

pub(super) fn pack(node: &Node) -> Result<Values> {
    let (packing, x) = (Packing::of(node, node.output_type(0)?)?, node.input(0)?);
    let Packing { radix, group, width, word } = packing;
    require(x.values().iter().all(|code| code.integer() < radix), "a code is too large")?;
    by_row(node, packing.words(x.shape()[node.axis()?]), |codes| {
        let bits =
            Vec::from_iter(codes.chunks(group).flat_map(|codes| digits(number(codes, radix), 2, width)));
        bits.chunks(word).map(|bits| Number::Integer(number(bits, 2))).collect()
    })
}

/// The codes of a group whose number is too large are open.
pub(super) fn unpack(node: &Node) -> Result<Values> {
    let (packing, count) = (Packing::of(node, node.input(0)?.element())?, to_shape(node.whole(1)?)?[0]);
    let Packing { radix, group, width, word } = packing;
    require(node.input(0)?.shape()[node.axis()?] == packing.words(count), "the words do not hold the codes")?;
    by_row(node, count, |words| {
        let bits = Vec::from_iter(words.iter().flat_map(|&value| digits(value, 2, word)));
        let codes = |bits: &[i128]| {
            let (number, numbers) = (number(bits, 2), radix.pow(group as u32));
            digits(number, radix, group)
                .map(move |code| if number < numbers { Number::Integer(code) } else { Number::Open })
        };
        bits.chunks(width).flat_map(codes).collect()
    })
}
