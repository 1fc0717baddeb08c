//! Walks every route and stream as every role, as strangers, and as nobody.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use hexhail_client::{Error, Transport};
use hexhail_protocol::{
    Code, Point,
    auth::Role,
    nearby::Nearby,
    ping::{FleetPing, Ping},
    public::{Down, Up},
};
use serde_json::json;

use crate::{
    routes::{Access, ROUTES, Route},
    scene::*,
    support::*,
};

type Names = BTreeMap<&'static str, String>;

/// What the table's placeholders stand for. All of it is the scene's rider's and driver's.
async fn names(scene: &mut Scene) -> Names {
    let (trip, offer) = scene.offer().await;
    let settings = &scene.ops.get("/v1/admin/config").await.expect(200)["settings"];
    let (starts_at, ends_at) = (4_100_000_000_u64, 4_100_036_000_u64);
    let draft = json!({"kind": "hourly", "lat": P.0, "lng": P.1, "hourly_rate": 1, "starts_at": starts_at, "ends_at": ends_at});
    let listing = text(&scene.driver.post("/v1/listings", draft.clone()).await.expect(201)["id"]);
    let hour = |listing: &str| json!({"listing_id": listing, "starts_at": starts_at, "ends_at": starts_at + 3600});
    let reserve = scene.rider.request(reqwest::Method::POST, "/v1/bookings");
    let booking =
        send(reserve.header("idempotency-key", "1").json(&hour(&listing))).await.expect(201);
    // Nobody may book their own listing, and the strangers have the parties' ids.
    let other =
        scene.ops.as_role("driver", "other").await.post("/v1/listings", draft.clone()).await;
    Names::from([
        ("draft", draft.to_string()),
        ("reservation", hour(&text(&other.expect(201)["id"])).to_string()),
        ("listings", listing),
        ("bookings", text(&booking["id"])),
        ("payments", trip.clone()),
        ("trips", trip),
        ("offers", offer),
        ("quotes", scene.quote().await),
        ("drivers", "spare".into()),
        ("assets", "console".into()),
        ("{folder}", "main.js".into()),
        ("gbfs", "default".into()),
        ("unlocks", format!("unlock_default_{:032}", 1)),
        ("track", scene.link("spare").await.replace("/track/", "")),
        ("config", settings.to_string()),
    ])
}

/// The status that a route answers, and its body unless it is a stream.
async fn call(route: &Route, names: &Names, user: &User, ticket: Option<&str>) -> (u16, String) {
    let (method, template) = route.call.split_once(' ').unwrap();
    let fill = |text: &str| {
        names.iter().fold(text.to_owned(), |text, (name, is)| text.replace(&format!("${name}"), is))
    };
    let segments: Vec<_> = template.split('/').collect();
    let segment = |pair: &[&str]| match pair[1].starts_with('{') {
        true => {
            format!("/{}", names.get(pair[0]).unwrap_or_else(|| panic!("name one of {}", pair[0])))
        }
        false => format!("/{}", pair[1]),
    };
    let path: String = segments.windows(2).map(segment).collect();
    let request = user.request(method.parse().unwrap(), &format!("{path}?{}", fill(route.query)));
    let mut request = request.query(&[("ticket", ticket)]).header("idempotency-key", route.call);
    if path.ends_with("/stream") {
        request = (request.header("connection", "upgrade").header("upgrade", "websocket"))
            .header("sec-websocket-version", "13")
            .header("sec-websocket-key", "AAAAAAAAAAAAAAAAAAAAAA==");
    }
    let response = request.body(fill(route.body)).send().await.unwrap();
    let status = response.status().as_u16();
    let kind = response.headers().get("content-type");
    let is_stream = status == 101 || kind.is_some_and(|kind| kind == "text/event-stream");
    (status, if is_stream { String::new() } else { response.text().await.unwrap() })
}

/// The paths that a folder's sources give straight to the router, and so keep out of OpenAPI.
fn undocumented(folder: &Path, paths: &mut Vec<String>) {
    for file in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if file.is_dir() {
            undocumented(&file, paths);
        } else if file.extension().is_some_and(|extension| extension == "rs") {
            let source = std::fs::read_to_string(&file).unwrap();
            for way in [".route(", ".route_service(", ".nest(", ".nest_service("] {
                let literal = |rest: &str| rest.split('"').nth(1).unwrap_or_default().to_owned();
                paths.extend(source.split(way).skip(1).map(literal));
            }
        }
    }
}

#[tokio::test]
async fn every_route_answers_only_those_whom_the_table_names() {
    let feed = [
        "markets.default.gbfs.feed_contact_email=feeds@example.com",
        "markets.default.gbfs.timezone=UTC",
    ];
    let mut scene = Scene::start(1, &feed).await;
    let (names, ops) = (names(&mut scene).await, &scene.ops);
    let document = ops.get("/openapi.json").await.expect(200);

    let mut served = BTreeSet::new();
    for (path, methods) in document["paths"].as_object().unwrap() {
        let methods = methods.as_object().unwrap().keys();
        served.extend(methods.map(|method| format!("{} {path}", method.to_uppercase())));
    }
    let mut paths = Vec::new();
    undocumented(&Path::new(env!("CARGO_MANIFEST_DIR")).join("gateway/src"), &mut paths);
    served.extend(paths.iter().map(|path| format!("GET {path}")));
    let known: BTreeSet<_> = ROUTES.iter().map(|route| route.call.to_owned()).collect();
    let odd: Vec<_> = served.symmetric_difference(&known).collect();
    assert!(odd.is_empty(), "tests/access/routes.rs and the gateway disagree on {odd:?}");
    for Route { call, access, .. } in ROUTES {
        let (method, path) = call.split_once(' ').unwrap();
        let roles = match access {
            Access::Open => json!(null),
            Access::Roles(roles) | Access::Own(roles) => json!(roles),
        };
        let told = &document["paths"][path][method.to_lowercase()]["x-roles"];
        assert_eq!(*told, roles, "gateway/src/http/roles.rs is wrong about {call}");
    }

    // The same id in another role is somebody else.
    let fleet = ops.as_role("fleet", "ann").await;
    let parties = [&scene.rider, &scene.driver, &fleet, ops];
    let strangers = [
        (Role::Rider, ops.as_role("rider", "car-77").await),
        (Role::Driver, ops.as_role("driver", "ann").await),
    ];
    let revoked = ops.as_role("ops", "dismissed").await;
    let revoked_ticket = ticket(&revoked).await;
    scene.revoke("ops", "dismissed").await;
    let (nobody, ops_ticket) = (scene.nobody(), ticket(ops).await);
    let bearing = |token: &str| User { token: token.into(), ..ops.clone() };
    let nobodies = [
        ("no token", nobody.clone()),
        ("a damaged token", bearing(&ops.token[..ops.token.len() - 4])),
        ("a revoked token", revoked),
        ("a ticket as a token", bearing(&ops_ticket)),
        ("a tracker's secret as a token", bearing(&names["track"])),
    ];

    let mut wrongs = Vec::new();
    for route in ROUTES {
        // `None` is for being let in. A step that the trip has passed is then a conflict.
        let mut expect = async |who: &str,
                                user: &User,
                                ticket: Option<&str>,
                                refusal: Option<u16>| {
            let (status, body) = call(route, &names, user, ticket).await;
            if refusal.map_or(status >= 400 && status != 409, |refusal| status != refusal) {
                wrongs
                    .push(format!("{} with {who}: {status}, not {refusal:?}: {body}", route.call));
            }
            body
        };
        let (Access::Roles(roles) | Access::Own(roles)) = route.access else {
            expect("no token", &nobody, None, None).await;
            continue;
        };
        let (method, path) = route.call.split_once(' ').unwrap();
        let parameters = &document["paths"][path][method.to_lowercase()]["parameters"];
        let is_stream = parameters.to_string().contains(r#""ticket""#);
        for (who, user) in &nobodies {
            expect(who, user, None, Some(401)).await;
        }
        let useless = if is_stream { &revoked_ticket } else { &ops_ticket };
        expect("a ticket that is of no use here", &nobody, Some(useless), Some(401)).await;

        let if_stranger = matches!(route.access, Access::Own(_)).then_some(404);
        let strangers =
            strangers.iter().map(|(role, user)| ("a stranger", *role, user, if_stranger));
        let parties = Role::ALL
            .into_iter()
            .zip(parties)
            .map(|(role, user)| ("a party", role, user, route.absent.then_some(404)));
        for (standing, role, user, refusal) in strangers.chain(parties) {
            let who = format!("{standing} who is {role}");
            let refusal = if roles.contains(&role) { refusal } else { Some(403) };
            let body = expect(&who, user, None, refusal).await;
            if is_stream {
                expect(
                    &format!("the ticket of {who}"),
                    &nobody,
                    Some(&ticket(user).await),
                    refusal,
                )
                .await;
            }
            if standing == "a stranger" && refusal.is_none() {
                assert!(!body.contains(&names["trips"]), "{} shows {who} the trip", route.call);
                assert!(!body.contains(&names["bookings"]), "{}: {body}", route.call);
            }
            assert!(role != Role::Rider || !body.contains("car-77"), "{}: {body}", route.call);
        }
    }
    assert!(wrongs.is_empty(), "{}", wrongs.join("\n"));
    assert_eq!(nobody.post("/track/spare", json!({})).await.refusal(), (404, "not_found"));
}

fn code<T>(outcome: Result<T, Error>) -> Option<Code> {
    match outcome {
        Ok(_) => None,
        Err(Error::Refused(problem)) => Some(problem.code),
        Err(other) => panic!("{other}"),
    }
}

#[tokio::test]
async fn quic_gives_each_role_what_http_does() {
    let scene = Scene::start(1, &[]).await;
    let (anyone, here) = (scene.cluster.client().unwrap(), Point::new(P.0, P.1).unwrap());
    for token in ["", &ticket(&scene.ops).await] {
        let opened = anyone.with_token(token).connect(Transport::Quic).await;
        assert_eq!(code(opened), Some(Code::Unauthorized));
    }
    for role in Role::ALL {
        let client = anyone.with_token(&scene.ops.as_role(role.as_str(), "eve").await.token);
        let only = |roles: &[Role]| (!roles.contains(&role)).then_some(Code::Forbidden);
        let pings = client.feed().pings(vec![FleetPing::new("a", Ping::at_point(here))]).await;
        assert_eq!(code(pings), only(&[Role::Fleet]), "{role}");
        let mut connection = client.connect(Transport::Quic).await.unwrap();
        let found = connection.nearby(Nearby::around(here)).await;
        assert_eq!(code(found), only(&[Role::Rider, Role::Fleet, Role::Ops]), "{role}");

        // A ping without a fix is always answered, and a stream never changes hands.
        let usurper = Up::Token { token: scene.ops.token.clone() };
        for (up, refusal) in
            [(Up::Ping(Ping::default()), only(&[Role::Driver])), (usurper, only(&[]))]
        {
            connection.send(&up).await.unwrap();
            let heard = loop {
                match connection.receive().await {
                    Ok(Down::Cadence { .. }) => {}
                    Ok(Down::Error(problem)) => break Some(problem.code),
                    other => break code(other),
                }
            };
            assert_eq!(heard, refusal, "{role}");
        }
    }
}
