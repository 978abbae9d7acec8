//! Which access token each call to the admin carries. Newer admins have one for each app.

use std::{
    collections::{BTreeMap, HashMap},
    fs,
    path::Path,
};

use anyhow::{Context, anyhow};
use axum::http::{HeaderMap, HeaderValue, header};
use parking_lot::Mutex;
use quick_cache::unsync::Cache;

use super::wire::{APP_HEADER, TOKEN_HEADERS, relevant, token};

const LEARNED: usize = 100_000;

/// An app's own token goes first, then the one for all apps, and then the executor's.
pub struct Tokens {
    by_app: HashMap<String, HeaderValue>,
    for_all: Option<HeaderValue>,
    /// The last token that the admin took from an executor of each app, for the calls that we make.
    learned: Mutex<Option<Cache<String, HeaderValue>>>,
    /// livelist's own token, which is tried last. An admin often has the same one.
    livelists_own: Option<HeaderValue>,
}

fn header_of(token: &str) -> anyhow::Result<HeaderValue> {
    let mut value = HeaderValue::from_str(token.trim()).context("a token must be printable")?;
    value.set_sensitive(true);
    Ok(value)
}

fn read(path: &Path) -> anyhow::Result<HashMap<String, HeaderValue>> {
    let bytes = fs::read(path)?;
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    // The parser's own message may quote a token, so only the place is passed on.
    let tokens: BTreeMap<String, String> =
        toml::from_str(&text).map_err(|error: toml::de::Error| {
            let before = text.bytes().take(error.span().map_or(0, |span| span.start));
            let line = before.filter(|byte| *byte == b'\n').count() + 1;
            anyhow!(r#"line {line} is wrong: name each app once, as "appname" = "token""#)
        })?;
    tokens.into_iter().map(|(app, token)| Ok((app.trim().into(), header_of(&token)?))).collect()
}

impl Tokens {
    pub fn new(
        by_app: Option<&Path>,
        for_all: Option<&str>,
        livelists_own: Option<&str>,
    ) -> anyhow::Result<Self> {
        let by_app = by_app
            .map(|path| read(path).with_context(|| format!("--xxl-app-tokens {}", path.display())));
        Ok(Self {
            by_app: by_app.transpose()?.unwrap_or_default(),
            for_all: for_all.map(header_of).transpose().context("--xxl-admin-token")?,
            learned: Mutex::default(),
            livelists_own: livelists_own.map(header_of).transpose()?,
        })
    }

    /// An app whose token the operator has given, for trying that out. It is blank for the token for all.
    pub fn app_to_check(&self) -> Option<&str> {
        self.by_app.keys().min().map(String::as_str).or(self.for_all.as_ref().map(|_| ""))
    }

    /// The headers with which an executor's call is passed on.
    pub fn passed_on(&self, headers: &HeaderMap) -> HeaderMap {
        let app = headers.get(APP_HEADER).and_then(|app| str::from_utf8(app.as_bytes()).ok());
        let given = app.and_then(|app| self.by_app.get(app)).or(self.for_all.as_ref());
        with_token(relevant(headers), given)
    }

    /// The headers of a register or remove call about `app`, which an executor may have sent.
    pub fn for_app(&self, app: &str, executors: Option<&HeaderMap>) -> HeaderMap {
        let mut headers = executors.cloned().unwrap_or_default();
        headers.entry(header::CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
        if let Ok(app) = app.parse() {
            headers.insert(APP_HEADER, app);
        }
        let guessed = || {
            let learned =
                self.learned.lock().as_ref().and_then(|learned| learned.get(app).cloned());
            learned.or(self.livelists_own.clone()).filter(|_| executors.is_none())
        };
        let token = self.by_app.get(app).or(self.for_all.as_ref()).cloned().or_else(guessed);
        with_token(headers, token.as_ref())
    }

    /// The admin has taken a call about `app` with these headers.
    pub fn learn(&self, app: &str, headers: &HeaderMap) {
        if let Some(token) = token(headers) {
            self.learned
                .lock()
                .get_or_insert_with(|| Cache::new(LEARNED))
                .insert(app.into(), token.clone());
        }
    }
}

fn with_token(mut headers: HeaderMap, token: Option<&HeaderValue>) -> HeaderMap {
    if let Some(token) = token {
        for name in TOKEN_HEADERS {
            headers.insert(name, token.clone());
        }
    }
    headers
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_reads_alike_however_it_was_saved_and_no_error_shows_a_token() {
        let read = |bytes: &[u8]| {
            let file = tempfile::NamedTempFile::new().unwrap();
            fs::write(&file, bytes).unwrap();
            Tokens::new(Some(file.path()), None, None).map_err(|error| format!("{error:#}"))
        };
        let text = "\u{feff}# Ours\r\n\"my.app\" = \" s3cret \"\r\n";
        let utf16 = Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
        for bytes in [text.as_bytes(), &utf16] {
            assert_eq!(token(&read(bytes).unwrap().for_app("my.app", None)).unwrap(), "s3cret");
        }
        for wrong in ["\napp = s3cret", "\nmy.app = 's3cret'", "a = 's3cret'\na = 's3cret'"] {
            let error = read(wrong.as_bytes()).err().unwrap();
            assert!(error.contains("line 2") && !error.contains("s3cret"), "{error}");
        }
    }
}
