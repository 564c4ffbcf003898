//! Counts a file's messages and strings before it is decoded. Two bytes of a file can ask for hundreds of memory.

use prost::decode_length_delimiter as varint;

use super::subgraphs::MAX_GRAPH_NESTING;
use crate::error::{Result, check_limit};

/// Some twenty times what a model of 10,000 nodes has.
const MAX_ENTRIES: usize = 1 << 21;

/// The kinds of message that hold further messages, and `Flat` for all others.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Model,
    Function,
    Graph,
    Node,
    Attribute,
    Value,
    Type,
    TensorType,
    Flat,
}

impl Kind {
    /// What the field of this number is decoded as, if that is a message.
    fn of_field(self, field: usize) -> Option<Self> {
        use Kind::*;
        Some(match (self, field) {
            (Model, 7) | (Attribute, 6) => Graph,
            (Model, 25) => Function,
            (Graph, 1) | (Function, 7) => Node,
            (Node, 5) | (Function, 11) => Attribute,
            (Graph, 11 | 12) => Value,
            (Value, 2) => Type,
            (Type, 1) => TensorType,
            (Graph | Attribute, 5) | (TensorType, 2) => Flat,
            _ => return None,
        })
    }
}

#[derive(Default)]
struct Census {
    entries: usize,
    /// The most graphs that lie within each other, below the main one.
    nesting: usize,
}

pub(super) fn check(file: &[u8]) -> Result<()> {
    check_message(file, Kind::Model)
}

/// For a message that the file keeps as bytes, before its own fields are decoded.
pub(super) fn check_flat(message: &[u8]) -> Result<()> {
    check_message(message, Kind::Flat)
}

fn check_message(message: &[u8], kind: Kind) -> Result<()> {
    let mut census = Census::default();
    // A damaged file is counted as far as the decoder will get, which then names the damage.
    count(message, kind, 0, &mut census);
    check_limit(census.nesting as u128, MAX_GRAPH_NESTING, || "the nesting of graphs".into())?;
    check_limit(census.entries as u128, MAX_ENTRIES, || "the number of nodes, names and attributes".into())
}

fn count(mut message: &[u8], kind: Kind, nesting: usize, census: &mut Census) -> Option<()> {
    census.nesting = census.nesting.max(nesting);
    while !message.is_empty() && census.entries <= MAX_ENTRIES && nesting <= MAX_GRAPH_NESTING {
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
            census.entries += 1;
            if let Some(inner) = kind.of_field(key >> 3) {
                count(
                    payload,
                    inner,
                    nesting + usize::from((kind, inner) == (Kind::Attribute, Kind::Graph)),
                    census,
                );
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
        let mut census = Census::default();
        assert_eq!(count(&model, Kind::Model, 0, &mut census), Some(()));
        // The producer, the graph, the node, its input, its attribute and that one's name.
        assert_eq!(census.entries, 6);
    }
}
