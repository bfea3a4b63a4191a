//! A page that updates itself.

use serde_json::json;

use super::driver::ENTER;
use super::open_dashboard;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_update_keeps_focus_typed_text_and_scroll() {
    let (site, browser) = open_dashboard().await;
    for n in 10..40 {
        site.run_successful_job(&format!("job-{n}")).await;
    }
    browser.open(site.url("/jobs")).await;
    browser.wait_for_text("job-39").await;
    browser.send_keys("/job-3").await;
    browser.eval("scrollTo(0, 40)").await;
    site.run_successful_job("late").await;
    browser.wait_for_text("late").await;
    assert_eq!(browser.eval("[document.activeElement.value, scrollY]").await, json!(["job-3", 40]));
    browser.send_keys(ENTER).await;
    browser.wait_until("document.querySelectorAll('tbody tr').length === 10").await;

    // A failure moves the job's row to the top.
    browser.eval("document.querySelector('[data-key=job-35] a').focus()").await;
    site.run_failing_job("job-35", "no").await;
    browser.wait_until("document.querySelector('tbody tr').dataset.key === 'job-35'").await;
    assert_eq!(browser.eval("document.activeElement.textContent").await, "job-35");

    browser.call_devtools("Network.enable", json!({})).await;
    browser.call_devtools("Network.setBlockedURLs", json!({ "urls": ["*"] })).await;
    browser.wait_for_text("This page is out of date").await;
    browser.call_devtools("Network.setBlockedURLs", json!({ "urls": [] })).await;
    browser.wait_until("document.getElementById('stale').hidden").await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn output_follows_the_run_until_the_reader_scrolls_back() {
    let (site, browser) = open_dashboard().await;
    let gap = "(output => Math.round(output.firstChild.getBoundingClientRect().SIDE - output.getBoundingClientRect().SIDE))(document.querySelector('.output'))";
    let observed_run = site.warden.job("export").run(async |run| {
        browser.open(site.url("/runs/1")).await;
        let write = async |last: &str| {
            run.log(format!("{}{last}\n", "a line\n".repeat(100)));
            browser.wait_for_text(last).await;
        };
        write("first part").await;
        write("second part").await;
        assert_eq!(browser.eval(&gap.replace("SIDE", "bottom")).await, 0);

        browser.eval("document.querySelector('.output').scrollBy(0, -900)").await;
        let scroll_position = browser.eval(&gap.replace("SIDE", "top")).await;
        write("third part").await;
        assert_eq!(browser.eval(&gap.replace("SIDE", "top")).await, scroll_position);
        Ok(())
    });
    assert!(observed_run.await.unwrap().succeeded());
    browser.wait_for_text("Succeeded").await;
}
