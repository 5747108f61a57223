//! Runs the operator's commands straight on a fleet's Redis, with the code that a proxy would use.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use dripgate_core::memory::MemoryHost;
use dripgate_core::operator::{Action, Command, Console};
use dripgate_core::policy::Policy;
use dripgate_core::store::{Answer, Failure, MEMBER_COPIES, Operation};
use dripgate_core::time::{StoreTime, UnixTime};
use dripgate_redis::{Encoder, decode_counter, secret_key, tagged_key};
use serde_json::Value;

use crate::connection::Store;

pub struct FleetStore {
    store: Store,
    encoder: Encoder,
}

impl FleetStore {
    pub fn connect(url: &str, policy: &Policy) -> Result<Self> {
        Ok(Self {
            store: Store::connect(url)?,
            encoder: Encoder::new(policy.store_namespace(), policy.digest_key),
        })
    }

    pub fn run(
        &mut self,
        command: Command,
        is_own_digest: bool,
        policy: &Arc<Policy>,
    ) -> Result<Value> {
        let only_looks_up = matches!(
            command,
            Command::Client {
                action: Action::Usage | Action::Reset,
                ..
            }
        );
        if !only_looks_up {
            check_that_proxies_count_here(&mut self.store, policy, is_own_digest)?;
        }
        let host = MemoryHost::new(RandomState::new().hash_one(0));
        // This machine's own clock may be far from the fleet's.
        host.clock
            .set_unix(UnixTime::from_micros(self.store.now()?.as_micros()));
        let mut error = None;
        let result = Console::run_on_store(
            policy.clone(),
            host.host_for(policy),
            command,
            &mut |operation| match self.carry_out(&operation) {
                Ok(answers) => answers.into_iter().map(Ok).collect(),
                Err(cause) => {
                    error = Some(cause);
                    vec![Err(Failure::unreadable())]
                }
            },
        );
        let body = result.map_err(|problem| error.unwrap_or(anyhow!(problem.detail)))?;
        let found_nothing = ["capacity", "blocked_for", "grant"]
            .iter()
            .all(|name| body.get(name).is_none());
        if only_looks_up && found_nothing {
            check_that_proxies_count_here(&mut self.store, policy, is_own_digest)?;
        }
        Ok(body)
    }

    fn carry_out(&mut self, operation: &Operation) -> Result<Vec<Answer>> {
        let mut answers = Vec::new();
        // A user who may only read and delete keys can still look a client up.
        if let Operation::Counters { keys, deletes } = operation {
            let at = self.store.now()?;
            for key in keys {
                let bytes: Option<Vec<u8>> = self.store.query(redis::cmd("GET").arg(key))?;
                let decode = |bytes: Vec<u8>| {
                    decode_counter(&bytes).with_context(|| {
                        format!("{key} holds no counter that this release can read")
                    })
                };
                let before = bytes.map(decode).transpose()?;
                if *deletes && before.is_some() {
                    self.store.query::<()>(redis::cmd("DEL").arg(key))?;
                }
                answers.push(Answer::Applied {
                    at,
                    node: 0,
                    before,
                });
            }
            return Ok(answers);
        }
        let (commands, shape) = self.encoder.direct_commands(operation);
        for words in commands {
            let reply: Vec<u8> = self.store.query(redis::Cmd::new().arg(words))?;
            answers.push(
                shape
                    .decode(&reply)
                    .context("Redis's answer is not one that Dripgate's scripts give")?,
            );
        }
        Ok(answers)
    }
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
