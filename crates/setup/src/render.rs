//! Fills in the templates. A value from the user must go through the filter `yaml`, so that it stays text.

use std::net::{IpAddr, Ipv4Addr};

use minijinja::{AutoEscape, Environment, Error, State, UndefinedBehavior, Value};

use crate::settings::{FAIL_OPEN_ROOT_ID, Settings};

macro_rules! templates {
    ($($name:literal),* $(,)?) => {
        [$(($name, include_str!(concat!("../templates/", $name, ".j2")))),*]
    };
}

const TEMPLATES: &[(&str, &str)] = &templates![
    "envoy.yaml",
    "layered.yaml",
    "llm.yaml",
    "secrets.patch",
    "adapter.yaml",
    "kustomization.yaml",
    "gateway/policy.yaml",
    "gateway/redis.yaml",
    "istio/plugin.yaml",
    "istio/redis.yaml",
    "parts/adapter",
    "parts/adapter_service",
    "parts/istio_module",
    "parts/redis_cluster",
    "parts/redis_connection",
    "parts/redis_proxy",
    "parts/redis_seeds",
    "parts/store_cluster",
    "parts/target_ref",
];

pub fn render(template: &str, settings: &Settings) -> anyhow::Result<String> {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_trim_blocks(true);
    environment.set_keep_trailing_newline(true);
    environment.add_filter("yaml", yaml);
    environment.add_filter("socket_address", socket_address);
    environment.add_filter("labels", labels);
    environment.add_test("ip_address", |host: &str| host.parse::<IpAddr>().is_ok());
    environment.add_global("FAIL_OPEN_ROOT_ID", FAIL_OPEN_ROOT_ID);
    let context = Value::from_serialize(settings);
    let parts_context = context.clone();
    // Unlike `include`, this gives the part as a value, which can then be indented.
    environment.add_function(
        "part",
        move |state: &State, name: &str| -> Result<String, Error> {
            let part = state.env().get_template(&format!("parts/{name}"))?;
            Ok(part.render(&parts_context)?.trim_end().into())
        },
    );
    for (name, source) in TEMPLATES {
        environment.add_template(name, source)?;
    }
    Ok(environment.get_template(template)?.render(context)?)
}

/// Writes the text as a YAML scalar. It goes without quotes only if no reader could take it for anything else.
fn yaml(text: &str) -> String {
    let is_name = text.starts_with(|char: char| char.is_ascii_alphabetic())
        && text
            .chars()
            .all(|char| char.is_ascii_alphanumeric() || "-_./:@".contains(char))
        && !text.ends_with(':');
    let is_keyword = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"]
        .iter()
        .any(|keyword| text.eq_ignore_ascii_case(keyword));
    if (is_name && !is_keyword) || text.parse::<Ipv4Addr>().is_ok() {
        text.into()
    } else {
        serde_json::Value::from(text).to_string()
    }
}

fn socket_address(address: &Value) -> Result<String, Error> {
    let host = yaml(&address.get_attr("host")?.to_string());
    Ok(format!(
        "{{address: {host}, port_value: {}}}",
        address.get_attr("port")?
    ))
}

fn labels(pairs: Vec<Vec<String>>) -> String {
    let write = |pair: &Vec<String>| format!("{}: {}", yaml(&pair[0]), yaml(&pair[1]));
    format!(
        "{{{}}}",
        pairs.iter().map(write).collect::<Vec<_>>().join(", ")
    )
}
