//! gRPC straight on h2. tonic's client costs more than its server, and would hide the difference
//! between two servers.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use h2::{RecvStream, SendStream, client::SendRequest};
use prost::Message;
use tokio::net::TcpStream;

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

impl Connection {
    pub async fn open(address: &str) -> Self {
        let socket = TcpStream::connect(address).await.unwrap();
        socket.set_nodelay(true).unwrap();
        // The windows of tonic's client.
        let mut builder = h2::client::Builder::new();
        builder.initial_window_size(2 << 20).initial_connection_window_size(5 << 20);
        let (send, connection) = builder.handshake(socket).await.unwrap();
        tokio::spawn(connection);
        Self(send)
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
    pub fn send(&mut self, message: &impl Message) {
        self.send.send_data(frame(message), false).unwrap();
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

    async fn try_next<Reply: Message + Default>(&mut self) -> Result<Reply, h2::Error> {
        loop {
            if let Some(len) = self.unread.get(1..PREFIX).map(|mut len| len.get_u32() as usize)
                && let Some(message) = self.unread.get(PREFIX..PREFIX + len)
            {
                let reply = Reply::decode(message).unwrap();
                self.unread.advance(PREFIX + len);
                return Ok(reply);
            }
            let data = self.body.data().await.expect("the stream ended")?;
            self.body.flow_control().release_capacity(data.len())?;
            self.unread.extend_from_slice(&data);
        }
    }
}
