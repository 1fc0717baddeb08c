//! Listings and their search: times, kinds, bad input, the example configs and the benchmark.

use reqwest::Method;
use serde_json::{Value, json};

use crate::{agency::*, city::*, support::*};

async fn small(settings: &[&str]) -> (Cluster, [User; 3]) {
    let cluster = start(Shape { workers: 1, ..Shape::default() }, settings).await;
    let ops = User::ops(&cluster);
    (cluster, [ops.as_role("driver", "car-77").await, ops.as_role("rider", "ann").await, ops])
}

#[tokio::test(flavor = "multi_thread")]
async fn times_are_instants_whatever_their_offset_and_across_a_clock_change() {
    let (_cluster, [provider, rider, _]) = small(&[]).await;
    let spring = |from, to| (format!("2099-03-29T{from}"), format!("2099-03-29T{to}"));
    let autumn = |from, to| (format!("2099-10-25T{from}"), format!("2099-10-25T{to}"));
    let listing =
        provider.list(P, (spring("00:00:00+01:00", "").0, autumn("", "23:00:00+01:00").1)).await;
    assert_eq!(listing["starts_at"], "2099-03-28T23:00:00.000Z");

    // Berlin's clocks show three hours for each of these, and two and four pass.
    let (short, long) =
        (spring("01:00:00+01:00", "04:00:00+02:00"), autumn("01:00:00+02:00", "04:00:00+01:00"));
    for (span, price) in [(short, 12_000), (long, 24_000)] {
        let escaped = (span.0.replace('+', "%2B"), span.1.replace('+', "%2B"));
        assert_eq!(rider.found(escaped, "").await[0]["price"], price);
        assert_eq!(rider.found(span.clone(), "").await[0]["price"], price);
        assert_eq!(
            rider.reserve(&listing, span.clone(), &span.0).await.expect(201)["price"],
            price
        );
    }
    let same =
        rider.reserve(&listing, spring("00:00:00Z", "05:00:00+03:00"), "2099-03-29T01:00:00+01:00");
    assert_eq!(same.await.expect(201)["price"], 12_000, "another spelling is the same body");
    let clash = rider.reserve(&listing, spring("07:29:00+05:30", "09:00:00+05:30"), "a").await;
    assert_eq!(clash.refusal(), (409, "slot_taken"));
    rider.reserve(&listing, spring("07:30:00+05:30", "00:00:00-04:00"), "b").await.expect(201);
    let local = rider.search(spring("12:00:00", "13:00:00"), "").await.expect(422);
    assert!(text(&local["detail"]).starts_with("starts_at: expected RFC 3339 with an offset"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_search_pages_nearest_first_and_hides_ids_and_blocked_providers() {
    let (_cluster, [provider, rider, ops]) = small(&[]).await;
    let drafts: Vec<_> = [F, Q, P, Q].map(|at| draft("hourly", at, hours(8, 18))).into();
    let batch = provider.post("/v1/listings/batch", json!({"listings": drafts})).await.expect(201);
    let page = rider.search(hours(9, 10), "&radius_m=30000&kind=hourly&limit=2").await.expect(200);
    let more = format!("&radius_m=30000&kind=&limit=2&cursor={}", text(&page["next_cursor"]));
    let rest = rider.search(hours(9, 10), &more).await.expect(200);
    let found = [&page, &rest].map(|it| [&it["listings"][0]["id"], &it["listings"][1]["id"]]);
    assert_eq!(found.concat(), [2, 1, 3, 0].map(|n| &batch["listings"][n]["id"]));
    assert!(rest["next_cursor"].is_null() && !page.to_string().contains("car-77"), "{page}");
    assert_eq!(rider.found(hours(9, 10), "&radius_m=111").await.len(), 1);

    let booking = rider.ask_for(&batch["listings"][0], hours(12, 13), None).await;
    let reserve = |from, key| rider.reserve(&batch["listings"][0], hours(from, from + 1), key);
    let held = reserve(14, "before").await.expect(201);
    ops.post("/v1/admin/drivers/car-77/block", json!({})).await.expect(200);
    assert!(rider.found(hours(9, 10), "").await.is_empty());
    assert_eq!(provider.answer(&booking, "accept").await.refusal(), (409, "driver_blocked"));
    assert_eq!(reserve(15, "after").await.refusal(), (409, "driver_blocked"));
    assert_eq!(rider.answer(&held, "confirm").await.refusal(), (409, "driver_blocked"));
    assert_eq!(reserve(14, "before").await.expect(201), held);
}

#[tokio::test(flavor = "multi_thread")]
async fn bad_input_is_refused_naming_its_field_and_changes_nothing() {
    let (_cluster, [provider, rider, _]) = small(&[]).await;
    let listing = provider.list(P, hours(8, 18)).await;
    let names = |reply: Reply, field: &str| {
        assert_eq!(reply.refusal(), (422, "invalid"), "{field}");
        assert!(text(&reply.body["detail"]).contains(field), "{field}: {}", reply.body);
    };
    for (field, value) in [
        ("kind", json!("weekly")),
        ("lat", json!(91)),
        ("starts_at", json!("tomorrow")),
        ("starts_at", json!("1960-01-01T00:00:00Z")),
        ("ends_at", json!(hours(8, 8).1)),
        ("hourly_rate", json!(-1)),
        ("hourly_rate", json!(12.5)),
        ("hourly_rate", json!(u64::MAX)),
        ("description", json!("x".repeat(2001))),
        ("description", json!("a\0b")),
    ] {
        let (good, mut bad) = (draft("hourly", P, hours(8, 18)), draft("hourly", P, hours(8, 18)));
        bad[field] = value;
        names(provider.post("/v1/listings", bad.clone()).await, field);
        names(send(provider.request(Method::PATCH, &path(&listing)).json(&bad)).await, field);
        let batch = provider.post("/v1/listings/batch", json!({"listings": [good, bad]})).await;
        names(batch, &format!("listings[1].{field}"));
    }
    let too_many: Value = (0..101).map(|_| draft("hourly", P, hours(8, 18))).collect();
    names(provider.post("/v1/listings/batch", json!({"listings": too_many})).await, "listings");
    let past = ("2020-01-01T00:00:00Z".to_owned(), hours(0, 9).1);
    for (span, field) in [(hours(10, 9), "ends_at"), (past, "starts_at")] {
        names(rider.search(span.clone(), "").await, field);
        names(rider.reserve(&listing, span, "key").await, field);
    }
    for query in ["radius_m=100001", "limit=0", "limit=1001", "kind=weekly", "cursor=x"] {
        names(
            rider.search(hours(9, 10), &format!("&{query}")).await,
            query.split('=').next().unwrap(),
        );
    }
    names(rider.reserve(&listing, hours(17, 19), "key").await, "ends_at");
    assert_eq!(rider.post("/v1/bookings", json!({})).await.refusal(), (400, "bad_request"));
    assert_eq!(
        provider.get("/v1/drivers/me/listings").await.expect(200)["listings"],
        json!([listing])
    );
    assert_eq!(rider.get("/v1/bookings").await.expect(200)["bookings"], json!([]));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_example_configs_serve_a_chauffeur_and_a_dog_sitter() {
    let (cluster, [provider, rider, _]) = small(&[]).await;
    for (file, kinds, currency, foreign) in [
        ("chauffeur", &["hourly", "airport-transfer"][..], "EUR", "walk"),
        ("dog-sitting", &["boarding", "drop-in", "walk"], "USD", "hourly"),
    ] {
        let file = format!("{}/configs/{file}.toml", env!("CARGO_MANIFEST_DIR"));
        cli_json(&cluster, &["config", "apply", &file]);
        let last = format!("&kind={}", kinds[1]);
        until("the kinds", async || rider.search(hours(9, 10), &last).await.status == 200).await;
        for kind in kinds {
            let listing =
                provider.post("/v1/listings", draft(kind, P, hours(8, 18))).await.expect(201);
            let found = rider.found(hours(9, 10), &format!("&kind={kind}")).await;
            assert_eq!(
                (found.len(), &found[0]["id"], text(&found[0]["currency"])),
                (1, &listing["id"], currency)
            );
        }
        assert_eq!(rider.found(hours(9, 10), "").await.len(), kinds.len());
        let refused = provider.post("/v1/listings", draft(foreign, P, hours(8, 18))).await;
        assert_eq!(refused.refusal(), (422, "invalid"));
    }
}

#[test]
fn the_benchmark_finds_listings_while_it_writes_trips() {
    let flags =
        "bench listings --listings 3000 --duration 300ms --rate 100 --writes 200 --riders 4 --json";
    let patient = ["--set", "ring.dead_after=20s"];
    let output =
        std::process::Command::new(EXE).args(flags.split(' ')).args(patient).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert!(report["found_per_search"].as_f64() > Some(1.0), "{report}");
    for phase in
        [&report, &report["writes_alone"], &report["writes_beside_searches"], &report["flat_out"]]
    {
        assert!(phase["ops"].as_u64() > Some(0) && phase["p99_ms"].is_number(), "{report}");
        assert!(phase["errors_by_reason"].get("invalid").is_none(), "{report}");
    }
}
