//! The Kubernetes objects in the files that `check` was given.

use dripgate_config::Field;
use serde_json::Value;

use crate::config_file::{ConfigFile, Found};
use crate::walk::walk;
use crate::yaml::YamlFile;

pub struct Manifest<'a> {
    yaml: &'a YamlFile,
    document: usize,
    field: Field,
    pub value: Value,
}

impl<'a> Manifest<'a> {
    pub fn all_in(file: &'a ConfigFile) -> Vec<Self> {
        let mut manifests = Vec::new();
        for (document, value) in file.yaml.documents.iter().enumerate() {
            walk(value, &mut |value, field| {
                let is_object = value["apiVersion"].is_string() && value.get("items").is_none();
                if is_object {
                    manifests.push(Self {
                        yaml: &file.yaml,
                        document,
                        field: field.clone(),
                        value: value.clone(),
                    });
                }
                !is_object
            });
        }
        manifests
    }

    pub fn is(&self, kind: &str) -> bool {
        self.value["kind"] == kind
    }

    pub fn spec(&self) -> &Value {
        &self.value["spec"]
    }

    /// Returns the JSON pointer from this object to the plugin that has the config, if it holds that.
    pub fn pointer_to_plugin(&self, file: &ConfigFile, found: &Found) -> Option<String> {
        if !std::ptr::eq(self.yaml, &file.yaml) || self.document != found.document {
            return None;
        }
        let (_config, plugin) = found
            .field
            .0
            .strip_prefix(&self.field.0[..])?
            .split_last()?;
        let step = |segment: &dripgate_config::Segment| match segment {
            dripgate_config::Segment::Key(key) => format!("/{key}"),
            dripgate_config::Segment::Index(index) => format!("/{index}"),
        };
        Some(plugin.iter().map(step).collect())
    }

    /// Returns the kinds of the objects that this policy is attached to.
    pub fn target_kinds(&self) -> Vec<&str> {
        let spec = self.spec();
        let lists = items(&spec["targetRefs"]).chain(items(&spec["targetSelectors"]));
        lists
            .chain([&spec["targetRef"]])
            .filter_map(|target| target["kind"].as_str())
            .collect()
    }

    /// Returns the text as `FILE:LINE: KIND NAME: TEXT`.
    pub fn warning(&self, text: &str) -> String {
        let line = self.yaml.line(self.document, &self.field.key("kind"));
        let [kind, name] = [&self.value["kind"], &self.value["metadata"]["name"]]
            .map(|value| value.as_str().unwrap_or_default().escape_debug());
        format!("{}:{line}: {kind} {name}: {text}", self.yaml.name)
    }
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
