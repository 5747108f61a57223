//! `dripgate usage` and `dripgate reset` show and clear one client's counters in Redis.

use std::io::Write;

use anyhow::{Context, Result, ensure};
use dripgate_core::algorithm::Counter;
use dripgate_core::policy::{Limit, Policy};
use dripgate_core::request::{self, MissingKey, Reader};
use dripgate_core::store::{MEMBER_COPIES, counter_key};
use dripgate_core::time::StoreTime;
use dripgate_redis::{decode_counter, secret_key, tagged_key};

use crate::config_file::ConfigArguments;
use crate::connection::Store;
use crate::request::RequestArguments;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    config: ConfigArguments,
    /// Redis, or any node of a Cluster: redis://[USER:PASSWORD@]HOST:PORT, or rediss:// for TLS
    #[arg(
        long,
        env = "DRIPGATE_REDIS",
        hide_env_values = true,
        value_name = "URL"
    )]
    redis: String,
    /// Only this limit. A counter that several clients share is included only then
    #[arg(long, value_name = "NAME")]
    limit: Option<String>,
    /// The client, by the key's digest in an access log, in place of a request
    #[arg(long, value_parser = |text: &str| u128::from_str_radix(text, 16))]
    #[arg(conflicts_with_all = ["headers", "cookies", "ip", "attributes", "url"])]
    digest: Option<u128>,
    #[command(flatten)]
    request: RequestArguments,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Show,
    Reset,
}

pub fn run(arguments: &Arguments, mode: Mode, out: &mut dyn Write) -> Result<()> {
    let (policy, _) = arguments.config.load()?;
    let counters = counters(arguments, &policy)?;
    let mut store = Store::connect(&arguments.redis)?;
    let key = |limit, digest| counter_key(policy.store_namespace(), limit, digest);
    let mut stored = Vec::new();
    for (limit, digest) in &counters {
        stored.push(read_counter(&mut store, &key(limit, *digest))?);
    }
    if stored.iter().all(Option::is_none) {
        check_that_proxies_count_here(&mut store, &policy, arguments.digest.is_none())?;
    }
    for ((limit, digest), counter) in counters.into_iter().zip(stored) {
        let usage = match counter {
            None => "nothing spent".into(),
            Some(counter) if mode == Mode::Show => describe(&counter, store.now()?),
            Some(counter) => {
                let usage = describe(&counter, store.now()?);
                store.query::<()>(redis::cmd("DEL").arg(key(limit, digest)))?;
                format!("cleared: {usage}")
            }
        };
        // What has been cleared is said at once, since a later command may fail.
        writeln!(out, "{} {digest:032x}: {usage}", limit.name)?;
    }
    Ok(())
}

/// Returns the limit and the digest of each counter that the arguments name.
fn counters<'a>(arguments: &Arguments, policy: &'a Policy) -> Result<Vec<(&'a Limit, u128)>> {
    let is_wanted = |limit: &&Limit| {
        limit.is_fleet()
            && arguments
                .limit
                .as_ref()
                .is_none_or(|name| *name == limit.name)
    };
    let limits: Vec<&Limit> = policy.limits.iter().filter(is_wanted).collect();
    ensure!(
        !limits.is_empty(),
        "the config has no such fleet limit; local counters live in each proxy, out of reach"
    );
    let mut counters = Vec::new();
    arguments.request.with_reader(policy, |reader| {
        for limit in limits {
            for digest in digests(arguments, policy, limit, reader) {
                counters.push((limit, digest));
            }
        }
    })?;
    ensure!(
        !counters.is_empty(),
        "that names no client of a fleet limit; give its key with -H, -b, --ip, --attribute \
         or --digest, or a shared counter with --limit"
    );
    Ok(counters)
}

fn read_counter(store: &mut Store, key: &str) -> Result<Option<Counter>> {
    let Some(bytes) = store.query::<Option<Vec<u8>>>(redis::cmd("GET").arg(key))? else {
        return Ok(None);
    };
    let counter = decode_counter(&bytes)
        .with_context(|| format!("{key} holds no counter that this release can read"))?;
    Ok(Some(counter))
}

/// A counter that is not there means nothing spent only if this is the fleet's store, and the secret is the fleet's.
fn check_that_proxies_count_here(
    store: &mut Store,
    policy: &Policy,
    needs_secret: bool,
) -> Result<()> {
    let namespace = policy.store_namespace();
    let address = store.address();
    for copy in 0..MEMBER_COPIES {
        let mark: Option<u8> =
            store.query(redis::cmd("GET").arg(secret_key(namespace, copy, &policy.digest_key)))?;
        if mark.is_some() {
            return Ok(());
        }
    }
    let now_ms = store.now()?.since(StoreTime::ORIGIN).as_millis();
    let mut members = 0;
    for copy in 0..MEMBER_COPIES {
        members += store.query::<u64>(
            redis::cmd("ZCOUNT")
                .arg(tagged_key(namespace, copy))
                .arg(now_ms)
                .arg("+inf"),
        )?;
    }
    ensure!(
        members > 0,
        "found no counter, and no proxy of the namespace {namespace} is counting in Redis at \
         {address}. Check the namespace, the database and that this is the server which the \
         proxies use"
    );
    ensure!(
        !needs_secret,
        "found no counter, and no proxy of the namespace {namespace} has this config's \
         store.secret. Use the config that the proxies run, or --digest. \
         (Proxies of version 0.1.0 do not show their secret.)"
    );
    Ok(())
}

/// Returns the client's digests under this limit, whether or not the request would meet its `match`.
fn digests(arguments: &Arguments, policy: &Policy, limit: &Limit, reader: &Reader) -> Vec<u128> {
    if let Some(digest) = arguments.digest {
        return vec![digest];
    }
    let missing = if limit.missing_key == MissingKey::Ip {
        MissingKey::Ip
    } else {
        MissingKey::Shared
    };
    let names_client = limit
        .key
        .iter()
        .any(|part| !policy.attributes.list[*part].is_target());
    let keys = request::keys(reader, &limit.key, missing).unwrap_or_default();
    let wanted = keys
        .iter()
        .filter(|key| arguments.limit.is_some() || (names_client && !key.is_shared));
    wanted.map(|key| key.digest(&policy.digest_key)).collect()
}

fn describe(counter: &Counter, now: StoreTime) -> String {
    let now = now.for_counter();
    let whole_in = counter.time_to_live(now).secs_rounded_up();
    let mut usage = format!(
        "{} of {} spent, whole again in {whole_in} s",
        counter.spent(now),
        counter.capacity()
    );
    if let Some(left) = counter.ban_left(now) {
        usage += &format!(", banned for {} s more", left.secs_rounded_up());
    }
    usage
}
