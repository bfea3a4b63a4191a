//! The pages in a real browser.

mod buttons;
mod driver;
mod rendering;
mod updates;

use batchwarden_testkit::Scratch;

use self::driver::Browser;
use crate::site::{Site, TOKEN};

/// An empty site, and a browser that has followed the link to it.
async fn open_dashboard() -> (Site, Browser) {
    let (site, browser) = tokio::join!(Site::start(Scratch::sqlite()), Browser::start());
    browser.open(site.url(&format!("/?token={TOKEN}"))).await;
    (site, browser)
}
