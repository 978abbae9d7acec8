//! Page sizes and tokens.

use crate::model::{AppKey, Field, Invalid, Scope};

/// A request that asks for 0 gets the `default`.
pub fn page_size(asked: u32, default: usize, max: usize) -> usize {
    if asked == 0 { default } else { max.min(asked as usize) }
}

pub fn bad_page_token() -> Invalid {
    Field::PageToken.breaks("must be the next_page_token of the same request")
}

/// Some page tokens are two numbers. None stands for the empty token.
pub fn token_of_pair(pair: Option<(u64, usize)>) -> String {
    pair.map_or(String::new(), |(first, second)| format!("{first}/{second}"))
}

pub fn pair_in_token(token: &str) -> Result<Option<(u64, usize)>, Invalid> {
    let pair = token
        .split_once('/')
        .and_then(|(first, second)| first.parse().ok().zip(second.parse().ok()));
    if pair.is_some() || token.is_empty() { Ok(pair) } else { Err(bad_page_token()) }
}

/// A page token is the key of the last app sent.
pub fn resume_after(scope: &Scope, token: &str) -> Result<Option<AppKey>, Invalid> {
    if token.is_empty() {
        return Ok(None);
    }
    let (group, appname) = token.split_once('/').unwrap_or_default();
    let app = AppKey::new(group, appname).ok().filter(|app| app.group() == scope.group);
    app.map(Some).ok_or_else(bad_page_token)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(2000))]

        #[test]
        fn an_arbitrary_page_token_is_refused_or_stays_in_its_group(token in "(?s)(EXECUTOR/|G/)?.{1,300}") {
            match resume_after(&Scope::new("", "").unwrap(), &token) {
                Ok(after) => prop_assert!(after.unwrap().as_str().starts_with("EXECUTOR/")),
                Err(invalid) => prop_assert_eq!(invalid, bad_page_token()),
            }
        }
    }
}
