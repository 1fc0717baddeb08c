//! Work that is too long for the thread which writes the shards and renews their leases.

use hexhail_protocol::aside::aside;

/// Fewer records than this take milliseconds, and the simulation never has more.
const FEW_RECORDS: usize = 10_000;

/// Does `work` on `records`, aside if they are many.
pub async fn in_bulk<R: Send + 'static, T: Send + 'static>(
    records: Vec<R>,
    work: impl FnOnce(Vec<R>) -> T + Send + 'static,
) -> T {
    aside(records.len() >= FEW_RECORDS, move || work(records)).await
}
