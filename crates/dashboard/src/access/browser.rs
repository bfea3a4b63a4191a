//! Browser protections against cross-site attacks and script injection from job output.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderValue, StatusCode, header, uri::Authority};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::Authenticator;

const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub async fn add_security_headers(mut response: Response) -> Response {
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// Rejects an unknown `Host` name, to prevent DNS rebinding. IP addresses cannot be rebound.
pub async fn require_known_host(
    State(authenticator): State<Arc<Authenticator>>,
    request: Request,
    next: Next,
) -> Response {
    let host = request.headers().get(header::HOST);
    let authority = host.and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let is_allowed = authority.as_ref().map(Authority::host).is_some_and(|host| {
        host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || authenticator.hosts.iter().any(|name| name.eq_ignore_ascii_case(host))
    });
    if is_allowed {
        return next.run(request).await;
    }
    let message = "this dashboard rejects the request's Host header; if \
        the name is trusted, start `batchwarden serve` with --allow-host NAME\n";
    (StatusCode::FORBIDDEN, message).into_response()
}
