//! `dripgate usage` and `dripgate reset`.

use std::io::Write;

use anyhow::{Context, Result, ensure};
use dripgate::algorithm::{Counter, MILLISECOND_US, SECOND_US};
use dripgate::config::{Limit, Policy};
use dripgate::request::{self, MissingKey, Reader};
use dripgate::store::{MEMBER_COPIES, counter_key, secret_key, tagged_key};

use crate::config_file::ConfigArguments;
use crate::connection::Store;
use crate::request::RequestArguments;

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
    let namespace = policy.namespace.as_deref().unwrap_or_default();
    let (mut lines, mut found_any) = (String::new(), false);
    for (limit, digest) in counters {
        let key = counter_key(namespace, limit, digest);
        let usage = match store.query::<Option<Vec<u8>>>(redis::cmd("GET").arg(&key))? {
            None => "nothing spent".into(),
            Some(bytes) => {
                found_any = true;
                let counter = dripgate::redis::decode_counter(&bytes)
                    .with_context(|| format!("{key} holds no counter that this release can read"))?;
                let usage = describe(&counter, store.now_us()?);
                if reset {
                    store.query::<()>(redis::cmd("DEL").arg(&key))?;
                }
                if reset { format!("cleared: {usage}") } else { usage }
            }
        };
        lines += &format!("{} {digest:032x}: {usage}\n", limit.name);
        // What has been cleared is said at once, since a later command may fail.
        if found_any {
            write!(out, "{}", std::mem::take(&mut lines))?;
        }
    }
    if !found_any {
        check_that_proxies_count_here(&mut store, &policy, arguments.digest.is_none())?;
    }
    Ok(write!(out, "{lines}")?)
}

/// A counter that is not there means nothing spent only if this is the fleet's store, and the secret is the fleet's.
fn check_that_proxies_count_here(store: &mut Store, policy: &Policy, needs_secret: bool) -> Result<()> {
    let (namespace, address) = (policy.namespace.as_deref().unwrap_or_default(), store.address());
    for copy in 0..MEMBER_COPIES {
        let mark: Option<u8> = store.query(redis::cmd("GET").arg(secret_key(namespace, copy, &policy.digest_key)))?;
        if mark.is_some() {
            return Ok(());
        }
    }
    let (now_ms, mut members) = (store.now_us()? / MILLISECOND_US, 0);
    for copy in 0..MEMBER_COPIES {
        members += store.query::<u64>(redis::cmd("ZCOUNT").arg(tagged_key(namespace, copy)).arg(now_ms).arg("+inf"))?;
    }
    ensure!(
        members > 0,
        "found no counter, and no proxy of the namespace {namespace} is counting in Redis at {address}. \
         Check the namespace, the database and that this is the server which the proxies use"
    );
    ensure!(
        !needs_secret,
        "found no counter, and no proxy of the namespace {namespace} has this config's store.secret. \
         Use the config that the proxies run, or --digest. (Proxies of version 0.1.0 do not show their secret.)"
    );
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
