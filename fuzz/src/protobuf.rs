//! Mutations that keep a protobuf message whole. Changing plain bytes mostly breaks a length, and gets no further than
//! the decoder.

use prost::encoding::{WireType, decode_key, decode_varint, encode_key, encode_varint};

/// Where sizes, axes and codes go wrong.
const EDGES: &[i64] =
    &[0, -1, -2, 33, 255, 1 << 16, (1 << 31) - 1, 1 << 31, 1 << 32, 1 << 62, i64::MAX, i64::MIN];

#[derive(Clone)]
struct Field {
    tag: u32,
    value: Value,
}

#[derive(Clone)]
enum Value {
    Number(u64),
    Float([u8; 4]),
    Bytes(Vec<u8>),
}

/// The message with one of its fields changed, dropped or doubled, at any depth. It is `None` if the bytes are no
/// message. `below(n)` gives a random number under `n`.
pub fn mutated(message: &[u8], below: &mut impl FnMut(usize) -> usize) -> Option<Vec<u8>> {
    let mut fields = decode(message).filter(|fields| !fields.is_empty())?;
    let (at, other) = (below(fields.len()), below(fields.len()));
    match (below(16), &mut fields[at].value) {
        (0, _) => drop(fields.remove(at)),
        (1, _) => fields.insert(other, fields[at].clone()),
        (2, _) => fields[at].value = fields[other].value.clone(),
        (_, Value::Number(value)) => *value = number_near(*value, below),
        (_, Value::Float(bytes)) => {
            *bytes = [0.0, -1.0, 0.5, 1e30, f32::INFINITY, f32::NAN][below(6)].to_le_bytes()
        }
        (_, Value::Bytes(bytes)) => {
            *bytes = mutated(bytes, below).unwrap_or_else(|| mutated_data(bytes, below))
        }
    }
    Some(encode(&fields))
}

fn number_near(value: u64, below: &mut impl FnMut(usize) -> usize) -> u64 {
    match below(3) {
        0 => EDGES[below(EDGES.len())] as u64,
        1 => below(30) as u64,
        _ => value.wrapping_add(below(5) as u64).wrapping_sub(2),
    }
}

/// Text, or a tensor's raw data, which often holds int64 settings.
fn mutated_data(bytes: &[u8], below: &mut impl FnMut(usize) -> usize) -> Vec<u8> {
    let (mut bytes, len) = (bytes.to_vec(), bytes.len());
    if len > 0 && len.is_multiple_of(8) && below(4) > 0 {
        let word = &mut bytes.as_chunks_mut::<8>().0[below(len / 8)];
        *word = number_near(u64::from_le_bytes(*word), below).to_le_bytes();
        return bytes;
    }
    bytes.resize(len + 16, 0);
    let len = libfuzzer_sys::fuzzer_mutate(&mut bytes, len, len + 16);
    bytes.truncate(len);
    bytes
}

fn decode(mut bytes: &[u8]) -> Option<Vec<Field>> {
    let mut fields = Vec::new();
    while !bytes.is_empty() {
        let (tag, wire_type) = decode_key(&mut bytes).ok()?;
        let value = match wire_type {
            WireType::Varint => Value::Number(decode_varint(&mut bytes).ok()?),
            WireType::ThirtyTwoBit => Value::Float(bytes.split_off(..4)?.try_into().ok()?),
            WireType::LengthDelimited => {
                let len = usize::try_from(decode_varint(&mut bytes).ok()?).ok()?;
                Value::Bytes(bytes.split_off(..len)?.to_vec())
            }
            _ => return None,
        };
        fields.push(Field { tag, value });
    }
    Some(fields)
}

fn encode(fields: &[Field]) -> Vec<u8> {
    let mut out = Vec::new();
    for Field { tag, value } in fields {
        match value {
            Value::Number(number) => {
                encode_key(*tag, WireType::Varint, &mut out);
                encode_varint(*number, &mut out);
            }
            Value::Float(bytes) => {
                encode_key(*tag, WireType::ThirtyTwoBit, &mut out);
                out.extend(bytes);
            }
            Value::Bytes(bytes) => prost::encoding::bytes::encode(*tag, bytes, &mut out),
        }
    }
    out
}
