//! Tokens for the demo issuer in `envoy/layered.yaml`.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::Value;

const DEMO_KEY: &[u8] = b"dripgate-demo-secret-never-use-it";

/// The header line that carries these claims.
pub fn bearer(claims: Value) -> String {
    signed_with(DEMO_KEY, claims)
}

pub fn signed_with(key: &[u8], mut claims: Value) -> String {
    claims["iss"] = "demo".into();
    let signed = [r#"{"alg":"HS256"}"#, &claims.to_string()]
        .map(|part| URL_SAFE_NO_PAD.encode(part))
        .join(".");
    format!(
        "authorization: Bearer {signed}.{}",
        URL_SAFE_NO_PAD.encode(hmac_sha256::HMAC::mac(&signed, key))
    )
}
