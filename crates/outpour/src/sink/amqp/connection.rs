//! A connection to RabbitMQ whose exchange exists, with a few channels in confirm mode.

use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use async_rs::Runtime;
use lapin::{
    AsyncTcpStream, Channel, ConnectionProperties, ErrorKind, ExchangeKind,
    options::{ConfirmSelectOptions, ExchangeDeclareOptions},
    protocol::{AMQPErrorKind, AMQPSoftError},
    types::{FieldTable, ShortString},
    uri::AMQPUri,
};
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep},
};

use crate::tls::Tls;

const CHANNELS: usize = 16;

pub(super) struct Connection {
    pub inner: lapin::Connection,
    pub opened: Instant,
    /// One for each channel in use.
    pub turns: Semaphore,
    idle: Mutex<Vec<Channel>>,
}

pub(super) fn is_refusal(error: &lapin::Error, kind: AMQPSoftError) -> bool {
    matches!(error.kind(), ErrorKind::ProtocolError(error) if *error.kind() == AMQPErrorKind::Soft(kind))
}

impl Connection {
    pub async fn open(uri: AMQPUri, tls: Option<Tls>, exchange: &ShortString) -> lapin::Result<Self> {
        let dial = async move |uri: AMQPUri, runtime: Runtime<_>| {
            let (host, port) = (uri.authority.host, uri.authority.port);
            let stream = AsyncTcpStream::connect(&runtime, runtime.to_socket_addrs((host.clone(), port))).await?;
            match &tls {
                Some(Tls(config)) => Ok(stream.into_rustls(&config.clone().into(), &host).await?),
                None => Ok(stream),
            }
        };
        let properties = ConnectionProperties::default().with_connection_name("outpour".into());
        let inner = lapin::Connection::connector(uri, Runtime::tokio_current(), dial, properties).await?;
        let this = Self { inner, opened: Instant::now(), turns: Semaphore::new(CHANNELS), idle: Mutex::default() };
        // The exchange without a name is always there, and may not be declared.
        if !exchange.as_str().is_empty() {
            // Asked for first, so that one of any kind is left alone, and no right to configure is needed.
            match this.declare(exchange, true).await {
                Err(error) if is_refusal(&error, AMQPSoftError::NOTFOUND) => this.declare(exchange, false).await?,
                result => result?,
            }
        }
        Ok(this)
    }

    async fn declare(&self, exchange: &ShortString, passive: bool) -> lapin::Result<()> {
        let channel = self.channel().await?;
        let options = ExchangeDeclareOptions { passive, durable: true, ..ExchangeDeclareOptions::default() };
        channel.exchange_declare(exchange.clone(), ExchangeKind::Topic, options, FieldTable::default()).await?;
        self.put_back(channel);
        Ok(())
    }

    /// Finishes if the broker has stopped reading from this connection.
    pub async fn blocked(&self) {
        while !self.inner.status().blocked() {
            sleep(Duration::from_millis(100)).await;
        }
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Channel>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn channel(&self) -> lapin::Result<Channel> {
        if let Some(channel) = self.idle().pop().filter(|channel| channel.status().connected()) {
            return Ok(channel);
        }
        let channel = self.inner.create_channel().await?;
        channel.confirm_select(ConfirmSelectOptions::default()).await.map(|()| channel)
    }

    pub fn put_back(&self, channel: Channel) {
        self.idle().push(channel);
    }
}
