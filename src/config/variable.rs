//! Parses the value of an environment variable according to the type of its setting.

use anyhow::Result;
use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{DeserializeOwned, Error as _, IntoDeserializer, Visitor};
use serde::{Deserializer, Serialize, forward_to_deserialize_any};
use serde_json::{Error, Value};

/// Sets the field of `table` that is serialized as `key`. Returns false if there is no such field.
pub(super) fn set_field<T>(table: &mut T, key: &str, text: &str) -> Result<bool>
where
    T: Serialize + DeserializeOwned,
{
    let mut json = serde_json::to_value(&*table)?;
    let Some(field) = json.get_mut(key) else {
        return Ok(false);
    };
    let parsed = T::deserialize(MapDeserializer::new(
        [(key, VariableValue(text))].into_iter(),
    ))?;
    *field = serde_json::to_value(parsed)?[key].take();
    *table = serde_json::from_value(json)?;
    Ok(true)
}

struct VariableValue<'a>(&'a str);

impl VariableValue<'_> {
    fn parse_json(&self, expected: &str) -> Result<Value, Error> {
        serde_json::from_str(self.0)
            .map_err(|_| Error::custom(format!("expected {expected}, found `{}`", self.0)))
    }
}

macro_rules! deserialize_numbers {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            self.parse_json("a number")?.$method(visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for VariableValue<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_str(self.0)
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0 {
            "0" | "1" => visitor.visit_bool(self.0 == "1"),
            _ => self.parse_json("true or false")?.deserialize_bool(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self)
    }

    /// A list is a JSON array, or else separated by commas.
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if let Ok(array @ Value::Array(_)) = serde_json::from_str(self.0) {
            return array.deserialize_seq(visitor);
        }
        let items = self.0.split(',').map(|item| VariableValue(item.trim()));
        visitor.visit_seq(SeqDeserializer::new(items))
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _name: &'static str,
        _variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_enum(self.0.into_deserializer())
    }

    deserialize_numbers! {
        deserialize_i32 deserialize_i64 deserialize_u32 deserialize_u64 deserialize_f64
    }

    forward_to_deserialize_any! {
        i8 i16 u8 u16 f32 char str string bytes byte_buf unit unit_struct newtype_struct tuple
        tuple_struct map struct identifier ignored_any
    }
}

impl IntoDeserializer<'_, Error> for VariableValue<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
