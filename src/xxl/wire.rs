//! What xxl-job's executors and admins send each other.

use std::time::Duration;

use axum::{
    body::Bytes,
    http::{HeaderMap, HeaderName, HeaderValue, header},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::error::Error;
use crate::model::{Field, InstanceKey};

pub const TOKEN_HEADERS: [HeaderName; 2] = [
    HeaderName::from_static("xxl-job-access-token"),
    HeaderName::from_static("xxl-rpc-access-token"),
];
pub const APP_HEADER: HeaderName = HeaderName::from_static("xxl-job-appname");
/// Executors give up after 3 s.
pub const REPLY_WITHIN: Duration = Duration::from_millis(2500);

/// Other fields are ignored.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Body {
    registry_group: Option<String>,
    registry_key: Option<String>,
    registry_value: Option<String>,
}

#[derive(Serialize)]
pub struct Reply {
    pub code: u16,
    pub msg: Option<String>,
}

pub fn token(headers: &HeaderMap) -> Option<&HeaderValue> {
    TOKEN_HEADERS.into_iter().filter_map(|name| headers.get(name)).find(|value| !value.is_empty())
}

/// A copy of the headers that mean something to an admin, free of the connection's buffer.
pub fn relevant(headers: &HeaderMap) -> HeaderMap {
    let wanted = headers
        .iter()
        .filter(|(name, _)| name.as_str().starts_with("xxl-") || *name == header::CONTENT_TYPE);
    wanted
        .filter_map(|(name, value)| {
            Some((name.clone(), HeaderValue::from_bytes(value.as_bytes()).ok()?))
        })
        .collect()
}

/// The body of a register or remove call about `key`, under this `group`.
pub fn body_of(group: &str, key: &InstanceKey) -> Bytes {
    let [registry_group, registry_key, registry_value] =
        [group, key.appname(), key.address()].map(|text| Some(text.to_owned()));
    serde_json::to_vec(&Body { registry_group, registry_key, registry_value })
        .unwrap_or_default()
        .into()
}

/// The runs that an executor's callback has results for.
pub fn runs_in_callback(body: &[u8]) -> Vec<i64> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Result {
        log_id: i64,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Wrapped {
        callback_list: Vec<Result>,
    }
    let wrapped = |_| serde_json::from_slice(body).map(|all: Wrapped| all.callback_list);
    let results = serde_json::from_slice::<Vec<Result>>(body).or_else(wrapped).unwrap_or_default();
    results.iter().map(|result| result.log_id).collect()
}

/// The callback that fails these runs: as admins take it up to 3.4, and as later ones do.
pub fn failure_callbacks(runs: &[i64], message: &str) -> [Bytes; 2] {
    let failure = |run: &i64| {
        json!({
            "logId": run,
            "handleCode": 500,
            "handleMsg": message,
            // 2.2 reads this in place of those two.
            "executeResult": { "code": 500, "msg": message },
        })
    };
    let list = Value::from_iter(runs.iter().map(failure));
    [list.to_string().into(), json!({ "callbackList": list }).to_string().into()]
}

/// A refusal names the field as xxl-job does.
pub fn parse(body: &[u8]) -> Result<InstanceKey, Error> {
    let illegal = Error::IllegalArgument;
    let body: Body = serde_json::from_slice(body)
        .map_err(|e| illegal(format!("The body is not the JSON expected: {e}")))?;
    let [group, app, address] = [body.registry_group, body.registry_key, body.registry_value]
        .map(Option::unwrap_or_default);
    InstanceKey::new(&group, &app, &address).map_err(|invalid| {
        let field = match invalid.field() {
            Field::Group => "registryGroup",
            Field::Appname => "registryKey",
            _ => "registryValue",
        };
        illegal(format!("{field}: {invalid}"))
    })
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, sample::select};

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(2000))]

        #[test]
        fn arbitrary_bytes_are_refused_in_xxl_jobs_words(body in any::<Vec<u8>>()) {
            prop_assert!(parse(&body).unwrap_err().to_string().starts_with("Illegal Argument."));
        }

        #[test]
        fn a_body_gives_its_key_or_names_its_bad_field(
            good in ["[A-Z]{1,9}", "[a-z账]{1,9}", "[a-z:/]{1,9}"],
            spoilt in 0..4usize,
            bad in select(vec![None, Some(" ".to_owned()), Some("a\u{7}b".into()), Some("x".repeat(256))]),
        ) {
            let names = ["registryGroup", "registryKey", "registryValue"];
            let value = |n: usize| if n == spoilt { bad.clone() } else { Some(good[n].clone()) };
            let fields = std::collections::BTreeMap::from_iter((0..3).map(|n| (names[n], value(n))));
            match parse(&serde_json::to_vec(&fields).unwrap()) {
                Ok(key) => {
                    prop_assert_eq!((spoilt, key.as_str()), (3, &*good.join("/")));
                    prop_assert_eq!(parse(&body_of(key.group(), &key)).unwrap(), key);
                }
                Err(refusal) => {
                    let start = format!("Illegal Argument. {}: ", names[spoilt]);
                    prop_assert!(refusal.to_string().starts_with(&start), "{}", refusal);
                }
            }
        }
    }
}
