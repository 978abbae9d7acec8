//! gRPC straight on h2. tonic's client costs more than its server, and would hide the difference
//! between two servers.

use std::{error::Error, net::Ipv4Addr, sync::Arc};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use h2::{RecvStream, SendStream, client::SendRequest};
use prost::Message;
use rustls::{
    ClientConfig, DigitallySignedStruct, SignatureScheme,
    client::{
        Resumption,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    pki_types::{CertificateDer, ServerName, UnixTime},
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpSocket,
    task::JoinHandle,
};
use tokio_rustls::TlsConnector;

/// A compression flag and a length.
const PREFIX: usize = 5;

#[derive(Clone)]
pub struct Connection(SendRequest<Bytes>);

pub struct Stream {
    send: SendStream<Bytes>,
    body: RecvStream,
    unread: BytesMut,
}

fn frame(message: &impl Message) -> Bytes {
    let len = message.encoded_len();
    let mut buffer = BytesMut::with_capacity(PREFIX + len);
    buffer.put_u8(0);
    buffer.put_u32(len as u32);
    message.encode(&mut buffer).unwrap();
    buffer.freeze()
}

fn text(error: h2::Error) -> String {
    error.to_string()
}

/// The way to one server.
#[derive(Clone)]
pub struct Dialer {
    pub address: String,
    pub from: Ipv4Addr,
    pub tls: Option<TlsConnector>,
}

/// Real executors check the server's signature on their own machines. Here that would take longer than
/// the server takes to make it, and hide the server's own time.
#[derive(Debug)]
struct Unchecked;

impl ServerCertVerifier for Unchecked {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ECDSA_NISTP384_SHA384]
    }
}

/// Every handshake is a full one, since real executors share no sessions.
#[allow(deprecated, reason = "the server has ring too")]
pub fn tls() -> TlsConnector {
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap();
    let mut config = builder
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Unchecked))
        .with_no_client_auth();
    config.alpn_protocols = vec![b"h2".into()];
    config.resumption = Resumption::disabled();
    Arc::new(config).into()
}

async fn handshake(
    socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) -> Result<(Connection, JoinHandle<()>), h2::Error> {
    // The windows of tonic's client.
    let mut builder = h2::client::Builder::new();
    builder.initial_window_size(2 << 20).initial_connection_window_size(5 << 20);
    let (send, connection) = builder.handshake(socket).await?;
    Ok((Connection(send), tokio::spawn(async { drop(connection.await) })))
}

impl Dialer {
    /// Also returns the socket's own address, and the task that holds the socket.
    pub async fn connect(
        &self,
    ) -> Result<(Connection, String, JoinHandle<()>), Box<dyn Error + Send + Sync>> {
        let socket = TcpSocket::new_v4()?;
        socket.bind((self.from, 0).into())?;
        let socket = socket.connect(self.address.parse()?).await?;
        socket.set_nodelay(true)?;
        let own = socket.local_addr()?.to_string();
        let (connection, task) = match &self.tls {
            Some(tls) => handshake(tls.connect("127.0.0.1".try_into()?, socket).await?).await?,
            None => handshake(socket).await?,
        };
        Ok((connection, own, task))
    }
}

impl Connection {
    pub async fn open(address: &str) -> Self {
        Dialer { address: address.into(), from: Ipv4Addr::LOCALHOST, tls: None }
            .connect()
            .await
            .unwrap()
            .0
    }

    pub async fn many(address: &str, count: usize) -> Vec<Self> {
        futures_util::future::join_all((0..count).map(|_| Self::open(address))).await
    }

    /// Starts a call with its first message, which may be its `last`. The error is the refusal.
    pub async fn start(
        &self,
        path: &'static str,
        first: &impl Message,
        last: bool,
    ) -> Result<Stream, String> {
        let uri = http::Uri::builder().scheme("http").authority("localhost");
        let request = http::Request::post(
            uri.path_and_query(http::uri::PathAndQuery::from_static(path)).build().unwrap(),
        )
        .header(http::header::CONTENT_TYPE, http::HeaderValue::from_static("application/grpc"))
        .header(http::header::TE, http::HeaderValue::from_static("trailers"));
        let mut ready = self.0.clone().ready().await.map_err(text)?;
        let (response, mut send) =
            ready.send_request(request.body(()).unwrap(), false).map_err(text)?;
        send.send_data(frame(first), last).map_err(text)?;
        let (head, body) = response.await.map_err(text)?.into_parts();
        match head.headers.get("grpc-message") {
            Some(refusal) => Err(format!("{path}: {refusal:?}")),
            None => Ok(Stream { send, body, unread: BytesMut::new() }),
        }
    }

    pub async fn try_call<Reply: Message + Default>(
        &self,
        path: &'static str,
        request: &impl Message,
    ) -> Result<Reply, String> {
        let mut stream = self.start(path, request, true).await?;
        let reply = stream.try_next().await.map_err(text)?;
        stream.try_finish().await.map_err(text)?;
        Ok(reply)
    }

    pub async fn call<Reply: Message + Default>(
        &self,
        path: &'static str,
        request: &impl Message,
    ) -> Reply {
        self.try_call(path, request).await.unwrap()
    }
}

impl Stream {
    /// Sends a message, and reads the next.
    pub async fn exchange<Reply: Message + Default>(
        &mut self,
        message: &impl Message,
    ) -> Result<Reply, h2::Error> {
        self.send.send_data(frame(message), false)?;
        self.try_next().await
    }

    /// Skips the messages that are left, and checks that the call succeeded.
    pub async fn finish(self) {
        self.try_finish().await.unwrap();
    }

    async fn try_finish(mut self) -> Result<(), h2::Error> {
        while let Some(data) = self.body.data().await {
            self.body.flow_control().release_capacity(data?.len())?;
        }
        assert_eq!(self.body.trailers().await?.unwrap()["grpc-status"], "0");
        Ok(())
    }

    pub async fn next<Reply: Message + Default>(&mut self) -> Reply {
        self.try_next().await.unwrap()
    }

    pub async fn try_next<Reply: Message + Default>(&mut self) -> Result<Reply, h2::Error> {
        loop {
            if let Some(len) = self.unread.get(1..PREFIX).map(|mut len| len.get_u32() as usize)
                && let Some(message) = self.unread.get(PREFIX..PREFIX + len)
            {
                let reply = Reply::decode(message).unwrap();
                self.unread.advance(PREFIX + len);
                return Ok(reply);
            }
            let data = self.body.data().await.unwrap_or(Err(h2::Reason::STREAM_CLOSED.into()))?;
            self.body.flow_control().release_capacity(data.len())?;
            self.unread.extend_from_slice(&data);
        }
    }
}
