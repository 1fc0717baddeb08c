//! Skips polling what has not woken us.
//!
//! With thousands of connections, each one's memory is out of the cache by its next ping. Asking
//! its inbox and timer whether they have anything then costs more than reading the ping.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    task::{Context, Poll, Wake, Waker},
};

#[derive(Default)]
pub struct Hush(Option<Arc<Relay>>);

struct Relay {
    woken: AtomicBool,
    task: Waker,
}

impl Wake for Relay {
    fn wake(self: Arc<Self>) {
        self.woken.store(true, SeqCst);
        self.task.wake_by_ref();
    }
}

impl Hush {
    /// `poll` must ask the same sources each time.
    pub fn poll<T>(
        &mut self,
        context: &Context,
        poll: impl FnOnce(&mut Context) -> Poll<T>,
    ) -> Poll<T> {
        let task = context.waker();
        self.0.take_if(|relay| !relay.task.will_wake(task));
        let fresh = || Arc::new(Relay { woken: true.into(), task: task.clone() });
        let relay = self.0.get_or_insert_with(fresh);
        if !relay.woken.swap(false, SeqCst) {
            return Poll::Pending;
        }
        let polled = poll(&mut Context::from_waker(&Arc::clone(relay).into()));
        relay.woken.fetch_or(polled.is_ready(), SeqCst);
        polled
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use tokio::sync::mpsc;

    use super::*;

    #[tokio::test]
    async fn a_source_is_asked_again_only_after_it_woke_us_or_had_something() {
        let ((sender, mut inbox), mut hush, mut asked) = (mpsc::channel(4), Hush::default(), 0);
        let mut poll = async || {
            let ask = |context: &mut Context| {
                asked += 1;
                inbox.poll_recv(context)
            };
            let mut ask = Some(ask);
            poll_fn(|context| Poll::Ready(hush.poll(context, ask.take().unwrap()))).await
        };
        assert_eq!([poll().await, poll().await], [Poll::Pending; 2]);
        [1, 2].into_iter().for_each(|n| sender.try_send(n).unwrap());
        let polled = [poll().await, poll().await, poll().await, poll().await];
        assert_eq!(polled, [Some(1).into(), Some(2).into(), Poll::Pending, Poll::Pending]);
        assert_eq!(asked, 4);
    }
}
