//! A request as the command line gives it, in curl's manner.

use std::net::IpAddr;
use std::rc::Rc;

use anyhow::{Context, Result, anyhow, bail};
use dripgate_core::body::{BodyFields, RequestBodyReader};
use dripgate_core::memory::FixedMetadata;
use dripgate_core::policy::Policy;
use dripgate_core::request::{Attribute, Reader, Request};
use serde_json::{Value, json};

#[derive(clap::Args)]
pub struct RequestArguments {
    /// A URL, or a path alone
    #[arg(default_value = "/")]
    pub url: String,
    /// The method
    #[arg(short = 'X', long = "request", value_name = "METHOD")]
    pub method: Option<String>,
    /// The body, or @FILE for one in a file. The method is then POST
    #[arg(short = 'd', long = "data", value_name = "BODY")]
    pub body: Option<String>,
    /// A header, as 'name: value'
    #[arg(short = 'H', long = "header", value_name = "LINE")]
    pub headers: Vec<String>,
    /// Cookies, as 'a=1; b=2'
    #[arg(short = 'b', long = "cookie")]
    pub cookies: Vec<String>,
    /// The client's address, as client_ip would find it
    #[arg(long)]
    pub ip: Option<IpAddr>,
    /// What Envoy knows: jwt.sub=alice, peer=spiffe://…, route=api or property.a.b=1. A value may be JSON
    #[arg(short = 'a', long = "attribute", value_name = "NAME=VALUE")]
    pub attributes: Vec<String>,
}

impl RequestArguments {
    /// Lends a reader of the whole request.
    pub fn with_reader<T>(&self, policy: &Policy, read: impl FnOnce(&Reader) -> T) -> Result<T> {
        self.read(policy, true, read)
    }

    /// Lends a reader of the request as it is when its headers arrive.
    pub fn with_head<T>(&self, policy: &Policy, read: impl FnOnce(&Reader) -> T) -> Result<T> {
        self.read(policy, false, read)
    }

    fn read<T>(
        &self,
        policy: &Policy,
        has_body_come: bool,
        read: impl FnOnce(&Reader) -> T,
    ) -> Result<T> {
        let lines = self.header_lines()?;
        let headers: Vec<_> = lines
            .iter()
            .map(|(name, value)| (name.as_bytes(), value.as_bytes()))
            .collect();
        let metadata = self.metadata()?;
        let request = Request {
            headers: &headers,
            metadata: &metadata,
        };
        let mut body;
        let mut reader = Reader::new(&policy.attributes, request);
        match self.body_bytes()? {
            Some(bytes) if has_body_come => {
                body = RequestBodyReader::new(Rc::new(BodyFields::new(policy)), &request);
                body.on_chunk(&bytes, true);
                reader = reader.with_body(body.body());
            }
            Some(_) => reader = reader.before_body(),
            None => {}
        }
        if let Some(ip) = self.ip {
            reader.assume_address(ip);
        }
        Ok(read(&reader))
    }

    pub fn body_bytes(&self) -> Result<Option<Vec<u8>>> {
        let Some(text) = &self.body else {
            return Ok(None);
        };
        Ok(Some(match text.strip_prefix('@') {
            Some(path) => std::fs::read(path).with_context(|| format!("the body {text}"))?,
            None => text.clone().into(),
        }))
    }

    pub fn metadata(&self) -> Result<FixedMetadata> {
        let mut metadata = FixedMetadata::default();
        for given in &self.attributes {
            let (name, text) = given
                .split_once('=')
                .with_context(|| format!("--attribute {given}: write NAME=VALUE"))?;
            let attribute = name
                .parse()
                .map_err(|problem| anyhow!("--attribute {name}: {problem}"))?;
            let field = match &attribute {
                Attribute::Jwt(path) => nested(&mut metadata.claims, path),
                Attribute::Property(path) => nested(&mut metadata.properties, path),
                Attribute::Peer => &mut metadata.peer,
                Attribute::Route => &mut metadata.route,
                Attribute::Ip
                | Attribute::Header(_)
                | Attribute::Query(_)
                | Attribute::Cookie(_)
                | Attribute::Path
                | Attribute::PathSegment(_)
                | Attribute::Method
                | Attribute::Host
                | Attribute::Body(_)
                | Attribute::LlmModel
                | Attribute::AnyCase(_) => bail!(
                    "--attribute {name}: give this one in the URL, or with -X, -H, -b, -d or --ip"
                ),
            };
            *field = match serde_json::from_str(text) {
                // A long number would lose digits as a double, and as text it names the same client.
                Ok(Value::Number(_)) | Err(_) => text.into(),
                Ok(value) => value,
            };
        }
        Ok(metadata)
    }

    fn header_lines(&self) -> Result<Vec<(String, String)>> {
        let rest = match self.url.split_once("://") {
            Some((scheme, rest)) if !scheme.contains(['/', '?']) => rest,
            _ => &self.url,
        };
        let (mut host, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        let path = if path.starts_with('/') {
            path.into()
        } else {
            format!("/{path}")
        };
        let usual_method = if self.body.is_some() { "POST" } else { "GET" };
        let mut lines = vec![
            (
                ":method".into(),
                self.method.as_deref().unwrap_or(usual_method).into(),
            ),
            (":path".into(), path),
        ];
        for line in &self.headers {
            let (name, value) = line
                .split_once(':')
                .with_context(|| format!("--header {line}: write 'name: value'"))?;
            let name = name.trim().to_ascii_lowercase();
            if name == "host" {
                host = value.trim();
            } else {
                lines.push((name, value.trim().into()));
            }
        }
        lines.push((":authority".into(), host.into()));
        for cookie in &self.cookies {
            lines.push(("cookie".into(), cookie.clone()));
        }
        // This is curl's default too, and JSON is read under any type.
        if self.body.is_some() && lines.iter().all(|(name, _)| name != "content-type") {
            lines.push((
                "content-type".into(),
                "application/x-www-form-urlencoded".into(),
            ));
        }
        Ok(lines)
    }
}

/// Returns the field at this path, and makes the objects that lead to it.
fn nested<'a>(mut value: &'a mut Value, path: &[String]) -> &'a mut Value {
    for name in path {
        if !value.is_object() {
            *value = json!({});
        }
        value = &mut value[name];
    }
    value
}
