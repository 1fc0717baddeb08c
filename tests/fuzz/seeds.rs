//! Sound inputs for each target, written by the code wherever it writes that form.

use hexhail_protocol::{
    Code, Name, Point, Timestamp, codec,
    nearby::{Nearby, NearbyAnswer, NearbyDriver},
    packed::Packed,
    ping::{FleetPing, FleetReceipt, Ping, Rejection, Report, Verdict},
    public::{Down, NearbyReply, PingsReply, Request, Up},
    settings::Settings,
    trip::Trip,
};
use serde_json::{Value, json};

/// As the store wrote it, with every kind of record.
const BACKUP: &str = include_str!("../../trip-store/tests/fixtures/0.2/backup.jsonl");

type Seeds = Vec<Vec<u8>>;

fn ping() -> Ping {
    let at = Some(Timestamp::from_ms(1_800_000_000_000));
    Ping { lat: 52.52, lng: 13.405, heading: Some(90.0), at, sent_at: at, ..Ping::default() }
}

fn texts(texts: impl IntoIterator<Item = impl ToString>) -> Seeds {
    texts.into_iter().map(|text| text.to_string().into_bytes()).collect()
}

pub fn frames() -> Seeds {
    let (product, tags) = (Name::known("xl"), vec![Name::known("wheelchair")]);
    let entry = FleetPing { tags: tags.clone(), ..FleetPing::new("car", ping()) };
    let query = Nearby { tags, ..Nearby::around(Point::new(52.52, 13.405).unwrap()) };
    let (id, lat, lng, heading) = ("car".into(), 52.52, 13.405, Some(90.0));
    let car = NearbyDriver { id, lat, lng, heading, product, distance_m: 9.0, eta_s: 2, age_ms: 7 };
    let rejected = vec![Rejection { index: 1, reason: Verdict::Stale }];
    let mut seeds = vec![
        codec::seal(&Up::Token { token: "a.b.c".into() }),
        codec::seal(&Up::Ping(ping())),
        codec::seal(&Down::Error(Code::Invalid.because("no"))),
        codec::seal(&Request::Pings(vec![entry; 2])),
        codec::seal(&Request::Nearby(vec![query; 2])),
        codec::seal(&PingsReply::Ok(FleetReceipt { applied: 2, rejected })),
        codec::seal(&NearbyReply::Ok(vec![Ok(NearbyAnswer { drivers: vec![car], partial: true })])),
        codec::seal(&Settings::default()),
    ];
    let lines = BACKUP.lines().map(|line| line.parse::<Value>().unwrap());
    let trips = lines.filter(|line| line["kind"] == "trips").take(3);
    let trips =
        trips.map(|mut line| serde_json::from_value::<Trip>(line["record"].take()).unwrap());
    seeds.extend(trips.map(|trip| codec::seal(&trip)));
    seeds
}

pub fn packed() -> Seeds {
    let mut packed = Packed::default();
    for fix in [ping().fix(Timestamp::default(), &Default::default()), Err(Verdict::NoFix)] {
        let (id, duty, vehicle) = ("car".parse().unwrap(), ping().duty, Default::default());
        packed.push_report(&Report { id, fix, duty, vehicle, follows: false });
    }
    vec![packed.bytes().to_vec()]
}

pub fn trackers() -> Seeds {
    let coords = json!({"latitude": 52.52, "longitude": 13.405, "speed": 3, "accuracy": 5});
    let traccar = json!({"location": {"timestamp": ping().at, "coords": coords}});
    let own =
        json!({"_type": "location", "lat": 52.52, "lon": 13.405, "tst": 1800000000, "cog": 9});
    texts([
        "id=1&lat=52.52&lon=13.405&timestamp=1800000000&speed=3&bearing=90&valid=1".into(),
        "\nlocation=52,52,13,405&timestamp=2027-01-15+10:00:00+02:00&accuracy=5".into(),
        format!("\n{traccar}"),
        format!("\n[{own}, {own}]"),
    ])
}

pub fn pings() -> Seeds {
    let mut entry = json!(ping());
    (entry["id"], entry["tags"], entry["type"]) = ("car".into(), json!(["a"]), "ping".into());
    let counted = json!({"lat": 52.52, "lng": 13.405, "at": 1800000000.5, "duty": "offline"});
    texts([json!(ping()), json!([entry, counted]), entry, counted])
}

pub fn areas() -> Seeds {
    let square = |low: f64, high: f64| {
        [[low, low], [high, low], [high, high], [low, high]].map(|[x, y]| [13.0 + x, 52.0 + y])
    };
    let holed = json!({"type": "Polygon", "coordinates": [square(0.0, 1.0), square(0.25, 0.75)]});
    let many =
        json!({"type": "MultiPolygon", "coordinates": [[square(0.0, 0.5)], [square(2.0, 3.0)]]});
    let both = json!({"type": "GeometryCollection", "geometries": [holed, many]});
    let feature = json!({"type": "Feature", "properties": {"name": "a"}, "geometry": both});
    texts([holed, many, json!({"type": "FeatureCollection", "features": [feature]})])
}

pub fn records() -> Seeds {
    texts(BACKUP.lines().filter(|line| line.starts_with(r#"{"kind""#)))
}

/// The rows with times and numbers as people in two countries save them.
fn tables(header: &str, row: fn(&str, u32) -> String) -> Seeds {
    let table = |day: &str| {
        let rows = (1..4).map(|n| row(&format!("{day}:0{n}"), n) + "\n");
        format!("{header}\n{}", rows.collect::<String>())
    };
    let german = table("14/08/2014 16:02").replace(',', ";").replace('.', ",");
    texts([table("2014-08-14T16:02"), table("Aug 14 2014 16:02"), german])
}

pub fn fixes() -> Seeds {
    tables("id,time,lat,lng,heading", |time, n| format!("car,{time},52.520{n},13.4051,90"))
}

pub fn requests() -> Seeds {
    let header = "time,pickup_lat,pickup_lng,dropoff_lat,dropoff_lng";
    tables(header, |time, n| format!("{time},52.520{n},13.4051,52.53,13.41"))
}

pub fn roads() -> Seeds {
    let header = "from_lat,from_lng,to_lat,to_lng,seconds";
    tables(header, |_, n| format!("52.520{n},13.4051,52.520{},13.4051,1.5", n % 3 + 1))
}
