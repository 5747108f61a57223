//! A request as the command line gives it, in curl's manner.

use std::net::IpAddr;

use anyhow::{Context, Result, bail};
use dripgate::config::Policy;
use dripgate::request::{Attribute, Reader, Request, property};
use serde_json::{Value, json};

#[derive(clap::Args)]
pub struct RequestArguments {
    /// A URL, or a path alone
    #[arg(default_value = "/")]
    url: String,
    /// The method
    #[arg(short = 'X', long = "request", value_name = "METHOD", default_value = "GET")]
    method: String,
    /// A header, as 'name: value'
    #[arg(short = 'H', long = "header", value_name = "LINE")]
    headers: Vec<String>,
    /// Cookies, as 'a=1; b=2'
    #[arg(short = 'b', long = "cookie")]
    cookies: Vec<String>,
    /// The client's address, as client_ip would find it
    #[arg(long)]
    ip: Option<IpAddr>,
    /// What Envoy knows: jwt.sub=alice, peer=spiffe://…, route=api or property.a.b=1. A value may be JSON
    #[arg(short = 'a', long = "attribute", value_name = "NAME=VALUE")]
    attributes: Vec<String>,
}

impl RequestArguments {
    pub fn with_reader<T>(&self, policy: &Policy, read: impl FnOnce(&Reader) -> T) -> Result<T> {
        let (mut properties, lines) = (json!({}), self.header_lines()?);
        for given in &self.attributes {
            let (name, text) =
                given.split_once('=').with_context(|| format!("--attribute {given}: write NAME=VALUE"))?;
            let attribute: Attribute =
                name.parse().map_err(|problem| anyhow::anyhow!("--attribute {name}: {problem}"))?;
            let Some(path) = policy.attributes.property_paths(&attribute).next() else {
                bail!("--attribute {name}: give this one in the URL, or with -X, -H, -b or --ip");
            };
            // A long number would lose digits as a double; as text it names the same client.
            let value = serde_json::from_str(text).ok().filter(|value: &Value| !value.is_number());
            *path.iter().fold(&mut properties, child) = value.unwrap_or(text.into());
        }
        let headers: Vec<_> = lines.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes())).collect();
        let properties = |path: &[&str]| property::find(&properties, path);
        let reader = Reader::new(&policy.attributes, Request { headers: &headers, properties: &properties });
        self.ip.into_iter().for_each(|ip| reader.assume_address(ip));
        Ok(read(&reader))
    }

    fn header_lines(&self) -> Result<Vec<(String, String)>> {
        let rest = self
            .url
            .split_once("://")
            .filter(|(scheme, _)| !scheme.contains(['/', '?']))
            .map_or(&self.url[..], |(_, rest)| rest);
        let (host, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        let path = if path.starts_with('/') { path.into() } else { format!("/{path}") };
        let mut lines =
            vec![(":authority".into(), host.into()), (":method".into(), self.method.clone()), (":path".into(), path)];
        for line in &self.headers {
            let (name, value) =
                line.split_once(':').with_context(|| format!("--header {line}: write 'name: value'"))?;
            match name.trim().to_ascii_lowercase() {
                name if name == "host" => lines[0].1 = value.trim().into(),
                name => lines.push((name, value.trim().into())),
            }
        }
        lines.extend(self.cookies.iter().map(|cookie| ("cookie".into(), cookie.clone())));
        Ok(lines)
    }
}

fn child<'a>(parent: &'a mut Value, name: &&str) -> &'a mut Value {
    if !parent.is_object() {
        *parent = json!({});
    }
    &mut parent[name]
}
