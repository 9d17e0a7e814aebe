//! One HTTPS connection to a hub, direct or through a proxy.

use std::{
    fmt::Display,
    net::SocketAddr,
    time::{Duration, Instant},
};

use bytes::Bytes;
use fluxline_model::{Error, Result, error, fail};
use http_body_util::{BodyExt, Limited};
use hyper::{
    Request, Response, Uri,
    body::Incoming,
    client::conn::http1::{self, SendRequest},
    header,
};
use hyper_util::{client::proxy::matcher::Matcher, rt::TokioIo};
use tokio::{
    io::BufReader,
    net::{TcpStream, lookup_host},
    task::JoinSet,
    time::timeout,
};
use tokio_rustls::{TlsConnector, rustls::pki_types::ServerName};

use crate::{
    Address, Invite,
    protocol::{Body, Route, WRITER_PATIENCE, whole_body},
    tls::{Trust, Verdict},
};

/// rustls asks the socket for a few kilobytes at a time; a buffer saves most of those calls.
pub const READ_BUFFER: usize = 128 << 10;
/// How much rustls may encrypt before it must write.
pub const WRITE_BUFFER: usize = 256 << 10;

pub struct Connection {
    address: Address,
    requests: SendRequest<Body>,
    /// The invites that belong to the hub that answered.
    invites: Vec<Invite>,
    pub round_trip: Duration,
    /// Ends the task that drives the socket when the connection is dropped.
    _driver: JoinSet<()>,
}

pub fn unreachable(address: &Address, cause: impl Display) -> Error {
    error!(Unreachable, "cannot reach the hub at {}: {cause}", address.authority())
}

/// hyper's own message leaves out the cause.
pub fn broken(address: &Address, cause: &(dyn std::error::Error + 'static)) -> Error {
    let innermost = std::iter::successors(Some(cause), |cause| cause.source()).last();
    unreachable(address, innermost.unwrap_or(cause))
}

/// Gives up on a step that takes longer than `patience`.
pub async fn within<T>(
    address: &Address,
    patience: Duration,
    step: impl Future<Output = Result<T>>,
) -> Result<T> {
    timeout(patience, step).await.unwrap_or_else(|_| Err(unreachable(address, silence(patience))))
}

fn silence(patience: Duration) -> String {
    format!("no answer for {patience:.0?}")
}

impl Connection {
    /// `invites` are tried in order; without any, the user's are read.
    pub async fn open(address: &Address, invites: &[Invite]) -> Result<Self> {
        let mut invites = if invites.is_empty() { Invite::available()? } else { invites.to_vec() };
        let names_host = |invite: &Invite| {
            invite.fingerprint.is_none() && invite.host.as_ref() == Some(&address.host)
        };
        let fingerprints = invites.iter().filter_map(|invite| invite.fingerprint.clone()).collect();
        let trust = Trust::new(fingerprints, invites.iter().any(names_host));
        let connector = TlsConnector::from(trust.config()?);
        let name = ServerName::try_from(address.host.clone())
            .map_err(|_| error!(Invalid, "{:?} is not a host name", address.host))?;

        let socket = dial(address).await?;
        // The handshake, unlike the connect, spans proxies and tunnels.
        let begun = Instant::now();
        let secured = within(address, WRITER_PATIENCE, async {
            let socket = BufReader::with_capacity(READ_BUFFER, socket);
            connector.connect(name, socket).await.map_err(|cause| broken(address, &cause))
        })
        .await;
        let round_trip = begun.elapsed();
        let verdict = trust.verdict.lock().take();
        match verdict {
            Some(Verdict::Refused(why)) => {
                fail!(Denied, "the hub at {} is not trusted: {why}", address.authority())
            }
            Some(Verdict::Pinned(seen)) => {
                invites.retain(|i| i.fingerprint.as_ref() == Some(&seen))
            }
            _ => invites.retain(names_host),
        }
        let mut secured = secured?;
        secured.get_mut().1.set_buffer_limit(Some(WRITE_BUFFER));
        let (requests, driven) = http1::handshake(TokioIo::new(secured))
            .await
            .map_err(|cause| broken(address, &cause))?;
        let mut driver = JoinSet::new();
        driver.spawn(async move { drop(driven.await) });
        Ok(Self { address: address.clone(), requests, invites, round_trip, _driver: driver })
    }

    /// Returns the reply's body, or the hub's refusal as an error.
    pub async fn request(&mut self, route: Route, body: Body) -> Result<Incoming> {
        let address = &self.address;
        let fitting =
            self.invites.iter().find(|invite| invite.covers(route.needs(), &address.path));
        let token = fitting.or(self.invites.first()).map_or("", |invite| &invite.token);
        let request = Request::post(route.uri(&address.path))
            .header(header::HOST, address.authority())
            .header(header::AUTHORIZATION, format!("Bearer {token}"))
            .header(header::TE, "trailers")
            .body(body)
            .map_err(|cause| error!(Invalid, "cannot ask for {address}: {cause}"))?;
        self.requests.ready().await.map_err(|cause| broken(address, &cause))?;
        let reply = self.requests.send_request(request).await.map_err(|c| broken(address, &c))?;
        if reply.status().is_success() {
            Ok(reply.into_body())
        } else {
            Err(refusal(address, reply).await)
        }
    }
}

async fn refusal(address: &Address, reply: Response<Incoming>) -> Error {
    let status = reply.status();
    let body = Limited::new(reply.into_body(), 1 << 16).collect().await;
    serde_json::from_slice(&body.map(|body| body.to_bytes()).unwrap_or_default())
        .unwrap_or_else(|_| unreachable(address, format_args!("it answers {status}")))
}

async fn dial(address: &Address) -> Result<TcpStream> {
    let target: Uri = format!("https://{}", address.authority()).parse().unwrap_or_default();
    // A proxy's loopback is not ours, and SSH tunnels end on ours.
    let socket = match Matcher::from_env().intercept(&target).filter(|_| !address.is_loopback()) {
        None => connect(&address.host, address.port).await,
        Some(proxy) => tunnel(address, proxy.uri(), proxy.basic_auth()).await.map_err(|cause| {
            let name = proxy.uri().authority().map_or("", |authority| authority.as_str());
            format!("through the proxy {name}: {cause}").into()
        }),
    };
    let socket = socket.map_err(|cause: AnyError| unreachable(address, cause))?;
    socket.set_nodelay(true).map_err(|cause| unreachable(address, cause))?;
    Ok(socket)
}

type AnyError = Box<dyn std::error::Error + Send + Sync>;

async fn connect(host: &str, port: u16) -> std::result::Result<TcpStream, AnyError> {
    /// A resolver waits 5 s for each name server that is down.
    const LOOKUP_PATIENCE: Duration = Duration::from_secs(30);
    let found = timeout(LOOKUP_PATIENCE, lookup_host((host, port))).await;
    first_to_answer(found.map_err(|_| "its name cannot be looked up")??).await
}

/// Tries each address without waiting long for those before it, which a firewall may swallow.
async fn first_to_answer(
    addresses: impl Iterator<Item = SocketAddr>,
) -> std::result::Result<TcpStream, AnyError> {
    const HEAD_START: Duration = Duration::from_millis(300);
    let (mut addresses, mut tries) = (addresses.fuse(), JoinSet::new());
    let mut failure: AnyError = "its name has no address".into();
    loop {
        if let Some(address) = addresses.next() {
            tries.spawn(timeout(WRITER_PATIENCE, TcpStream::connect(address)));
        }
        let Ok(ended) = timeout(HEAD_START, tries.join_next()).await else { continue };
        failure = match ended.transpose()? {
            None => return Err(failure),
            Some(Ok(Ok(socket))) => return Ok(socket),
            Some(Ok(Err(cause))) => cause.into(),
            Some(Err(_)) => silence(WRITER_PATIENCE).into(),
        };
    }
}

async fn tunnel(
    address: &Address,
    proxy: &Uri,
    credentials: Option<&header::HeaderValue>,
) -> std::result::Result<TcpStream, AnyError> {
    if proxy.scheme_str() != Some("http") {
        return Err("only http:// proxies are supported; change HTTPS_PROXY or set NO_PROXY".into());
    }
    let host = proxy.host().unwrap_or_default().trim_matches(['[', ']']);
    let socket = connect(host, proxy.port_u16().unwrap_or(80)).await?;
    let (mut requests, driven) = http1::handshake(TokioIo::new(socket)).await?;
    let mut driver = JoinSet::new();
    driver.spawn(driven.with_upgrades());
    let mut request =
        Request::connect(address.authority()).header(header::HOST, address.authority());
    if let Some(credentials) = credentials {
        request = request.header(header::PROXY_AUTHORIZATION, credentials);
    }
    let asked = requests.send_request(request.body(whole_body(Bytes::new()))?);
    let reply = timeout(WRITER_PATIENCE, asked).await.map_err(|_| silence(WRITER_PATIENCE))??;
    if !reply.status().is_success() {
        return Err(format!("it answers {}", reply.status()).into());
    }
    let parts = hyper::upgrade::on(reply).await?.downcast::<TokioIo<TcpStream>>();
    Ok(parts.map_err(|_| "it did not hand over the connection")?.io.into_inner())
}

#[cfg(test)]
mod tests {
    use tokio::net::{TcpListener, TcpSocket};

    use super::*;
    use crate::client::Reactor;

    #[test]
    fn an_address_that_never_answers_does_not_hide_the_next() -> std::result::Result<(), AnyError> {
        Reactor::new()?.run(async {
            // A listener whose queue is full drops what arrives, as a firewall does.
            let socket = TcpSocket::new_v4()?;
            socket.bind(([127, 0, 0, 1], 0).into())?;
            let (deaf, mut queued) = (socket.listen(1)?, Vec::new());
            let patience = Duration::from_millis(200);
            while let Ok(made) = timeout(patience, TcpStream::connect(deaf.local_addr()?)).await {
                queued.push(made?);
            }
            let awake = TcpListener::bind("127.0.0.1:0").await?;
            let addresses = [deaf.local_addr()?, awake.local_addr()?];
            assert_eq!(first_to_answer(addresses.into_iter()).await?.peer_addr()?, addresses[1]);
            Ok(())
        })
    }
}
