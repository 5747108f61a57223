//! A client of one proxy's API for operators.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use dripgate_core::operator::{Action, Command, client_check};
use dripgate_core::policy::Policy;
use serde_json::Value;
use ureq::Agent;
use ureq::tls::{RootCerts, TlsConfig};

use crate::needs::field;

const TIMEOUT: Duration = Duration::from_secs(20);

pub struct Proxy {
    agent: Agent,
    /// The commands lie under this URL.
    root: String,
    authorization: String,
}

impl Proxy {
    pub fn new(url: &str, policy: &Policy, config: &Value) -> Result<Self> {
        let settings = policy
            .operator
            .as_ref()
            .context("the config has no `operator`")?;
        ensure!(
            url.starts_with("http://") || url.starts_with("https://"),
            "--proxy takes a URL such as http://127.0.0.1:10000"
        );
        let operator = &config[field(config, "operator")];
        let token = match &settings.token_variable {
            Some(name) => std::env::var(name)
                .with_context(|| format!("set {name} to the operator's token"))?,
            None => operator[field(operator, "token")]
                .as_str()
                .unwrap_or_default()
                .into(),
        };
        // Redis's TLS uses this provider too, and the other one would need a C toolchain to build.
        #[expect(deprecated)]
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(rustls::crypto::ring::default_provider().into());
        // A redirect could lead the token anywhere.
        let agent = Agent::config_builder()
            .max_redirects(0)
            .http_status_as_error(false);
        Ok(Self {
            agent: agent
                .tls_config(tls.build())
                .timeout_global(Some(TIMEOUT))
                .build()
                .into(),
            root: format!(
                "{}{}",
                url.trim_end_matches('/').trim_end_matches(&settings.path),
                settings.path
            ),
            authorization: format!("Bearer {}", token.trim()),
        })
    }

    pub fn run(&self, command: &Command, is_own_digest: bool, policy: &Policy) -> Result<Value> {
        let (name, query) = name_and_query(command, is_own_digest, policy);
        let url = format!("{}/{name}", self.root);
        let result = if matches!(name, "top" | "bans" | "usage") {
            self.agent
                .get(&url)
                .query_pairs(query)
                .header("authorization", &self.authorization)
                .call()
        } else {
            self.agent
                .post(&url)
                .query_pairs(query)
                .header("authorization", &self.authorization)
                .send_empty()
        };
        let mut response = result.context("cannot reach the proxy")?;
        let status = response.status();
        if !response
            .headers()
            .contains_key(dripgate_core::response::OWN_REPLY_HEADER)
        {
            bail!(
                "the answer ({status}) is not Dripgate's; check that the proxy runs this config, and has a route for operator.path"
            );
        }
        let body: Value = serde_json::from_str(&response.body_mut().read_to_string()?)?;
        ensure!(
            status.is_success(),
            "the proxy answered {status}: {}",
            body["detail"].as_str().unwrap_or_default()
        );
        Ok(body)
    }
}

fn name_and_query(
    command: &Command,
    is_own_digest: bool,
    policy: &Policy,
) -> (&'static str, Vec<(&'static str, String)>) {
    let (limit, digest, action) = match command {
        Command::Top { count } => return ("top", vec![("count", count.to_string())]),
        Command::Bans => return ("bans", Vec::new()),
        Command::Client {
            limit,
            digest,
            action,
        } => (&policy.limits[*limit], digest, action),
    };
    let mut query = vec![
        ("limit", limit.name.clone()),
        ("digest", format!("{digest:032x}")),
    ];
    if is_own_digest {
        query.push(("check", client_check(policy, limit)));
    }
    if let Action::Block { duration } | Action::Grant { duration, .. } = action {
        query.push(("for", format!("{}ms", duration.as_millis())));
    }
    let name = match action {
        Action::Usage => "usage",
        Action::Reset => "reset",
        Action::Block { .. } => "block",
        Action::Grant { rate, .. } => {
            query.push(("rate", rate.clone()));
            "grant"
        }
    };
    (name, query)
}
