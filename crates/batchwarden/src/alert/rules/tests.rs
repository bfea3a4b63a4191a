use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::*;
use crate::alert::rule_inputs::{JobWithoutScheduler, LatestRun, ParentLink};
use crate::history::completion::{History, assess};
use crate::run::Status;

fn at(seconds: i64) -> Timestamp {
    "2027-03-01T00:00Z".parse::<Timestamp>().unwrap() + SignedDuration::from_secs(seconds)
}

fn job(settings: Value) -> JobRecord {
    let mut job = json!({"job_name": "j", "enabled": true, "alert_level": "warn", "source": "flags",
        "created_at": at(0), "updated_at": at(0)});
    job.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
    serde_json::from_value(job).unwrap()
}

fn run(run_id: i64, status: Status, seconds: i64, rows: Option<i64>) -> RunFact {
    let ended_at = (status != Status::Running).then(|| at(seconds));
    serde_json::from_value(json!({"run_id": run_id, "job_name": "j", "scope": "", "status": status,
        "attempt": 1, "started_at": at(0), "ended_at": ended_at, "rows_processed": rows, "is_open": true}))
    .unwrap()
}

/// One letter per result, oldest first: Success, Failed, Timeout, Lost, Resolved.
fn results(letters: &str) -> Vec<RunFact> {
    let result = |(i, letter)| {
        let status = match letter {
            b'S' => Status::Success,
            b'T' => Status::Timeout,
            b'L' => Status::Lost,
            _ => Status::Failed,
        };
        RunFact {
            resolved_at: (letter == b'R').then(|| at(-1)),
            ..run(i as i64 + 1, status, 1, None)
        }
    };
    letters.bytes().enumerate().map(result).rev().collect()
}

fn summarize(job: &JobRecord, results: &[RunFact]) -> Summary {
    Summary::new(job, results, assess(&History { runs: results.to_vec(), ..History::new(job) }))
}

fn evaluate_rules(
    job: &JobRecord,
    results: &[RunFact],
    running: Option<&RunFact>,
    now: i64,
) -> Vec<Alert> {
    summarize(job, results).list_alerts(Subject { job, now: at(now) }, running)
}

fn list_kinds(alerts: Vec<Alert>) -> Vec<Kind> {
    alerts.iter().map(|alert| alert.kind).collect()
}

#[test]
fn the_latest_result_determines_the_alert_kind() {
    let job = job(json!({}));
    for (letters, expected) in [
        ("", vec![]),
        ("SF", vec![Kind::Failed]),
        ("FT", vec![Kind::TimedOut]),
        ("SL", vec![Kind::Lost]),
        ("FS", vec![]),
        ("FR", vec![]),
    ] {
        assert_eq!(
            list_kinds(evaluate_rules(&job, &results(letters), None, 9)),
            expected,
            "{letters}"
        );
    }
}

#[test]
fn a_threshold_counts_only_consecutive_failures() {
    let job = job(json!({"alert_after": 3}));
    let open = |n| !evaluate_rules(&job, &results(&"FFSFTFFS"[..n]), None, 9).is_empty();
    assert_eq!((1..=8).filter(|n| open(*n)).collect::<Vec<_>>(), [6, 7]);
    let summary = summarize(&job, &results("FFFSFS"));
    assert_eq!(
        summary.build_cleared_alert(Subject { job: &job, now: at(9) }).unwrap().0.run_id,
        Some(3)
    );
}

#[test]
fn consecutive_failures_beyond_the_window_are_one_incident() {
    let job = job(json!({}));
    let latest = &results(&"F".repeat(100))[..job.get_window_size() as usize];
    let alert = &evaluate_rules(&job, latest, None, 9)[0];
    assert!(alert.is_same_incident(1));
    assert_eq!(alert.message, "run 100 failed; at least 31 failures in a row");
    assert!(!evaluate_rules(&job, &results("FSF"), None, 9)[0].is_same_incident(1));
}

#[test]
fn a_failure_alert_includes_progress_and_a_command() {
    let failed = RunFact {
        phase: Some("load".into()),
        rows_total: Some(5_000_000),
        error_code: Some("23505".into()),
        error_message: Some("duplicate key".into()),
        ..run(7, Status::Failed, 1, Some(1200))
    };
    let alert = &evaluate_rules(&job(json!({"source": "file"})), &[failed], None, 9)[0];
    assert_eq!(
        alert.message,
        "run 7 failed: duplicate key [23505] (phase load, 1,200 of 5,000,000 rows)"
    );
    assert_eq!(alert.command, "batchwarden rerun 7");
}

#[test]
fn sla_and_stall_apply_only_where_they_are_set() {
    let without_heartbeat = run(1, Status::Running, 0, None);
    let with_heartbeat = RunFact { last_beat_at: Some(at(95)), ..without_heartbeat.clone() };
    let monitored_job = job(json!({"sla": 100.0, "stall": 10.0}));
    assert_eq!(
        list_kinds(evaluate_rules(&job(json!({})), &[], Some(&without_heartbeat), 86_400)),
        []
    );
    assert_eq!(
        list_kinds(evaluate_rules(&monitored_job, &[], Some(&without_heartbeat), 11)),
        [Kind::Stalled]
    );
    assert_eq!(list_kinds(evaluate_rules(&monitored_job, &[], Some(&with_heartbeat), 100)), []);
    assert_eq!(
        list_kinds(evaluate_rules(&monitored_job, &[], Some(&with_heartbeat), 101)),
        [Kind::PastSla]
    );
}

#[test]
fn the_anomaly_baseline_ignores_a_single_outlier() {
    let detect_anomalies = |latest: (i64, i64), earlier: &[(i64, i64)]| {
        let success = |&(seconds, rows): &(i64, i64)| run(1, Status::Success, seconds, Some(rows));
        let results: Vec<_> = [latest].iter().chain(earlier).map(success).collect();
        list_kinds(evaluate_rules(&job(json!({})), &results, None, 0))
    };
    let (normal, anomalous) = ((60, 1000), (600, 10));
    let both = [Kind::Slow, Kind::FewRows];
    assert_eq!(detect_anomalies(anomalous, &[normal; 4]), []);
    assert_eq!(detect_anomalies(anomalous, &[normal; 5]), both);
    assert_eq!(detect_anomalies((150, 400), &[normal; 5]), []);
    assert_eq!(detect_anomalies(anomalous, &[normal, normal, (90_000, 0), normal, normal]), both);
    assert_eq!(
        detect_anomalies(
            anomalous,
            &[normal, anomalous, normal, normal, anomalous, normal, normal]
        ),
        []
    );
    assert_eq!(detect_anomalies((1, 0), &[(0, 3); 9]), []);
}

#[test]
fn a_start_is_late_after_its_grace_however_long_the_job_takes() {
    let get_late_message = |settings, latest: Option<&LatestRun>, now| {
        let job = &job(settings);
        check_not_started(Subject { job, now: at(now) }, latest, job.next_run_at.is_some())
            .map(|alert| alert.message)
    };
    let with_cursor =
        json!({"next_run_at": at(3600), "expected_duration": 21_600.0, "tz": "Asia/Tokyo"});
    assert_eq!(get_late_message(with_cursor.clone(), None, 3900), None);
    assert_eq!(
        get_late_message(with_cursor, None, 3960).unwrap(),
        "the job was due at 2027-03-01 10:00:00 JST, 6m ago, and has not started"
    );
    assert_eq!(get_late_message(json!({"next_run_at": at(0), "enabled": false}), None, 9000), None);

    let without_cursor = json!({"schedule": "0 * * * *", "source": "sql"});
    let early = LatestRun { job_name: "j".into(), started_at: at(3598), scheduled_at: None };
    assert!(get_late_message(without_cursor.clone(), None, 3960).is_some());
    assert_eq!(get_late_message(without_cursor.clone(), Some(&early), 7400), None);
    assert!(get_late_message(without_cursor, Some(&early), 7600).is_some());
    assert!(
        get_late_message(json!({"schedule": "soon"}), None, 1).unwrap().contains("cannot be read")
    );

    let missed = RunFact { slots: Some(3), ..run(1, Status::Missed, 0, None) };
    let job = &job(json!({}));
    let (subject, summary) = (Subject { job, now: at(1) }, summarize(job, &[missed]));
    let alert = build_unstarted_alert(subject, "", &list_overdue(subject, &summary.unstarted));
    assert!(alert.unwrap().message.contains("missed 3 slots"));
}

#[test]
fn a_queue_alerts_on_age_and_dead_tasks_but_not_on_depth() {
    assert_eq!(check_backlog("q", 10_000_000, 60.0), None);
    let alerts =
        vec![check_backlog("it's", 1, 1000.0).unwrap(), build_dead_tasks_alert("it's", 2, None)];
    assert_eq!(alerts[1].command, r"batchwarden tasks 'it'\''s' --dead");
    assert_eq!(list_kinds(alerts), [Kind::Backlog, Kind::DeadTasks]);
}

#[test]
fn an_absent_scheduler_alerts_only_after_the_grace_period() {
    let has_alert = |seen_at, now| {
        let served =
            JobWithoutScheduler { job_name: "j".into(), origin: "jobs.toml".into(), seen_at };
        check_no_scheduler(Subject { job: &job(json!({})), now: at(now) }, &served).is_some()
    };
    assert_eq!(
        [has_alert(Some(at(0)), 300), has_alert(Some(at(0)), 301), has_alert(None, 0)],
        [false, true, true]
    );
}

#[test]
fn a_child_alerts_when_each_parent_has_an_unmatched_date() {
    let job = job(json!({}));
    let parent = |first_day: i8, last_day: i8| ParentLink {
        job_name: "j".into(),
        parent_name: "p".into(),
        retired_at: None,
        first_date: Some(jiff::civil::date(2027, 3, first_day)),
        last_date: Some(jiff::civil::date(2027, 3, last_day)),
        succeeded_at: Some(at(0)),
        has_repeated: first_day != last_day,
        is_unknown: false,
        unscheduled_date_offset: None,
    };
    let alerts = |parents: &[ParentLink], now| {
        check_unsatisfiable_dependencies(Subject { job: &job, now: at(now) }, parents).is_some()
    };
    let (mondays, tuesday) = (parent(1, 8), parent(2, 2));
    assert!(alerts(&[mondays.clone(), tuesday.clone()], 301));
    assert!(!alerts(&[mondays.clone(), tuesday.clone()], 299));
    // A daily parent has yet to reach the date of a monthly one, or that has yet to run.
    assert!(!alerts(&[parent(1, 30), parent(31, 31)], 301));
    let idle = ParentLink { first_date: None, last_date: None, succeeded_at: None, ..parent(1, 1) };
    assert!(!alerts(&[mondays.clone(), idle.clone()], 301));
    assert!(!alerts(&[mondays], 301));

    assert!(alerts(&[ParentLink { succeeded_at: Some(at(0)), ..idle.clone() }], 301));
    assert!(alerts(&[ParentLink { retired_at: Some(at(0)), ..idle }], 301));
}
