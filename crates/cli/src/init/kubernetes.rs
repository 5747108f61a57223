//! The options of `init` that say where in a Kubernetes cluster the module goes.

use anyhow::{Context, Result, ensure};
use clap::builder::NonEmptyStringValueParser;
use dripgate_setup::{IstioKind, Platform, Settings, Target, Workload};

#[derive(clap::Args)]
#[command(next_help_heading = "For istio and gateway")]
pub struct KubernetesArguments {
    /// Where you pushed the module's image (required)
    #[arg(long, value_name = "REGISTRY/NAME:TAG", value_parser = image)]
    image: Option<String>,
    /// The Secret, in the same namespace, with which to pull it
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    pull_secret: Option<String>,
    /// The namespace of the proxies, or of their Gateway
    #[arg(long, value_name = "NAME", value_parser = namespace)]
    namespace: Option<String>,
    /// The Gateway or waypoint that the proxies serve
    #[arg(long, value_name = "NAME")]
    gateway: Option<String>,
    /// For istio: the labels of the proxies' pods
    #[arg(long, value_name = "LABEL=VALUE", value_delimiter = ',', value_parser = label, conflicts_with = "gateway")]
    selector: Vec<(String, String)>,
    /// For istio: the kind of proxy [default: gateway]
    #[arg(long = "for", value_name = "PROXY")]
    workload: Option<Workload>,
    /// For istio: the kind of resource [default: wasm-plugin]
    #[arg(long)]
    kind: Option<IstioKind>,
    /// For gateway: the GatewayClass, if it has mergeGateways
    #[arg(long, value_name = "NAME")]
    merged_class: Option<String>,
}

/// A namespace becomes part of host names, so it cannot simply be quoted.
fn namespace(text: &str) -> Result<String> {
    let is_allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    ensure!(
        !text.is_empty() && text.trim_matches('-') == text && text.bytes().all(is_allowed),
        "a namespace has only small letters, digits and inner hyphens"
    );
    Ok(text.into())
}

/// A wrong name would go unnoticed, since traffic passes when a pull fails.
fn image(text: &str) -> Result<String> {
    let name = text
        .trim()
        .trim_start_matches("oci://")
        .trim_start_matches("docker://");
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-/:@[]".contains(&byte);
    ensure!(
        !name.is_empty() && !name.contains("//") && name.bytes().all(is_allowed),
        "write REGISTRY/NAME:TAG"
    );
    Ok(name.into())
}

fn label(text: &str) -> Result<(String, String)> {
    let (name, value) = text.split_once('=').context("write LABEL=VALUE")?;
    Ok((name.trim().into(), value.trim().into()))
}

impl KubernetesArguments {
    /// Returns settings that have no config and no store yet.
    pub fn settings(&self, platform: Platform) -> Result<Settings> {
        self.check(platform)?;
        let mut settings = Settings::new(platform, self.workload.unwrap_or(Workload::Gateway), "");
        if platform != Platform::Envoy {
            let image = self.image.as_ref().context(
                "give --image: push dist/image to a registry that the cluster can reach, and name it there",
            )?;
            settings.image.clone_from(image);
        }
        settings.pull_secret.clone_from(&self.pull_secret);
        settings.merged_class.clone_from(&self.merged_class);
        settings.kind = self.kind.unwrap_or(settings.kind);
        if let Some(namespace) = &self.namespace {
            settings.namespace.clone_from(namespace);
        }
        if let Some(name) = &self.gateway {
            settings.target = Target::Gateway(name.clone());
        } else if !self.selector.is_empty() {
            settings.target = Target::Selector(self.selector.clone());
        }
        Ok(settings)
    }

    fn check(&self, platform: Platform) -> Result<()> {
        let both = (
            platform != Platform::Envoy,
            "`init istio` and `init gateway`",
        );
        let istio = (platform == Platform::Istio, "`init istio`");
        let gateway = (platform == Platform::Gateway, "`init gateway`");
        for (option, is_given, (is_allowed, commands)) in [
            ("--image", self.image.is_some(), both),
            ("--pull-secret", self.pull_secret.is_some(), both),
            ("--namespace", self.namespace.is_some(), both),
            ("--gateway", self.gateway.is_some(), both),
            ("--selector", !self.selector.is_empty(), istio),
            ("--for", self.workload.is_some(), istio),
            ("--kind", self.kind.is_some(), istio),
            ("--merged-class", self.merged_class.is_some(), gateway),
        ] {
            ensure!(is_allowed || !is_given, "{option} is for {commands}");
        }
        ensure!(
            self.workload != Some(Workload::Waypoint) || self.selector.is_empty(),
            "a waypoint ignores a selector; name it with --gateway"
        );
        ensure!(
            self.workload != Some(Workload::Sidecar) || self.gateway.is_none(),
            "sidecars serve no Gateway; pick them with --selector"
        );
        Ok(())
    }
}
