//! The SDK against scripted gateways, which fail exactly when a test needs them to.

use std::{assert_matches, sync::Arc, time::Duration};

use futures_util::{SinkExt, StreamExt};
use hexhail_client::{Client, Error, Event, Transport};
use hexhail_protocol::{
    Code, codec,
    link::{frame, tls},
    ping::{Duty, FleetPing, FleetReceipt, Ping, Rejection, Verdict},
    public::{ALPN, BODY_BYTES_MAX, Down, PingsReply, QuicEndpoint, Request, Up},
};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};
use tokio_tungstenite::WebSocketStream;

const HERE: Ping = Ping {
    lat: 52.52,
    lng: 13.405,
    heading: None,
    speed_mps: None,
    accuracy_m: None,
    at: None,
    sent_at: None,
    duty: Duty::Available,
};

async fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    (listener, url)
}

/// Gives every request the same answer.
async fn answering(status: u16, body: Value) -> String {
    let (listener, url) = listen().await;
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let mut lines = BufReader::new(socket).lines();
            while lines.next_line().await.unwrap().is_some_and(|line| !line.is_empty()) {}
            let answer = format!("HTTP/1.1 {status} -\r\nconnection: close\r\n\r\n{body}");
            lines.get_mut().write_all(answer.as_bytes()).await.unwrap();
        }
    });
    url
}

/// Hangs up on everyone.
async fn broken() -> String {
    let (listener, url) = listen().await;
    tokio::spawn(async move { while listener.accept().await.is_ok() {} });
    url
}

#[tokio::test]
async fn a_call_turns_to_the_next_gateway_only_when_one_cannot_serve() {
    let stopping = answering(503, json!(Code::Unavailable.because("stopping"))).await;
    let refusing = answering(403, json!(Code::Forbidden.because("not yours"))).await;
    let serving = answering(200, json!({"worker": "w2"})).await;
    let owner = async |first: &str| {
        let client = Client::builder(first, "t").gateway(&serving).build().unwrap();
        client.ring_owner(&"a".parse().unwrap(), None).await.map(|owner| owner.worker.to_string())
    };
    assert_eq!(owner(&broken().await).await, Ok("w2".into()));
    assert_eq!(owner(&stopping).await, Ok("w2".into()));
    assert_eq!(owner(&refusing).await, Err(Code::Forbidden.because("not yours").into()));
}

#[tokio::test]
async fn a_failure_names_its_cause_and_never_the_token() {
    let url = broken().await;
    let client = Client::new(&url, "secret").unwrap();
    let failure = client.config().await.unwrap_err();
    assert!(failure.is_passing() && failure.to_string().contains(&url), "{failure}");
    assert!(!format!("{failure:?} {client:?}").contains("secret"));

    let stranger = Client::new(&answering(404, json!("who?")).await, "t").unwrap();
    assert_matches!(stranger.config().await, Err(Error::Unexpected { .. }));
    assert_matches!(client.with_token("a\nb").config().await, Err(Error::Setup(_)));
    assert_matches!(Client::new("localhost:1", "t"), Err(Error::Setup(_)));
    assert_matches!(Client::builder(&url, "t").ca_pem("none").build(), Err(Error::Setup(_)));
}

struct Socket(WebSocketStream<TcpStream>);

impl Socket {
    /// Sets a cadence so slow that any ping has some other cause.
    async fn accept(listener: &TcpListener) -> Self {
        let (socket, _) = listener.accept().await.unwrap();
        let mut socket = Self(tokio_tungstenite::accept_async(socket).await.unwrap());
        socket.say(json!({"type": "cadence", "interval_ms": 3_600_000})).await;
        socket
    }

    async fn say(&mut self, message: Value) {
        self.0.send(message.to_string().into()).await.unwrap();
    }

    async fn hear(&mut self) -> Value {
        let heard = tokio::time::timeout(Duration::from_secs(12), self.0.next()).await;
        serde_json::from_str(heard.unwrap().unwrap().unwrap().to_text().unwrap()).unwrap()
    }
}

#[tokio::test]
async fn a_driver_pings_whenever_the_cluster_needs_to_hear() {
    let ((first, first_url), (second, second_url)) = (listen().await, listen().await);
    let client = Client::builder(&first_url, "old").gateway(&second_url).build().unwrap();
    let mut stream = client.driver_stream(Transport::WebSocket);
    stream.update(HERE);
    let mut socket = Socket::accept(&first).await;
    let ping = socket.hear().await;
    assert!(ping["type"] == "ping" && ping["at"].is_string() && ping["sent_at"].is_string());

    stream.update(Ping { lat: 52.521, ..HERE });
    socket.say(json!({"type": "ping_now"})).await;
    assert_eq!(socket.hear().await["lat"], 52.521);
    stream.update(Ping { duty: Duty::Offline, ..HERE });
    assert_eq!(socket.hear().await["duty"], "offline");
    client.renew_token("new");
    assert_eq!(socket.hear().await, json!({"type": "token", "token": "new"}));

    socket.say(json!({"type": "rejected", "reason": "teleport"})).await;
    socket.say(json!({"type": "reconnect"})).await;
    let mut socket = Socket::accept(&second).await;
    assert_eq!(socket.hear().await["duty"], "offline");
    socket.say(json!({"type": "cadence", "interval_ms": 100})).await;
    for _ in 0..4 {
        assert_eq!(socket.hear().await["type"], "ping");
    }
    assert_eq!(stream.event().await, Event::Connected);
    assert_eq!(stream.event().await, Event::Message(Down::Rejected { reason: Verdict::Teleport }));
    assert_matches!(stream.event().await, Event::Disconnected(_));
    assert_eq!(stream.event().await, Event::Connected);
}

/// A QUIC gateway that refuses the last ping of each call, or closes on its first call.
async fn feed_gateway(crashes: bool) -> String {
    let keys = tls::NodeKeys::generate().unwrap().0;
    let (chain, key) = (tls::chain(&keys.cert).unwrap(), tls::private_key(&keys.key).unwrap());
    let server = tls::server_builder().unwrap().with_no_client_auth();
    let mut server = server.with_single_cert(chain, key).unwrap();
    server.alpn_protocols = vec![ALPN.to_vec()];
    let server = Arc::new(quinn::crypto::rustls::QuicServerConfig::try_from(server).unwrap());
    let server = quinn::ServerConfig::with_crypto(server);
    let endpoint = quinn::Endpoint::server(server, "127.0.0.1:0".parse().unwrap()).unwrap();
    let port = endpoint.local_addr().unwrap().port();
    tokio::spawn(async move {
        let connection = endpoint.accept().await.unwrap().await.unwrap();
        let (mut control, mut ups) = connection.accept_bi().await.unwrap();
        let first = codec::open(&frame::read(&mut ups, 100).await.unwrap());
        assert_eq!(first, Ok(Up::Token { token: "t".into() }));
        frame::write(&mut control, codec::seal(&Down::Welcome {})).await.unwrap();
        while let Ok((send, receive)) = connection.accept_bi().await {
            if crashes {
                return connection.close(0_u32.into(), b"");
            }
            let request = frame::read_last(receive, BODY_BYTES_MAX).await.unwrap();
            let Ok(Request::Pings(pings)) = codec::open(&request) else { panic!("not pings") };
            let applied = pings.len() as u32 - 1;
            let rejected = vec![Rejection { index: applied, reason: Verdict::Stale }];
            let reply = PingsReply::Ok(FleetReceipt { applied, rejected });
            frame::write_last(send, codec::seal(&reply)).await.unwrap();
        }
    });
    let (server_name, ca) = (Some(tls::NODE_NAME.into()), Some(keys.ca));
    answering(200, json!(QuicEndpoint { host: None, port, server_name, ca })).await
}

#[tokio::test]
async fn a_feed_call_outlives_its_gateway_and_keeps_its_numbering_across_frames() {
    let patience = Duration::from_secs(60);
    let client =
        Client::builder(&feed_gateway(true).await, "t").gateway(&feed_gateway(false).await);
    let feed = client.timeout(patience).connect_timeout(patience).build().unwrap().feed();
    let receipt = feed.pings(vec![FleetPing::new("a", HERE); 2500]).await.unwrap();
    let refused: Vec<_> = receipt.rejected.iter().map(|refused| refused.index).collect();
    assert_eq!((receipt.applied, refused), (2498, vec![1999, 2499]));
}
