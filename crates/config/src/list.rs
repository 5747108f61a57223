//! A field that takes a list also takes one bare item.

use std::fmt;
use std::marker::PhantomData;

use serde::Deserialize;
use serde::de::value::MapAccessDeserializer;
use serde::de::{Deserializer, Error, IntoDeserializer, MapAccess, SeqAccess, Visitor};

use crate::error::{ConfigError, Field};

pub struct List<T> {
    items: Vec<T>,
    is_bare: bool,
}

impl<T> List<T> {
    pub fn items(&self) -> &[T] {
        &self.items
    }

    /// Returns each item with its field. Refuses an empty list, or one with more than `most`.
    pub fn entries<'a>(
        &'a self,
        field: &'a Field,
        most: usize,
    ) -> Result<impl Iterator<Item = (Field, &'a T)>, ConfigError> {
        let length = self.items.len();
        if length == 0 {
            return Err(field.error("the list is empty; add an item, or remove the field"));
        }
        if length > most {
            return Err(field.error(format!("the list has {length} items; the most is {most}")));
        }
        let field_of = |index| {
            if self.is_bare {
                field.clone()
            } else {
                field.index(index)
            }
        };
        Ok(self
            .items
            .iter()
            .enumerate()
            .map(move |(index, item)| (field_of(index), item)))
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ListVisitor(PhantomData))
    }
}

struct ListVisitor<T>(PhantomData<T>);

fn bare<'de, T: Deserialize<'de>, D: Deserializer<'de>>(item: D) -> Result<List<T>, D::Error> {
    Ok(List {
        items: vec![T::deserialize(item)?],
        is_bare: true,
    })
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for ListVisitor<T> {
    type Value = List<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list, or one item")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut sequence: A) -> Result<List<T>, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = sequence.next_element()? {
            items.push(item);
        }
        Ok(List {
            items,
            is_bare: false,
        })
    }

    fn visit_map<A: MapAccess<'de>>(self, item: A) -> Result<List<T>, A::Error> {
        bare(MapAccessDeserializer::new(item))
    }

    fn visit_str<E: Error>(self, item: &str) -> Result<List<T>, E> {
        bare(item.into_deserializer())
    }

    fn visit_u64<E: Error>(self, item: u64) -> Result<List<T>, E> {
        self.visit_str(&item.to_string())
    }
}
