//! Visits every part of a document.

use dripgate_config::{Field, Segment};
use serde_json::Value;

/// Visits the value with its field, and then what is inside each for which `visit` returns true.
pub fn walk(value: &Value, visit: &mut dyn FnMut(&Value, &Field) -> bool) {
    walk_from(value, &mut Field::default(), visit);
}

fn walk_from(value: &Value, field: &mut Field, visit: &mut dyn FnMut(&Value, &Field) -> bool) {
    if !visit(value, field) {
        return;
    }
    let mut descend = |segment, child| {
        field.0.push(segment);
        walk_from(child, field, visit);
        field.0.pop();
    };
    match value {
        Value::Object(fields) => {
            for (key, child) in fields {
                descend(Segment::Key(key.clone()), child);
            }
        }
        Value::Array(items) => {
            for (index, child) in items.iter().enumerate() {
                descend(Segment::Index(index), child);
            }
        }
        _ => {}
    }
}
