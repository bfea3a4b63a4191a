//! A jobs file that is served through a release symlink.

use batchwarden_testkit::{Scratch, on_both_stores};

use super::{Daemon, Serving};
use crate::support::{Process, Shell};

const RETIRED: &str =
    "select job_name from batchwarden.job where retired_at is not null order by 1";

on_both_stores!(
    a_job_that_leaves_a_symlinked_release_is_retired,
    a_job_that_was_registered_under_a_resolved_path_is_retired,
);

fn write_jobs(store: &Scratch, directory: &str, jobs: &[&str]) {
    std::fs::create_dir_all(store.path(directory)).unwrap();
    let tables = jobs.iter().map(|job| format!("[job.{job}]\nsql = 'select 1'\n"));
    store.write(&format!("{directory}/jobs.toml"), tables.collect::<String>());
}

fn deploy_release(store: &Scratch, release: &str, jobs: &[&str]) {
    write_jobs(store, release, jobs);
    std::os::unix::fs::symlink(release, store.path("next")).unwrap();
    std::fs::rename(store.path("next"), store.path("current")).unwrap();
}

/// Starts `serve jobs.toml` in `directory`. A shell sets `PWD`, and a service manager does not.
fn serve_in(store: &Scratch, directory: &str, sets_pwd: bool) -> Process {
    let mut command = store.build_command(&["serve", "jobs.toml"]);
    command.current_dir(store.path(directory));
    let serve = Process::start(command.envs(sets_pwd.then(|| ("PWD", store.path(directory)))));
    serve.wait_for_log("serving on");
    serve
}

fn a_job_that_leaves_a_symlinked_release_is_retired(store: Scratch) {
    deploy_release(&store, "releases/1", &["a"]);
    let serve = serve_in(&store, "current", true);
    deploy_release(&store, "releases/2", &["b"]);
    store.wait_for_sql(RETIRED, "a");
    serve.stop();
    deploy_release(&store, "releases/3", &["c"]);
    serve_in(&store, "current", false).stop();
    assert_eq!(store.sql(RETIRED), "a\nb");
}

fn a_job_that_was_registered_under_a_resolved_path_is_retired(store: Scratch) {
    for (directory, jobs) in [("releases/1", ["kept", "removed"]), ("releases/app", ["x", "y"])] {
        write_jobs(&store, directory, &jobs);
        serve_in(&store, directory, true).stop();
    }
    deploy_release(&store, "releases/2", &["kept"]);
    serve_in(&store, "current", true).stop();
    assert_eq!(store.sql(RETIRED), "removed");
    assert_eq!(store.sql("select count(*) from batchwarden.scheduler"), "2");
}
