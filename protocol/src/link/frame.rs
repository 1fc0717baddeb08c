//! Frames on a QUIC stream: a little-endian `u32` length, then that many bytes.
//!
//! A dropped stream looks finished, so only the length tells a whole message from half of one.
//! No call is cancel-safe: after giving up on one, drop the stream.

use bytes::Bytes;
use quinn::{ReadExactError, RecvStream, SendStream};

use crate::public::BODY_BYTES_MAX;

#[derive(Debug, thiserror::Error)]
pub enum FrameError {
    #[error("the stream has ended")]
    Ended,
    #[error("a frame may have {bytes_max} bytes, and this one has {bytes}")]
    TooLarge { bytes: usize, bytes_max: usize },
    #[error(transparent)]
    Read(#[from] quinn::ReadError),
    #[error(transparent)]
    Write(#[from] quinn::WriteError),
}

pub async fn write(stream: &mut SendStream, frame: impl Into<Bytes>) -> Result<(), FrameError> {
    let frame = frame.into();
    let length = Bytes::copy_from_slice(&(frame.len() as u32).to_le_bytes());
    Ok(stream.write_all_chunks(&mut [length, frame]).await?)
}

pub async fn read(stream: &mut RecvStream, bytes_max: usize) -> Result<Vec<u8>, FrameError> {
    let bytes = read_length(stream, bytes_max).await?;
    read_body(stream, bytes).await
}

/// For a reader that must find room for a frame before it takes the body.
pub async fn read_length(stream: &mut RecvStream, bytes_max: usize) -> Result<usize, FrameError> {
    let mut length = [0; 4];
    stream.read_exact(&mut length).await.map_err(|error| match error {
        ReadExactError::FinishedEarly(_) => FrameError::Ended,
        ReadExactError::ReadError(error) => error.into(),
    })?;
    let bytes = u32::from_le_bytes(length) as usize;
    if bytes > bytes_max {
        return Err(FrameError::TooLarge { bytes, bytes_max });
    }
    Ok(bytes)
}

async fn read_body(stream: &mut RecvStream, bytes: usize) -> Result<Vec<u8>, FrameError> {
    // A request takes just the room that was found for it. Beyond the largest, memory follows the
    // bytes that arrive and not the length that is claimed.
    let mut frame = Vec::with_capacity(bytes.min(BODY_BYTES_MAX));
    while frame.len() < bytes {
        let chunk = stream.read_chunk(bytes - frame.len(), true).await?;
        frame.extend_from_slice(&chunk.ok_or(FrameError::Ended)?.bytes);
    }
    Ok(frame)
}

/// Sends the only frame of a stream.
pub async fn write_last(mut stream: SendStream, frame: impl Into<Bytes>) -> Result<(), FrameError> {
    write(&mut stream, frame).await?;
    stream.finish().map_err(|closed| quinn::WriteError::from(closed).into())
}

/// Reads the only frame of a stream.
pub async fn read_last(mut stream: RecvStream, bytes_max: usize) -> Result<Vec<u8>, FrameError> {
    let bytes = read_length(&mut stream, bytes_max).await?;
    read_last_body(stream, bytes).await
}

/// Reads the rest of a stream's only frame, after [`read_length`].
pub async fn read_last_body(mut stream: RecvStream, bytes: usize) -> Result<Vec<u8>, FrameError> {
    let frame = read_body(&mut stream, bytes).await?;
    // Dropping a stream before its end has been seen costs a STOP_SENDING packet.
    let _ = futures_util::FutureExt::now_or_never(stream.read_chunk(1, true));
    Ok(frame)
}
