//! Run now and Rerun.

use batchwarden::schedule::{Action, ScheduledJob};
use batchwarden_testkit::Scratch;

use crate::site::{Site, TOKEN};

#[tokio::test]
async fn a_second_press_adds_no_request_and_the_page_says_so() {
    let site = Site::start(Scratch::sqlite()).await;
    let job = ScheduledJob::new("load", Action::closure(|_| async { Ok(()) }));
    site.warden.scheduler().load("test", [job]).await.unwrap();
    site.run_failing_job("load", "no input").await;
    for action in ["/do/trigger?name=load", "/do/rerun?run=1"] {
        for expected in ["A run is requested.", "This run was already requested"] {
            let response = site.post(action, "").bearer_auth(TOKEN).send().await.unwrap();
            site.wait_for_page(response.headers()["location"].to_str().unwrap(), &[expected]).await;
        }
    }
    assert_eq!(site.warden.schedules().count_pending_requests("load").await.unwrap(), 2);
}
