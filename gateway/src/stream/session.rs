//! One caller's open stream, whatever carries it.

use std::{
    collections::VecDeque,
    future::poll_fn,
    pin::pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use hexhail_protocol::{
    Code, Problem,
    auth::Role,
    ping::{Ping, Reports, Verdict},
    public::{Down, Up},
    settings::Edition,
};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, timeout},
};

use super::{news, switchboard::Notice};
use crate::{
    board::{Attendance, Work},
    cadence::{self, Motion},
    caller::Caller,
    gather::Tally,
    hush::Hush,
    pings::driver_reports,
    shared::Shared,
};

/// The largest message from a client. A token with every tag is the longest.
pub const MESSAGE_BYTES_MAX: usize = 8 << 10;
/// Pings behind the one being judged. Past this, the connection is not read.
const WAITING_MAX: usize = 16;
const SEND_TIMEOUT: Duration = Duration::from_secs(10);
const PROBE_EVERY: Duration = Duration::from_secs(30);

/// The connection has ended, or must.
pub struct Closed;

/// What a client said. `Ok(None)` is a ping too broken to pass on.
pub type Heard = Result<Option<Up>, Problem>;

pub trait Wire {
    /// Must be cancel-safe.
    async fn receive(&mut self) -> Result<Heard, Closed>;
    async fn send(&mut self, message: Down) -> Result<(), Closed>;
    /// Called now and then, to find out a client that has vanished.
    async fn probe(&mut self) -> Result<(), Closed> {
        Ok(())
    }
    /// The caller has shown a later token.
    fn renewed(&mut self, _caller: &Arc<Caller>) {}
}

/// Serves `caller` until the connection ends, their token expires or is revoked, or the gateway stops.
pub async fn run(shared: &Shared, caller: Arc<Caller>, wire: &mut impl Wire) {
    let (motion, waiting, desk, told, tally) = Default::default();
    let (cadence_ms, owes_receipt) = (None, false);
    let mut session = Session {
        shared,
        caller,
        wire,
        motion,
        cadence_ms,
        waiting,
        desk,
        told,
        tally,
        owes_receipt,
    };

    let serve = async {
        let mut inbox = shared.switchboard.connect(&session.caller);
        // After joining the switchboard, so that one of the two tells of a stop.
        if shared.stopping.is_cancelled() {
            return session.end_with(Down::Reconnect {}).await;
        }
        session.attend(&inbox.address);
        session.greet().await?;
        let (mut timer, mut hush) = (pin!(sleep(session.next_check())), Hush::default());
        loop {
            let awaited = session.owes_receipt || !session.waiting.is_empty();
            let mut notice_or_timer = |context: &mut Context| match inbox.notices.poll_recv(context)
            {
                Poll::Ready(Some(notice)) => Poll::Ready(Some(notice)),
                _ => timer.as_mut().poll(context).map(|()| None),
            };
            tokio::select! {
                biased;
                judged = poll_fn(|context| shared.gatherer.poll(&session.tally, context, awaited)) => {
                    session.on_judged(judged).await?;
                }
                notice = poll_fn(|context| hush.poll(context, &mut notice_or_timer)) => match notice {
                    Some(notice) => Box::pin(session.on_notice(notice)).await?,
                    None => {
                        session.on_timer().await?;
                        timer.as_mut().reset(Instant::now() + session.next_check());
                    }
                },
                heard = session.wire.receive(), if session.waiting.len() < WAITING_MAX => {
                    let expiry = session.caller.expires_at;
                    session.on_heard(heard?).await?;
                    if session.caller.expires_at < expiry {
                        timer.as_mut().reset(Instant::now() + session.next_check());
                    }
                }
            }
        }
    };
    let _: Result<(), Closed> = serve.await;

    // A phone may say `offline` and hang up at once.
    while poll_fn(|context| shared.gatherer.poll(&session.tally, context, true)).await.is_err()
        || session.hand_in_next()
    {}
}

struct Session<'a, W> {
    shared: &'a Shared,
    caller: Arc<Caller>,
    wire: &'a mut W,
    motion: Motion,
    /// As the driver was last told.
    cadence_ms: Option<u32>,
    waiting: VecDeque<Reports>,
    /// Only a driver has one.
    desk: Option<Attendance<'a>>,
    /// The offer and trip that the driver knows of.
    told: Work,
    tally: Arc<Tally>,
    owes_receipt: bool,
}

impl<W: Wire> Session<'_, W> {
    async fn send(&mut self, message: Down) -> Result<(), Closed> {
        timeout(SEND_TIMEOUT, self.wire.send(message)).await.unwrap_or(Err(Closed))
    }

    async fn end_with(&mut self, message: Down) -> Result<(), Closed> {
        self.send(message).await.and(Err(Closed))
    }

    async fn greet(&mut self) -> Result<(), Closed> {
        self.end_if_invalid().await?;
        self.send(Down::Welcome {}).await?;
        self.update_cadence().await?;
        self.update_work().await
    }

    fn attend(&mut self, inbox: &mpsc::Sender<Notice>) {
        if self.caller.role == Role::Driver
            && let Ok(edition) = self.shared.edition()
            && let Ok(market) = self.caller.market(&edition.settings)
        {
            let driver = (market.name.clone(), self.caller.sub.clone().into());
            let desk = self.desk.insert(self.shared.board.attend(driver, inbox.clone()));
            self.told = news::old(&desk.work());
            self.shared.remind_of_unlock(&self.caller, &edition, inbox);
        }
    }

    async fn update_work(&mut self) -> Result<(), Closed> {
        let work = self.desk.as_ref().map(Attendance::work).unwrap_or_default();
        let told = std::mem::replace(&mut self.told, work);
        for message in news::between(&told, &self.told, self.shared.now()) {
            self.send(message).await?;
        }
        if told.trip_under_way().is_some() != self.told.trip_under_way().is_some() {
            self.update_cadence().await?;
        }
        Ok(())
    }

    async fn end_if_invalid(&mut self) -> Result<(), Closed> {
        match self.shared.require_valid(&self.caller) {
            Ok(()) => Ok(()),
            Err(problem) => self.end_with(Down::Error(problem)).await,
        }
    }

    fn next_check(&self) -> Duration {
        self.caller.expires_at.since(self.shared.now()).duration().min(PROBE_EVERY)
    }

    async fn on_timer(&mut self) -> Result<(), Closed> {
        self.end_if_invalid().await?;
        timeout(SEND_TIMEOUT, self.wire.probe()).await.unwrap_or(Err(Closed))
    }

    async fn on_notice(&mut self, notice: Notice) -> Result<(), Closed> {
        // On any notice, since a full inbox drops the one that says so.
        self.end_if_invalid().await?;
        match notice {
            Notice::Revoked => {}
            Notice::Send(message) => self.send(message).await?,
            Notice::SettingsChanged => self.update_cadence().await?,
            Notice::WorkChanged => {}
            Notice::Stopping => self.end_with(Down::Reconnect {}).await?,
        }
        // After any notice, since a full inbox drops the one that says so.
        self.update_work().await
    }

    async fn on_judged(&mut self, judged: Result<u64, Verdict>) -> Result<(), Closed> {
        match judged {
            Err(reason) => self.send(Down::Rejected { reason }).await,
            Ok(_) if self.hand_in_next() => Ok(()),
            Ok(applied) => {
                self.owes_receipt = false;
                self.send(Down::Receipt { applied }).await
            }
        }
    }

    /// Returns whether a ping was waiting.
    fn hand_in_next(&mut self) -> bool {
        self.waiting.pop_front().map(|reports| self.hand_in(reports)).is_some()
    }

    fn hand_in(&mut self, reports: Reports) {
        if let Err(reports) = self.shared.gatherer.hand_in(reports, &self.tally) {
            self.waiting.push_front(reports);
        }
    }

    async fn on_heard(&mut self, heard: Heard) -> Result<(), Closed> {
        let refusal = match heard {
            Ok(Some(Up::Ping(ping))) => match self.enqueue(ping) {
                Ok(false) => return Ok(()),
                Ok(true) => return self.update_cadence().await,
                Err(problem) => problem,
            },
            Ok(Some(Up::Token { token })) => match Box::pin(self.renew(&token)).await {
                Ok(()) => return self.greet().await,
                Err(problem) => problem,
            },
            Ok(Some(Up::Receipt {})) => {
                self.owes_receipt = true;
                return Ok(());
            }
            Ok(None) => {
                self.shared.metrics.unsent(Verdict::Invalid, 1);
                return self.send(Down::Rejected { reason: Verdict::Invalid }).await;
            }
            Err(problem) => problem,
        };
        self.send(Down::Error(refusal)).await
    }

    /// Returns whether the driver has just parked or moved off.
    fn enqueue(&mut self, ping: Ping) -> Result<bool, Problem> {
        self.caller.require(&[Role::Driver])?;
        let (edition, now) = (self.shared.edition()?, self.shared.now());
        self.shared.require_valid(&self.caller)?;
        let reports = driver_reports(&self.caller, &mut [ping], &edition, now)?;
        let was_parked = self.motion.is_parked();
        if let Some(fix) = reports.reports.last().and_then(|report| report.fix.ok()) {
            self.motion.observe(fix.point, now);
        }
        if self.waiting.is_empty() {
            self.hand_in(reports)
        } else {
            self.waiting.push_back(reports)
        }
        Ok(self.motion.is_parked() != was_parked)
    }

    async fn renew(&mut self, token: &str) -> Result<(), Problem> {
        let new = self.shared.authenticate(token).await?;
        let edition = self.shared.edition()?;
        let market = |caller: &Caller| caller.market(&edition.settings).map(|market| &market.name);
        let old = &self.caller;
        if (new.role, &new.sub, market(&new)) != (old.role, &old.sub, market(old)) {
            let detail = "token: it must have the role, sub and market that opened this stream";
            return Err(Code::Forbidden.because(detail));
        }
        admit(&new, &edition)?;
        self.caller = Arc::new(new);
        self.wire.renewed(&self.caller);
        Ok(())
    }

    async fn update_cadence(&mut self) -> Result<(), Closed> {
        if self.caller.role != Role::Driver {
            return Ok(());
        }
        let wanted = self.shared.edition().and_then(|edition| {
            let (_, vehicle) = self.caller.vehicle(&edition)?;
            let on_trip = self.told.trip_under_way().is_some();
            Ok(cadence::interval_ms(&edition, vehicle.product, on_trip, self.motion.is_parked()))
        });
        match wanted {
            Ok(interval_ms) if self.cadence_ms.replace(interval_ms) == Some(interval_ms) => Ok(()),
            Ok(interval_ms) => self.send(Down::Cadence { interval_ms }).await,
            // The settings no longer have the token's market, product or tags.
            Err(problem) => self.end_with(Down::Error(problem)).await,
        }
    }
}

/// Refuses a stream to a driver whose every ping would be refused.
pub fn admit(caller: &Caller, edition: &Edition) -> Result<(), Problem> {
    if caller.role == Role::Driver { caller.vehicle(edition).map(drop) } else { Ok(()) }
}
