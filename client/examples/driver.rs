//! A driver's app: it goes on duty, takes the first offer and drives that trip to its end.
//!
//! ```sh
//! cargo run -p hexhail-client --example driver -- http://127.0.0.1:8080 \
//!   "$(hexhail token --role driver --sub car-1)"
//! ```

use std::{error::Error, time::Duration};

use hexhail_client::{
    Client, Event, Transport,
    protocol::{Code, Point, ping::Ping, trip::Step},
};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let args: Vec<_> = std::env::args().skip(1).collect();
    let [url, token] = &args[..] else { return Err("give a gateway's URL and a token".into()) };
    drive(&Client::new(url, token)?).await
}

pub async fn drive(driver: &Client) -> Result<(), Box<dyn Error>> {
    // The stream reconnects by itself, and pings as often as the cluster asks.
    let mut stream = driver.driver_stream(Transport::Quic);
    let (here, mut gps) =
        (Point::new(52.521, 13.405)?, tokio::time::interval(Duration::from_secs(1)));
    let trip = loop {
        tokio::select! {
            _ = gps.tick() => stream.update(Ping::at_point(here)),
            event = stream.event() => match event {
                Event::Connected => println!("on duty"),
                Event::Disconnected(error) if error.is_passing() => println!("reconnecting: {error}"),
                Event::Disconnected(error) => return Err(error.into()),
                Event::Offer(offer) => match driver.accept(&offer.id).await {
                    Ok(trip) => break trip,
                    Err(error) if error.code() == Some(Code::OfferGone) => println!("too late"),
                    Err(error) => return Err(error.into()),
                },
                _ => {}
            },
        }
    };

    println!("accepted {}", trip.id);
    for step in [Step::Arriving, Step::Arrived, Step::Start, Step::Complete] {
        // An app takes each step when the driver taps for it.
        gps.tick().await;
        stream.update(Ping::at_point(here));
        println!("{}", driver.take_step(&trip.id, step).await?.status);
    }
    Ok(())
}
