//! Serves `/metrics` from a thread of its own. However many clients there are, the counting thread
//! makes at most one snapshot a second. A client without the token gets only the node's totals.

use std::collections::VecDeque;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::str::FromStr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use bytes::Bytes;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::sync::{Notify, mpsc, watch};
use tokio::task::AbortHandle;
use tokio::time::{self, Instant};
use tower_service::Service;
use trident_render::prometheus::{CONTENT_TYPE, Snapshot};

use super::token::Token;

/// How long a page is served from the cache.
const PAGE_LIFETIME: Duration = Duration::from_secs(1);
/// A further connection closes the oldest, so that idle ones cannot keep a scraper out.
const MAX_CONNECTIONS: usize = 32;
/// The time allowed for a request and its answer, after which the connection is closed.
const CONNECTION_TIME: Duration = Duration::from_secs(10);
const SNAPSHOT_WAIT: Duration = Duration::from_secs(5);
/// Bounds what a flood of connections costs.
const BETWEEN_CONNECTIONS: Duration = Duration::from_millis(5);
const REQUEST_BYTES: usize = 16 << 10;

/// A bare port means that port on the loopback interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address(pub SocketAddr);

impl FromStr for Address {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        let port = text.strip_prefix("localhost:").or(text.strip_prefix(':')).unwrap_or(text);
        let loopback = port.parse::<u16>().map(|port| (Ipv4Addr::LOCALHOST, port).into());
        let address = loopback.ok().or(text.parse().ok());
        address.filter(|address: &SocketAddr| address.port() != 0).map(Self).context(
            "give a port such as 9464 for this host alone, or an IP address and a port, such \
                 as 0.0.0.0:9464 or [::]:9464",
        )
    }
}

/// It stops listening when it is dropped.
pub struct Server {
    pub address: Address,
    /// A client is waiting for a snapshot.
    is_asked: Arc<AtomicBool>,
    /// Closing it ends the thread.
    answers: Option<mpsc::Sender<Snapshot>>,
    thread: Option<JoinHandle<()>>,
}

/// A reload changes it while the port stays open.
#[derive(Clone, Default)]
pub struct SharedToken(Arc<Mutex<Option<Token>>>);

impl SharedToken {
    /// Returns the previous token.
    pub fn replace(&self, token: Option<Token>) -> Option<Token> {
        std::mem::replace(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner), token)
    }

    fn is(&self, offered: &[u8]) -> bool {
        self.0.lock().is_ok_and(|token| token.as_ref().is_some_and(|token| token.is(offered)))
    }
}

struct Pages {
    token: SharedToken,
    wanted: Notify,
    latest: watch::Sender<Option<Page>>,
}

#[derive(Clone)]
struct Page {
    fresh_until: Instant,
    totals: Bytes,
    whole: Bytes,
}

impl Server {
    /// It notifies `wakeup` when it needs [an answer](Self::answer).
    pub fn start(address: Address, token: SharedToken, wakeup: Arc<Notify>) -> Result<Self> {
        let start = || -> io::Result<Self> {
            let socket = TcpListener::bind(address.0)?;
            socket.set_nonblocking(true)?;
            let (is_asked, (answers, answered)) =
                (Arc::new(AtomicBool::new(false)), mpsc::channel(1));
            let flag = is_asked.clone();
            let ask = move || {
                flag.store(true, SeqCst);
                wakeup.notify_one();
            };
            let (ready, is_ready) = std::sync::mpsc::channel();
            let thread = thread::Builder::new().name("listen".to_owned()).spawn(move || {
                let serve = async {
                    let socket = tokio::net::TcpListener::from_std(socket)?;
                    let _ = ready.send(Ok(()));
                    let pages =
                        Arc::new(Pages { token, wanted: Notify::new(), latest: <_>::default() });
                    tokio::spawn(accept(socket, pages.clone()));
                    make_pages(&pages, ask, answered).await;
                    Ok(())
                };
                let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
                let _ = ready.send(runtime.and_then(|runtime| runtime.block_on(serve)));
            })?;
            is_ready.recv().map_err(io::Error::other)??;
            Ok(Self { address, is_asked, answers: Some(answers), thread: Some(thread) })
        };
        start().with_context(|| format!("cannot listen on {}", address.0))
    }

    /// Makes a snapshot if a client is waiting for one.
    pub fn answer(&self, snapshot: impl FnOnce() -> Snapshot) {
        if let Some(answers) = self.answers.as_ref().filter(|_| self.is_asked.swap(false, SeqCst)) {
            // Each question gets one answer, so the channel has room.
            let _ = answers.try_send(snapshot());
        }
    }
}

impl Drop for Server {
    /// Waits until the port is free, which takes no more than the making of one page.
    fn drop(&mut self) {
        self.answers = None;
        self.thread.take().map(JoinHandle::join);
    }
}

/// Returns when no more snapshots can come.
async fn make_pages(pages: &Pages, ask: impl Fn(), mut answered: mpsc::Receiver<Snapshot>) {
    let mut earliest = Instant::now();
    loop {
        let question = async {
            time::sleep_until(earliest).await;
            pages.wanted.notified().await;
            ask();
            std::future::pending().await
        };
        let answer = tokio::select! {
            answer = answered.recv() => answer,
            never = question => never,
        };
        let Some(snapshot) = answer else { return };
        earliest = Instant::now() + PAGE_LIFETIME;
        let (totals, whole) = (snapshot.totals().render().into(), snapshot.render().into());
        pages.latest.send_replace(Some(Page { fresh_until: earliest, totals, whole }));
    }
}

async fn accept(socket: tokio::net::TcpListener, pages: Arc<Pages>) {
    let router = Router::new()
        .route("/", get(async || "trident-bpf serves Prometheus at /metrics\n"))
        .route("/metrics", get(metrics))
        .with_state(pages);
    let mut open = VecDeque::<AbortHandle>::new();
    loop {
        // A failure is the client's fault, or a lack of descriptors that may be temporary.
        if let Ok((stream, _)) = socket.accept().await {
            open.retain(|connection| !connection.is_finished());
            if open.len() == MAX_CONNECTIONS {
                open.pop_front().inspect(AbortHandle::abort);
            }
            let router = router.clone();
            let service = service_fn(move |request| router.clone().call(request));
            let connection = (http1::Builder::new().keep_alive(false).half_close(true))
                .max_buf_size(REQUEST_BYTES)
                .serve_connection(TokioIo::new(stream), service);
            open.push_back(tokio::spawn(time::timeout(CONNECTION_TIME, connection)).abort_handle());
        }
        time::sleep(BETWEEN_CONNECTIONS).await;
    }
}

/// Credentials of another scheme are meant for a proxy.
fn bearer(headers: &HeaderMap) -> Option<&[u8]> {
    let credentials = headers.get(header::AUTHORIZATION)?.as_bytes();
    let (scheme, token) = credentials.split_at_checked("bearer".len())?;
    scheme.eq_ignore_ascii_case(b"bearer").then_some(token.trim_ascii())
}

async fn metrics(State(pages): State<Arc<Pages>>, headers: HeaderMap) -> Response {
    let offered = bearer(&headers);
    if offered.is_some_and(|token| !pages.token.is(token)) {
        let challenge = [(header::WWW_AUTHENTICATE, r#"Bearer error="invalid_token""#)];
        let why = "that is not the token in this collector's listen-token file\n";
        return (StatusCode::UNAUTHORIZED, challenge, why).into_response();
    }
    let (now, mut latest) = (Instant::now(), pages.latest.subscribe());
    let is_fresh = |page: &Option<Page>| page.as_ref().is_some_and(|page| now < page.fresh_until);
    if !is_fresh(&latest.borrow()) {
        pages.wanted.notify_one();
    }
    let page = time::timeout(SNAPSHOT_WAIT, latest.wait_for(is_fresh)).await;
    let Some(page) = page.ok().and_then(|page| page.ok()?.clone()) else {
        return (StatusCode::SERVICE_UNAVAILABLE, "the collector is not counting\n")
            .into_response();
    };
    let text = if offered.is_some() { page.whole } else { page.totals };
    ([(header::CONTENT_TYPE, CONTENT_TYPE)], text).into_response()
}
