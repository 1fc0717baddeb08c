//! The dispatcher's loop: hear the log, match, and tell those who must wait. It sleeps when idle.

use std::sync::Arc;

use hexhail_dispatch::Gauges;
use hexhail_protocol::{
    Span, Timestamp,
    aside::aside,
    trip::{EventKind, MarkWaiting},
    worker::Among,
};
use tokio::{sync::mpsc::UnboundedReceiver, task::yield_now, time::timeout};

use super::{
    board::{Board, News},
    desk::Desk,
    offers,
};

/// Work on more trips than this would keep pings waiting, so it goes to another thread.
const HEAVY_TRIPS: usize = 128;
const REVIEW_EVERY: Span = Span::from_secs(1);

struct Rounds<'a> {
    desk: &'a Arc<Desk>,
    inbox: UnboundedReceiver<News>,
    /// Away only while another thread works on it.
    board: Option<Box<Board>>,
    next_review: Timestamp,
}

pub(super) async fn run(desk: &Arc<Desk>, inbox: UnboundedReceiver<News>) {
    let board = Some(Box::new(Board::new(desk.market.clone(), desk.worker.edition())));
    let mut rounds = Rounds { desk, inbox, board, next_review: Timestamp::default() };
    loop {
        rounds.catch_up();
        let wait = rounds.board().next_round().map(|due| due.since(desk.worker.now()));
        let news = match wait {
            None => rounds.inbox.recv().await,
            Some(Span::ZERO) => {
                rounds.round().await;
                None
            }
            Some(wait) => timeout(wait.duration(), rounds.inbox.recv()).await.ok().flatten(),
        };
        news.into_iter().for_each(|news| rounds.hear(news));
    }
}

impl Rounds<'_> {
    fn board(&mut self) -> &mut Board {
        self.board.as_mut().expect("it is back before anything else runs")
    }

    async fn work<T: Send + 'static>(
        &mut self,
        trips: usize,
        work: impl FnOnce(&mut Board) -> T + Send + 'static,
    ) -> T {
        let mut board = self.board.take().expect("it is back before anything else runs");
        let (done, board) = aside(trips > HEAVY_TRIPS, move || (work(&mut board), board)).await;
        self.board = Some(board);
        done
    }

    fn catch_up(&mut self) {
        while let Ok(news) = self.inbox.try_recv() {
            self.hear(news);
        }
    }

    fn hear(&mut self, news: News) {
        let desk = self.desk;
        match &news {
            News::Logged(trip, Some(event)) => match (event.kind, &event.driver_id) {
                (EventKind::TripRequested, _) => desk.count_request(trip.quote.pickup),
                (EventKind::TripAccepted, Some(driver)) => desk.zoning.had_turn(driver, event.at),
                _ => {}
            },
            News::Settings => self.board().configure(desk.worker.edition()),
            _ => {}
        }
        self.board().hear(news, desk.worker.now());
    }

    async fn round(&mut self) {
        let (desk, worker) = (self.desk, &self.desk.worker);
        let round = self.board().matcher.begin(worker.now());
        let trips = round.searches().len();
        let found = desk.search(Among::Free, round.searches()).await;
        self.catch_up();
        let lines = desk.occupancy();
        let list =
            self.work(trips, move |board| board.matcher.shortlist(round, found, &lines)).await;
        let times = desk.travel().pickups(list.legs(), worker.now()).await;
        self.catch_up();
        let now = worker.now();
        let decide = move |board: &mut Board| {
            let decisions = board.matcher.decide(list, &times, now);
            (board.errands(decisions, now), board.matcher.gauges())
        };
        let (errands, Gauges { waiting, window, greedy, .. }) = self.work(trips, decide).await;
        {
            let mut gauges = desk.gauges.lock();
            (gauges.window, gauges.greedy) = (window, greedy);
        }
        offers::run(desk, errands);
        if waiting > 0 && self.next_review <= now {
            self.review(waiting).await;
        } else if trips == 0 {
            yield_now().await;
        }
    }

    /// Between rounds, because a mark raises the version that an offer must name.
    async fn review(&mut self, waiting: usize) {
        let (desk, worker) = (self.desk, &self.desk.worker);
        let began = worker.now();
        let (trips, searches) = self.work(waiting, move |board| board.review(began)).await;
        // However long the queue, forecasts take a tenth of the dispatcher's time at most.
        self.next_review = began + REVIEW_EVERY.max(worker.now().since(began) * 10);
        for (search, found) in searches.iter().zip(desk.search(Among::Claimed, &searches).await) {
            found.hits.into_iter().for_each(|hit| self.board().spot(search, hit, began));
        }
        if let (Ok(epoch), false) = (desk.epoch(), trips.is_empty()) {
            let call = MarkWaiting { market: desk.market.clone(), epoch, trips };
            for trip in worker.ask_store(&call).await.unwrap_or_default() {
                self.board().update(trip, worker.now());
            }
        }
    }
}
