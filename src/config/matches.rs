//! Compiles matches, and numbers the attributes that a config names.

use serde_json::Value;

use super::document::{List, Match};
use super::scalar::Parse;
use super::{ConfigError, Field, MAX_ATTRIBUTES, MAX_OVERRIDES};
use crate::request::{Attribute, AttributeId, Attributes, Clause, Condition, Matcher, Patterns, Regex};

const MAX_VALUE_BYTES: usize = 1_024;
const MAX_REGEXES: usize = 5_000;

pub const NO_CLIENT_IP: &str = "the address needs client_ip at the top level: {trusted_hops: 0} if clients connect directly, {trusted_hops: 1} behind one load balancer";

pub fn attribute_id(
    attribute: &Attribute,
    field: &Field,
    attributes: &mut Attributes,
) -> Result<AttributeId, ConfigError> {
    if let Some(id) = attributes.list.iter().position(|known| known == attribute) {
        return Ok(id);
    } else if *attribute == Attribute::Ip && attributes.client_ip.is_none() {
        return Err(field.error(NO_CLIENT_IP));
    } else if attributes.list.len() == MAX_ATTRIBUTES {
        return Err(field.error(format!("a config names at most {MAX_ATTRIBUTES} different attributes")));
    }
    attributes.list.push(attribute.clone());
    Ok(attributes.list.len() - 1)
}

pub fn optional(
    matches: Option<&List<Match>>,
    field: &Field,
    attributes: &mut Attributes,
) -> Result<Option<Matcher>, ConfigError> {
    let Some(matches) = matches else {
        return Ok(None);
    };
    let clauses = matches.entries(field, MAX_OVERRIDES)?.map(|(field, written)| clause(written, &field, attributes));
    Ok(Some(Matcher::new(clauses.collect::<Result<_, _>>()?)))
}

/// The same for two matches that are written alike.
pub fn spelling(matches: &List<Match>) -> String {
    let root = Field::default();
    let clauses = matches.entries(&root, usize::MAX).into_iter().flatten();
    clauses
        .flat_map(|(_, clause)| clause.iter().map(|(name, values)| format!("{name}={values},")).chain([";".into()]))
        .collect()
}

fn clause(written: &Match, field: &Field, attributes: &mut Attributes) -> Result<Clause, ConfigError> {
    if written.is_empty() {
        return Err(field.error("the match is empty; name an attribute, as in {path: /login}"));
    }
    let mut clause = Clause::with_capacity(written.len());
    for (name, values) in written {
        let field = field.key(name);
        let attribute: Attribute = name.parse().map_err(|problem: String| field.error(problem))?;
        let values: Vec<(Field, &Value)> = match values {
            Value::Array(values) => values.iter().enumerate().map(|(at, value)| (field.index(at), value)).collect(),
            value => vec![(field.clone(), value)],
        };
        if values.is_empty() {
            return Err(field.error("the list is empty, so nothing would fit; add a value"));
        }
        let (mut patterns, mut regexes) = (Vec::new(), Vec::new());
        for (field, value) in values {
            match value.as_object().map(|fields| (fields.get("regex"), fields.len())) {
                None => {
                    let pattern = Patterns::new(&attribute, &text(value, &field)?);
                    patterns.push(pattern.map_err(|problem| field.error(problem))?);
                }
                Some((Some(source), 1)) => regexes.push(regex(&attribute, source, &field.key("regex"), attributes)?),
                Some(_) => return Err(field.error("write a value, {regex: '…'}, or a list of those")),
            }
        }
        clause.push(Condition::new(attribute_id(&attribute, &field, attributes)?, patterns, regexes));
    }
    Ok(clause)
}

fn text(value: &Value, field: &Field) -> Result<String, ConfigError> {
    match String::parse(value) {
        // A double no longer has the digits that were written.
        Ok(_) if value.is_f64() && value.as_f64().is_some_and(|number| number.fract() == 0.0) => {
            Err(field.error("is too long for a number; put it in quotes"))
        }
        Ok(text) if text.len() > MAX_VALUE_BYTES => {
            Err(field.error(format!("a value has at most {MAX_VALUE_BYTES} bytes")))
        }
        Ok(text) => Ok(text),
        Err(_) => Err(field.error("write a value, or a list of values")),
    }
}

fn regex(
    attribute: &Attribute,
    source: &Value,
    field: &Field,
    attributes: &mut Attributes,
) -> Result<Regex, ConfigError> {
    let source = text(source, field)?;
    attributes.regexes += 1;
    if attributes.regexes > MAX_REGEXES {
        return Err(field
            .error(format!("a config has at most {MAX_REGEXES} regexes; * and lists of values have no such bound")));
    } else if source.is_empty() {
        return Err(field.error("an empty value counts as absent, so this never fits; .+ means present"));
    }
    Regex::new(attribute, &source).map_err(|problem| field.error(problem))
}
