//! A rider's app: it looks for cars, books a ride and follows it to its end.
//!
//! ```sh
//! cargo run -p hexhail-client --example rider -- http://127.0.0.1:8080 \
//!   "$(hexhail token --role rider --sub ann)"
//! ```

use std::error::Error;

use hexhail_client::{
    Client, TripEvent,
    protocol::{Point, nearby::Nearby, ride::QuoteRequest},
};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let args: Vec<_> = std::env::args().skip(1).collect();
    let [url, token] = &args[..] else { return Err("give a gateway's URL and a token".into()) };
    ride(&Client::new(url, token)?).await
}

pub async fn ride(rider: &Client) -> Result<(), Box<dyn Error>> {
    let (here, there) = (Point::new(52.52, 13.405)?, Point::new(52.53, 13.41)?);
    for car in rider.nearby(&Nearby::around(here)).await?.drivers {
        println!("a {} car is {:.0} m away", car.product, car.distance_m);
    }

    let quote = rider.quote(&QuoteRequest::between(here, there)).await?;
    println!("quoted {} in minor units of {}", quote.amount, quote.currency);

    // Confirming the same quote again would give the same trip, so a retry is safe.
    let trip = rider.confirm(&quote.id, None).await?;
    let mut follower = rider.follow_trip(&trip.id);
    while let Some(event) = follower.next().await? {
        match event {
            TripEvent::Trip(trip) => println!("{}", trip.status),
            TripEvent::Position(car) => {
                car.eta_s.inspect(|seconds| println!("the car is {seconds} s away"));
            }
        }
    }
    Ok(())
}
