//! Splitting the text of a map into its entries.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, SeqAccess, Visitor, value::SeqAccessDeserializer},
};
use serde_json::Value;

use super::{Form, Json, Key};

/// Nearly every decision goes down through these. Opened one by one, each would scan all that is below it again.
const OPENED_WITH_PARENT: [&str; 3] = ["metadata", "spec", "template"];

/// A map whose values are still text, except those at [`OPENED_WITH_PARENT`]. Any other value is kept as it is.
pub(super) struct Opened<'a>(pub Json<'a>);

/// For an object that is about to be read, so that the scan that finds its end also opens it.
pub(crate) fn deserialize_opened<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Json<'de>>, D::Error> {
    Ok(Option::deserialize(deserializer)?.map(|Opened(json)| json))
}

impl<'de> Deserialize<'de> for Opened<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(OpeningVisitor).map(Self)
    }
}

struct OpeningVisitor;

impl<'de> Visitor<'de> for OpeningVisitor {
    type Value = Json<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut entries = Vec::new();
        while let Some(key) = map.next_key::<Key<'de>>()? {
            let is_opened = OPENED_WITH_PARENT.contains(&key.0.as_ref());
            let value = if is_opened { map.next_value::<Opened<'de>>()?.0 } else { map.next_value()? };
            entries.push((key, value));
        }
        Ok(Json(Form::Object(entries)))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Self::Value, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(items)).map(Json::list)
    }

    fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
        Ok(Value::from(text).into())
    }

    fn visit_bool<E>(self, value: bool) -> Result<Self::Value, E> {
        Ok(Value::from(value).into())
    }

    fn visit_i64<E>(self, number: i64) -> Result<Self::Value, E> {
        Ok(Value::from(number).into())
    }

    fn visit_u64<E>(self, number: u64) -> Result<Self::Value, E> {
        Ok(Value::from(number).into())
    }

    fn visit_f64<E>(self, number: f64) -> Result<Self::Value, E> {
        Ok(Value::from(number).into())
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(Value::Null.into())
    }
}
