//! `dripgate usage` and `dripgate reset`.

use std::io::Write;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use dripgate::algorithm::{Counter, SECOND_US};
use dripgate::config::{Limit, Policy};
use dripgate::request::{self, MissingKey, Reader};
use redis::{Cmd, Connection, ConnectionAddr, ConnectionInfo, FromRedisValue, IntoConnectionInfo};

use crate::config_file::ConfigArguments;
use crate::request::RequestArguments;

const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REDIRECTS: usize = 5;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    config: ConfigArguments,
    /// Redis, or any node of a Cluster: redis://[USER:PASSWORD@]HOST:PORT, or rediss:// for TLS
    #[arg(long, env = "DRIPGATE_REDIS", hide_env_values = true, value_name = "URL")]
    redis: String,
    /// Only this limit. A counter that several clients share is included only then
    #[arg(long, value_name = "NAME")]
    limit: Option<String>,
    /// The client, by the key's digest in an access log, in place of a request
    #[arg(long, value_parser = |text: &str| u128::from_str_radix(text, 16), conflicts_with_all = ["headers", "cookies", "ip", "attributes", "url"])]
    digest: Option<u128>,
    #[command(flatten)]
    request: RequestArguments,
}

pub fn run(arguments: &Arguments, reset: bool, out: &mut dyn Write) -> Result<()> {
    let (policy, _) = arguments.config.load()?;
    let is_wanted =
        |limit: &&Limit| limit.is_fleet() && arguments.limit.as_ref().is_none_or(|name| *name == limit.name);
    let limits: Vec<&Limit> = policy.limits.iter().filter(is_wanted).collect();
    ensure!(!limits.is_empty(), "the config has no such fleet limit; local counters live in each proxy, out of reach");
    let counters: Vec<_> = arguments.request.with_reader(&policy, |reader| {
        limits
            .iter()
            .flat_map(|limit| {
                digests(arguments, &policy, limit, reader).into_iter().map(move |digest| (*limit, digest))
            })
            .collect()
    })?;
    ensure!(
        !counters.is_empty(),
        "that names no client of a fleet limit; give its key with -H, -b, --ip, --attribute or --digest, or a shared counter with --limit"
    );

    let mut store = Store::connect(&arguments.redis)?;
    for (limit, digest) in counters {
        let key = dripgate::store::counter_key(policy.namespace.as_deref().unwrap_or_default(), limit, digest);
        let stored: Option<Vec<u8>> = store.query(redis::cmd("GET").arg(&key))?;
        let (seconds, us): (u64, u64) = store.query(&redis::cmd("TIME"))?;
        let counter = stored.map(|bytes| {
            dripgate::redis::decode_counter(&bytes)
                .with_context(|| format!("{key} holds no counter that this release can read"))
        });
        let usage = counter.transpose()?.map(|counter| describe(&counter, seconds * SECOND_US + us));
        if reset && usage.is_some() {
            store.query::<()>(redis::cmd("DEL").arg(&key))?;
        }
        let prefix = if reset && usage.is_some() { "cleared: " } else { "" };
        writeln!(out, "{} {digest:032x}: {prefix}{}", limit.name, usage.as_deref().unwrap_or("nothing spent"))?;
    }
    Ok(())
}

/// The client's counters under this limit, whether or not the request would meet its `match`.
fn digests(arguments: &Arguments, policy: &Policy, limit: &Limit, reader: &Reader) -> Vec<u128> {
    if let Some(digest) = arguments.digest {
        return vec![digest];
    }
    let missing = if limit.missing_key == MissingKey::Ip { MissingKey::Ip } else { MissingKey::Shared };
    let names_client = limit.key.iter().any(|part| !policy.attributes.list[*part].is_target());
    let keys = request::keys(reader, &limit.key, missing).unwrap_or_default();
    let wanted = keys.iter().filter(|key| arguments.limit.is_some() || (names_client && !key.is_shared));
    wanted.map(|key| key.digest(&policy.digest_key)).collect()
}

fn describe(counter: &Counter, now_us: u64) -> String {
    let seconds = |us: u64| us.div_ceil(SECOND_US);
    let usage = format!(
        "{} of {} spent, whole again in {} s",
        counter.spent(now_us),
        counter.capacity(),
        seconds(counter.expiry_us().saturating_sub(now_us))
    );
    match counter.ban_left_us(now_us) {
        0 => usage,
        left_us => format!("{usage}, banned for {} s more", seconds(left_us)),
    }
}

/// A connection that follows a Cluster's redirects.
struct Store {
    info: ConnectionInfo,
    connection: Connection,
}

impl Store {
    fn connect(url: &str) -> Result<Self> {
        Self::open(url.into_connection_info().context("--redis takes a URL such as redis://127.0.0.1:6379")?)
    }

    fn open(info: ConnectionInfo) -> Result<Self> {
        let connection = redis::Client::open(info.clone())?
            .get_connection_with_timeout(TIMEOUT)
            .with_context(|| format!("cannot use Redis at {}", info.addr()))?;
        connection.set_read_timeout(Some(TIMEOUT))?;
        Ok(Self { info, connection })
    }

    fn query<T: FromRedisValue>(&mut self, command: &Cmd) -> Result<T> {
        for _ in 0..MAX_REDIRECTS {
            let error = match command.query(&mut self.connection) {
                Ok(value) => return Ok(value),
                Err(error) => error,
            };
            let Some((host, port)) = error.redirect_node().and_then(|(node, _)| node.rsplit_once(':')) else {
                return Err(error).context("Redis refused the command");
            };
            let mut address = self.info.addr().clone();
            if let ConnectionAddr::Tcp(old_host, old_port)
            | ConnectionAddr::TcpTls { host: old_host, port: old_port, .. } = &mut address
            {
                *old_port = port.parse()?;
                // No host means the one that answered.
                *old_host = if host.is_empty() { old_host.clone() } else { host.into() };
            }
            *self = Self::open(self.info.clone().set_addr(address))?;
            if error.code() == Some("ASK") {
                redis::cmd("ASKING").exec(&mut self.connection)?;
            }
        }
        bail!("the Cluster keeps redirecting; try again when its slots have settled")
    }
}
