//! Pack and Unpack, which are changes of base: between codes, the numbers of their groups, and words.

use super::node::{Made, Node};
use super::steps::{count, named_type, with_length};
use crate::error::{Error, Result};
use crate::kernels::{Binary, Reduction};
use crate::model::TensorId;
use crate::numeric::{Array, DType};

/// A number as so many digits in a base, the least significant first.
#[derive(Clone, Copy)]
struct Places {
    base: u64,
    count: usize,
}

impl Places {
    fn values(self, node: &mut Node, like: TensorId) -> Result<TensorId> {
        let values = Vec::from_iter((0..self.count as u32).map(|place| self.base.pow(place)));
        let values = node.model.constant(&Array::new(&[self.count], &values)?)?;
        node.converted(values, node.model.dtype(like)?)
    }

    /// Each number of a matrix as its digits, side by side.
    fn spelt(self, node: &mut Node, x: TensorId) -> Result<TensorId> {
        if self.count == 1 {
            return Ok(x);
        }
        let (shape, values) = (node.model.shape(x)?.to_vec(), self.values(node, x)?);
        let x = node.model.reshape(x, &[shape[0], shape[1], 1])?;
        let shifted = node.model.div(x, values)?;
        let digits = node.with(Binary::Remainder, shifted, self.base as f64)?;
        node.model.reshape(digits, &[shape[0], shape[1] * self.count])
    }

    /// The first `numbers` that each row of digits spells. Missing digits are 0.
    fn read(self, node: &mut Node, digits: TensorId, numbers: usize) -> Result<TensorId> {
        let digits = with_length(node, digits, 1, numbers * self.count)?;
        if self.count == 1 {
            return Ok(digits);
        }
        let (rows, values) = (node.model.shape(digits)?[0], self.values(node, digits)?);
        let digits = node.model.reshape(digits, &[rows, numbers, self.count])?;
        let terms = node.model.mul(digits, values)?;
        node.model.reduce(Reduction::Sum, terms, Some(&[2]), false)
    }
}

struct Packing {
    /// A group's number in codes.
    codes: Places,
    /// A group's number and a word, both in the longest pieces that divide both.
    group: Places,
    word: Places,
    /// The narrowest type that holds both.
    working: DType,
}

impl Packing {
    fn of(node: &Node, storage: DType) -> Result<Self> {
        if !matches!(storage, DType::U8 | DType::U32) {
            return Err(Error::dtype(node.proto.describe(), format!("a word is u8 or u32, not {storage}")));
        }
        let codes = match (node.int("bits")?, node.int("radix")?, node.int("group_size")?) {
            (Some(bits @ 1..=8), None, None) => Places { base: 1 << bits, count: 1 },
            (None, Some(radix @ 2..=256), Some(_)) => {
                Places { base: radix as u64, count: count(node, "group_size", None)? }
            }
            _ => {
                return Err(
                    node.invalid("it needs bits from 1 to 8, or a radix from 2 to 256 and a group_size")
                );
            }
        };
        let numbers = (codes.base as i64).checked_pow(codes.count as u32);
        let numbers = numbers.ok_or_else(|| node.invalid("the number of a group must be below 2^63"))?;
        let (bits, word_bits) = ((numbers - 1).ilog2() as usize + 1, 8 * storage.size());
        let piece = word_bits.min(1 << bits.trailing_zeros());
        let in_pieces = |bits: usize| Places { base: 1 << piece, count: bits / piece };
        let holds = |dtype: &DType| 8 * dtype.size() >= bits.max(word_bits);
        let working = [DType::U8, DType::U32].into_iter().find(holds).unwrap_or(DType::U64);
        Ok(Self { codes, group: in_pieces(bits), word: in_pieces(word_bits), working })
    }

    /// The numbers of groups and of words that so many codes take.
    fn sizes(&self, codes: usize) -> [usize; 2] {
        let groups = codes.div_ceil(self.codes.count);
        [groups, (groups * self.group.count).div_ceil(self.word.count)]
    }

    /// Changes the first input, as a matrix whose rows run along its axis.
    fn by_row(
        &self,
        node: &mut Node,
        dtype: DType,
        change: impl FnOnce(&mut Node, TensorId, usize) -> Result<TensorId>,
    ) -> Made {
        let (x, shape) = node.shaped(0)?;
        let (axis, last) = (node.own_axis(-1, shape.len())?, shape.len() - 1);
        let mut order = Vec::from_iter(0..=last);
        order.swap(axis, last);
        let x = node.model.transpose(x, &order)?;
        let front = node.model.shape(x)?[..last].to_vec();
        let x = node.model.reshape(x, &[front.iter().product(), shape[axis]])?;
        let x = node.converted(x, self.working)?;
        let y = change(node, x, shape[axis])?;
        let y = node.converted(y, dtype)?;
        let y = node.model.reshape(y, &[&front[..], &node.model.shape(y)?[1..]].concat())?;
        Ok(vec![node.model.transpose(y, &order)?])
    }
}

pub(super) fn pack(node: &mut Node) -> Made {
    let storage = named_type(node, "output_type")?.unwrap_or(DType::U8);
    let (packing, given) = (Packing::of(node, storage)?, node.model.dtype(node.input(0)?)?);
    if given != DType::U8 {
        return Err(Error::dtype(node.proto.describe(), format!("its codes are u8, not {given}")));
    }
    packing.by_row(node, storage, |node, codes, len| {
        let [groups, words] = packing.sizes(len);
        let numbers = packing.codes.read(node, codes, groups)?;
        let pieces = packing.group.spelt(node, numbers)?;
        packing.word.read(node, pieces, words)
    })
}

pub(super) fn unpack(node: &mut Node) -> Made {
    let (packing, count) =
        (Packing::of(node, node.model.dtype(node.input(0)?)?)?, node.integer("the count", 1)?);
    let count = node.sizes("the count", &[count])?[0];
    packing.by_row(node, DType::U8, |node, words, len| {
        let [groups, needed] = packing.sizes(count);
        if len != needed {
            return Err(node.misshapen(format!("{count} codes take {needed} words, not {len}")));
        }
        let pieces = packing.word.spelt(node, words)?;
        let numbers = packing.group.read(node, pieces, groups)?;
        let codes = packing.codes.spelt(node, numbers)?;
        node.model.slice(codes, 1, 0..count)
    })
}
