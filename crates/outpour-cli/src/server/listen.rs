//! Where the server listens, and whether it may.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    str::FromStr,
};

use tokio::net::{TcpListener, TcpSocket};

use super::Tokens;
use crate::Failure;

const DEFAULT: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 7311);
/// With the usual 128, some of a crowd that connects at once would wait a second for the system to try again.
const BACKLOG: u32 = 4096;

#[derive(Clone, Copy, PartialEq)]
pub enum Listen {
    Off,
    At(SocketAddr),
}

impl FromStr for Listen {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim() {
            "off" => Ok(Self::Off),
            address => (address.replacen("localhost:", "127.0.0.1:", 1).parse().map(Self::At))
                .map_err(|_| "must be an IP address with a port, such as 127.0.0.1:7311, or off"),
        }
    }
}

/// With `None` it tries the default address, and does without a server if that can't be had.
pub fn bind(asked: Option<Listen>, tokens: &Tokens) -> Result<Option<TcpListener>, Failure> {
    const CHOOSE: &str = "choose another address with --listen, or use --listen off";
    match asked {
        Some(Listen::Off) => Ok(None),
        Some(Listen::At(address)) => {
            check(address, tokens)?;
            open(address)
                .map(Some)
                .map_err(|error| Failure::failed(format!("can't listen on {address}: {error}; {CHOOSE}")))
        }
        None => Ok(open(DEFAULT)
            .inspect_err(|error| {
                tracing::warn!("can't listen on {DEFAULT}: {error}; delivering without the HTTP API; {CHOOSE}")
            })
            .ok()),
    }
}

pub(super) fn check(address: SocketAddr, tokens: &Tokens) -> Result<(), Failure> {
    if address.ip().to_canonical().is_loopback() || tokens.admin.is_some() {
        return Ok(());
    }
    Err(Failure::invalid(format!(
        "won't listen on {address} without a token, since other machines could reach it; \
         set `token` in outpour.toml, or listen on 127.0.0.1"
    )))
}

fn open(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // So that a restart needn't wait for old connections. On Windows it would let two servers share the port.
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}
