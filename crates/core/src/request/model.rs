//! Finds an LLM's name in a request's path, where Gemini, Bedrock and Azure have it.

use super::path;
use super::text::split_once;

pub fn in_path(path: &[u8]) -> Option<&[u8]> {
    let segments: Vec<&[u8]> = path::segments(path).collect();
    match segments[..] {
        // Gemini has `models/NAME:METHOD`.
        [.., b"models", last] if last.contains(&b':') => Some(split_once(last, b':').0),
        [
            ..,
            b"model",
            name,
            b"converse" | b"converse-stream" | b"invoke" | b"invoke-with-response-stream",
        ] => Some(name),
        [b"openai", b"deployments", name, _, ..] => Some(name),
        _ => None,
    }
}
