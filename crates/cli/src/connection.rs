//! The CLI's connection to Redis.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use dripgate_core::time::StoreTime;
use redis::{
    Cmd, Connection, ConnectionAddr, ConnectionInfo, FromRedisValue, IntoConnectionInfo, RedisError,
};

const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REDIRECTS: usize = 5;

/// This is a connection to one server, which follows a Cluster's redirects.
pub struct Store {
    info: ConnectionInfo,
    connection: Connection,
}

impl Store {
    pub fn connect(url: &str) -> Result<Self> {
        Self::open(
            url.into_connection_info()
                .context("--redis takes a URL such as redis://127.0.0.1:6379")?,
        )
    }

    fn open(info: ConnectionInfo) -> Result<Self> {
        let connection = redis::Client::open(info.clone())?
            .get_connection_with_timeout(TIMEOUT)
            .map_err(|error| explain(error, &info))?;
        connection.set_read_timeout(Some(TIMEOUT))?;
        Ok(Self { info, connection })
    }

    pub fn address(&self) -> String {
        self.info.addr().to_string()
    }

    pub fn now(&mut self) -> Result<StoreTime> {
        let (seconds, micros): (u64, u64) = self.query(&redis::cmd("TIME"))?;
        Ok(StoreTime::from_micros(seconds * 1_000_000 + micros))
    }

    pub fn query<T: FromRedisValue>(&mut self, command: &Cmd) -> Result<T> {
        for _ in 0..MAX_REDIRECTS {
            let error = match command.query(&mut self.connection) {
                Ok(value) => return Ok(value),
                Err(error) => error,
            };
            let Some((host, port)) = error
                .redirect_node()
                .and_then(|(node, _)| node.rsplit_once(':'))
            else {
                return Err(explain(error, &self.info));
            };
            let mut address = self.info.addr().clone();
            if let ConnectionAddr::Tcp(old_host, old_port)
            | ConnectionAddr::TcpTls {
                host: old_host,
                port: old_port,
                ..
            } = &mut address
            {
                *old_port = port.parse()?;
                // No host means the one that answered.
                *old_host = if host.is_empty() {
                    old_host.clone()
                } else {
                    host.into()
                };
            }
            *self = Self::open(self.info.clone().set_addr(address))?;
            if error.code() == Some("ASK") {
                redis::cmd("ASKING").exec(&mut self.connection)?;
            }
        }
        bail!("the Cluster keeps redirecting; try again when its slots have settled")
    }
}

/// The system calls a read that has timed out "temporarily unavailable", which would mislead.
fn explain(error: RedisError, info: &ConnectionInfo) -> anyhow::Error {
    if error.is_timeout() {
        anyhow!(
            "Redis at {} timed out: it gave no answer within {} s",
            info.addr(),
            TIMEOUT.as_secs()
        )
    } else if error.code().is_some() {
        anyhow!("Redis at {} refused the command: {error}", info.addr())
    } else {
        anyhow!("cannot use Redis at {}: {error}", info.addr())
    }
}
