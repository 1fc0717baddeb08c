//! The HTTP socket, and the bounds on its connections.

use std::{
    future::{Ready, ready},
    io,
    net::SocketAddr,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use axum_server::{
    Handle,
    accept::Accept,
    tls_rustls::{RustlsAcceptor, RustlsConfig},
};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio_util::sync::CancellationToken;
use tower_service::Service;

use crate::{limits::Seat, shared::Shared};

/// Every phone of a city may connect in the same second. The kernel caps this at `somaxconn`.
const BACKLOG: u32 = 65_535;
/// For the TLS handshake, and again for the first request's headers.
const OPENING_TIMEOUT: Duration = Duration::from_secs(10);
/// From one response to the end of the next request's headers. Load balancers commonly keep an
/// idle connection for 60 s, and must be the first to close it.
const IDLE_TIMEOUT: Duration = Duration::from_secs(75);
const HEADER_BYTES_MAX: usize = 64 << 10;
const HTTP2_STREAMS_MAX: u32 = 128;

pub fn listen(addr: SocketAddr) -> io::Result<TcpListener> {
    let socket = if addr.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    // Connections inherit it. Without it, a client that never reads its answer stays for ever.
    #[cfg(target_os = "linux")]
    socket2::SockRef::from(&socket).set_tcp_user_timeout(Some(IDLE_TIMEOUT))?;
    socket.bind(addr)?;
    socket.listen(BACKLOG)
}

/// Dropping it closes every connection.
pub struct Server {
    handle: Handle<SocketAddr>,
    ended: CancellationToken,
}

impl Server {
    pub fn start(
        shared: &Arc<Shared>,
        listener: TcpListener,
        tls: Option<rustls::ServerConfig>,
    ) -> Self {
        let (handle, ended) = (Handle::new(), CancellationToken::new());
        let mut server = axum_server::Server::from_listener(listener)
            .handle(handle.clone())
            .first_request_timeout(OPENING_TIMEOUT);
        let http = server.http_builder();
        http.http1().header_read_timeout(IDLE_TIMEOUT).max_buf_size(HEADER_BYTES_MAX);
        http.http2().keep_alive_interval(IDLE_TIMEOUT).max_concurrent_streams(HTTP2_STREAMS_MAX);

        let door = Door(Arc::clone(shared));
        let app = super::app(Arc::clone(shared)).into_make_service();
        let on_end = ended.clone().drop_guard();
        shared.spawn(async move {
            let _on_end = on_end;
            let served = match tls {
                None => server.acceptor(door).serve(app).await,
                Some(tls) => {
                    let tls = RustlsAcceptor::new(RustlsConfig::from_config(Arc::new(tls)));
                    let tls = tls.handshake_timeout(OPENING_TIMEOUT).acceptor(door);
                    server.acceptor(tls).serve(app).await
                }
            };
            if let Err(error) = served {
                tracing::error!(%error, "the HTTP server has failed");
            }
        });
        Self { handle, ended }
    }

    /// Takes no more connections, and waits for the calls in flight.
    pub async fn drain(&self, patience: Duration) {
        self.handle.graceful_shutdown(Some(patience));
        self.ended.cancelled().await;
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.handle.shutdown();
    }
}

/// Lets a connection in while there is a seat.
#[derive(Clone)]
struct Door(Arc<Shared>);

impl<S> Accept<TcpStream, S> for Door {
    type Stream = TcpStream;
    type Service = Seated<S>;
    type Future = Ready<io::Result<(TcpStream, Seated<S>)>>;

    fn accept(&self, stream: TcpStream, service: S) -> Self::Future {
        let seat = self.0.limits.seat(&self.0.metrics.http_connections);
        let seat = seat.ok_or_else(|| io::Error::other("too many connections"));
        let seat = stream.set_nodelay(true).and(seat);
        ready(seat.map(|seat| (stream, Seated { service, _seat: Arc::new(seat) })))
    }
}

/// A connection's service. It ends at an upgrade, where the WebSocket takes a seat of its own.
#[derive(Clone)]
struct Seated<S> {
    service: S,
    _seat: Arc<Seat>,
}

impl<R, S: Service<R>> Service<R> for Seated<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = S::Future;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.service.poll_ready(context)
    }

    fn call(&mut self, request: R) -> S::Future {
        self.service.call(request)
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_kernel_is_told_to_drop_a_client_that_takes_nothing() {
        let listener = listen("127.0.0.1:0".parse().unwrap()).unwrap();
        let _client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let (ours, _) = listener.accept().await.unwrap();
        assert_eq!(socket2::SockRef::from(&ours).tcp_user_timeout().unwrap(), Some(IDLE_TIMEOUT));
    }
}
