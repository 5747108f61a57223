//! Checks users' text that will stand in a metric, a header, a log line or a Redis key.

use crate::error::{ConfigError, Field};

const MAX_NAME_BYTES: usize = 64;
const MAX_TEXT_BYTES: usize = 4_096;

/// A name that passes is safe in all of those places.
pub fn safe_name(text: &str, more_marks: &str, field: &Field) -> Result<String, ConfigError> {
    let is_allowed = |char: char| {
        char.is_ascii_alphanumeric() || "-_".contains(char) || more_marks.contains(char)
    };
    if !(1..=MAX_NAME_BYTES).contains(&text.len()) || !text.chars().all(is_allowed) {
        return Err(field.error(format!(
            "write 1 to {MAX_NAME_BYTES} letters, digits or marks from -_{more_marks}"
        )));
    }
    Ok(text.into())
}

pub fn plain_text(text: &str, field: &Field) -> Result<String, ConfigError> {
    if text.is_empty() || text.len() > MAX_TEXT_BYTES || text.contains(char::is_control) {
        return Err(field.error(format!(
            "write 1 to {MAX_TEXT_BYTES} bytes of text on one line"
        )));
    }
    Ok(text.into())
}
