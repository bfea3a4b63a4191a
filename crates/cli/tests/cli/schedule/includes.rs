//! `include`, `[defaults]` and `serve DIRECTORY`.

use batchwarden_testkit::Scratch;

use super::{Daemon, Serving};
use crate::support::Shell;

const ACTIVE_JOBS: &str =
    "select job_name from batchwarden.job where retired_at is null order by 1";

#[test]
fn an_error_names_the_included_file_and_its_line() {
    let store = Scratch::sqlite();
    std::fs::create_dir(store.path("teams")).unwrap();
    store.write("jobs.toml", "include = ['teams/*.toml']\nworkers = 2\n[job.load]\nsql = 'x'");
    store.write("teams/b.toml", "");
    let job = |rest: &str| format!("[job.a]\nsql = 'select 1'\n{rest}");
    let values = format!("{:?}", Vec::from_iter(0..101));
    let large_matrix = format!("sql = 'x'\nmatrix = {{ n = {:?} }}", Vec::from_iter(0..400));
    let cases = [
        (job("timeout = 5m"), 3, "must be quoted"),
        (job("retrys = 3"), 3, "did you mean `retries`?"),
        (job("schedule = '61 * * * *'"), 3, "^"),
        (job("[job.load]\nsql = 'x'"), 3, "the job \"load\" is defined twice; it is also at"),
        ("\nworkers = 3".into(), 2, "defined twice"),
        ("\ninclude = ['../jobs.toml']".into(), 2, "a cycle in `include`"),
        ("\ninclude = 'a.toml'".into(), 2, "a cycle in `include`"),
        ("\ninclude = ['absent.toml']".into(), 2, "cannot read"),
        ("\ninclude = ['absent/*.toml']".into(), 2, "cannot read"),
        ("\ninclude = ['.']".into(), 2, "not a regular file"),
        ("[defaults]\nretrys = 1".into(), 2, "did you mean `retries`?"),
        (job("[defaults]\ntimeout = 'soon'"), 4, "not a duration"),
        (job("database = 'warehose'\n[database]\nwarehouse = 'w.db'"), 3, "mean `warehouse`?"),
        (job("database = 'postgres://u:sesame@h/d'"), 3, "not a URL"),
        ("[database]\nw = 'mysql://u:sesame@h/d'".into(), 2, "`database` must be"),
        ("[database]\nw = { env = 'UNSET' }".into(), 2, "UNSET is not set"),
        ("[job.a]\ncommand = 'x'\ndatabase = 'w'".into(), 3, "is for `sql`"),
        (job("user = 'root'"), 3, "for commands"),
        (job("matrix = { tenant = ['x'] }\nargs = ['{tenat}']"), 4, "did you mean `tenant`?"),
        (job("params = { mode = {} }\nkey = '{other}'"), 4, "unknown placeholder {other}"),
        (job(&format!("matrix = {{ a = {values}, b = {values} }}")), 3, "10000 instances"),
        (job("matrix = { a = [] }"), 3, "no values"),
        (job("matrix = { a = ['x', 'x'] }"), 3, "twice"),
        (job("matrix = { a = ['x'] }\nparams = { A = {} }"), 3, "two parameters"),
        (job("matrix = { a = ['x'] }\n[job.'a[x]']\nsql = 'x'"), 1, "defined twice"),
        (job("matrix = { a = ['x'] }\nafter = ['load', 'a']"), 4, "a cycle in `after`"),
        (format!("[job.a]\n{large_matrix}\nafter = 'b'\n[job.b]\n{large_matrix}"), 4, "100000"),
        (job("params = { date = {} }"), 3, "not a valid parameter name"),
        (job("params = { a = 'x' }"), 3, "a table"),
        (job("params = { a = { pattern = 'a)|(b' } }"), 3, "`pattern`"),
        (job("params = { a = { default = 'x', choices = ['y'] } }"), 3, "one of \"y\""),
        (job("params = { a = {} }\nschedule = '@daily'"), 3, "requires a default"),
    ];
    for (text, line_number, expected) in cases {
        store.write("teams/a.toml", &text);
        let output = store
            .run_cli(&["serve", "--check", "jobs.toml"])
            .assert_exit_code(2)
            .assert_stderr_contains(&format!("teams/a.toml:{line_number}: "))
            .assert_stderr_contains(expected);
        assert!(!output.stderr.contains("sesame"), "{}", output.stderr);
    }

    let text = "[job.b]\ncommand = 'x {mode}'\nparams = { mode = {} }\nuser = 'no-such-user'";
    store.write("teams/a.toml", job(&format!("args = ['{{acme}}']\n{text}")));
    store
        .run_cli(&["serve", "--check", "jobs.toml"])
        .assert_exit_code(0)
        .assert_stderr_contains("a.toml:3: this value has an unknown placeholder")
        .assert_stderr_contains("a.toml:5: {mode} is not replaced")
        .assert_stderr_contains("a.toml:7: this host has no user");
}

#[test]
fn a_directory_is_served_with_inherited_defaults_and_reloaded_when_any_file_changes() {
    let store = Scratch::sqlite();
    std::fs::create_dir_all(store.path("jobs.d/teams")).unwrap();
    store.write(
        "jobs.d/main.toml",
        "include = ['teams/*.toml', 'common.toml']\ntz = 'Asia/Tokyo'
         [defaults]\ngroup = 'main'\nowner_team = 'ops'\nenv = { A = 'main', B = 'main' }",
    );
    store.write("jobs.d/common.toml", "[job.common]\nsql = 'select 1'");
    store.write("jobs.d/other.toml", "[job.other]\ntz = 'UTC'\nsql = 'select 1'");
    store.write("jobs.d/teams/.hidden.toml", "invalid");
    store.write(
        "jobs.d/teams/a.toml",
        "[defaults]\ngroup = 'a'\n[job.a]\ncommand = 'echo $A $B > ledger'\nenv = { B = 'own' }",
    );
    let serve = store.spawn(&["serve", "jobs.d"]);
    serve.wait_for_log("serving on");
    assert_eq!(
        store.sql("select job_name, job_group, owner_team, tz from batchwarden.job order by 1"),
        "a|a|ops|Asia/Tokyo\ncommon|main|ops|Asia/Tokyo\nother|||UTC"
    );

    store.write("jobs.d/teams/b.toml", "\n[job.a]\nsql = 'select 1'");
    serve.wait_for_log("b.toml:2: the job \"a\" is defined twice");
    store.run_cli(&["trigger", "a", "--wait"]).assert_exit_code(0);
    assert_eq!(store.read("jobs.d/teams/ledger"), "main own\n");

    store.write("jobs.d/teams/b.toml", "[job.b]\nsql = 'select 1'");
    store.wait_for_sql(ACTIVE_JOBS, "a\nb\ncommon\nother");
    store.write("jobs.d/teams/b.toml", "");
    serve.wait_for_log("b.toml is now empty");
    assert_eq!(store.sql(ACTIVE_JOBS), "a\nb\ncommon\nother");
    std::fs::remove_file(store.path("jobs.d/teams/b.toml")).unwrap();
    std::fs::remove_file(store.path("jobs.d/other.toml")).unwrap();
    store.wait_for_sql(ACTIVE_JOBS, "a\ncommon");
    serve.stop();
}
