//! Reads fields as protobuf's JSON mapping allows them. `build.rs` gives each field one of these.
//!
//! pbjson would not do. It writes 64-bit numbers as text, which would change `--json` and exports, and it
//! keeps only the last value of a label that is given twice.

use std::{collections::BTreeMap, fmt, str::FromStr};

use serde::{
    Deserialize, Deserializer,
    de::{Error, MapAccess, Visitor},
};

pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// `null` stands for the default.
pub fn nullable<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    json: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(json)?.unwrap_or_default())
}

pub fn number<'de, D: Deserializer<'de>, T: FromStr + Default>(json: D) -> Result<T, D::Error> {
    optional_number(json).map(Option::unwrap_or_default)
}

/// A whole number, which may be quoted, or written as `60.0`.
pub fn optional_number<'de, D: Deserializer<'de>, T: FromStr>(
    json: D,
) -> Result<Option<T>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a whole number")]
    enum Number {
        Whole(u64),
        Other(f64),
        Quoted(String),
    }
    let text = match Option::deserialize(json)? {
        None => return Ok(None),
        Some(Number::Whole(number)) => number.to_string(),
        Some(Number::Other(number)) => number.to_string(),
        Some(Number::Quoted(text)) => text,
    };
    text.parse()
        .map(Some)
        .map_err(|_| Error::custom(format_args!("{text:?} is no whole number in range")))
}

/// Labels or a selector. A plain map would keep only the last value of a repeated key.
pub fn labels<'de, D: Deserializer<'de>>(json: D) -> Result<BTreeMap<String, String>, D::Error> {
    struct Labels;

    impl<'de> Visitor<'de> for Labels {
        type Value = BTreeMap<String, String>;

        fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
            out.write_str("an object of texts")
        }

        fn visit_unit<E>(self) -> Result<Self::Value, E> {
            Ok(BTreeMap::new())
        }

        fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
            let mut labels = BTreeMap::new();
            while let Some((name, value)) = entries.next_entry::<String, _>()? {
                if labels.insert(name.clone(), value).is_some() {
                    return Err(Error::custom(format_args!("the label {name:?} is given twice")));
                }
            }
            Ok(labels)
        }
    }
    json.deserialize_any(Labels)
}
