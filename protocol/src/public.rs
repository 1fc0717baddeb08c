//! The messages of the public WebSocket and QUIC interfaces.
//!
//! On QUIC, a client's first bidirectional stream is its control stream: it sends [`Up::Token`],
//! is answered [`Down::Welcome`], and the stream then stays open both ways. A driver's pings are
//! datagrams. Every further bidirectional stream carries one [`Request`] and its reply.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    Problem,
    hold::UnlockView,
    nearby::{Nearby, NearbyAnswer},
    ping::{FleetPing, FleetReceipt, Ping, Verdict},
    ride::{OfferEnd, OfferView, TripBrief},
};

pub const ALPN: &[u8] = b"hexhail/1";

/// The largest HTTP body, and the largest frame from a client.
pub const BODY_BYTES_MAX: usize = 4 << 20;

/// The most queries in one [`Request::Nearby`].
pub const QUERIES_PER_CALL_MAX: usize = 1000;

/// The most that the limits in one [`Request::Nearby`] may add up to.
pub const HITS_PER_CALL_MAX: usize = 20_000;

/// Where a gateway's QUIC interface is, and how to trust it: `GET /v1/quic`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct QuicEndpoint {
    /// `null` means the host that this answer came from.
    pub host: Option<String>,
    pub port: u16,
    /// The name in the certificate; `null` means the host.
    pub server_name: Option<String>,
    /// The cluster's own CA, as PEM, when the operator gave no certificate.
    pub ca: Option<String>,
}

/// From a client. Append only: the position is the binary form.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Up {
    /// Opens the stream, or renews it with a later token of the same caller.
    Token {
        token: String,
    },
    Ping(Ping),
    /// Asks for a [`Down::Receipt`].
    Receipt {},
}

/// To a client. Append only: the position is the binary form.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Down {
    /// The token was accepted.
    Welcome {},
    /// How often to ping from now on.
    Cadence { interval_ms: u32 },
    /// The cluster lost this driver's position.
    PingNow {},
    /// A ping was not applied.
    Rejected { reason: Verdict },
    /// This gateway is stopping: connect again, to another if there is one.
    Reconnect {},
    /// Why the stream is about to end, or why a message was not understood.
    Error(Problem),
    /// The driver's open offer.
    Offer(OfferView),
    /// The offer ended, and not by being accepted.
    OfferGone(OfferEnd),
    /// The driver's trip began, changed or ended.
    Trip(TripBrief),
    /// Every ping that came before the request has been judged, and this many of the stream's
    /// pings have been applied.
    Receipt { applied: u64 },
    /// A rider is waiting for this self-service vehicle to acknowledge.
    Unlock(UnlockView),
}

/// A call on a QUIC stream of its own. Append only: the position is the binary form.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Request {
    /// For a fleet. The reply is a [`PingsReply`].
    Pings(Vec<FleetPing>),
    /// The reply is a [`NearbyReply`].
    Nearby(Vec<Nearby>),
}

pub type PingsReply = Result<FleetReceipt, Problem>;

/// One outcome for each query, in order.
pub type NearbyReply = Result<Vec<Result<NearbyAnswer, Problem>>, Problem>;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        Code, Name, Timestamp, codec,
        nearby::NearbyDriver,
        ping::Rejection,
        trip::{OfferId, OfferStatus, TripId, TripStatus},
    };

    fn is_documented(message: &impl Serialize) {
        let bytes: Vec<_> = codec::seal(message).iter().map(|byte| format!("{byte:02x}")).collect();
        let example = format!("`{}`", bytes.join(" "));
        assert!(include_str!("../streams.md").contains(&example), "{example}");
    }

    /// Phones in the field are written from that page, so these bytes must never change.
    #[test]
    fn the_manuals_examples_are_the_bytes_on_the_wire() {
        let ping = Ping { lat: 52.5, lng: 13.25, ..Ping::default() };
        let at = Some(Timestamp::from_ms(1_800_000_000_000));
        is_documented(&Up::Token { token: "abc".into() });
        is_documented(&Up::Ping(ping));
        is_documented(&Up::Ping(Ping { heading: Some(90.0), at, ..ping }));
        is_documented(&Up::Receipt {});
        is_documented(&Down::Receipt { applied: 7 });
        is_documented(&Down::Welcome {});
        is_documented(&Down::Cadence { interval_ms: 4000 });
        is_documented(&Down::PingNow {});
        is_documented(&Down::Rejected { reason: Verdict::Teleport });
        is_documented(&Down::Reconnect {});
        is_documented(&Down::Error(Code::Unauthorized.because("no")));
        let (offer, trip) = (format!("offer_m_{:032}", 1), format!("trip_m_{:032}", 2));
        let (offer, trip): (OfferId, TripId) = (offer.parse().unwrap(), trip.parse().unwrap());
        let (pickup, dropoff) = [crate::Point::new(52.5, 13.25).unwrap(); 2].into();
        is_documented(&Down::Offer(OfferView {
            id: offer.clone(),
            trip_id: trip.clone(),
            pickup,
            dropoff,
            eta_s: Some(60),
            expires_at: Timestamp::from_ms(1_800_000_000_000),
            expires_in_ms: 100,
        }));
        is_documented(&Down::OfferGone(OfferEnd { id: offer, status: OfferStatus::Expired }));
        let status = TripStatus::Accepted;
        is_documented(&Down::Trip(TripBrief { id: trip, status, version: 3, pickup, dropoff }));
        is_documented(&Down::Unlock(UnlockView {
            id: format!("unlock_m_{:032}", 1).parse().unwrap(),
            vehicle_id: "a".parse().unwrap(),
            expires_at: Timestamp::from_ms(1_800_000_000_000),
            expires_in_ms: 100,
        }));

        is_documented(&Request::Pings(vec![FleetPing::new("a", ping)]));
        let rejected = vec![Rejection { index: 1, reason: Verdict::Stale }];
        is_documented(&PingsReply::Ok(FleetReceipt { applied: 2, rejected }));
        let query = Nearby::around(crate::Point::new(52.5, 13.25).unwrap());
        is_documented(&Request::Nearby(vec![query]));
        let driver = NearbyDriver {
            id: "a".into(),
            lat: 52.5,
            lng: 13.25,
            heading: None,
            product: Name::known("xl"),
            distance_m: 12.0,
            eta_s: 2,
            age_ms: 7,
        };
        let answer = NearbyAnswer { drivers: vec![driver], partial: false };
        is_documented(&NearbyReply::Ok(vec![Ok(answer)]));
    }
}
