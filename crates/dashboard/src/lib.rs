//! Web pages and Prometheus metrics for a batchwarden store.
//!
//! The pages are rendered here and load nothing from elsewhere. All but `/healthz` need the
//! [`Token`], since a job's output can hold secrets.
//!
//! ```no_run
//! # #[tokio::main] async fn main() -> batchwarden::Result<()> {
//! use batchwarden_dashboard::{Dashboard, Token};
//!
//! let warden = batchwarden::Warden::connect("state.db").await?;
//! let listener = tokio::net::TcpListener::bind("127.0.0.1:8642").await?;
//! let token = Token::random()?;
//! println!("http://{}/?token={}", listener.local_addr()?, token.reveal());
//! Dashboard::new(warden, token).serve(listener).await
//! # }
//! ```

mod access;
mod actions;
mod assets;
mod connections;
mod error_page;
mod metrics;
mod pages;
mod snapshot;
mod view;

use std::sync::Arc;
use std::time::Duration;

use axum::routing::{get, post};
use axum::{Router, extract::DefaultBodyLimit, http::StatusCode, middleware};
use batchwarden::{Result, Warden};
use tokio::net::TcpListener;
use tower_http::csrf::CsrfLayer;
use tower_http::timeout::TimeoutLayer;

use crate::access::Authenticator;
pub use crate::access::Token;
use crate::snapshot::Snapshots;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_FORM_BYTES: usize = 16 * 1024;

/// A dashboard that is ready to [`serve`](Self::serve).
#[derive(Debug)]
#[must_use = "a dashboard does nothing until it is served"]
pub struct Dashboard {
    warden: Warden,
    token: Token,
    hosts: Vec<String>,
}

/// State shared by the handlers.
struct App {
    warden: Warden,
    snapshots: Snapshots,
}

impl Dashboard {
    /// Creates a dashboard for the store of `warden`, protected by `token`.
    pub fn new(warden: Warden, token: Token) -> Self {
        Self { hosts: vec!["localhost".to_owned(), warden.host().to_owned()], warden, token }
    }

    /// Accepts these `Host` names in addition to IP addresses, `localhost` and this host's name.
    pub fn allow_hosts(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.hosts.extend(names.into_iter().map(Into::into));
        self
    }

    /// Serves requests on `listener` until the future is dropped.
    /// Fails only at startup, if `listener` has no address.
    pub async fn serve(self, mut listener: TcpListener) -> Result<()> {
        let authenticator =
            Arc::new(Authenticator::new(self.token, self.hosts, listener.local_addr()?.port()));
        let app = Arc::new(App { snapshots: Snapshots::new(&self.warden), warden: self.warden });
        let private = pages::build_routes()
            .route("/do/{verb}", post(actions::perform))
            .route("/metrics", get(metrics::export_metrics))
            .fallback(error_page::handle_not_found)
            .layer(middleware::from_fn_with_state(authenticator.clone(), access::require_token));
        let router = Router::new()
            .route("/sign-in", post(access::sign_in).with_state(authenticator.clone()))
            .route("/healthz", get(metrics::check_health))
            .merge(assets::build_routes())
            .merge(private)
            .with_state(app)
            .layer(DefaultBodyLimit::max(MAX_FORM_BYTES))
            .layer(CsrfLayer::new())
            .layer(TimeoutLayer::with_status_code(StatusCode::GATEWAY_TIMEOUT, REQUEST_TIMEOUT))
            .layer(middleware::from_fn_with_state(authenticator, access::require_known_host))
            .layer(middleware::map_response(access::add_security_headers));
        connections::accept(&mut listener, router).await
    }
}

/// Serves 503 on `listener` until dropped, so that health checks fail while the store is opening.
pub async fn serve_unavailable(listener: &mut TcpListener) -> ! {
    let reply = async || (StatusCode::SERVICE_UNAVAILABLE, "waiting for the store\n");
    connections::accept(listener, Router::new().fallback(reply)).await
}
