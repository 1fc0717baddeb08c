//! Reading a running sled store, which no other process can open.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, TryStreamExt, stream};
use hexhail_protocol::{
    link::{Call, Handlers, Node},
    ring::Addr,
};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::file;
use crate::{
    StoreError,
    ledger::{Ledger, Pages},
};

/// For either side, waiting on the other.
const PATIENCE: Duration = Duration::from_secs(30);
/// One record may be larger than a frame.
const PIECE_BYTES_MAX: usize = 4 << 20;

/// Starts an export, ending any other, and names it.
#[derive(Serialize, Deserialize)]
struct StartExport;

/// The next piece of an export's lines, or `None` at their end. It is not to be repeated.
#[derive(Serialize, Deserialize)]
struct ReadExport(u64);

impl Call for StartExport {
    const NAME: &'static str = "start_export";
    type Reply = Result<u64, String>;
}

impl Call for ReadExport {
    const NAME: &'static str = "read_export";
    type Reply = Result<Option<Vec<u8>>, String>;
}

struct Exporter {
    node: Node,
    ledger: Arc<dyn Ledger>,
    /// The number of the last export, and that export until it ends.
    last: Mutex<(u64, Option<Export>)>,
}

struct Export {
    pages: Pages,
    unsent: Vec<u8>,
    in_use: bool,
}

pub fn serve(node: Node, ledger: Arc<dyn Ledger>, handlers: &mut Handlers) {
    // From the clock, so that a reader cannot carry on across a restart.
    let last = Mutex::new((node.now().ms() as u64, None));
    let exporter = Arc::new(Exporter { node, ledger, last });
    handlers.on(&exporter, start).on(&exporter, next_piece);
}

async fn start(exporter: Arc<Exporter>, _: StartExport) -> Result<u64, String> {
    let mut last = exporter.last.lock().await;
    let pages = exporter.ledger.export().await.map_err(|error| error.to_string())?;
    let id = last.0 + 1;
    *last = (id, Some(Export { pages, unsent: Vec::new(), in_use: true }));
    exporter.node.spawn(end_when_left(Arc::clone(&exporter), id));
    Ok(id)
}

/// An export costs every commit something, so one whose reader has gone must end.
async fn end_when_left(exporter: Arc<Exporter>, id: u64) {
    loop {
        tokio::time::sleep(PATIENCE).await;
        let (last, export) = &mut *exporter.last.lock().await;
        if *last != id {
            return;
        }
        export.take_if(|export| !std::mem::take(&mut export.in_use));
        if export.is_none() {
            return;
        }
    }
}

async fn next_piece(
    exporter: Arc<Exporter>,
    ReadExport(id): ReadExport,
) -> Result<Option<Vec<u8>>, String> {
    let (last, slot) = &mut *exporter.last.lock().await;
    let mut export = slot.take_if(|_| *last == id).ok_or("another backup or check began")?;
    if export.unsent.is_empty() {
        let page = export.pages.try_next().await.map_err(|error| error.to_string())?;
        let Some(page) = page else { return Ok(None) };
        for record in &page {
            file::encode(record, &mut export.unsent);
            export.unsent.push(b'\n');
        }
    }
    let unsent = export.unsent.split_off(export.unsent.len().min(PIECE_BYTES_MAX));
    *slot = Some(Export { pages: export.pages, unsent, in_use: true });
    Ok(Some(export.unsent))
}

async fn ask<T, C>(node: &Node, addr: &Addr, call: C) -> Result<T, StoreError>
where
    C: Call<Reply = Result<T, String>>,
{
    let reply = node.call(addr, &call, PATIENCE).await.unwrap_or_else(|e| Err(e.to_string()));
    reply.map_err(|cause| StoreError::Unreachable(format!("the store at {addr}: {cause}")))
}

pub async fn read(node: Node, addr: Addr) -> Result<Pages, StoreError> {
    let id = ask(&node, &addr, StartExport).await?;
    let pages =
        stream::try_unfold((node, addr, Vec::new()), move |(node, addr, mut bytes)| async move {
            let Some(piece) = ask(&node, &addr, ReadExport(id)).await? else { return Ok(None) };
            bytes.extend(piece);
            let rest =
                bytes.split_off(bytes.iter().rposition(|b| *b == b'\n').map_or(0, |at| at + 1));
            let page = bytes.split_inclusive(|b| *b == b'\n').map(file::decode);
            Ok(Some((page.collect::<Result<_, _>>()?, (node, addr, rest))))
        });
    Ok(pages.boxed())
}
