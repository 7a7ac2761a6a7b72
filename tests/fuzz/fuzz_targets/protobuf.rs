//! Mutations that keep the lengths of protobuf's messages right. Few changes of plain bytes get past the decoder.

use fastrand::Rng;
use prost::encoding::{WireType, decode_key, decode_varint, encode_key, encode_varint};

#[derive(Clone)]
enum Payload {
    Number(u64),
    Bytes(WireType, Vec<u8>),
}

/// The message with one field changed, dropped or repeated, at any depth. What is not a message changes as bytes.
pub fn mutate(message: &[u8], random: &mut Rng) -> Vec<u8> {
    let Some(mut fields) = decode(message).filter(|fields| !fields.is_empty() && random.u8(..32) > 0) else {
        let mut bytes = [message, &[0; 16]].concat();
        let room = bytes.len();
        let size = libfuzzer_sys::fuzzer_mutate(&mut bytes, message.len(), room);
        bytes.truncate(size);
        return bytes;
    };
    // Of two fields the longer is taken, since it holds more to change.
    let length = |&position: &usize| if let Payload::Bytes(_, bytes) = &fields[position].1 { bytes.len() } else { 0 };
    let position = (0..random.u8(1..=2)).map(|_| random.usize(..fields.len())).max_by_key(length).unwrap_or(0);
    match (random.u8(..16), &mut fields[position].1) {
        (0, _) => drop(fields.remove(position)),
        (1, _) => fields.insert(random.usize(..fields.len()), fields[position].clone()),
        (_, Payload::Number(number)) => *number = telling_number(random) as u64,
        (2..6, Payload::Bytes(_, bytes)) if !bytes.is_empty() && bytes.len() % 8 == 0 => {
            let words = bytes.as_chunks_mut().0;
            words[random.usize(..words.len())] = telling_number(random).to_le_bytes();
        }
        (_, Payload::Bytes(WireType::LengthDelimited, bytes)) => *bytes = mutate(bytes, random),
        (_, Payload::Bytes(_, bytes)) => random.fill(bytes),
    }
    encode(&fields)
}

/// A small number, or one next to a power of two.
fn telling_number(random: &mut Rng) -> i64 {
    match random.u8(..4) {
        0 => random.i64(-3..30),
        1 => (1i64 << random.u32(..64)).wrapping_add(random.i64(-1..=1)).wrapping_mul(random.i64(-1..=1) | 1),
        2 => [i64::MIN, i64::MAX, 0][random.usize(..3)],
        _ => random.i64(-2..5),
    }
}

fn decode(mut message: &[u8]) -> Option<Vec<(u32, Payload)>> {
    let mut fields = Vec::new();
    while !message.is_empty() {
        let (tag, wire_type) = decode_key(&mut message).ok()?;
        let length = match wire_type {
            WireType::Varint => {
                fields.push((tag, Payload::Number(decode_varint(&mut message).ok()?)));
                continue;
            }
            WireType::LengthDelimited => decode_varint(&mut message).ok()? as usize,
            WireType::ThirtyTwoBit => 4,
            WireType::SixtyFourBit => 8,
            WireType::StartGroup | WireType::EndGroup => return None,
        };
        fields.push((tag, Payload::Bytes(wire_type, message.split_off(..length)?.into())));
    }
    Some(fields)
}

fn encode(fields: &[(u32, Payload)]) -> Vec<u8> {
    let mut message = Vec::new();
    for (tag, payload) in fields {
        match payload {
            Payload::Number(number) => {
                encode_key(*tag, WireType::Varint, &mut message);
                encode_varint(*number, &mut message);
            }
            Payload::Bytes(wire_type, bytes) => {
                encode_key(*tag, *wire_type, &mut message);
                if *wire_type == WireType::LengthDelimited {
                    encode_varint(bytes.len() as u64, &mut message);
                }
                message.extend(bytes);
            }
        }
    }
    message
}
