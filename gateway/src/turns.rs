//! The bound on heavy reads: maps and area queries.

use std::{sync::Arc, time::Duration};

use hexhail_protocol::{Code, Problem};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    task::spawn_blocking,
    time::timeout,
};

/// Those being worked out at once, and how long another waits for its turn.
const TURNS: usize = 4;
const TURN_WAIT: Duration = Duration::from_secs(1);

pub struct Turns(Arc<Semaphore>);

impl Default for Turns {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(TURNS)))
    }
}

impl Turns {
    pub async fn take(&self) -> Result<Turn, Problem> {
        let permit = timeout(TURN_WAIT, Arc::clone(&self.0).acquire_owned()).await;
        let busy = || Code::Overloaded.because("too many maps and area queries are under way");
        Ok(Turn(Arc::new(permit.ok().and_then(Result::ok).ok_or_else(busy)?)))
    }
}

pub struct Turn(Arc<OwnedSemaphorePermit>);

impl Turn {
    /// Runs `work` on a thread of its own. The turn lasts until it ends, even if the caller goes.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Problem> {
        let permit = Arc::clone(&self.0);
        let done = spawn_blocking(move || (work(), permit).0).await;
        done.map_err(|error| Code::Unavailable.because(error))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_heavy_read_past_the_bound_is_refused() {
        let turns = Turns::default();
        let taken = futures_util::future::try_join_all((0..TURNS).map(|_| turns.take())).await;
        assert_eq!(turns.take().await.err().unwrap().code, Code::Overloaded);
        drop(taken);
        assert!(turns.take().await.is_ok());
    }
}
