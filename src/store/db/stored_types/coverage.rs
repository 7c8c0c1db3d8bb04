//! Finds the fields and variants that a sample lacks.
//!
//! A round trip cannot notice a new field that is left out while it has its default. But serde
//! tells a deserializer all the names that a type has, so this one compares them with the sample.

use std::cell::RefCell;
use std::collections::BTreeSet;

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{
    DeserializeOwned, DeserializeSeed, EnumAccess, IntoDeserializer, VariantAccess, Visitor,
};
use serde::{Deserializer, forward_to_deserialize_any};
use serde_json::{Error, Value};

type Names = &'static [&'static str];

/// Fields and variants, each as `Type.name`.
#[derive(Default)]
pub struct Coverage {
    declared: RefCell<BTreeSet<String>>,
    seen: RefCell<BTreeSet<String>>,
}

impl Coverage {
    pub fn of<T: DeserializeOwned>(sample: Value) -> Self {
        let coverage = Self::default();
        T::deserialize(coverage.reader(sample)).unwrap();
        coverage
    }

    pub fn missing(self) -> BTreeSet<String> {
        &self.declared.into_inner() - &self.seen.into_inner()
    }

    fn reader(&self, value: Value) -> Reader<'_> {
        Reader {
            value,
            coverage: self,
        }
    }

    fn note(&self, owner: &str, declared: Names, is_seen: impl Fn(&str) -> bool) {
        for name in declared {
            self.declared.borrow_mut().insert(format!("{owner}.{name}"));
            if is_seen(name) {
                self.seen.borrow_mut().insert(format!("{owner}.{name}"));
            }
        }
    }
}

struct Reader<'a> {
    value: Value,
    coverage: &'a Coverage,
}

struct Variant<'a> {
    name: String,
    content: Reader<'a>,
}

impl<'de> Deserializer<'de> for Reader<'_> {
    type Error = Error;

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 f32 f64 char str string bytes byte_buf unit unit_struct seq
        tuple tuple_struct map identifier ignored_any
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        fields: Names,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.coverage
            .note(name, fields, |field| self.value.get(field).is_some());
        self.deserialize_any(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        owner: &'static str,
        variants: Names,
        visitor: V,
    ) -> Result<V::Value, Error> {
        let (name, content) = match self.value {
            Value::Object(fields) => fields.into_iter().next().unwrap(),
            unit => (serde_json::from_value(unit)?, Value::Null),
        };
        self.coverage
            .note(owner, variants, |variant| variant == name);

        let content = self.coverage.reader(content);
        visitor.visit_enum(Variant { name, content })
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let reader = |value| self.coverage.reader(value);
        match self.value {
            Value::Array(items) => {
                visitor.visit_seq(SeqDeserializer::new(items.into_iter().map(reader)))
            }
            Value::Object(fields) => {
                let entry = |(key, value)| (reader(Value::String(key)), reader(value));
                visitor.visit_map(MapDeserializer::new(fields.into_iter().map(entry)))
            }
            scalar => scalar.deserialize_any(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.value {
            Value::Null => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    /// As the key of a map, a number is a string.
    fn deserialize_u64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match &self.value {
            Value::String(key) => visitor.visit_u64(key.parse().unwrap()),
            _ => self.deserialize_any(visitor),
        }
    }
}

impl IntoDeserializer<'_, Error> for Reader<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> EnumAccess<'de> for Variant<'_> {
    type Error = Error;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self), Error> {
        Ok((seed.deserialize(Value::String(self.name.clone()))?, self))
    }
}

impl<'de> VariantAccess<'de> for Variant<'_> {
    type Error = Error;

    fn unit_variant(self) -> Result<(), Error> {
        Ok(())
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(self.content)
    }

    fn tuple_variant<V: Visitor<'de>>(self, _length: usize, visitor: V) -> Result<V::Value, Error> {
        self.content.deserialize_any(visitor)
    }

    fn struct_variant<V: Visitor<'de>>(self, fields: Names, visitor: V) -> Result<V::Value, Error> {
        let Reader { value, coverage } = &self.content;
        coverage.note(&self.name, fields, |field| value.get(field).is_some());
        self.content.deserialize_any(visitor)
    }
}

#[test]
fn what_a_sample_lacks_is_named() {
    #[derive(serde::Serialize, serde::Deserialize)]
    enum Kind {
        Old { size: Option<u64> },
        New,
    }

    let coverage = Coverage::of::<Vec<Kind>>(serde_json::json!([{ "Old": {} }]));

    assert_eq!(Vec::from_iter(coverage.missing()), ["Kind.New", "Old.size"]);
}
