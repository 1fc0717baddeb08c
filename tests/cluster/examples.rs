//! The SDK's examples, run against a cluster.

#![allow(dead_code, reason = "their `main`s only read the command line")]

#[path = "../../client/examples/driver.rs"]
mod driver;
#[path = "../../client/examples/rider.rs"]
mod rider;

use hexhail_client::Client;

use crate::support::*;

#[tokio::test]
async fn the_example_driver_takes_the_example_rider_to_the_end() {
    let mut cluster = start(Shape { workers: 1, ..Shape::default() }, &[]).await;
    let ops = User::ops(&cluster);
    let client = |user: User| Client::new(&user.url, &user.token).unwrap();
    let (car, ann) = (ops.as_role("driver", "car").await, ops.as_role("rider", "ann").await);
    let (car, ann) = (client(car), client(ann));
    let ride = async {
        cluster.until("the car", async || ops.nearby_ids(P, "").await.pop()).await.unwrap();
        rider::ride(&ann).await
    };
    let both = async { tokio::try_join!(driver::drive(&car), ride) };
    tokio::time::timeout(std::time::Duration::from_secs(120), both).await.unwrap().unwrap();
    let trip = &ops.get("/v1/trips").await.expect(200)["trips"][0];
    assert_eq!([&trip["status"], &trip["driver_id"]], ["completed", "car"]);
}
