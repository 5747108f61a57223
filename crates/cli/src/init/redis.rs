//! The options of `init` that say how to reach Redis.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use dripgate_setup::{Adapter, Address, Platform, Redis, SecretKey, Settings, Tls, Workload};
use redis::{ConnectionAddr, IntoConnectionInfo};

/// The set-up has its own copy of the user's CA under this name.
const CA_FILE: &str = "redis-ca.pem";

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "For a config with a store")]
pub struct RedisArguments {
    /// HOST:PORT, redis://[USER@]HOST[:PORT], or rediss://… for TLS
    #[arg(long, value_name = "URL")]
    redis: Option<String>,
    /// That address is a node of a Redis Cluster
    #[arg(long, requires = "redis")]
    redis_cluster: bool,
    /// The authority that signed Redis's certificate, if the system does not trust it
    #[arg(long, value_name = "FILE", requires = "redis")]
    redis_ca: Option<PathBuf>,
    /// The variable in the proxy's environment that has the password
    #[arg(long, value_name = "NAME", requires = "redis")]
    redis_password_env: Option<String>,
    /// The Kubernetes Secret that has the password, under the key `password` by default
    #[arg(
        long,
        value_name = "NAME[:KEY]",
        requires = "redis",
        conflicts_with = "redis_password_env"
    )]
    redis_secret: Option<String>,
    /// For istio: where the Redis adapter runs. By default, in the proxy wherever that is sure to work
    #[arg(long)]
    adapter: Option<Adapter>,
}

impl RedisArguments {
    pub fn has_address(&self) -> bool {
        self.redis.is_some()
    }

    pub fn redis(&self, platform: Platform) -> Result<Redis> {
        let Some(url) = &self.redis else {
            return Ok(Redis::placeholder(platform));
        };
        let mut redis = parse_url(url)?;
        redis.is_cluster = self.redis_cluster;
        if self.redis_ca.is_some() {
            let tls = redis
                .tls
                .as_mut()
                .context("--redis-ca is for TLS; write rediss:// in --redis")?;
            tls.ca_file = Some(CA_FILE.into());
        }
        redis.password_variable.clone_from(&self.redis_password_env);
        if let Some(secret) = &self.redis_secret {
            ensure!(
                platform != Platform::Envoy,
                "--redis-secret is for Kubernetes; use --redis-password-env"
            );
            let (name, key) = secret.split_once(':').unwrap_or((secret, "password"));
            redis.password_secret = Some(SecretKey {
                name: name.into(),
                key: key.into(),
            });
            redis.password_variable = Some("REDIS_PASSWORD".into());
        }
        ensure!(
            redis.user.is_none() || redis.password_variable.is_some(),
            "--redis names a user, who needs a password; add --redis-password-env or --redis-secret"
        );
        Ok(redis)
    }

    /// Returns the name and the bytes of the CA's copy.
    pub fn ca_file(&self) -> Result<Option<(&'static str, Vec<u8>)>> {
        let Some(path) = &self.redis_ca else {
            return Ok(None);
        };
        let name = path.display();
        let pem = fs::read_to_string(path).with_context(|| format!("--redis-ca {name}"))?;
        ensure!(
            pem.contains("BEGIN CERTIFICATE"),
            "--redis-ca {name}: has no certificate in PEM form"
        );
        ensure!(
            !pem.contains("PRIVATE KEY"),
            "--redis-ca {name}: has a private key, which would be copied into the set-up; give the certificate alone"
        );
        Ok(Some((CA_FILE, pem.trim_start_matches('\u{feff}').into())))
    }

    pub fn adapter(&self, settings: &Settings, redis: &Redis) -> Result<Adapter> {
        let has_proxys_password = self.redis_password_env.is_some();
        let adapter = match (
            settings.platform,
            self.adapter,
            self.obstacle_in_proxy(settings),
        ) {
            (Platform::Envoy | Platform::Gateway, Some(_), _) => {
                bail!("--adapter is for `init istio`")
            }
            (Platform::Envoy, None, _) => Adapter::Proxy,
            (Platform::Gateway, None, _) => Adapter::Service,
            (Platform::Istio, Some(Adapter::Proxy), Some(obstacle)) => {
                bail!("--adapter proxy cannot work: {obstacle}")
            }
            (Platform::Istio, Some(adapter), _) => adapter,
            (Platform::Istio, None, Some(_)) => Adapter::Service,
            // Inside a proxy the adapter has no mutual TLS, which a Redis in the mesh may demand.
            (Platform::Istio, None, None)
                if may_be_in_mesh(&redis.address.host) && !has_proxys_password =>
            {
                Adapter::Service
            }
            (Platform::Istio, None, None) => Adapter::Proxy,
        };
        ensure!(
            adapter == Adapter::Proxy || !has_proxys_password,
            "the adapter runs as a Deployment here, and cannot see the proxy's environment; use --redis-secret"
        );
        Ok(adapter)
    }

    /// Says why the adapter cannot run inside an Istio proxy, if it cannot.
    fn obstacle_in_proxy(&self, settings: &Settings) -> Option<&'static str> {
        if settings.workload == Workload::Waypoint {
            Some("a waypoint cannot be given a listener")
        } else if settings.pull_secret.is_some() {
            Some("Istio gives no pull secret to a filter that an EnvoyFilter adds")
        } else if self.redis_secret.is_some() || self.redis_ca.is_some() {
            Some("a plugin cannot put a Secret or a file into the proxy's pod")
        } else {
            None
        }
    }
}

/// A Kubernetes Service goes by `NAME`, `NAME.NAMESPACE`, or a longer name with `svc` in it.
fn may_be_in_mesh(host: &str) -> bool {
    let labels: Vec<&str> = host.split('.').collect();
    !host.contains(':') && (labels.len() <= 2 || labels.contains(&"svc"))
}

/// No error repeats the URL, since it may have a password in it.
fn parse_url(text: &str) -> Result<Redis> {
    const FORM: &str =
        "--redis: write HOST:PORT, redis://[USER@]HOST[:PORT] or rediss://[USER@]HOST[:PORT]";
    let url = if text.contains("://") {
        text.to_owned()
    } else {
        format!("redis://{text}")
    };
    let info = url.into_connection_info().ok().context(FORM)?;
    let login = info.redis_settings();
    ensure!(
        login.password().is_none(),
        "--redis has a password, which would be written into the files; \
         take it out, and use --redis-password-env or --redis-secret"
    );
    ensure!(
        login.db() == 0,
        "--redis names a database, and Envoy can use only database 0"
    );
    let (host, port, has_tls) = match info.addr() {
        ConnectionAddr::Tcp(host, port) => (host, *port, false),
        ConnectionAddr::TcpTls {
            host,
            port,
            insecure: false,
            ..
        } => (host, *port, true),
        _ => bail!(FORM),
    };
    Ok(Redis {
        tls: has_tls.then(|| Tls {
            server_name: host.clone(),
            ca_file: None,
        }),
        user: login.username().map(String::from),
        ..Redis::at(Address {
            host: host.clone(),
            port,
        })
    })
}
