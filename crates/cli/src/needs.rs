//! What a config needs of the platform that runs it. `init` and `check` both ask.

use dripgate_core::policy::{OnStoreFailure, Policy, Scope};
use dripgate_core::request::Attribute;
use serde_json::Value;

pub fn reads_claims(policy: &Policy) -> bool {
    policy
        .attributes
        .list
        .iter()
        .any(|attribute| matches!(attribute.as_sent(), Attribute::Jwt(_)))
}

/// Says whether it reads claims and leaves their place to the default, which is right only for Istio.
pub fn lacks_jwt_payload(policy: &Policy, config: &Value) -> bool {
    reads_claims(policy) && config.get(field(config, "jwt_payload")).is_none()
}

/// Says whether some limit would rather refuse a request than let it go uncounted.
pub fn denies_on_failure(policy: &Policy) -> bool {
    policy
        .limits
        .iter()
        .any(|limit| limit.scope == Scope::Fleet(OnStoreFailure::Deny) && !limit.is_shadow)
}

/// Returns a field's name in the letter case in which the user wrote it.
pub fn field(object: &Value, name: &str) -> String {
    let mut keys = object
        .as_object()
        .into_iter()
        .flat_map(|fields| fields.keys());
    keys.find(|key| key.eq_ignore_ascii_case(name))
        .map_or(name, String::as_str)
        .into()
}

/// Returns the environment variables that the proxy must pass to the plugin.
pub fn secret_variables(policy: &Policy) -> Vec<String> {
    let secret = policy
        .store
        .as_ref()
        .and_then(|store| store.secret_variable.clone());
    let token = policy
        .operator
        .as_ref()
        .and_then(|operator| operator.token_variable.clone());
    let mut names: Vec<String> = secret.into_iter().chain(token).collect();
    names.dedup();
    names
}

pub fn variable(name: &str) -> Option<String> {
    std::env::var(name)
        .ok()
        .filter(|value| !value.trim().is_empty())
}

/// Returns the name of the variable with `store.secret`, if this process lacks it and so cannot work out digests.
pub fn unset_store_secret(policy: &Policy) -> Option<&str> {
    policy
        .store
        .as_ref()?
        .secret_variable
        .as_deref()
        .filter(|name| variable(name).is_none())
}
