//! A cluster under watch, and clients that do what the SDK never would.

use std::{sync::Arc, time::Duration};

use hexhail_bench::strain::memory::{Mebibytes, Memory};
use hexhail_client::Client;
use hexhail_protocol::{
    Code, Problem, codec,
    link::{frame, tls},
    public::{ALPN, Down, Up},
};
use quinn::{Connection, RecvStream, SendStream, crypto::rustls::QuicClientConfig};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};

use crate::support::*;

pub const MIB: usize = 1 << 20;

pub struct Rig {
    pub cluster: Cluster,
    pub ops: User,
    memory: Memory,
    at_first: Mebibytes,
}

impl Rig {
    pub async fn start(settings: &[&str]) -> Self {
        let cluster = start(Shape { workers: 1, ..Shape::default() }, settings).await;
        let memory = Memory::of(&cluster.client().unwrap()).await.unwrap();
        Self { ops: User::ops(&cluster), at_first: memory.now().unwrap(), memory, cluster }
    }

    /// It still serves, and no process was ever more than `growth_mib` above its first size.
    pub async fn end(mut self, growth_mib: f64) {
        let bystander = self.ops.as_role("driver", "bystander").await;
        assert_eq!(bystander.ping(F, serde_json::json!({})).await, "applied");
        self.cluster.check_alive().unwrap();
        for (name, peak) in self.memory.peak().unwrap() {
            let first = self.at_first[&name];
            assert!(peak - first <= growth_mib, "the {name} grew from {first} to {peak} MiB");
        }
    }

    /// Kills it, and starts another in its place.
    pub async fn restart_gateway(&mut self) {
        self.cluster.restart("g1").unwrap();
        let ops = self.cluster.client().unwrap();
        until("the gateway", async || ops.is_ready().await).await;
        self.memory = Memory::of(&ops).await.unwrap();
    }

    pub fn sdk(&self, user: &User) -> Client {
        let builder = Client::builder(&user.url, &user.token);
        builder.timeout(PATIENCE).connect_timeout(PATIENCE).build().unwrap()
    }

    /// The gateway has one address for both HTTP and QUIC.
    fn addr(&self) -> std::net::SocketAddr {
        self.ops.url.trim_start_matches("http://").parse().unwrap()
    }

    /// A TCP connection that has sent `text`.
    pub async fn tcp(&self, text: &str) -> TcpStream {
        let mut socket = TcpStream::connect(self.addr()).await.unwrap();
        let _ = socket.write_all(text.as_bytes()).await;
        socket
    }

    /// A QUIC connection that has shown no token.
    pub async fn stranger(&self) -> Result<Connection, quinn::ConnectionError> {
        let way_in = self.ops.get("/v1/quic").await.expect(200);
        let roots = tls::roots(way_in["ca"].as_str().unwrap()).unwrap();
        let mut tls =
            tls::client_builder().unwrap().with_root_certificates(roots).with_no_client_auth();
        tls.alpn_protocols = vec![ALPN.to_vec()];
        let config = quinn::ClientConfig::new(Arc::new(QuicClientConfig::try_from(tls).unwrap()));
        let endpoint = quinn::Endpoint::client("127.0.0.1:0".parse().unwrap()).unwrap();
        let name = way_in["server_name"].as_str().unwrap();
        endpoint.connect_with(config, self.addr(), name).unwrap().await
    }

    /// A QUIC connection that has sent `first`, and the gateway's answer.
    pub async fn greet(&self, first: Vec<u8>) -> (Quic, Down) {
        let connection = self.stranger().await.unwrap();
        let (mut send, mut receive) = connection.open_bi().await.unwrap();
        frame::write(&mut send, first).await.unwrap();
        let down = codec::open(&frame::read(&mut receive, MIB).await.unwrap()).unwrap();
        (Quic { connection, _control: (send, receive) }, down)
    }

    pub async fn quic(&self, user: &User) -> Quic {
        let (quic, down) = self.greet(codec::seal(&Up::Token { token: user.token.clone() })).await;
        assert_eq!(down, Down::Welcome {});
        quic
    }
}

pub struct Quic {
    pub connection: Connection,
    _control: (SendStream, RecvStream),
}

impl Quic {
    /// Begins a call that claims `length` bytes, and sends `bytes` of them.
    pub async fn begin(&self, length: usize, bytes: &[u8]) -> (SendStream, RecvStream) {
        let (mut send, receive) = self.connection.open_bi().await.unwrap();
        let _ = send.write_all(&[&(length as u32).to_le_bytes(), bytes].concat()).await;
        (send, receive)
    }

    /// Why a call was refused, if it was.
    pub async fn refusal(&self, request: &[u8]) -> Option<Code> {
        refusal(self.begin(request.len(), request).await.1).await
    }
}

pub async fn refusal(reply: RecvStream) -> Option<Code> {
    let reply = frame::read_last(reply, 64 * MIB).await.unwrap();
    codec::open::<Result<(), Problem>>(&reply).ok()?.err().map(|problem| problem.code)
}

/// The status of the next answer, or `None` if the gateway hangs up.
pub async fn status(socket: &mut TcpStream) -> Option<u16> {
    let mut head = [0; 12];
    timeout(PATIENCE, socket.read_exact(&mut head)).await.expect("it stayed silent").ok()?;
    str::from_utf8(&head[9..]).unwrap().parse().ok()
}

pub fn head(user: &User, path: &str, length: usize) -> String {
    let authorization = format!("Authorization: Bearer {}", user.token);
    format!(
        "POST {path} HTTP/1.1\r\nHost: a\r\n{authorization}\r\nContent-Length: {length}\r\n\r\n"
    )
}

/// Polls until `holds`.
pub async fn until(what: &str, holds: impl AsyncFn() -> bool) {
    let poll = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    timeout(PATIENCE, poll).await.unwrap_or_else(|_| panic!("waited in vain for {what}"));
}
