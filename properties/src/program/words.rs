//! Elements of any type as words that hold their bits, and a codelet that works on those.

use tilewright::{Array, Codelet, DType, Fault, Field, Fields, Result, Worker};

use super::case::Access;

/// An element with all of its bits set.
pub(super) fn poison(dtype: DType) -> u64 {
    u64::MAX >> (64 - 8 * dtype.size())
}

/// Some valid element made from a random word.
pub(super) fn element(dtype: DType, word: u64) -> u64 {
    word & if dtype == DType::Bool { 1 } else { poison(dtype) }
}

/// What the host receives for an element in memory.
pub(super) fn on_host(dtype: DType, word: u64) -> u64 {
    if dtype == DType::Bool { u64::from(word != 0) } else { word }
}

fn decode(dtype: DType, bytes: &[u8]) -> Vec<u64> {
    let word = |bytes: &[u8]| bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
    bytes.chunks(dtype.size()).map(word).collect()
}

fn encode(dtype: DType, words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes().into_iter().take(dtype.size())).collect()
}

pub(super) fn to_array(dtype: DType, shape: &[usize], words: &[u64]) -> Result<Array> {
    Array::from_bytes(dtype, shape, &encode(dtype, words))
}

pub(super) fn from_array(array: &Array) -> Result<Vec<u64>> {
    Ok(decode(array.dtype(), array.bytes()))
}

/// Makes every element that it writes depend on its own place and on every element that it reads, in order.
pub(super) struct Digest {
    pub salt: u64,
    pub fields: Vec<(Access, DType)>,
}

impl Digest {
    /// Replaces the contents of the written fields.
    pub fn apply(&self, contents: &mut [Vec<u64>]) {
        let stir = |state: u64, word: u64| (state ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29);
        let read = self.fields.iter().zip(&*contents).filter(|((access, _), _)| *access != Access::Output);
        let mut state = read.flat_map(|(_, words)| words).fold(self.salt, |state, &word| stir(state, word));
        for (&(access, dtype), words) in self.fields.iter().zip(contents) {
            for word in words.iter_mut().filter(|_| access != Access::Input) {
                state = stir(state, 1);
                *word = element(dtype, state);
            }
        }
    }
}

impl Codelet for Digest {
    fn name(&self) -> String {
        "digest".into()
    }

    fn fields(&self) -> Vec<Field> {
        let field = |&(access, dtype): &_| match access {
            Access::Input => Field::input("input", dtype),
            Access::Output => Field::output("output", dtype),
            Access::InOut => Field::in_out("in-out", dtype),
        };
        self.fields.iter().map(field).collect()
    }

    fn run(&self, fields: &mut Fields, _: &mut Worker) -> Result<(), Fault> {
        let (mut contents, mut written) = (Vec::new(), Vec::new());
        for (index, &(access, dtype)) in self.fields.iter().enumerate() {
            if access == Access::Input {
                contents.push(decode(dtype, fields.bytes(index)?));
            } else {
                let bytes = fields.bytes_mut(index)?;
                contents.push(decode(dtype, bytes));
                written.push((index, dtype, bytes));
            }
        }
        self.apply(&mut contents);
        for (index, dtype, bytes) in written {
            bytes.copy_from_slice(&encode(dtype, &contents[index]));
        }
        Ok(())
    }
}
