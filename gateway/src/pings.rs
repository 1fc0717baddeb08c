//! Pings on their way to their owners, the same from every interface.

use std::time::Instant;

use hexhail_protocol::{
    Code, DriverId, Problem, Timestamp,
    ping::{
        FleetPing, FleetReceipt, PINGS_PER_CALL_MAX, Ping, Rejection, Report, Reports, Verdict,
    },
    settings::Edition,
};

use crate::{
    caller::{self, Caller},
    shared::Shared,
};

/// `None` could not be read, and an error refuses the whole batch.
type Entry = Result<Option<FleetPing>, Problem>;

pub fn check_count(pings: usize) -> Result<(), Problem> {
    if pings <= PINGS_PER_CALL_MAX {
        return Ok(());
    }
    let detail = format!("a call may have {PINGS_PER_CALL_MAX} pings, and this one has {pings}");
    Err(Code::TooLarge.because(detail))
}

/// A driver's own pings, oldest first, for one rate token.
pub fn driver_reports(
    driver: &Caller,
    pings: &mut [Ping],
    edition: &Edition,
    arrived: Timestamp,
) -> Result<Reports, Problem> {
    let (market, vehicle) = driver.vehicle(edition)?;
    pings.sort_by_key(|ping| (ping.at.is_none(), ping.at));
    // An entry may still carry the time of its first try, but all were sent now.
    let sent_at = pings.iter().filter_map(|ping| ping.sent_at).max();
    let reports = pings.iter().enumerate().map(|(index, ping)| Report {
        id: driver.sub.clone().into(),
        fix: Ping { sent_at, ..*ping }.fix(arrived, &edition.settings.location),
        duty: ping.duty,
        vehicle,
        follows: index > 0,
    });
    Ok(Reports { market: market.name.clone(), arrived, reports: reports.collect() })
}

/// A fleet's pings, and the places of the entries that name no driver and so go nowhere.
fn fleet_reports(
    fleet: &Caller,
    entries: impl ExactSizeIterator<Item = Entry>,
    edition: &Edition,
    arrived: Timestamp,
) -> Result<(Reports, Vec<u32>), Problem> {
    let (market, usual) = fleet.vehicle(edition)?;
    let report = |FleetPing { id, ping, product, tags }| {
        let id = DriverId::try_from(id).ok()?;
        let vehicle = if product.is_none() && tags.is_empty() {
            Some(usual)
        } else {
            let tags = if tags.is_empty() { &fleet.tags } else { &tags };
            caller::vehicle(edition, market, product.as_ref().or(fleet.product.as_ref()), tags).ok()
        };
        let fix = match vehicle {
            Some(_) => ping.fix(arrived, &edition.settings.location),
            None => Err(Verdict::Invalid),
        };
        Some(Report { id, fix, duty: ping.duty, vehicle: vehicle.unwrap_or(usual), follows: false })
    };
    let (mut reports, mut skipped) = (Vec::with_capacity(entries.len()), Vec::new());
    for (index, entry) in entries.enumerate() {
        match entry?.and_then(report) {
            Some(report) => reports.push(report),
            None => skipped.push(index as u32),
        }
    }
    Ok((Reports { market: market.name.clone(), arrived, reports }, skipped))
}

fn receipt(verdicts: &[Verdict], skipped: &[u32]) -> Result<FleetReceipt, Problem> {
    if !verdicts.is_empty() && verdicts.iter().all(|verdict| *verdict == Verdict::Unavailable) {
        return Err(Code::Unavailable.because("no ping's worker could be reached in time"));
    }
    let mut receipt = FleetReceipt::default();
    let count = (verdicts.len() + skipped.len()) as u32;
    let (mut verdicts, mut skipped) = (verdicts.iter(), skipped.iter().peekable());
    for index in 0..count {
        let judged = if skipped.next_if_eq(&&index).is_some() { None } else { verdicts.next() };
        match judged.copied().unwrap_or(Verdict::Invalid) {
            Verdict::Applied => receipt.applied += 1,
            reason => receipt.rejected.push(Rejection { index, reason }),
        }
    }
    Ok(receipt)
}

impl Shared {
    /// One verdict for each report. `early` is told of each as it comes, by its place.
    pub async fn judge(
        &self,
        mut reports: Reports,
        mut early: impl FnMut(usize, Verdict),
    ) -> Vec<Verdict> {
        if reports.reports.is_empty() {
            return Vec::new();
        }
        let started = Instant::now();
        let logged = self.ping_log.as_ref().and_then(|log| Some((log, log.copy(&reports)?)));
        let blocked = self.restrictions.hold_back(&mut reports);
        let mut verdicts = vec![Verdict::Unavailable; reports.reports.len()];
        let judged = |place, verdict| {
            verdicts[place] = blocked.explain(place, verdict);
            early(place, verdicts[place]);
        };
        self.router.report_each(reports, judged).await;
        if let Some((log, copied)) = logged {
            log.add(copied, &verdicts);
        }
        self.metrics.judged(&verdicts, started.elapsed());
        verdicts
    }

    pub async fn report_fleet(
        &self,
        fleet: &Caller,
        entries: impl ExactSizeIterator<Item = Entry>,
    ) -> Result<FleetReceipt, Problem> {
        let (edition, arrived, count) = (self.edition()?, self.now(), entries.len());
        check_count(count)?;
        let room = self.router.room_for_pings(&fleet.market(&edition.settings)?.name, count).await;
        room.inspect_err(|_| self.metrics.unsent(Verdict::Unavailable, count))?;
        let (reports, skipped) = fleet_reports(fleet, entries, &edition, arrived)?;
        self.metrics.unsent(Verdict::Invalid, skipped.len());
        receipt(&self.judge(reports, |_, _| ()).await, &skipped)
    }
}

#[cfg(test)]
mod tests {
    use hexhail_protocol::{Span, auth::Role, ping::Duty};

    use super::*;
    use crate::{
        caller::tests::{caller, edition, now},
        json,
    };

    #[test]
    fn buffered_pings_go_oldest_first_for_one_rate_token() {
        let aged = |secs| {
            let at = Some(now() - Span::from_secs(secs));
            Ping { lat: 1.0, lng: 1.0, at, ..Ping::default() }
        };
        let mut pings = [aged(4), Ping { at: None, ..aged(0) }, aged(8)];
        let sent = driver_reports(&caller(Role::Driver), &mut pings, &edition(), now()).unwrap();
        let order = sent.reports.iter().map(|r| (r.fix.unwrap().age.unwrap().ms(), r.follows));
        assert_eq!(order.collect::<Vec<_>>(), [(8000, false), (4000, true), (0, true)]);
    }

    #[test]
    fn a_buffer_is_ordered_by_its_own_clock_however_wrong() {
        let second = |n| Some(now() + Span::from_secs(n));
        let ping = |lat, at, sent_at| Ping { lat, lng: 1.0, at, sent_at, ..Ping::default() };
        let judged = |mut pings: [Ping; 2]| {
            let sent = driver_reports(&caller(Role::Driver), &mut pings, &edition(), now());
            let fixes = sent.unwrap().reports.into_iter().map(|report| report.fix.unwrap());
            fixes.map(|fix| (fix.point.lat(), fix.age.map(Span::ms))).collect::<Vec<_>>()
        };
        let fast_clock = [ping(2.0, second(60), None), ping(1.0, second(56), None)];
        assert_eq!(judged(fast_clock), [(1.0, None), (2.0, None)]);
        let stamped_twice = [ping(1.0, second(1), second(1)), ping(2.0, second(5), second(6))];
        assert_eq!(judged(stamped_twice), [(1.0, Some(5000)), (2.0, Some(1000))]);
    }

    #[test]
    fn a_bad_entry_is_invalid_by_index_and_sinks_no_other() {
        let body = r#"[
            {"id": "a", "lat": 1, "lng": 1, "product": null, "tags": null},
            7,
            {"id": "", "lat": 1, "lng": 1},
            {"id": 5, "lat": 1, "lng": 1},
            {"id": "b", "lat": 1e999, "lng": 1, "duty": "offline"},
            {"id": "c", "lat": 1, "lng": 1, "product": "boat"},
            {"id": "d", "lat": 1, "lng": 1, "tags": ["pets"]},
            {"id": "e", "lat": 1, "lng": 1, "tags": "wheelchair"},
            {"id": "f\u00e9", "lat": 1, "lng": 1, "product": "xl", "tags": ["wheelchair"]}
        ]"#;
        let entries = json::entries(body).unwrap().into_iter().map(json::fleet_ping).map(Ok);
        let (Reports { reports, .. }, skipped) =
            fleet_reports(&caller(Role::Fleet), entries, &edition(), now()).unwrap();
        assert_eq!((reports[1].id.as_str(), reports[1].duty), ("b", Duty::Offline));
        let last = reports.last().unwrap();
        assert_eq!((last.id.as_str(), last.vehicle.product.0, last.vehicle.tags.0), ("fé", 1, 1));

        let verdicts: Vec<_> =
            reports.iter().map(|report| report.fix.err().unwrap_or(Verdict::Applied)).collect();
        let rejected = (1..8).map(|index| Rejection { index, reason: Verdict::Invalid }).collect();
        assert_eq!(receipt(&verdicts, &skipped), Ok(FleetReceipt { applied: 2, rejected }));
    }

    #[test]
    fn a_batch_fails_whole_only_if_nothing_was_judged() {
        assert_eq!(receipt(&[Verdict::Unavailable; 2], &[]).unwrap_err().code, Code::Unavailable);
        assert_eq!(receipt(&[Verdict::Unavailable, Verdict::Applied], &[]).unwrap().applied, 1);
        assert_eq!(receipt(&[], &[]), Ok(FleetReceipt::default()));
    }
}
