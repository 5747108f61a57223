//! What Envoy Gateway will do with a plugin that its user would not expect.

use dripgate_core::policy::Policy;
use dripgate_core::request::Attribute;
use serde_json::Value;

use super::manifest::{Manifest, items};
use crate::needs::{denies_on_failure, lacks_jwt_payload, reads_claims};
use crate::plugin::Plugin;

/// `module` is the plugin's entry in the `wasm` list of its manifest.
pub fn warnings(
    plugin: &Manifest,
    module: &Value,
    policy: &Policy,
    all: &[Manifest],
) -> Vec<String> {
    let mut warnings = Vec::new();
    match (module["failOpen"] == true, denies_on_failure(policy)) {
        (false, false) => warnings.push(plugin.warning(
            "if the module cannot be loaded, every route answers 500 or 503; write failOpen: true",
        )),
        (true, true) => warnings.push(plugin.warning(
            "with failOpen a proxy that cannot load the module admits every request, although a limit \
             has on_store_failure: deny",
        )),
        _ => {}
    }
    if lacks_jwt_payload(policy, &module["config"]) {
        warnings.push(plugin.warning(
            "claims are kept under their provider's name, so every claim is missing; set jwt_payload to that name",
        ));
    }
    warnings.extend(
        missing_parts(policy, all)
            .into_iter()
            .map(|text| plugin.warning(text)),
    );
    let is_on_gateway = plugin.target_kinds().contains(&"Gateway");
    let merges_gateways = all
        .iter()
        .any(|manifest| manifest.is("EnvoyProxy") && manifest.spec()["mergeGateways"] == true);
    for other in all {
        if is_on_gateway && replaces_gateways_policy(other) {
            warnings.push(other.warning(
                "this replaces the Gateway's wasm plugins, so its routes lose the Gateway's limits; \
                 add Dripgate to it, or if it has no wasm list, add mergeType: StrategicMerge",
            ));
        }
        if strips_a_key(other, policy) {
            warnings.push(other.warning(
                "apiKeyAuth.sanitize removes the key before Dripgate reads it; \
                 set forwardClientIDHeader, and key the limit by that header",
            ));
        }
        if merges_gateways
            && adds_store_cluster(other, policy)
            && other.target_kinds() == ["Gateway"]
        {
            warnings.push(other.warning(
                "with mergeGateways a patch must target the GatewayClass; give init --merged-class",
            ));
        }
    }
    warnings
}

fn missing_parts(policy: &Policy, all: &[Manifest]) -> Vec<&'static str> {
    let mut warnings = Vec::new();
    if policy.store.is_some()
        && !all
            .iter()
            .any(|manifest| adds_store_cluster(manifest, policy))
    {
        warnings.push("no EnvoyPatchPolicy in these files adds the cluster in store.cluster; `dripgate init gateway` writes one");
    }
    let providers = all
        .iter()
        .flat_map(|manifest| items(&manifest.spec()["jwt"]["providers"]));
    let names: Vec<&Value> = providers.map(|provider| &provider["name"]).collect();
    let is_read = |name: &&Value| {
        policy
            .attributes
            .jwt_payloads
            .iter()
            .any(|payload| *name == payload)
    };
    if reads_claims(policy) && !names.is_empty() && !names.iter().any(is_read) {
        warnings.push(
            "jwt_payload names none of the JWT providers in these files, so every claim is missing",
        );
    }
    warnings
}

fn replaces_gateways_policy(manifest: &Manifest) -> bool {
    let spec = manifest.spec();
    // A merge does not join two lists of plugins.
    let keeps_plugins = spec.get("mergeType").is_some() && spec.get("wasm").is_none();
    let has_dripgate = items(&spec["wasm"])
        .filter_map(Plugin::recognize)
        .any(|plugin| plugin.is_dripgate);
    manifest.is("EnvoyExtensionPolicy")
        && !keeps_plugins
        && !has_dripgate
        && manifest
            .target_kinds()
            .iter()
            .any(|kind| kind.ends_with("Route"))
}

fn strips_a_key(manifest: &Manifest, policy: &Policy) -> bool {
    let auth = &manifest.spec()["apiKeyAuth"];
    let is_stripped = |attribute: &Attribute| {
        let (place, name) = match attribute.as_sent() {
            Attribute::Header(name) => ("headers", name),
            Attribute::Query(name) => ("params", name),
            Attribute::Cookie(name) => ("cookies", name),
            _ => return false,
        };
        let stripped = items(&auth["extractFrom"]).flat_map(|source| items(&source[place]));
        stripped
            .filter_map(Value::as_str)
            .any(|other| other.eq_ignore_ascii_case(name))
    };
    manifest.is("SecurityPolicy")
        && auth["sanitize"] == true
        && policy.attributes.list.iter().any(is_stripped)
}

fn adds_store_cluster(manifest: &Manifest, policy: &Policy) -> bool {
    let Some(store) = &policy.store else {
        return false;
    };
    manifest.is("EnvoyPatchPolicy")
        && items(&manifest.spec()["jsonPatches"]).any(|patch| patch["name"] == store.cluster)
}
