//! Matrices and parameters from the library.

use batchwarden::schedule::{Param, ScheduledJob, Trigger};
use batchwarden::{ErrorKind, Warden};
use batchwarden_testkit::{Scratch, on_both_stores};

use super::{RunLog, build_noop_job, build_recording_action, start_scheduler, stop_scheduler};

on_both_stores!(async: a_child_follows_every_instance_of_a_large_matrix);

/// More than the 100 parents that a job may name.
const INSTANCE_COUNT: usize = 101;

async fn a_child_follows_every_instance_of_a_large_matrix(store: Scratch) {
    let (warden, run_log) = (Warden::connect(store.db()).await.unwrap(), RunLog::default());
    let transform = ScheduledJob::new("transform", build_recording_action(&run_log))
        .after(["load"])
        .matrix("shard", (0..INSTANCE_COUNT).map(|shard| shard.to_string()))
        .param("mode", Param::new().default_value("quick").choices(["quick", "full"]));
    let report = ScheduledJob::new("report", build_recording_action(&run_log)).after(["transform"]);
    let server = start_scheduler(&warden, vec![build_noop_job("load"), transform, report]).await;

    let requested = warden.trigger("load", Trigger::default()).await.unwrap();
    assert!(warden.schedules().wait_for_outcome(&requested).await.unwrap().succeeded);
    let runs = std::mem::take(&mut *run_log.lock().unwrap());
    assert_eq!((runs.len(), runs[INSTANCE_COUNT].job()), (INSTANCE_COUNT + 1, "report"));
    assert_eq!(runs[0].expand_placeholders("transform[{shard}]"), runs[0].job());

    let trigger = |mode| warden.trigger("transform[7]", Trigger::default().param("mode", mode));
    assert_eq!(trigger("slow").await.unwrap_err().kind(), ErrorKind::Invalid);
    let records = warden.wait_for(&trigger("full").await.unwrap()).await.unwrap();
    assert_eq!((records[0].params["mode"].as_str(), records.len()), ("full", 2));
    assert_eq!(run_log.lock().unwrap()[0].get_param("mode"), Some("full"));
    stop_scheduler(server).await;
}
