//! What a gateway does for browsers: its pages, the map's frames, and CORS.

use reqwest::Method;
use serde_json::json;

use crate::support::*;

const SITE: &str = "https://app.example.com";

async fn from_site(user: &User, method: Method, site: &str) -> Reply {
    send(user.request(method, "/v1/admin/ring").header("origin", site)).await
}

#[tokio::test]
async fn by_default_no_other_site_is_let_in_and_pages_load_nothing_from_one() {
    let cluster = start(Shape { workers: 1, ..Shape::default() }, &[]).await;
    let ops = User::ops(&cluster);
    for method in [Method::OPTIONS, Method::GET] {
        assert_eq!(from_site(&ops, method, SITE).await.header("access-control-allow-origin"), "");
    }
    for page in ["/console", "/docs"] {
        let reply = ops.get(page).await;
        let policy = reply.header("content-security-policy");
        assert!(policy.starts_with("default-src 'none'; script-src 'self';"), "{policy}");
        assert!(!policy.contains("unsafe") && !policy.contains("http"), "{policy}");
        assert_eq!(reply.header("referrer-policy"), "no-referrer");
    }
    for path in ["/assets/..%2F..%2Fsrc/lib.rs", "/assets/console/%FF"] {
        assert_eq!(ops.get(path).await.refusal(), (404, "not_found"));
    }
}

#[tokio::test]
async fn only_the_sites_in_the_settings_are_let_in() {
    let settings = [
        &format!("web.cors_origins=['{SITE}']"),
        "web.tiles=https://tiles.example.com/{z}/{x}/{y}.png",
    ];
    let cluster = start(Shape { workers: 1, ..Shape::default() }, &settings).await;
    let nobody = User::new(&cluster.urls()[0], "");
    for (method, status) in [(Method::OPTIONS, 204), (Method::GET, 401)] {
        let reply = from_site(&nobody, method.clone(), SITE).await;
        assert_eq!((reply.status, reply.header("access-control-allow-origin")), (status, SITE));
        let other = from_site(&nobody, method, "https://app.example.com.example.org").await;
        assert_eq!(other.header("access-control-allow-origin"), "");
        assert_eq!(other.header("vary"), "Origin");
    }
    let page = nobody.get("/console").await;
    assert!(page.header("content-security-policy").ends_with("data: https://tiles.example.com"));
}

#[tokio::test]
async fn the_map_names_cars_while_they_are_few_and_always_counts_them() {
    let cluster = start(Shape::default(), &["location.stale_after=1h"]).await;
    let ops = User::ops(&cluster);
    ops.as_role("fleet", "f").await.place(row_of_cars("car", 4000, P)).await;
    let surge = json!({"multiplier": 1.5, "at": {"lat": P.0, "lng": P.1}});
    ops.post("/v1/admin/surge/overrides", surge).await.expect(200);
    let frame = async |north: f64, resolution: u8| {
        let query = format!("south=52&west=13&north={north}&east=14&resolution={resolution}");
        ops.get(&format!("/v1/admin/map?{query}")).await
    };
    for (north, resolution, count) in [(P.0 + 0.000_995, 9, 100), (53.0, 9, 4000), (53.0, 15, 4000)]
    {
        let frame = frame(north, resolution).await.expect(200);
        let cells = frame["cells"].as_array().unwrap();
        assert_eq!(cells.iter().map(|cell| cell["free"].as_u64().unwrap()).sum::<u64>(), count);
        assert_eq!(frame["cars"].as_array().map(Vec::len), (count == 100).then_some(100));
        assert_eq!(frame["resolution"], resolution.min(14));
        assert_eq!((&frame["estimated"], &frame["partial"]), (&json!(false), &json!(false)));
        assert_eq!(frame["surge"][0]["multiplier"], 1.5);
    }
    let upside_down = frame(51.0, 9).await.expect(422);
    assert!(upside_down["detail"].as_str().unwrap().starts_with("north"));
}
