//! Work that is too long for a thread on which others wait.

/// Runs `work`, on another thread if it is `heavy`. Light work stays here, where it costs no
/// switch of threads and a simulation keeps its order.
pub async fn aside<T: Send + 'static>(heavy: bool, work: impl FnOnce() -> T + Send + 'static) -> T {
    if !heavy {
        return work();
    }
    match tokio::task::spawn_blocking(work).await {
        Ok(done) => done,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        Err(_stopping) => std::future::pending().await,
    }
}
