//! Compiles matches, and numbers the attributes that a config names.

use dripgate_core::request::{
    Attribute, AttributeId, Attributes, Clause, Condition, Matcher, Patterns, Regex,
};
use serde_json::Value;

use crate::document::Match;
use crate::error::{ConfigError, Field};
use crate::list::List;
use crate::scalar::Parse;

const MAX_ATTRIBUTES: usize = 64;
const MAX_CLAUSES: usize = 100_000;
const MAX_VALUE_BYTES: usize = 1_024;
const MAX_REGEXES: usize = 5_000;

pub const NO_CLIENT_IP: &str = "the address needs client_ip at the top level: {trusted_hops: 0} \
    if clients connect directly, {trusted_hops: 1} behind one load balancer";

/// This gathers what all the matches and keys of one config have named so far.
pub struct MatchCompiler {
    pub attributes: Attributes,
    regexes: usize,
}

impl MatchCompiler {
    pub fn new(attributes: Attributes) -> Self {
        Self {
            attributes,
            regexes: 0,
        }
    }

    pub fn attribute_id(
        &mut self,
        attribute: &Attribute,
        field: &Field,
    ) -> Result<AttributeId, ConfigError> {
        let list = &mut self.attributes.list;
        if let Some(id) = list.iter().position(|known| known == attribute) {
            return Ok(id);
        }
        if *attribute == Attribute::Ip && self.attributes.client_ip.is_none() {
            return Err(field.error(NO_CLIENT_IP));
        }
        if list.len() == MAX_ATTRIBUTES {
            return Err(field.error(format!(
                "a config names at most {MAX_ATTRIBUTES} different attributes"
            )));
        }
        list.push(attribute.clone());
        Ok(list.len() - 1)
    }

    pub fn optional(
        &mut self,
        written: &Option<List<Match>>,
        field: &Field,
    ) -> Result<Option<Matcher>, ConfigError> {
        written
            .as_ref()
            .map(|written| self.matcher(written, field))
            .transpose()
    }

    pub fn matcher(
        &mut self,
        written: &List<Match>,
        field: &Field,
    ) -> Result<Matcher, ConfigError> {
        let mut clauses = Vec::new();
        for (field, conditions) in written.entries(field, MAX_CLAUSES)? {
            if conditions.is_empty() {
                return Err(
                    field.error("the match is empty; name an attribute, as in {path: /login}")
                );
            }
            let mut clause = Clause::with_capacity(conditions.len());
            for (name, values) in conditions {
                clause.push(self.condition(name, values, &field.key(name))?);
            }
            clauses.push(clause);
        }
        Ok(Matcher::new(clauses))
    }

    fn condition(
        &mut self,
        name: &str,
        values: &Value,
        field: &Field,
    ) -> Result<Condition, ConfigError> {
        let attribute: Attribute = name
            .parse()
            .map_err(|problem: String| field.error(problem))?;
        let values: Vec<(Field, &Value)> = match values {
            Value::Array(values) => values
                .iter()
                .enumerate()
                .map(|(index, value)| (field.index(index), value))
                .collect(),
            value => vec![(field.clone(), value)],
        };
        if values.is_empty() {
            return Err(field.error("the list is empty, so nothing would fit; add a value"));
        }
        let mut patterns = Vec::new();
        let mut regexes = Vec::new();
        for (field, value) in values {
            let Some(fields) = value.as_object() else {
                let pattern = Patterns::new(&attribute, &text(value, &field)?);
                patterns.push(pattern.map_err(|problem| field.error(problem))?);
                continue;
            };
            let (Some(source), 1) = (fields.get("regex"), fields.len()) else {
                return Err(field.error("write a value, {regex: '…'}, or a list of those"));
            };
            regexes.push(self.regex(&attribute, source, &field.key("regex"))?);
        }
        Ok(Condition::new(
            self.attribute_id(&attribute, field)?,
            patterns,
            regexes,
        ))
    }

    fn regex(
        &mut self,
        attribute: &Attribute,
        source: &Value,
        field: &Field,
    ) -> Result<Regex, ConfigError> {
        let source = text(source, field)?;
        self.regexes += 1;
        if self.regexes > MAX_REGEXES {
            return Err(field.error(format!(
                "a config has at most {MAX_REGEXES} regexes; * and lists of values have no such bound"
            )));
        }
        if source.is_empty() {
            return Err(field
                .error("an empty value counts as absent, so this never fits; .+ means present"));
        }
        Regex::new(attribute, &source).map_err(|problem| field.error(problem))
    }
}

/// Returns a text that is the same for two matches that are written alike.
pub fn spelling(written: &List<Match>) -> String {
    let mut spelling = String::new();
    for conditions in written.items() {
        for (name, values) in conditions {
            spelling += &format!("{name}={values},");
        }
        spelling.push(';');
    }
    spelling
}

fn text(value: &Value, field: &Field) -> Result<String, ConfigError> {
    let text =
        String::parse(value).map_err(|_| field.error("write a value, or a list of values"))?;
    // A double no longer has the digits that were written.
    if value.is_f64() && value.as_f64().is_some_and(|number| number.fract() == 0.0) {
        return Err(field.error("is too long for a number; put it in quotes"));
    }
    if text.len() > MAX_VALUE_BYTES {
        return Err(field.error(format!("a value has at most {MAX_VALUE_BYTES} bytes")));
    }
    Ok(text)
}
