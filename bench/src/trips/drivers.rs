//! The drivers of `bench trips`, who keep pinging and say when an offer reaches them.
//!
//! On a stream, offers are pushed. Without one, a back end reads them from the event log.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::Result;
use hexhail_client::{Client, Connection, Error};
use hexhail_protocol::{
    auth::Role,
    ping::{Duty, Ping},
    public::{Down, Up},
    settings::Settings,
    trip::{EventKind, OfferId, TripId},
};
use tokio::{
    sync::{OnceCell, SetOnce},
    task::JoinSet,
    time::{Instant, Interval, MissedTickBehavior, interval_at, sleep},
};

use crate::{
    fleet::Car,
    load::Via,
    session::{BATCH, Depot, caller, end_of_log, set_up, stale_after},
};

const LOG_POLL_EVERY: Duration = Duration::from_millis(4);
/// Up to this many drivers get their tokens before the timing, and the rest at their first offer.
const TOKENS_AHEAD_MAX: usize = 20_000;

#[derive(Clone)]
pub struct Offered {
    pub id: OfferId,
    pub driver: u32,
    pub heard: Instant,
}

pub struct Drivers {
    ops: Client,
    depot: Depot,
    /// By number.
    clients: Vec<OnceCell<Client>>,
    /// An offer may be heard of before the confirm is answered, so either side makes the entry.
    offers: Mutex<HashMap<TripId, Arc<SetOnce<Offered>>>>,
}

impl Drivers {
    /// They drive until the tasks are dropped.
    pub async fn start(
        ops: &Client,
        via: Via,
        settings: &Settings,
        depot: &Depot,
        cars: &[Car],
    ) -> Result<(Arc<Self>, JoinSet<()>)> {
        let clients = cars.iter().map(|_| OnceCell::new()).collect();
        let (ops, depot, offers) = (ops.clone(), depot.clone(), Mutex::default());
        let (this, mut tasks) = (Arc::new(Self { ops, depot, clients, offers }), JoinSet::new());
        let location = &settings.location;
        let cadence = location.cadence.min(stale_after(settings) / 3).duration();
        let cadence = cadence.max(Duration::from_secs_f64(1.0 / location.pings_per_s));
        // Cars take turns, so that no instant carries the whole fleet.
        let ticks = |first: &Car| {
            let turn = cadence.mul_f64(f64::from(first.number()) / cars.len() as f64);
            let mut ticks = interval_at(Instant::now() + turn, cadence);
            ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            ticks
        };
        let transport = via.transport();
        if transport.is_none() {
            tasks.spawn(Arc::clone(&this).read_log(end_of_log(&this.ops).await?));
        }
        if via == Via::Feed {
            for batch in cars.chunks(BATCH) {
                tasks.spawn(Arc::clone(&this).report(batch.to_vec(), ticks(&batch[0])));
            }
            let ahead = cars.iter().take(TOKENS_AHEAD_MAX);
            set_up(ahead, async |car| Ok(this.client(car.number()).await.map(drop)?)).await?;
            return Ok((this, tasks));
        }
        let spawning = Mutex::new(&mut tasks);
        let phone = async |car: &Car| {
            let (client, drivers) = (this.client(car.number()).await?, Arc::clone(&this));
            let wire = match transport {
                Some(transport) => Wire::Stream(client.connect(transport).await?),
                None => Wire::Http(client.with_own_connection()?),
            };
            spawning.lock().expect("nothing panicked").spawn(drivers.phone(*car, wire, ticks(car)));
            Ok(())
        };
        set_up(cars, phone).await?;
        Ok((this, tasks))
    }

    pub async fn client(&self, number: u32) -> Result<&Client, Error> {
        let issue = async || {
            let issued = caller(&self.ops, Role::Driver, &self.depot.ids.id(number)).await;
            issued.map_err(|error| error.downcast().unwrap_or_else(|e| Error::Setup(e.to_string())))
        };
        self.clients[number as usize].get_or_try_init(issue).await
    }

    pub async fn offer_of(&self, trip: &TripId) -> Offered {
        let offer = self.slot(trip).wait().await.clone();
        self.offers.lock().expect("nothing panicked").remove(trip);
        offer
    }

    fn slot(&self, trip: &TripId) -> Arc<SetOnce<Offered>> {
        Arc::clone(self.offers.lock().expect("nothing panicked").entry(trip.clone()).or_default())
    }

    fn hear(&self, trip: &TripId, id: OfferId, driver: u32) {
        let _ = self.slot(trip).set(Offered { id, driver, heard: Instant::now() });
    }

    async fn read_log(self: Arc<Self>, mut after: u64) {
        loop {
            let page = self.ops.events(None, after).await.ok();
            let is_behind = page.as_ref().is_some_and(|page| page.next_cursor.is_some());
            for event in page.into_iter().flat_map(|page| page.events) {
                after = event.seq;
                if event.kind == EventKind::OfferMade
                    && let Some(driver) =
                        event.driver_id.and_then(|id| self.depot.ids.number(id.as_str()))
                    && let Some((trip, offer)) = event.trip_id.zip(event.offer_id)
                {
                    self.hear(&trip, offer, driver);
                }
            }
            if !is_behind {
                sleep(LOG_POLL_EVERY).await;
            }
        }
    }

    // A ping that fails is not counted: its car goes stale, and that shows in the rides.
    async fn report(self: Arc<Self>, mut cars: Vec<Car>, mut ticks: Interval) {
        loop {
            ticks.tick().await;
            cars.iter_mut().for_each(Car::advance);
            let _ = self.depot.report(&cars, Duty::Available).await;
        }
    }

    async fn phone(self: Arc<Self>, mut car: Car, mut wire: Wire, mut ticks: Interval) {
        // Connecting thousands takes seconds, and the fix that it was loaded with ages meanwhile.
        wire.ping(self.depot.city.ping(&car, Duty::Available)).await;
        loop {
            tokio::select! {
                _ = ticks.tick() => {
                    car.advance();
                    wire.ping(self.depot.city.ping(&car, Duty::Available)).await;
                }
                heard = wire.receive() => match heard {
                    Ok(Down::Offer(offer)) => self.hear(&offer.trip_id, offer.id, car.number()),
                    Ok(_) => {}
                    Err(_) => return,
                },
            }
        }
    }
}

enum Wire {
    Stream(Connection),
    Http(Client),
}

impl Wire {
    async fn ping(&mut self, ping: Ping) {
        let _ = match self {
            Self::Stream(stream) => stream.send_lossy(&Up::Ping(ping)).await,
            Self::Http(client) => client.ping(&ping).await.map(drop),
        };
    }

    async fn receive(&mut self) -> Result<Down, Error> {
        match self {
            Self::Stream(stream) => stream.receive().await,
            Self::Http(_) => std::future::pending().await,
        }
    }
}
