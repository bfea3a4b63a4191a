//! The style sheet, script and logo, embedded in the binary.

use axum::http::header::CONTENT_TYPE;
use axum::{Router, routing::get};

const STYLE: &str = concat!(
    include_str!("../assets/frame.css"),
    include_str!("../assets/parts.css"),
    include_str!("../assets/charts.css"),
);

const ASSETS: [(&str, &str, &str); 3] = [
    ("/assets/style.css", "text/css; charset=utf-8", STYLE),
    ("/assets/live.js", "text/javascript; charset=utf-8", include_str!("../assets/live.js")),
    ("/assets/logo.svg", "image/svg+xml", include_str!("../assets/logo.svg")),
];

pub fn build_routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    ASSETS.into_iter().fold(Router::new(), |router, (path, kind, body)| {
        router.route(path, get(async move || ([(CONTENT_TYPE, kind)], body)))
    })
}
