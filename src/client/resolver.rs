//! Turns a server's name into a TCP connection. A name may stand for several replicas.

use std::{io, net::SocketAddr, time::Duration};

use futures_util::{FutureExt, future::select_ok};
use parking_lot::Mutex;
use tokio::{
    net::{TcpStream, lookup_host},
    time::timeout,
};
use tokio_util::sync::CancellationToken;

/// The next address is tried when the last has failed, or has not answered for this long.
const NEXT_ADDRESS_AFTER: Duration = Duration::from_millis(250);

pub struct Resolver {
    host: String,
    port: u16,
    /// The address of the last connection, and how many addresses the name had then.
    last: Mutex<Option<(SocketAddr, usize)>>,
}

impl Resolver {
    pub fn new(host: &str, port: u16) -> Self {
        Self { host: host.trim_matches(['[', ']']).into(), port, last: Mutex::default() }
    }

    /// How many addresses the name had when it was last used.
    pub fn address_count(&self) -> usize {
        self.last.lock().map_or(1, |(_, count)| count)
    }

    /// Sorted, since name servers shuffle their answers.
    pub async fn addresses(&self) -> io::Result<Vec<SocketAddr>> {
        let mut addresses = Vec::from_iter(lookup_host((&*self.host, self.port)).await?);
        addresses.sort();
        addresses.dedup();
        match addresses.is_empty() {
            true => Err(io::Error::other("the name has no address")),
            false => Ok(addresses),
        }
    }

    /// Looks the name up again, and starts at the address after the last one used. A frozen server
    /// still accepts connections, so always starting at the first would never get past it.
    pub async fn connect(&self) -> io::Result<TcpStream> {
        let mut addresses = self.addresses().await?;
        let count = addresses.len();
        let first = match *self.last.lock() {
            Some((last, _)) => addresses.partition_point(|address| *address <= last),
            None => fastrand::usize(..count),
        };
        addresses.rotate_left(first);

        let failures = Vec::from_iter(addresses.iter().map(|_| CancellationToken::new()));
        let attempt = async |(place, address): (usize, SocketAddr)| {
            if let Some(previous) = place.checked_sub(1) {
                let turn = NEXT_ADDRESS_AFTER * place as u32;
                let _ = timeout(turn, failures[previous].cancelled()).await;
            }
            let socket =
                TcpStream::connect(address).await.inspect_err(|_| failures[place].cancel());
            socket.map(|socket| (socket, address))
        };
        let attempts = addresses.into_iter().enumerate().map(|one| attempt(one).boxed());
        let ((socket, address), _) = select_ok(attempts).await?;
        socket.set_nodelay(true)?;
        *self.last.lock() = Some((address, count));
        Ok(socket)
    }
}
