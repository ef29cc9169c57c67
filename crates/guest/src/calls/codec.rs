//! Arguments and results as postcard messages, from a peer that may be hostile.

use postcard::Deserializer;
use postcard::de_flavors::{Flavor, Slice};
use serde::{Deserialize, Serialize, Serializer};

use crate::Rejection;

/// How much stack one message may take to decode. A value of a recursive type can be nested as
/// deeply as it has bytes, and a stack overflow cannot be caught.
const STACK_BUDGET: usize = 256 << 10;

/// Input that runs dry once the stack is too deep. Every level of nesting reads at least a tag or a
/// length, so this bounds them all.
struct Shallow<'de> {
    input: Slice<'de>,
    floor: usize,
}

#[inline]
fn stack_position() -> usize {
    let marker = std::mem::MaybeUninit::<u8>::uninit();
    marker.as_ptr().addr()
}

impl<'de> Flavor<'de> for Shallow<'de> {
    type Remainder = &'de [u8];
    type Source = &'de [u8];

    #[inline]
    fn pop(&mut self) -> postcard::Result<u8> {
        if stack_position() < self.floor {
            return Err(postcard::Error::DeserializeBadEncoding);
        }
        self.input.pop()
    }

    #[inline]
    fn size_hint(&self) -> Option<usize> {
        self.input.size_hint()
    }

    #[inline]
    fn try_take_n(&mut self, count: usize) -> postcard::Result<&'de [u8]> {
        self.input.try_take_n(count)
    }

    fn finalize(self) -> postcard::Result<&'de [u8]> {
        self.input.finalize()
    }
}

/// Decodes a message that holds exactly one `T`.
#[inline]
pub(super) fn decode<'de, T: Deserialize<'de>>(message: &'de [u8]) -> Option<T> {
    let floor = stack_position().saturating_sub(STACK_BUDGET);
    let mut input = Deserializer::from_flavor(Shallow {
        input: Slice::new(message),
        floor,
    });
    let value = T::deserialize(&mut input).ok()?;
    input.finalize().ok()?.is_empty().then_some(value)
}

/// Appends `value` to `message`.
#[inline]
pub(super) fn encode(value: &(impl Serialize + ?Sized), message: &mut Vec<u8>) -> Option<()> {
    postcard::to_io(value, message).ok().map(drop)
}

/// Decodes the arguments of a request.
#[inline]
pub fn decode_arguments<'de, T: Deserialize<'de>>(request: &'de [u8]) -> Result<T, Rejection> {
    decode(request).ok_or(Rejection::BadRequest)
}

/// Encodes the result of an entry.
#[inline]
pub fn encode_result(result: &impl Serialize, reply: &mut Vec<u8>) -> Result<(), Rejection> {
    encode(result, reply).ok_or(Rejection::BadResult)
}

/// Encodes to the same bytes as the slice would, in one copy instead of byte by byte.
#[derive(Debug)]
pub struct Bytes<'a>(pub &'a [u8]);

impl Serialize for Bytes<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Deserialize)]
    enum Tree {
        Leaf,
        Branch(#[expect(dead_code, reason = "only its depth matters")] Box<Tree>),
    }

    fn nested(depth: usize) -> Option<Tree> {
        decode(&[vec![1; depth], vec![0]].concat())
    }

    #[test]
    fn nesting_is_refused_before_it_overflows_the_stack() {
        assert!(nested(100).is_some());
        assert!(nested(1_000_000).is_none());
    }

    #[test]
    fn a_length_is_not_believed() {
        let huge = b"\xff\xff\xff\xff\xff\xff\xff\x7f";
        assert_eq!(decode::<Vec<u64>>(huge), None);
        assert_eq!(decode::<String>(huge), None);
    }

    #[test]
    fn bytes_left_over_are_refused() {
        assert_eq!(decode::<u8>(b"\x01"), Some(1));
        assert_eq!(decode::<u8>(b"\x01\x02"), None);
    }

    #[test]
    fn bytes_encode_as_their_slice_does() {
        let (mut fast, mut slow) = (Vec::new(), Vec::new());
        encode(&Bytes(&[200; 300]), &mut fast).unwrap();
        encode(&[200_u8; 300][..], &mut slow).unwrap();
        assert_eq!(fast, slow);
    }
}
