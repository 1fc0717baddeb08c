use hexhail_protocol::{
    Point,
    keeper::Step,
    ping::{Fix, Heading, ProductCode, Report, Reports, Verdict},
    ring::{Generation, Handoff, Layout, Member, Ring, Weight, Wish},
    settings::{Edition, Settings, marketplace::Zone},
    trip::Busy,
    worker::Among,
};
use hexhail_ring::View;

use super::*;
use crate::handoff::Parcel;

const LIFE: Generation = Generation(1);

pub fn now() -> Timestamp {
    Timestamp::from_ms(1_800_000_000_000)
}

pub fn market() -> Name {
    Name::known("default")
}

pub fn layout(workers: &[&'static str]) -> Layout {
    let workers = workers.iter().map(|name| (Name::known(name), Weight::ONE)).collect();
    Layout { workers, ..Layout::default() }
}

/// `w1` to `w3` are members, and `workers` serve.
pub fn view(number: u64, workers: &[&'static str], handoff: Option<Handoff>) -> Arc<View> {
    let (addr, weight, wish) = ("w:1".parse().unwrap(), Weight::ONE, Wish::Serve);
    let member =
        Member { addr, generation: LIFE, weight, wish, alive: true, since: now(), flaps: 0 };
    let members = ["w1", "w2", "w3"].map(|name| (Name::known(name), member.clone())).into();
    let (epoch, layout) = (Epoch { store: 7, number }, layout(workers));
    Arc::new(View::new(Ring {
        epoch,
        revision: number,
        members,
        layout,
        handoff,
        ..Ring::default()
    }))
}

/// A worker in epoch 1, which has read the log.
pub fn worker(name: &'static str, workers: &[&'static str]) -> Holdings {
    let edition = Arc::new(Edition::new(Settings::default(), None, now()));
    let mut holdings = Holdings::new(Name::known(name), LIFE, Arc::clone(&edition));
    holdings.configure(edition, now());
    holdings.adopt(view(1, workers, None), now());
    holdings.claims.trust.settle(&market(), holdings.view.ring.epoch);
    holdings
}

/// A driver whom `owner` owns when `workers` serve.
pub fn driver_of(owner: &str, workers: &[&'static str]) -> DriverId {
    let view = view(1, workers, None);
    let owned = |id: &String| view.owner(&market(), id).unwrap().as_str() == owner;
    (0..).map(|n| format!("car-{n}")).find(owned).unwrap().parse().unwrap()
}

pub fn ping(holdings: &mut Holdings, id: &DriverId, duty: Duty) {
    ping_as(holdings, id, duty, Vehicle::default());
}

pub fn ping_as(holdings: &mut Holdings, id: &DriverId, duty: Duty, vehicle: Vehicle) {
    holdings.slice(&market()).apply(&[report(id, duty, vehicle)], now(), now(), &mut Vec::new());
}

fn report(id: &DriverId, duty: Duty, vehicle: Vehicle) -> Report {
    let fix =
        Ok(Fix { point: Point::new(1.0, 1.0).unwrap(), heading: Heading::UNKNOWN, age: None });
    Report { id: id.clone(), fix, duty, vehicle, follows: false }
}

pub fn bid(id: u64, driver: &DriverId) -> Bid {
    let (trip, wants) = (TripId::new(market(), now(), id.into()), Vehicle::default());
    Bid { id: ClaimId(id), driver: driver.clone(), trip, wants, offer_ttl: Span::from_secs(15) }
}

pub fn record(id: &DriverId, version: u64, busy: bool) -> Arc<DriverRecord> {
    let busy = busy.then(|| Busy { claim: ClaimId(1), trip: bid(1, id).trip, offer: None });
    Arc::new(DriverRecord { version, busy, ..DriverRecord::unseen(market(), id.clone()) })
}

pub fn is_listed(holdings: &mut Holdings, id: &DriverId) -> bool {
    let listed = holdings.slice(&market()).all_listed(now());
    listed.iter().any(|(other, _, among)| other == id && *among == Among::Free)
}

fn lone_worker_and_driver() -> (Holdings, DriverId) {
    let (mut holdings, id) = (worker("w1", &["w1"]), driver_of("w1", &["w1"]));
    ping(&mut holdings, &id, Duty::Available);
    (holdings, id)
}

#[test]
fn one_bid_wins_a_driver_and_only_its_id_releases_them() {
    let (mut owner, id) = lone_worker_and_driver();
    let claim = owner.grant(&bid(1, &id), now()).unwrap();
    assert_eq!(owner.grant(&bid(2, &id), now()), None);
    assert_eq!(owner.grant(&bid(1, &id), now() + Span::from_secs(1)), Some(claim));
    owner.release(ClaimId(2), &record(&id, 0, false));
    assert!(!is_listed(&mut owner, &id));
    owner.release(ClaimId(1), &record(&id, 0, false));
    assert!(is_listed(&mut owner, &id));
}

#[test]
fn time_alone_never_ends_a_lease_and_an_old_record_frees_nobody() {
    let (mut owner, id) = lone_worker_and_driver();
    owner.take_record(&record(&id, 2, false));
    assert_eq!(owner.grant(&bid(1, &id), now()).unwrap().driver_version, 2);
    assert_eq!(owner.claims.overdue(now()).count(), 0);
    assert_eq!(owner.claims.overdue(now() + WRITE_WITHIN).count(), 1);
    for (version, busy, listed) in
        [(2, false, false), (4, true, false), (3, false, false), (5, false, true)]
    {
        owner.take_record(&record(&id, version, busy));
        assert_eq!(is_listed(&mut owner, &id), listed, "at {version}");
    }
    assert_eq!(owner.claims.overdue(now() + WRITE_WITHIN).count(), 0);
}

#[test]
fn a_driver_who_is_unsuitable_busy_or_off_duty_is_not_leased() {
    let (mut owner, id) = lone_worker_and_driver();
    let wants = Vehicle { product: ProductCode(1), ..Vehicle::default() };
    assert_eq!(owner.grant(&Bid { wants, ..bid(1, &id) }, now()), None);
    assert_eq!(owner.grant(&bid(1, &id), now() + Span::from_secs(31)), None);
    owner.take_record(&record(&id, 1, true));
    assert_eq!(owner.grant(&bid(1, &id), now()), None);
    owner.take_record(&record(&id, 2, false));
    ping(&mut owner, &id, Duty::Offline);
    assert_eq!(owner.grant(&bid(1, &id), now()), None);
}

#[test]
fn after_a_death_a_worker_leases_its_own_drivers_and_the_others_once_it_has_read_the_log() {
    let mut survivor = worker("w1", &["w1", "w2"]);
    let [own, orphan] = ["w1", "w2"].map(|owner| driver_of(owner, &["w1", "w2"]));
    let old = survivor.view.ring.epoch;
    survivor.adopt(view(2, &["w1"], None), now());
    [&own, &orphan].into_iter().for_each(|id| ping(&mut survivor, id, Duty::Available));
    assert!(survivor.grant(&bid(1, &own), now()).is_some());
    for (read_in, leased) in [(old, false), (survivor.view.ring.epoch, true)] {
        survivor.claims.trust.settle(&market(), read_in);
        assert_eq!(survivor.grant(&bid(2, &orphan), now()).is_some(), leased);
    }
}

#[test]
fn a_worker_that_missed_an_epoch_is_sure_of_nobody() {
    let (mut owner, id) = lone_worker_and_driver();
    owner.adopt(view(3, &["w1"], None), now());
    assert!(!owner.knows_claims_on(&market(), &id, now()));
}

#[test]
fn an_heir_is_as_sure_as_its_donor_was() {
    let [leased, busy] = ["w2", "w3"].map(|owner| driver_of(owner, &["w2", "w3"]));
    for donor_was_sure in [true, false] {
        let (mut donor, mut heir) = (worker("w1", &["w1"]), worker("w2", &["w1"]));
        ping(&mut donor, &leased, Duty::Available);
        let claim = donor.grant(&bid(1, &leased), now()).unwrap();
        donor.take_record(&record(&busy, 1, true));
        if !donor_was_sure {
            donor.claims.trust.forget(&market(), now());
        }
        let closing = view(2, &["w2"], Some(Handoff::Closing { id: 1, previous: layout(&["w1"]) }));
        [&mut donor, &mut heir].into_iter().for_each(|h| h.adopt(Arc::clone(&closing), now()));
        assert!(!heir.knows_claims_on(&market(), &leased, now()));

        let (step, claims) = (Step::Closing(1), donor.bequests(&heir.name));
        let last =
            Parcel { step, from: donor.name, number: 0, drivers: vec![], claims, last: true };
        heir.receive(last, now()).unwrap();
        assert_eq!(heir.knows_claims_on(&market(), &leased, now()), donor_was_sure);
        for id in [&leased, &busy] {
            ping(&mut heir, id, Duty::Available);
            assert!(!is_listed(&mut heir, id));
        }
        assert_eq!(heir.grant(&bid(1, &leased), now()), Some(claim));
    }
}

#[test]
fn a_position_left_behind_is_never_served_when_its_slot_comes_back() {
    let mut owner = worker("w1", &["w1"]);
    let [kept, lost] = ["w1", "w2"].map(|owner| driver_of(owner, &["w1", "w2"]));
    [&kept, &lost].into_iter().for_each(|id| ping(&mut owner, id, Duty::Available));
    let copying = Handoff::Copying { id: 3, next: layout(&["w1", "w2", "w3"]) };
    for view in [
        view(2, &["w1", "w2"], None),
        view(3, &["w1", "w2"], Some(copying)),
        view(4, &["w1"], None),
    ] {
        owner.adopt(view, now());
        assert_eq!([&kept, &lost].map(|id| is_listed(&mut owner, id)), [true, false]);
    }
}

#[test]
fn a_restored_store_is_believed_whatever_its_versions() {
    let (mut owner, id) = lone_worker_and_driver();
    owner.take_record(&record(&id, 9, false));
    let epoch = Epoch { store: 8000, number: 1 };
    assert!(fence(epoch) > fence(Epoch { store: 7, number: 500 }));
    owner.adopt(Arc::new(View::new(Ring { epoch, ..owner.view.ring.clone() })), now());
    assert!(!owner.knows_claims_on(&market(), &id, now()));
    owner.take_record(&record(&id, 2, true));
    assert!(!is_listed(&mut owner, &id));
}

#[test]
fn a_lease_and_a_place_in_a_zone_are_forgotten_once_the_heir_has_them() {
    let area = r#"{"type": "Polygon", "coordinates": [[[0,0], [2,0], [2,2], [0,2], [0,0]]]}"#;
    let (mut donor, id) = lone_worker_and_driver();
    let mut settings = Settings::default();
    settings.markets[0].zones.push(Zone { name: Name::known("z"), area: area.into(), queue: true });
    donor.configure(Arc::new(Edition::new(settings, None, now())), now());
    let enters = |donor: &mut Holdings| {
        let reports = vec![report(&id, Duty::Available, Vehicle::default())];
        let batch = Reports { market: market(), arrived: now(), reports };
        donor.lookouts.observe(&batch, &[Verdict::Applied]);
        donor.lookouts.take_unsent(&market()).is_some()
    };
    assert!(enters(&mut donor) && !enters(&mut donor));
    donor.grant(&bid(1, &id), now()).unwrap();

    let closing = Handoff::Closing { id: 1, previous: layout(&["w1"]) };
    donor.adopt(view(2, &["w2"], Some(closing)), now());
    assert!(matches!(donor.bequests(&Name::known("w2"))[..], [Bequest::Lease(_)]));
    donor.adopt(view(2, &["w2"], None), now());
    assert_eq!(donor.claims.of(&market(), &id).claim, None);
    assert!(enters(&mut donor));
}
