//! URLs. Names go in the query, since in a path a browser would resolve `..`, even escaped.

use std::fmt::Display;

use axum::http::Uri;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// Appends the query parameter `key=value` to `url`.
pub fn add_param(url: &str, key: &str, value: impl Display) -> String {
    let separator = if url.contains('?') { '&' } else { '?' };
    format!("{url}{separator}{key}={}", utf8_percent_encode(&value.to_string(), RESERVED))
}

/// Returns the path and query of `uri` without the parameter `key`. It is always same-origin.
pub fn remove_param(uri: &Uri, key: &str) -> String {
    let path = uri.path().trim_start_matches(['/', '\\']);
    let pairs = uri.query().unwrap_or_default().split('&');
    let retained_pairs =
        pairs.filter(|pair| !pair.is_empty() && pair.split('=').next() != Some(key));
    match Vec::from_iter(retained_pairs).join("&") {
        query if query.is_empty() => format!("/{path}"),
        query => format!("/{path}?{query}"),
    }
}

pub fn build_job_url(name: &str) -> String {
    add_param("/job", "name", name)
}

pub fn build_runs_url(job: &str) -> String {
    add_param("/runs", "job", job)
}

pub fn build_run_url(id: i64) -> String {
    format!("/runs/{id}")
}

pub fn build_queue_url(name: &str) -> String {
    add_param("/queue", "name", name)
}
