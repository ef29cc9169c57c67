//! A connection to a server that has `http` rules: the gateway ends TLS, and judges each request.

use std::convert::Infallible;
use std::time::Duration;

use difc_core::net::{Endpoint, host_name};
use http_body_util::{Either, Full};
use hyper::body::{Bytes, Incoming};
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode, Uri, Version};
use hyper_util::rt::{TokioIo, TokioTimer};
use rustls::server::Acceptor;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::Mutex;
use tokio::time::timeout;
use tokio_rustls::LazyConfigAcceptor;

use crate::authority::{Authority, HTTP_1};
use crate::channel::Channel;
use crate::idle::Watched;
use crate::refusal::Refusal;
use crate::rules::{Rules, Server};
use crate::upstream::{HEAD_BYTES, Upstream};

/// For a client's handshake, and from one response until the end of the next request's head.
const HEAD_TIME: Duration = Duration::from_secs(120);
const NO_HTTP_2: &str = "an `http` rule allows only HTTP/1.1; a `connect` grant allows HTTP/2";
/// These are about one connection, or would lead the client round the gateway.
const NOT_PASSED: [&str; 10] = [
    "alt-svc",
    "connection",
    "expect",
    "http2-settings",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "upgrade",
];

type Reply = Response<Either<Incoming, Full<Bytes>>>;

struct Session<'a> {
    /// Those that the client may be talking to. There is at least one.
    servers: Vec<&'a Server>,
    authority: &'a Authority,
    instance: &'a Channel,
    upstream: Mutex<Upstream>,
}

pub(crate) async fn serve(
    (rules, authority): (&Rules, &Authority),
    client: Watched,
    destination: &Endpoint,
    instance: &Channel,
) {
    let mut servers = Vec::from_iter(rules.servers(destination));
    let tls = servers.iter().any(|server| server.tls);
    servers.retain(|server| server.tls == tls);
    let mut session = Session {
        servers,
        authority,
        instance,
        upstream: Mutex::default(),
    };
    if !tls {
        return session.speak_http(client).await;
    }
    let refuse = async |reason: &str| instance.report(&Refusal::new(destination, reason)).await;
    let start = match timeout(
        HEAD_TIME,
        LazyConfigAcceptor::new(Acceptor::default(), client),
    )
    .await
    {
        Ok(Ok(start)) => start,
        Ok(Err(error)) if error.kind() == std::io::ErrorKind::InvalidData => {
            return refuse("its rule is for `https`, and this is not TLS").await;
        }
        _ => return,
    };
    // A client names no server that it knows by its address.
    let name = start.client_hello().server_name().and_then(host_name);
    session
        .servers
        .retain(|server| server.endpoint.name() == name.as_deref());
    let Some(ends) = session
        .servers
        .first()
        .and_then(|server| authority.ends(&server.endpoint))
    else {
        return refuse(
            "the server name in its TLS handshake is not the server that it connected to",
        )
        .await;
    };
    if start
        .client_hello()
        .alpn()
        .is_some_and(|mut offers| offers.all(|offer| !offer.starts_with(&HTTP_1[..6])))
    {
        refuse(NO_HTTP_2).await;
    }
    if let Ok(Ok(client)) = timeout(HEAD_TIME, start.into_stream(ends.to_client.clone())).await {
        session.speak_http(client).await;
    }
}

impl Session<'_> {
    async fn speak_http(&self, client: impl AsyncRead + AsyncWrite + Unpin) {
        let mut builder = Builder::new();
        builder
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIME)
            .max_buf_size(HEAD_BYTES);
        builder.preserve_header_case(true).auto_date_header(false);
        let service =
            service_fn(|request| async { Ok::<_, Infallible>(self.answer(request).await) });
        let reason = match builder
            .serve_connection(TokioIo::new(client), service)
            .await
        {
            Err(error) if error.is_parse_version_h2() => NO_HTTP_2.to_owned(),
            Err(error) if error.is_parse() => error.to_string(),
            _ => return,
        };
        self.instance
            .report(&Refusal::new(&self.servers[0].endpoint, reason))
            .await;
    }

    async fn answer(&self, request: Request<Incoming>) -> Reply {
        let (mut head, body) = request.into_parts();
        let server = match self.servers[..] {
            [only] => only,
            _ => self
                .servers
                .iter()
                .find(|server| server.is_addressed_by(&head))
                .unwrap_or(&self.servers[0]),
        };
        // hyper's own limit is rough, as its buffer can be larger than it asked for.
        if head
            .headers
            .iter()
            .map(|(name, value)| name.as_str().len() + value.len())
            .sum::<usize>()
            > HEAD_BYTES
        {
            let refusal = Refusal::new(server.describe(&head), "its head is over 64 KiB");
            return self
                .refuse(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, &refusal)
                .await;
        }
        let added = match server.judge(&head) {
            Ok(added) => added,
            Err(refusal) => return self.refuse(StatusCode::FORBIDDEN, &refusal).await,
        };
        strip(&mut head.headers);
        for (name, value) in added {
            head.headers.insert(name, value.clone());
        }
        if let Some(target) = head
            .uri
            .path_and_query()
            .filter(|_| head.uri.authority().is_some())
        {
            head.uri = Uri::from(target.clone());
        }
        head.version = Version::HTTP_11;
        let (request, tls) = (
            Request::from_parts(head, body),
            self.authority.ends(&server.endpoint),
        );
        match self
            .upstream
            .lock()
            .await
            .send(&server.endpoint, tls, request)
            .await
        {
            Ok(mut response) => {
                strip(response.headers_mut());
                *response.version_mut() = Version::HTTP_11;
                response.map(Either::Left)
            }
            Err(error) => {
                let refusal = Refusal::new(
                    &server.endpoint,
                    format!("the gateway got no answer from that server: {error}"),
                );
                self.refuse(StatusCode::BAD_GATEWAY, &refusal).await
            }
        }
    }

    async fn refuse(&self, status: StatusCode, refusal: &Refusal) -> Reply {
        self.instance.report(refusal).await;
        let mut response = Response::new(Either::Right(refusal.to_string().into()));
        *response.status_mut() = status;
        response.headers_mut().insert(
            header::CONTENT_TYPE,
            HeaderValue::from_static("text/plain; charset=utf-8"),
        );
        response
    }
}

/// hyper frames each body anew, so what a `Connection` header lists cannot make the two sides disagree on where one ends.
fn strip(headers: &mut HeaderMap) {
    let listed = headers
        .get_all(header::CONNECTION)
        .iter()
        .filter_map(|value| value.to_str().ok());
    let listed = listed
        .flat_map(|names| names.split(','))
        .map(|name| name.trim().to_ascii_lowercase());
    let is_framing =
        |name: &String| ["host", "content-length", "transfer-encoding"].contains(&name.as_str());
    for name in Vec::from_iter(listed.filter(|name| !is_framing(name))) {
        headers.remove(name);
    }
    if headers
        .keys()
        .any(|name| NOT_PASSED.contains(&name.as_str()))
    {
        NOT_PASSED.iter().for_each(|name| _ = headers.remove(*name));
    }
    if headers.contains_key(header::TRANSFER_ENCODING) {
        headers.remove(header::CONTENT_LENGTH);
    }
}
