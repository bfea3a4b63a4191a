//! Authentication by bearer token or session cookie.

mod browser;
mod token;

use std::sync::Arc;

use askama::Template;
use axum::extract::{Query, Request, State};
use axum::http::header::{AUTHORIZATION, COOKIE, SET_COOKIE, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use axum::{Form, middleware::Next};
use serde::Deserialize;

pub use browser::{add_security_headers, require_known_host};
pub use token::Token;

use crate::view::{links, render};

const SESSION_SECONDS: u32 = 30 * 86_400;

pub struct Authenticator {
    token: Token,
    hosts: Vec<String>,
    /// Browsers share cookies across a host's ports, so the name includes the listening port.
    cookie: String,
}

#[derive(Deserialize)]
pub struct SignInForm {
    token: String,
    #[serde(default)]
    back: String,
}

#[derive(Template)]
#[template(path = "sign_in.html")]
struct SignIn<'a> {
    back: &'a str,
    is_invalid: bool,
}

impl Authenticator {
    pub fn new(token: Token, hosts: Vec<String>, port: u16) -> Self {
        Self { token, hosts, cookie: format!("batchwarden-{port}") }
    }

    fn is_authenticated(&self, headers: &HeaderMap) -> bool {
        let values = |name| {
            let values = headers.get_all(name).into_iter();
            values.filter_map(|value| str::from_utf8(value.as_bytes()).ok())
        };
        let bearers = values(AUTHORIZATION)
            .filter_map(|value| value.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let cookies = values(COOKIE)
            .flat_map(|value| value.split(';'))
            .filter_map(|cookie| cookie.trim().split_once('='))
            .filter(|(name, _)| *name == self.cookie);
        bearers.chain(cookies).any(|(_, candidate)| self.token.matches(candidate))
    }

    /// Exchanges the token for the cookie, and redirects to a URL without the token.
    fn exchange_token(&self, candidate: &str, back: &str, headers: &HeaderMap) -> Response {
        // In a query, an unescaped `+` reads as a space.
        if !self.token.matches(&candidate.trim().replace(' ', "+")) {
            return build_unauthorized_response(&SignIn { back, is_invalid: true });
        }
        let https = headers.get("x-forwarded-proto").is_some_and(|scheme| scheme == "https");
        let cookie = format!(
            "{}={}; Path=/; Max-Age={SESSION_SECONDS}; HttpOnly; SameSite=Lax{}",
            self.cookie,
            self.token.reveal(),
            if https { "; Secure" } else { "" }
        );
        ([(SET_COOKIE, cookie)], Redirect::to(back)).into_response()
    }
}

pub async fn require_token(
    State(authenticator): State<Arc<Authenticator>>,
    request: Request,
    next: Next,
) -> Response {
    let is_get = request.method() == Method::GET;
    let back = if is_get { links::remove_param(request.uri(), "token") } else { "/".to_owned() };
    match Query::<SignInForm>::try_from_uri(request.uri()) {
        Ok(link) if is_get => authenticator.exchange_token(&link.token, &back, request.headers()),
        _ if authenticator.is_authenticated(request.headers()) => next.run(request).await,
        _ => build_unauthorized_response(&SignIn { back: &back, is_invalid: false }),
    }
}

pub async fn sign_in(
    State(authenticator): State<Arc<Authenticator>>,
    headers: HeaderMap,
    Form(attempt): Form<SignInForm>,
) -> Response {
    let back = links::remove_param(&attempt.back.parse().unwrap_or_default(), "token");
    authenticator.exchange_token(&attempt.token, &back, &headers)
}

fn build_unauthorized_response(page: &SignIn) -> Response {
    (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, "Bearer")], render(page)).into_response()
}
