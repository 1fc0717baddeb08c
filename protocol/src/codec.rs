//! The one binary codec. bincode is no longer maintained, so nothing else may name it.
//!
//! bincode has no schema evolution: only append to enums, never use `flatten`, `tag` or
//! `skip_serializing_if` on a type that comes through here, and raise [`VERSION`] when a message
//! changes shape.

use bincode::{
    BorrowDecode,
    de::{
        Decoder, DecoderImpl,
        read::{BorrowReader, Reader},
    },
    error::DecodeError,
    serde::BorrowCompat,
};
use serde::{Deserialize, Serialize};

/// The first byte of every frame and datagram.
pub const VERSION: u8 = 1;

/// The largest frame between two nodes. Settings, with their areas and roads, are the largest.
pub const FRAME_BYTES_MAX: usize = 64 << 20;

/// What bincode may count while it reads a message. It allocates a string as soon as it has counted
/// the length, so without a limit nine bytes can ask for terabytes.
const COUNT_MAX: usize = 4 * FRAME_BYTES_MAX;
/// It counts a number by its size in memory, and a `u128` may take one byte.
const COUNT_PER_BYTE_MAX: usize = size_of::<u128>();

const CONFIG: bincode::config::Configuration<
    bincode::config::LittleEndian,
    bincode::config::Varint,
    bincode::config::Limit<COUNT_MAX>,
> = bincode::config::standard().with_limit();

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CodecError {
    #[error("the message is in format {0}, and this program speaks format {VERSION}")]
    Version(u8),
    #[error("the message is malformed: {0}")]
    Malformed(String),
}

/// bincode's own writer for a vector is private, and the one through `io::Write` is not inlined.
struct Append<'a>(&'a mut Vec<u8>);

impl bincode::enc::write::Writer for Append<'_> {
    #[inline(always)]
    fn write(&mut self, bytes: &[u8]) -> Result<(), bincode::error::EncodeError> {
        self.0.extend_from_slice(bytes);
        Ok(())
    }
}

/// What is still unread, which bincode's own reader does not tell.
struct Rest<'a>(&'a [u8]);

impl<'a> BorrowReader<'a> for Rest<'a> {
    #[inline(always)]
    fn take_bytes(&mut self, length: usize) -> Result<&'a [u8], DecodeError> {
        match self.0.split_off(..length) {
            Some(taken) => Ok(taken),
            None => Err(DecodeError::UnexpectedEnd { additional: length - self.0.len() }),
        }
    }
}

impl Reader for Rest<'_> {
    #[inline(always)]
    fn read(&mut self, bytes: &mut [u8]) -> Result<(), DecodeError> {
        self.take_bytes(bytes.len()).map(|taken| bytes.copy_from_slice(taken))
    }

    #[inline(always)]
    fn peek_read(&mut self, length: usize) -> Option<&[u8]> {
        self.0.get(..length)
    }

    #[inline(always)]
    fn consume(&mut self, length: usize) {
        self.0 = self.0.get(length..).unwrap_or_default();
    }
}

/// Appends `value` to `bytes`.
pub fn encode_into<T: Serialize + ?Sized>(value: &T, bytes: &mut Vec<u8>) {
    bincode::serde::encode_into_writer(value, Append(bytes), CONFIG)
        .expect("our types encode, and a vector takes any length");
}

/// `value` alone, for a caller that keeps a version of its own.
pub fn encode<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_into(value, &mut bytes);
    bytes
}

/// The value at the start of `bytes`, and what follows it.
pub fn decode_prefix<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<(T, &'a [u8]), CodecError> {
    let mut decoder = DecoderImpl::new(Rest(bytes), CONFIG, ());
    // The limit is a constant, so all that these bytes cannot need is spent beforehand.
    let unneeded = COUNT_MAX.saturating_sub((bytes.len() + 1).saturating_mul(COUNT_PER_BYTE_MAX));
    let read =
        decoder.claim_bytes_read(unneeded).and_then(|()| BorrowCompat::borrow_decode(&mut decoder));
    match read {
        Ok(BorrowCompat(value)) => Ok((value, decoder.reader().0)),
        Err(DecodeError::LimitExceeded) => {
            Err(CodecError::Malformed("it claims more bytes than it has".into()))
        }
        Err(error) => Err(CodecError::Malformed(error.to_string())),
    }
}

/// The value that takes up the whole of `bytes`.
pub fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, CodecError> {
    match decode_prefix(bytes)? {
        (value, []) => Ok(value),
        (_, rest) => Err(CodecError::Malformed(format!("{} bytes are left over", rest.len()))),
    }
}

/// `message` behind the version byte: what travels in a frame or a datagram.
pub fn seal<T: Serialize + ?Sized>(message: &T) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(128);
    bytes.push(VERSION);
    encode_into(message, &mut bytes);
    bytes
}

/// What follows the version byte.
pub fn body(sealed: &[u8]) -> Result<&[u8], CodecError> {
    match sealed {
        [VERSION, body @ ..] => Ok(body),
        [other, ..] => Err(CodecError::Version(*other)),
        [] => Err(CodecError::Malformed("it is empty".into())),
    }
}

/// The reverse of [`seal`].
pub fn open<'a, T: Deserialize<'a>>(sealed: &'a [u8]) -> Result<T, CodecError> {
    decode(body(sealed)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_huge_claimed_length_is_refused_without_allocating() {
        let bytes = [253, 0, 0, 0, 0, 0, 64, 0, 0];
        assert!(decode::<String>(&bytes).is_err());
        assert!(decode::<Vec<u64>>(&bytes).is_err());
    }

    #[test]
    fn a_message_may_claim_only_what_its_own_bytes_could_hold() {
        let refusal = decode::<String>(&encode(&(200_u32 << 20))).unwrap_err();
        assert!(refusal.to_string().ends_with("claims more bytes than it has"), "{refusal}");
        let densest = vec![0_u128; 1000];
        assert_eq!(decode(&encode(&densest)), Ok(densest));
    }

    #[test]
    fn leftover_bytes_and_other_versions_are_refused() {
        assert_eq!(open::<u8>(&[VERSION, 7]), Ok(7));
        assert!(open::<u8>(&[VERSION, 7, 0]).is_err());
        assert_eq!(open::<u8>(&[9, 7]), Err(CodecError::Version(9)));
    }
}
