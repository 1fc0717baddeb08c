//! Numbered messages in both directions of one connection.
//!
//! Small ones share a stream, and all that have gathered leave in one write: a stream for each
//! costs more than most calls do. A large one gets a stream to itself, so that it holds up no other.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use futures_util::{Stream, StreamExt, future::ready, stream};
use quinn::{Connection, WriteError};
use tokio::sync::mpsc;
use tokio_util::codec::{FramedRead, LengthDelimitedCodec};

use super::LinkError;
use crate::codec::FRAME_BYTES_MAX;

const SMALL_BYTES_MAX: usize = 8 << 10;
/// Small messages that wait for the stream. Past this, their senders wait.
const WAITING_MAX: usize = 512;
const LENGTH_BYTES: usize = size_of::<u32>();
const NUMBER_BYTES: usize = size_of::<u64>();

#[derive(Clone)]
pub struct Wire {
    pub connection: Connection,
    small: mpsc::Sender<(u64, Bytes)>,
}

impl Wire {
    /// The future does the writing, and must be run.
    pub fn new(connection: Connection) -> (Self, impl Future<Output = ()>) {
        let (small, waiting) = mpsc::channel(WAITING_MAX);
        let wire = Self { connection: connection.clone(), small };
        (wire, async move {
            if write_small(&connection, waiting).await.is_err() {
                connection.close(0_u32.into(), b"cannot write");
            }
        })
    }

    pub async fn send(&self, number: u64, message: Bytes) -> Result<(), LinkError> {
        if message.len() <= SMALL_BYTES_MAX {
            return self.small.send((number, message)).await.map_err(|_| self.broken());
        }
        if message.len() > FRAME_BYTES_MAX {
            return Err(LinkError::broken(format!("a message may have {FRAME_BYTES_MAX} bytes")));
        }
        let mut head = BytesMut::with_capacity(LENGTH_BYTES + NUMBER_BYTES);
        put_head(&mut head, number, &message);
        let mut own = self.connection.open_uni().await.map_err(LinkError::broken)?;
        own.write_all_chunks(&mut [head.freeze(), message]).await.map_err(LinkError::broken)
    }

    /// The peer's messages, until the connection ends. One whose sender gave up half-way is
    /// left out.
    pub fn messages(&self) -> impl Stream<Item = (u64, BytesMut)> + use<> {
        let streams = stream::unfold(self.connection.clone(), |connection| async {
            Some((connection.accept_uni().await.ok()?, connection))
        });
        streams.flat_map_unordered(None, |stream| {
            let mut framing = LengthDelimitedCodec::new();
            framing.set_max_frame_length(NUMBER_BYTES + FRAME_BYTES_MAX);
            let frames = FramedRead::new(stream, framing);
            frames.filter_map(|frame| {
                ready(frame.ok().and_then(|mut frame| Some((frame.try_get_u64().ok()?, frame))))
            })
        })
    }

    pub fn broken(&self) -> LinkError {
        let cause = self.connection.close_reason().map(LinkError::broken);
        cause.unwrap_or_else(|| LinkError::broken("the link has stopped"))
    }
}

fn put_head(bytes: &mut BytesMut, number: u64, message: &[u8]) {
    bytes.put_u32((NUMBER_BYTES + message.len()) as u32);
    bytes.put_u64(number);
}

async fn write_small(
    connection: &Connection,
    mut waiting: mpsc::Receiver<(u64, Bytes)>,
) -> Result<(), WriteError> {
    let (mut shared, mut messages) = (connection.open_uni().await?, Vec::new());
    shared.set_priority(1)?;
    while waiting.recv_many(&mut messages, WAITING_MAX).await > 0 {
        let sizes = messages.iter().map(|(_, message)| LENGTH_BYTES + NUMBER_BYTES + message.len());
        let mut bytes = BytesMut::with_capacity(sizes.sum());
        for (number, message) in messages.drain(..) {
            put_head(&mut bytes, number, &message);
            bytes.put_slice(&message);
        }
        shared.write_chunk(bytes.freeze()).await?;
    }
    Ok(())
}
