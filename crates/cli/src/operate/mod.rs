//! The commands that look at live limits and change them, through a proxy's API or straight in Redis.

mod client;
mod listings;
mod proxy;
mod store;

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
pub use client::{BlockArguments, ClientArguments, GrantArguments, block, grant, reset, usage};
use dripgate_core::operator::Command;
use dripgate_core::policy::Policy;
pub use listings::{BansArguments, TopArguments, bans, top};
use proxy::Proxy;
use serde_json::Value;
use store::FleetStore;

use crate::config_file::ConfigArguments;

#[derive(clap::Args)]
pub struct TargetArguments {
    #[command(flatten)]
    config: ConfigArguments,
    /// A proxy that runs this config, such as https://api.example.com. The token comes from the variable that the config names
    #[arg(
        long,
        env = "DRIPGATE_PROXY",
        hide_env_values = true,
        value_name = "URL"
    )]
    proxy: Option<String>,
    /// Redis, or any node of a Cluster: redis://[USER:PASSWORD@]HOST:PORT, or rediss:// for TLS. It has only the fleet limits
    #[arg(
        long,
        env = "DRIPGATE_REDIS",
        hide_env_values = true,
        value_name = "URL"
    )]
    redis: Option<String>,
    /// Print JSON in place of text
    #[arg(long)]
    json: bool,
}

struct Target {
    policy: Arc<Policy>,
    way: Way,
}

enum Way {
    Proxy(Proxy),
    Store(Box<FleetStore>),
}

impl Target {
    fn open(arguments: &TargetArguments, needs_operator: bool) -> Result<Self> {
        let (policy, config) = arguments.config.load()?;
        ensure!(
            policy.operator.is_some() || !(needs_operator || arguments.proxy.is_some()),
            "the config has no `operator`, without which proxies take no such commands; \
             add operator: {{token: {{env: DRIPGATE_TOKEN}}}}"
        );
        let policy = Arc::new(policy);
        let way = match (&arguments.proxy, &arguments.redis) {
            (Some(url), None) => Way::Proxy(Proxy::new(url, &policy, &config)?),
            (None, Some(url)) => {
                ensure!(
                    policy.has_fleet_limits(),
                    "the config has no fleet limit, and local counters live in each proxy; use --proxy"
                );
                Way::Store(Box::new(FleetStore::connect(url, &policy)?))
            }
            _ => bail!(
                "give either --proxy URL or --redis URL, which DRIPGATE_PROXY and DRIPGATE_REDIS also set"
            ),
        };
        Ok(Self { policy, way })
    }

    /// `is_own_digest` says that this program worked the command's digest out, and so had better have the right secret.
    fn run(&mut self, command: Command, is_own_digest: bool) -> Result<Value> {
        match &mut self.way {
            Way::Proxy(proxy) => proxy.run(&command, is_own_digest, &self.policy),
            Way::Store(store) => store.run(command, is_own_digest, &self.policy),
        }
    }
}

/// A label is a client's own text, so whatever could steer a terminal is escaped.
fn printable(text: &Value) -> String {
    text.as_str().unwrap_or_default().escape_debug().to_string()
}
