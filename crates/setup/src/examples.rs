//! The examples in `envoy/`, each as a template and its settings.

use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::render::render;
use crate::settings::{
    Adapter, IstioKind, Platform, Redis, Settings, Store, Tls, Workload, op_timeout_s,
};

const PER_KEY: &str = include_str!("../configs/per_key.yaml");
const PER_CALLER: &str = include_str!("../configs/per_caller.yaml");

struct Example {
    path: String,
    template: &'static str,
    settings: Settings,
}

impl Example {
    fn new(path: &str, template: &'static str, settings: Settings) -> Self {
        Self {
            path: path.into(),
            template,
            settings,
        }
    }
}

/// Returns each example's path in the checkout, and what it should hold.
pub fn examples() -> anyhow::Result<Vec<(PathBuf, String)>> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../envoy");
    let mut files = Vec::new();
    for example in [for_envoy(), for_istio(), for_gateway()]
        .into_iter()
        .flatten()
    {
        files.push((
            folder.join(example.path),
            render(example.template, &example.settings)?,
        ));
    }
    Ok(files)
}

fn store(redis: Redis, adapter: Adapter) -> Option<Store> {
    Some(Store {
        cluster: "dripgate_store".into(),
        op_timeout_s: op_timeout_s(Duration::ZERO),
        adapter,
        redis,
    })
}

fn for_envoy() -> Vec<Example> {
    let local = |config| Settings {
        module: "dist/dripgate.wasm".into(),
        ..Settings::new(Platform::Envoy, Workload::Gateway, config)
    };
    let fleet = |redis| Settings {
        store: store(redis, Adapter::Proxy),
        ..local(include_str!("../configs/fleet.yaml"))
    };
    let plain = Redis::placeholder(Platform::Envoy);
    let cluster = Redis {
        is_cluster: true,
        ..plain.clone()
    };
    let secure = Redis {
        tls: Some(Tls {
            server_name: "redis.example.com".into(),
            ca_file: Some("redis-ca.pem".into()),
        }),
        user: Some("dripgate".into()),
        password_variable: Some("REDIS_PASSWORD".into()),
        ..plain.clone()
    };
    vec![
        Example::new(
            "envoy.yaml",
            "envoy.yaml",
            local(include_str!("../configs/demo.yaml")),
        ),
        Example::new(
            "layered.yaml",
            "layered.yaml",
            local(include_str!("../configs/layered.yaml")),
        ),
        Example::new(
            "llm.yaml",
            "llm.yaml",
            local(include_str!("../configs/llm.yaml")),
        ),
        Example::new("fleet.yaml", "envoy.yaml", fleet(plain)),
        Example::new("fleet-cluster.yaml", "envoy.yaml", fleet(cluster)),
        Example::new("fleet-tls.yaml", "envoy.yaml", fleet(secure)),
    ]
}

fn for_istio() -> Vec<Example> {
    let kinds = [
        ("wasm-plugin", IstioKind::WasmPlugin),
        ("traffic-extension", IstioKind::TrafficExtension),
    ];
    let workloads = [
        ("gateway", Workload::Gateway, PER_KEY),
        ("sidecar", Workload::Sidecar, PER_CALLER),
        ("waypoint", Workload::Waypoint, PER_CALLER),
    ];
    let mut examples = Vec::new();
    for (folder, kind) in kinds {
        for (name, workload, config) in workloads {
            let settings = Settings {
                kind,
                ..Settings::new(Platform::Istio, workload, config)
            };
            examples.push(Example::new(
                &format!("istio/{folder}/{name}.yaml"),
                "istio/plugin.yaml",
                settings,
            ));
        }
    }
    let settings = Settings {
        store: store(Redis::placeholder(Platform::Istio), Adapter::Proxy),
        ..Settings::new(Platform::Istio, Workload::Gateway, PER_KEY)
    };
    examples.push(Example::new(
        "istio/redis.yaml",
        "istio/redis.yaml",
        settings,
    ));
    examples
}

fn for_gateway() -> Vec<Example> {
    let settings = Settings {
        store: store(Redis::placeholder(Platform::Gateway), Adapter::Service),
        ..Settings::new(Platform::Gateway, Workload::Gateway, PER_KEY)
    };
    let files = [
        ("gateway/policy.yaml", "gateway/policy.yaml"),
        ("gateway/redis.yaml", "gateway/redis.yaml"),
        ("gateway/adapter.yaml", "adapter.yaml"),
        ("gateway/kustomization.yaml", "kustomization.yaml"),
    ];
    files
        .map(|(path, template)| Example::new(path, template, settings.clone()))
        .into()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_examples_in_the_checkout_are_what_the_templates_give() {
        for (path, text) in super::examples().unwrap() {
            let committed = std::fs::read_to_string(&path).unwrap();
            assert!(
                committed == text,
                "{} is out of date; run `make examples`",
                path.display()
            );
        }
    }
}
