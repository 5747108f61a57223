//! Compiles the settings of the two paths that Dripgate answers itself.

use dripgate_core::policy::OperatorSettings;
use sha2::{Digest, Sha256};

use crate::document::Document;
use crate::error::{ConfigError, Field};
use crate::scalar::Scalar;
use crate::secret::Environment;

const MIN_TOKEN_CHARS: usize = 32;
const DEFAULT_PATH: &str = "/_dripgate";

pub fn operator(
    document: &Document,
    environment: Environment,
) -> Result<Option<OperatorSettings>, ConfigError> {
    let Some(written) = &document.operator else {
        return Ok(None);
    };
    let field = Field::ROOT.key("operator");
    let Some(Scalar(secret)) = &written.token else {
        return Err(field
            .key("token")
            .error("is required; write {env: DRIPGATE_TOKEN}"));
    };
    let token = secret.resolve(environment, &field.key("token"))?;
    field.refuse_if(
        token.len() < MIN_TOKEN_CHARS || !token.bytes().all(|byte| byte.is_ascii_graphic()),
        "token",
        "needs 32 characters or more, in ASCII with no spaces; `openssl rand -hex 32` makes one",
    )?;
    let text = written
        .path
        .as_ref()
        .map_or(DEFAULT_PATH, |Scalar(text)| text);
    Ok(Some(OperatorSettings {
        path: path(text, &field.key("path"))?,
        token_hash: Sha256::digest(token).into(),
        token_variable: secret.variable(),
    }))
}

pub fn quota_path(
    document: &Document,
    operator: Option<&OperatorSettings>,
) -> Result<Option<String>, ConfigError> {
    let Some(Scalar(text)) = &document.quota_path else {
        return Ok(None);
    };
    let path = path(text, &Field::ROOT.key("quota_path"))?;
    Field::ROOT.refuse_if(
        operator
            .is_some_and(|operator| format!("{path}/").starts_with(&format!("{}/", operator.path))),
        "quota_path",
        "lies under operator.path, where only the operator could ask; move one of them",
    )?;
    Ok(Some(path))
}

/// Returns the path as a request's is read: in lower case, with no slash at its end.
fn path(text: &str, field: &Field) -> Result<String, ConfigError> {
    let text = text.trim().trim_end_matches('/').to_ascii_lowercase();
    let is_plain = |segment: &str| {
        !matches!(segment, "" | "." | "..")
            && segment
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"-_.~".contains(&byte))
    };
    match text.strip_prefix('/') {
        Some(rest) if rest.split('/').all(is_plain) => Ok(text),
        _ => Err(field.error("write a path of its own such as /_dripgate, with only letters, digits and -_.~ between slashes")),
    }
}
