//! Connections to the real servers.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use difc_core::net::Endpoint;
use hyper::body::Incoming;
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf, join, split};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use crate::Failure;
use crate::authority::{Ends, host_of};

/// For each of a server's addresses, and for the TLS handshake.
const PATIENCE: Duration = Duration::from_secs(10);
/// The most that a request's or a response's head takes, and that is buffered of a body.
pub(crate) const HEAD_BYTES: usize = 64 << 10;

pub(crate) async fn addresses(endpoint: &Endpoint) -> io::Result<Vec<SocketAddr>> {
    Ok(lookup_host((host_of(endpoint), endpoint.port()))
        .await?
        .collect())
}

/// To the first that answers.
pub(crate) async fn connect(addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    let mut failure = io::Error::other("it has no address");
    for address in addresses {
        match timeout(PATIENCE, TcpStream::connect(address)).await {
            Ok(Ok(stream)) => return stream.set_nodelay(true).map(|()| stream),
            Ok(Err(error)) => failure = error,
            Err(elapsed) => failure = elapsed.into(),
        }
    }
    Err(failure)
}

/// The connection that one client's requests take. No two clients share one.
#[derive(Default)]
pub(crate) struct Upstream(Option<(Endpoint, SendRequest<Incoming>)>);

impl Upstream {
    pub(crate) async fn send(
        &mut self,
        server: &Endpoint,
        tls: Option<&Ends>,
        mut request: Request<Incoming>,
    ) -> Result<Response<Incoming>, Failure> {
        // The server may have closed it since the last request.
        if let Some((_, sender)) = self.0.as_mut().filter(|(connected, _)| connected == server)
            && sender.ready().await.is_ok()
        {
            match sender.try_send_request(request).await {
                Ok(response) => return Ok(response),
                Err(mut error) => {
                    request = error.take_message().ok_or_else(|| error.into_error())?
                }
            }
        }
        let stream = connect(&addresses(server).await?).await?;
        let sender = match tls {
            Some(ends) => {
                let handshake = TlsConnector::from(ends.to_server.clone())
                    .connect(host_of(server).try_into()?, stream);
                let (reader, writer) = split(timeout(PATIENCE, handshake).await??);
                speak_http(join(Lenient(reader), writer)).await?
            }
            None => speak_http(stream).await?,
        };
        Ok(self
            .0
            .insert((server.clone(), sender))
            .1
            .send_request(request)
            .await?)
    }
}

async fn speak_http(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) -> hyper::Result<SendRequest<Incoming>> {
    let mut builder = Builder::new();
    builder
        .preserve_header_case(true)
        .title_case_headers(true)
        .max_buf_size(HEAD_BYTES);
    let (sender, connection) = builder.handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    Ok(sender)
}

/// Many servers close without ending TLS, and clients accept that. hyper still notices a body that is shorter than it was said to be.
struct Lenient<R>(R);

impl<R: AsyncRead + Unpin> AsyncRead for Lenient<R> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.get_mut().0)
            .poll_read(context, buffer)
            .map(|read| match read {
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(()),
                read => read,
            })
    }
}
