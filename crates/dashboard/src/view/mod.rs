//! Reusable page components.

mod alert;
mod badge;
mod button;
mod clock;
mod durations;
pub mod format;
mod layout;
pub mod links;
mod pager;
mod progress;
mod timeline;

use askama::{Template, filters::HtmlSafe};
use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Response};

pub use alert::AlertCard;
pub use badge::Badge;
pub use button::Button;
pub use clock::{Clock, FormattedInstant};
pub use durations::{Durations, Sparkline, get_typical_seconds};
pub use layout::PageContext;
pub use pager::Pager;
pub use progress::Progress;
pub use timeline::{Timeline, Window};

// These are templates, which escape their inputs. Nothing else reaches a page unescaped.
impl HtmlSafe for AlertCard<'_> {}
impl HtmlSafe for Badge {}
impl HtmlSafe for Button {}
impl HtmlSafe for Durations {}
impl HtmlSafe for FormattedInstant {}
impl HtmlSafe for Pager {}
impl HtmlSafe for Progress<'_> {}
impl HtmlSafe for Sparkline {}
impl HtmlSafe for Timeline {}

pub fn render(page: &impl Template) -> Response {
    page.render().map(Html).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR).into_response()
}
