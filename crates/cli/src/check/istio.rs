//! What Istio will do with a plugin that its user would not expect.

use dripgate_core::policy::Policy;
use dripgate_setup::FAIL_OPEN_ROOT_ID;
use serde_json::Value;

use super::manifest::{Manifest, items};
use crate::needs::{denies_on_failure, reads_claims};

/// `module` is the part of the plugin's manifest that has its `url`.
pub fn warnings(
    plugin: &Manifest,
    module: &Value,
    policy: &Policy,
    all: &[Manifest],
) -> Vec<String> {
    let own = [
        failure_strategy(module, policy),
        phase(plugin, policy),
        direction(plugin),
    ];
    let mut warnings: Vec<String> = own
        .into_iter()
        .flatten()
        .map(|text| plugin.warning(text))
        .collect();
    let Some(store) = &policy.store else {
        return warnings;
    };
    let filters: Vec<&Manifest> = all
        .iter()
        .filter(|manifest| manifest.is("EnvoyFilter"))
        .collect();
    warnings
        .extend(missing_cluster(plugin, &store.cluster, &filters).map(|text| plugin.warning(text)));
    for filter in filters {
        warnings.extend(
            adapter(filter, module)
                .into_iter()
                .map(|text| filter.warning(text)),
        );
    }
    warnings
}

fn failure_strategy(module: &Value, policy: &Policy) -> Option<&'static str> {
    match (
        module["failStrategy"] == "FAIL_OPEN",
        denies_on_failure(policy),
    ) {
        (false, false) => Some(
            "if the image cannot be pulled, Istio answers 403 to every request; write failStrategy: FAIL_OPEN",
        ),
        (true, true) => Some(
            "with FAIL_OPEN a proxy that cannot load the module admits every request, although a limit \
             has on_store_failure: deny; write failStrategy: FAIL_RELOAD, and remove pluginName",
        ),
        (false, true) if module["pluginName"] == FAIL_OPEN_ROOT_ID => Some(
            "with pluginName: fail_open a new proxy with a bad config admits every request, although \
             a limit has on_store_failure: deny; remove it",
        ),
        (true, false) if module["pluginName"] != FAIL_OPEN_ROOT_ID => Some(
            "after a bad edit, a new proxy answers 500 even under FAIL_OPEN; add pluginName: fail_open",
        ),
        _ => None,
    }
}

fn phase(plugin: &Manifest, policy: &Policy) -> Option<&'static str> {
    let counts_statuses = policy
        .limits
        .iter()
        .any(|limit| limit.count_status.is_some());
    match plugin.spec()["phase"].as_str()? {
        "AUTHN" if reads_claims(policy) => Some(
            "phase AUTHN comes before tokens are verified, so every claim is missing; write phase: STATS",
        ),
        // A limit that counts by status may be there to count the denials themselves.
        "AUTHZ" if !counts_statuses => Some(
            "phase AUTHZ comes before AuthorizationPolicy, so callers who are then denied spend allowance; \
             write phase: STATS",
        ),
        _ => None,
    }
}

/// Without the annotation that `init` writes, a selector that says "gateway" is taken for one.
fn direction(plugin: &Manifest) -> Option<&'static str> {
    if !plugin.target_kinds().is_empty() {
        return None;
    }
    let selector = plugin.spec()["selector"].to_string();
    let proxy = plugin.value["metadata"]["annotations"]["dripgate-proxy"].as_str();
    let is_gateway = match proxy {
        Some(proxy) => proxy == "gateway",
        None => selector.contains("gateway") || selector.contains("ingress"),
    };
    let modes: Vec<&Value> = items(&plugin.spec()["match"])
        .map(|entry| &entry["mode"])
        .collect();
    if proxy.unwrap_or(&selector).contains("waypoint") {
        Some("a waypoint ignores a selector; name it in targetRefs")
    } else if is_gateway && !modes.is_empty() && modes.iter().all(|mode| *mode == "SERVER") {
        Some(
            "a gateway counts as a CLIENT, so with mode SERVER the plugin never runs there; \
             if the selector picks a gateway, remove the match",
        )
    } else if !is_gateway && modes.iter().all(|mode| mode.is_null()) {
        Some(
            "on a sidecar this limits the workload's own calls too; \
             if the selector picks sidecars, add match: [{mode: SERVER}]",
        )
    } else {
        None
    }
}

fn missing_cluster(
    plugin: &Manifest,
    cluster: &str,
    filters: &[&Manifest],
) -> Option<&'static str> {
    if let Some(("outbound", rest)) = cluster.split_once('|') {
        let host = rest.rsplit('|').next()?;
        let refers_to_it = |filter: &&Manifest| {
            let services = &filter.value["metadata"]["annotations"]["envoyfilter.istio.io/referenced-services"];
            services
                .as_str()
                .is_some_and(|services| services.contains(host))
        };
        if plugin.target_kinds().is_empty() || filters.iter().any(refers_to_it) {
            return None;
        }
        return Some(
            "a waypoint has no cluster for store.cluster unless an EnvoyFilter refers to that service, \
             and none in these files does; `dripgate init istio` writes one",
        );
    }
    let mut patches = filters
        .iter()
        .flat_map(|filter| items(&filter.spec()["configPatches"]));
    if patches
        .any(|patch| patch["applyTo"] == "CLUSTER" && patch["patch"]["value"]["name"] == cluster)
    {
        return None;
    }
    Some(
        "no EnvoyFilter in these files adds the cluster in store.cluster; `dripgate init istio` writes one",
    )
}

fn adapter(filter: &Manifest, module: &Value) -> Vec<&'static str> {
    let text = filter.spec().to_string();
    let mut warnings = Vec::new();
    if !text.contains("redis_adapter") {
        return warnings;
    }
    if module.get("imagePullSecret").is_some() {
        warnings.push(
            "Istio gives the adapter no pull secret, so it loads only by luck; \
             `dripgate init istio --pull-secret` runs it as a Deployment",
        );
    }
    if text.contains("type_urls") && !text.contains("network.rbac.v3.RBAC") {
        warnings.push(
            "if the adapter cannot be pulled, a new proxy may answer 500; add \
             type.googleapis.com/envoy.extensions.filters.network.rbac.v3.RBAC to type_urls",
        );
    }
    warnings
}
