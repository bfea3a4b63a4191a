//! The error page.

use askama::Template;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use batchwarden::{Error, ErrorKind};

use crate::view::render;

/// The return type of a handler.
pub type HandlerResult = Result<Response, ErrorPage>;

#[derive(Template)]
#[template(path = "problem.html")]
pub struct ErrorPage {
    status: StatusCode,
    heading: &'static str,
    error: Error,
}

impl From<Error> for ErrorPage {
    fn from(error: Error) -> Self {
        let (status, heading) = match error.kind() {
            ErrorKind::NotFound => (StatusCode::NOT_FOUND, "Not found"),
            ErrorKind::Invalid => (StatusCode::BAD_REQUEST, "Nothing was done"),
            ErrorKind::Denied => (StatusCode::FORBIDDEN, "The store does not allow that"),
            _ => (StatusCode::SERVICE_UNAVAILABLE, "The store did not answer"),
        };
        Self { status, heading, error }
    }
}

impl IntoResponse for ErrorPage {
    fn into_response(self) -> Response {
        (self.status, render(&self)).into_response()
    }
}

pub async fn handle_not_found() -> ErrorPage {
    Error::new(ErrorKind::NotFound, "there is no such page; check the address").into()
}
