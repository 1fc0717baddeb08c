//! The public QUIC interface: a session on the control stream and datagrams, and a call on each
//! further stream.

use std::{io, net::UdpSocket, sync::Arc, time::Duration};

use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use hexhail_protocol::{
    Code, Problem,
    auth::Role,
    codec::{self, CodecError},
    feed::Opened,
    link::{
        frame::{self, FrameError},
        quic::{endpoint_config, large_packets},
    },
    ping::FleetReceipt,
    public::{BODY_BYTES_MAX, Down, Up},
};
use quinn::{
    Connection, Endpoint, Incoming, RecvStream, SendStream, TransportConfig, VarInt,
    crypto::rustls::QuicServerConfig,
};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, watch},
    task::JoinSet,
    time::{Instant, timeout},
};

use super::session::{self, Closed, Heard, MESSAGE_BYTES_MAX, Wire};
use crate::{
    caller::Caller,
    hush::Hush,
    limits::{SMALL_BYTES, Seat, Share},
    shared::Shared,
};

/// Connections that have not yet shown a token. From half of it, addresses must prove themselves.
const STRANGERS_MAX: usize = 16_384;
/// From the first packet to the token.
const TOKEN_TIMEOUT: Duration = Duration::from_secs(10);
const CALL_TIMEOUT: Duration = Duration::from_secs(30);
const IDLE_TIMEOUT_MS: u32 = 60_000;
/// Short enough to keep a phone's NAT mapping.
const KEEP_ALIVE: Duration = Duration::from_secs(25);
/// Closing discards what is unsent, so the client gets this long to read it and close first.
const LINGER: Duration = Duration::from_secs(1);

/// What one connection may have the gateway hold.
struct Allowance {
    streams: u32,
    window_bytes: u32,
    request_bytes: usize,
}

const PHONE: Allowance =
    Allowance { streams: 8, window_bytes: 32 << 10, request_bytes: SMALL_BYTES };
const BACK_END: Allowance =
    Allowance { streams: 256, window_bytes: 16 << 20, request_bytes: BODY_BYTES_MAX };

pub fn endpoint(
    socket: UdpSocket,
    tls: rustls::ServerConfig,
    secret: &[u8],
) -> io::Result<Endpoint> {
    let mut transport = TransportConfig::default();
    transport
        .max_concurrent_bidi_streams(PHONE.streams.into())
        .max_concurrent_uni_streams(0_u32.into())
        // This one cannot be raised later, and the connection's window bounds it meanwhile.
        .stream_receive_window((BACK_END.window_bytes / 4).into())
        .receive_window(PHONE.window_bytes.into())
        .send_window(PHONE.window_bytes.into())
        .datagram_receive_buffer_size(Some(MESSAGE_BYTES_MAX))
        .datagram_send_buffer_size(0)
        .mtu_discovery_config(large_packets())
        .keep_alive_interval(Some(KEEP_ALIVE))
        .max_idle_timeout(Some(VarInt::from_u32(IDLE_TIMEOUT_MS).into()));
    let tls = QuicServerConfig::try_from(tls).map_err(io::Error::other)?;
    let mut server = quinn::ServerConfig::with_crypto(Arc::new(tls));
    server.transport_config(Arc::new(transport)).max_incoming(STRANGERS_MAX);
    let config = endpoint_config(secret, socket.local_addr()?);
    Endpoint::new(config, Some(server), socket, Arc::new(quinn::TokioRuntime))
}

pub async fn accept(shared: Arc<Shared>, endpoint: Endpoint) {
    let strangers = Arc::new(Semaphore::new(STRANGERS_MAX));
    while let Some(incoming) = endpoint.accept().await {
        let is_crowded = strangers.available_permits() < STRANGERS_MAX / 2;
        if is_crowded && !incoming.remote_address_validated() {
            let _ = incoming.retry();
            continue;
        }
        let stranger = Arc::clone(&strangers).try_acquire_owned().ok();
        match stranger.zip(shared.limits.seat(&shared.metrics.quic_connections)) {
            Some((stranger, seat)) if !shared.stopping.is_cancelled() => {
                shared.spawn(greet(Arc::clone(&shared), incoming, stranger, seat));
            }
            _ => incoming.refuse(),
        }
    }
}

/// Takes a connection as far as its token. The session is a task of its own, which need not be as
/// large as a handshake.
async fn greet(shared: Arc<Shared>, incoming: Incoming, _place: OwnedSemaphorePermit, seat: Seat) {
    let opening = async {
        let connection = incoming.await.ok()?;
        let (send, mut receive) = connection.accept_bi().await.ok()?;
        let first = frame::read(&mut receive, MESSAGE_BYTES_MAX).await;
        Some((connection, send, receive, first))
    };
    let Ok(Some((connection, mut send, receive, first))) = timeout(TOKEN_TIMEOUT, opening).await
    else {
        return;
    };
    match identify(&shared, first).await {
        Ok((caller, share)) => {
            let place = (seat, share);
            let serving = serve(Arc::clone(&shared), connection, (send, receive), caller, place);
            shared.streams.spawn(shared.until_stopped(serving));
        }
        Err(problem) => {
            let refusal = frame::write(&mut send, codec::seal(&Down::Error(problem)));
            let _ = timeout(LINGER, refusal).await;
            hang_up(&connection, send).await;
        }
    }
}

async fn identify(
    shared: &Shared,
    first: Result<impl AsRef<[u8]>, FrameError>,
) -> Result<(Caller, Share), Problem> {
    let Up::Token { token } = open(first.map_err(unreadable)?.as_ref())? else {
        return Err(Code::Unauthorized.because("the first message must be a token"));
    };
    let caller = shared.authenticate(&token).await?;
    session::admit(&caller, &*shared.edition()?)?;
    shared.limits.stream(&caller).map(|share| (caller, share))
}

async fn serve(
    shared: Arc<Shared>,
    connection: Connection,
    (send, receive): (SendStream, RecvStream),
    caller: Caller,
    _place: (Seat, Share),
) {
    let allowance = if caller.is_phone() { &PHONE } else { &BACK_END };
    connection.set_max_concurrent_bi_streams(allowance.streams.into());
    connection.set_receive_window(allowance.window_bytes.into());
    connection.set_send_window(allowance.window_bytes.into());

    let caller = Arc::new(caller);
    let (renewals, latest) = watch::channel(Arc::clone(&caller));
    // A task of its own, so that a ping does not poll it.
    let calls = take_calls(Arc::clone(&shared), connection.clone(), latest, allowance);
    let calls = tokio::spawn(shared.until_stopped(calls));
    let mut wire = Control { send, heard: heard(connection.clone(), receive), renewals };
    session::run(&shared, caller, &mut wire).await;
    drop(wire.renewals);
    let _ = calls.await;
    hang_up(&connection, wire.send).await;
}

async fn hang_up(connection: &Connection, mut control: SendStream) {
    let _ = control.finish();
    let _ = timeout(LINGER, connection.closed()).await;
    connection.close(0_u32.into(), b"");
}

fn open<'a, T: serde::Deserialize<'a>>(sealed: &'a [u8]) -> Result<T, Problem> {
    codec::open(sealed).map_err(malformed)
}

fn malformed(error: CodecError) -> Problem {
    Code::BadRequest.because(error)
}

fn unreadable(error: FrameError) -> Problem {
    let too_large = matches!(error, FrameError::TooLarge { .. });
    if too_large { Code::TooLarge } else { Code::BadRequest }.because(error)
}

struct Control {
    send: SendStream,
    heard: BoxStream<'static, Result<Heard, Closed>>,
    renewals: watch::Sender<Arc<Caller>>,
}

/// Datagrams and control frames as one stream, which keeps a half-read frame between polls.
fn heard(connection: Connection, control: RecvStream) -> BoxStream<'static, Result<Heard, Closed>> {
    let datagrams = stream::unfold(connection, |connection| async {
        let datagram = connection.read_datagram().await.ok()?;
        Some((Ok(open(&datagram).map(Some)), connection))
    });
    let frames = stream::unfold(Some(control), |control| async {
        let mut control = control?;
        match frame::read(&mut control, MESSAGE_BYTES_MAX).await {
            Ok(frame) => Some((Ok(open(&frame).map(Some)), Some(control))),
            Err(error @ FrameError::TooLarge { .. }) => Some((Ok(Err(unreadable(error))), None)),
            Err(_) => None,
        }
    });
    // Datagrams first, so that those sent just before the end still count.
    let (mut frames, mut hush) =
        (frames.chain(stream::iter([Err(Closed)])).boxed(), Hush::default());
    let frames =
        stream::poll_fn(move |context| hush.poll(context, |it| frames.poll_next_unpin(it)));
    stream::select_with_strategy(datagrams, frames, |_: &mut ()| stream::PollNext::Left).boxed()
}

impl Wire for Control {
    async fn receive(&mut self) -> Result<Heard, Closed> {
        self.heard.next().await.unwrap_or(Err(Closed))
    }

    async fn send(&mut self, message: Down) -> Result<(), Closed> {
        frame::write(&mut self.send, codec::seal(&message)).await.or(Err(Closed))
    }

    fn renewed(&mut self, caller: &Arc<Caller>) {
        self.renewals.send_replace(Arc::clone(caller));
    }
}

/// Answers calls until the session ends, and then finishes those in flight.
async fn take_calls(
    shared: Arc<Shared>,
    connection: Connection,
    mut caller: watch::Receiver<Arc<Caller>>,
    allowance: &'static Allowance,
) {
    let mut calls = JoinSet::new();
    loop {
        tokio::select! {
            biased;
            Some(_) = calls.join_next() => {}
            renewal = caller.changed() => if renewal.is_err() { break },
            stream = connection.accept_bi() => {
                let Ok((send, receive)) = stream else { break };
                let (shared, caller) = (Arc::clone(&shared), Arc::clone(&caller.borrow()));
                calls.spawn(timeout(CALL_TIMEOUT, async move {
                    let reply = answer(&shared, &caller, receive, allowance).await;
                    // A client that does not read would have its replies pile up here.
                    let share = room_for(&shared, &caller, reply.as_ref().map_or(0, Vec::len));
                    let reply = share.as_ref().map_err(Problem::clone).and(reply);
                    // A refusal has the same bytes whatever was asked.
                    let refusal = |problem| codec::seal(&Err::<FleetReceipt, _>(problem));
                    frame::write_last(send, reply.unwrap_or_else(refusal)).await
                }));
            }
        }
    }
    while calls.join_next().await.is_some() {}
}

async fn answer(
    shared: &Shared,
    caller: &Caller,
    receive: RecvStream,
    allowance: &Allowance,
) -> Result<Vec<u8>, Problem> {
    let read = read_request(shared, caller, receive, allowance.request_bytes).await;
    shared.require_valid(caller)?;
    let (request, _share) = read?;
    Ok(match Opened::new(&request).map_err(malformed)? {
        Opened::Pings(entries) => {
            caller.require(&[Role::Fleet])?;
            let entries = entries.map(|entry| entry.map(Some).map_err(malformed));
            codec::seal(&shared.report_fleet(caller, entries).await)
        }
        Opened::Nearby(queries) => {
            let deadline = shared.edition()?.settings.nearby.deadline.duration();
            let join = || shared.limits.batches.join(Instant::now(), deadline / 2);
            let place = (queries.len() > 1).then(join).transpose();
            let _place = place.inspect_err(|_| shared.metrics.unanswered(queries.len()))?;
            codec::seal(&shared.nearby(caller, &queries).await)
        }
    })
}

/// Counts a large message against its caller, until the share is dropped.
fn room_for(shared: &Shared, caller: &Caller, bytes: usize) -> Result<Option<Share>, Problem> {
    (bytes > SMALL_BYTES).then(|| shared.limits.buffer(caller, bytes)).transpose()
}

/// A large request counts against its caller from its length on, which is before it takes memory.
async fn read_request(
    shared: &Shared,
    caller: &Caller,
    mut stream: RecvStream,
    bytes_max: usize,
) -> Result<(Vec<u8>, Option<Share>), Problem> {
    let bytes = frame::read_length(&mut stream, bytes_max).await.map_err(unreadable)?;
    let share = room_for(shared, caller, bytes)?;
    Ok((frame::read_last_body(stream, bytes).await.map_err(unreadable)?, share))
}
