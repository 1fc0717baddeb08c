//! Work that is too long for the thread which writes the shards and renews their leases.

/// Less than this many records take milliseconds, and the simulation never has more.
const FEW_RECORDS: usize = 10_000;

pub async fn aside<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(done) => done,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        Err(_stopping) => std::future::pending().await,
    }
}

/// Does `work` on `records`, aside if they are many.
pub async fn in_bulk<R: Send + 'static, T: Send + 'static>(
    records: Vec<R>,
    work: impl FnOnce(Vec<R>) -> T + Send + 'static,
) -> T {
    if records.len() < FEW_RECORDS { work(records) } else { aside(move || work(records)).await }
}
