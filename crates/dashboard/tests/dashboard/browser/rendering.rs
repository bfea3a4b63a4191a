//! Every page, with markup in every text that a job controls.

use serde_json::json;

use super::driver::ENTER;
use super::open_dashboard;
use crate::site::TOKEN;

const MARKUP: &str =
    r#"</pre></title><img id=planted src=x onerror="document.title='taken'">&amp;"#;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn any_name_leads_to_its_page_and_any_markup_is_escaped() {
    let (site, browser) = open_dashboard().await;
    let names = [
        "..",
        "a/../b?c#d&name=e",
        "100%25 + 'x' \"y\"",
        "月次集計",
        "two\nlines",
        MARKUP,
        &"W".repeat(128),
    ];
    for name in names {
        site.run_failing_job(name, MARKUP).await;
    }
    site.create_dead_tasks("mail", 1, MARKUP).await;
    let _held = site.warden.lock(MARKUP).try_acquire().await.unwrap();
    site.wait_for_page("/alerts", &["8 open"]).await;

    for name in names {
        browser.open(site.url("/jobs")).await;
        let link =
            format!("[...document.links].find(link => link.textContent === {})", json!(name));
        browser.eval(&format!("{link}.click()")).await;
        browser
            .wait_until(&format!("document.querySelector('h1').textContent === {}", json!(name)))
            .await;
        browser.eval("document.querySelector('[action^=\"/do/disable\"]').requestSubmit()").await;
        browser.wait_for_text("The job is disabled.").await;
        assert!(!site.warden.history().get_job(name).await.unwrap().enabled);
    }

    let phone = json!({ "width": 360, "height": 700, "deviceScaleFactor": 1, "mobile": false });
    browser.call_devtools("Emulation.setDeviceMetricsOverride", phone).await;
    let widest_page_path = format!("/job?name={}", names[6]);
    for path in [
        "/",
        "/timeline",
        "/jobs",
        &widest_page_path,
        "/runs",
        "/runs/6",
        "/locks",
        "/queues",
        "/queue?name=mail",
        "/alerts",
    ] {
        browser.open(site.url(path)).await;
        assert_eq!(browser.eval("document.getElementById('planted')").await, json!(null), "{path}");
        assert_eq!(
            browser.eval("document.documentElement.scrollWidth <= innerWidth").await,
            true,
            "{path}"
        );
        if path != "/queues" {
            browser.wait_for_text("<img id=planted").await;
        }
    }
    assert_eq!(browser.take_errors().await, json!([]));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn signing_in_returns_to_the_page_in_light_or_dark() {
    let (site, browser) = open_dashboard().await;
    assert_eq!(browser.eval("location.search + document.cookie").await, "");
    browser.call_devtools("Network.clearBrowserCookies", json!({})).await;
    browser.open(site.url("/locks")).await;
    for (token, answer) in [("wrong", "That is not the token"), (TOKEN, "Nobody holds a lock")] {
        browser.wait_until("document.activeElement.name === 'token'").await;
        browser.send_keys(&format!("{token}{ENTER}")).await;
        browser.wait_for_text(answer).await;
    }
    for (scheme, ink) in [("light", "rgb(26, 31, 43)"), ("dark", "rgb(230, 233, 239)")] {
        let media = json!({ "features": [{ "name": "prefers-color-scheme", "value": scheme }] });
        browser.call_devtools("Emulation.setEmulatedMedia", media).await;
        assert_eq!(browser.eval("getComputedStyle(document.body).color").await, ink);
    }
}
