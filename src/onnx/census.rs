//! Counts a file's messages and strings before it is decoded. Two bytes of a file can ask for hundreds of memory.

use prost::decode_length_delimiter as varint;

use crate::error::{Result, check_limit};

/// Some twenty times what a model of 10,000 nodes has.
const MAX_ENTRIES: usize = 1 << 21;

/// The fields of a message that are decoded as messages themselves, by their numbers.
struct Nested(&'static [(usize, Nested)]);

const FLAT: Nested = Nested(&[]);
/// Down to the dimensions of its shape.
const VALUE: Nested = Nested(&[(2, Nested(&[(1, Nested(&[(2, FLAT)]))]))]);
/// Its attributes, and their tensors.
const NODE: Nested = Nested(&[(5, Nested(&[(5, FLAT)]))]);
const MODEL: Nested = Nested(&[(7, Nested(&[(1, NODE), (5, FLAT), (11, VALUE), (12, VALUE)]))]);

pub(super) fn check(file: &[u8]) -> Result<()> {
    check_message(file, &MODEL)
}

/// For a message that the file keeps as bytes, before its own fields are decoded.
pub(super) fn check_flat(message: &[u8]) -> Result<()> {
    check_message(message, &FLAT)
}

fn check_message(message: &[u8], nested: &Nested) -> Result<()> {
    let mut entries = 0;
    // A damaged file is counted as far as the decoder will get, which then names the damage.
    count(message, nested, &mut entries);
    check_limit(entries as u128, MAX_ENTRIES, || "the number of nodes, names and attributes".into())
}

fn count(mut message: &[u8], nested: &Nested, entries: &mut usize) -> Option<()> {
    while !message.is_empty() && *entries <= MAX_ENTRIES {
        let key = varint(&mut message).ok()?;
        let len = match key & 7 {
            0 => message.iter().position(|&byte| byte < 0x80)? + 1,
            1 => 8,
            2 => varint(&mut message).ok()?,
            5 => 4,
            _ => 0,
        };
        let payload = message.split_off(..len)?;
        if key & 7 == 2 {
            *entries += 1;
            if let Some((_, inner)) = nested.0.iter().find(|(field, _)| *field == key >> 3) {
                count(payload, inner, entries);
            }
        }
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn field(number: u8, payload: &[u8]) -> Vec<u8> {
        [&[number << 3 | 2, payload.len() as u8], payload].concat()
    }

    #[test]
    fn only_messages_and_strings_count_however_other_bytes_look() {
        let decoy = field(2, &[]);
        let numbers =
            [vec![0x08, 0x92, 0x12], vec![0x11], decoy.repeat(4), vec![0x15], decoy.repeat(2)].concat();
        let attribute = [numbers.clone(), field(1, &decoy)].concat();
        let node = [field(1, &decoy), field(5, &attribute)].concat();
        let model = [numbers, field(2, &decoy), field(7, &field(1, &node))].concat();
        let mut entries = 0;
        assert_eq!(count(&model, &MODEL, &mut entries), Some(()));
        // The producer, the graph, the node, its input, its attribute and that one's name.
        assert_eq!(entries, 6);
    }
}
