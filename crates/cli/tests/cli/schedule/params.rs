//! `matrix`, `params` and `trigger --param`.

use batchwarden_testkit::{Scratch, on_both_stores};
use serde_json::json;

use super::{Daemon, Serving};
use crate::support::Shell;

on_both_stores!(parameters_are_validated_bound_recorded_and_reused);

const JOBS: &str = r#"
[job.load]
command = "true"

[job.transform]
after = "load"
matrix = { tenant = ["acme", "globex"] }
params.mode = { default = "incremental", choices = ["incremental", "full"] }
params.note = { default = "" }
params.limit = { default = 10, pattern = '\d+' }
command = 'printf "%s\n" "$1 $BATCHWARDEN_PARAM_MODE $2" >> $BATCHWARDEN_PARAM_TENANT'
args = ["{tenant}", "<{note}>"]

[job.publish]
after = "transform[{tenant}]"
matrix = { tenant = ["acme", "globex"], region = ["eu"] }
sql = "insert into published values ($1, current_setting('batchwarden.param_region'))"
args = ["{tenant}"]
key = "{tenant}-{date}"

[job.report]
after = "transform"
command = "cat acme globex > report"

[job.repair]
params.text = {}
sql = "insert into published values ($1, 'repair')"
args = ["{text}"]
"#;

fn parameters_are_validated_bound_recorded_and_reused(store: Scratch) {
    store.sql("create table published (tenant text, region text)");
    let serve = store.serve(JOBS);
    let trigger = |job: &str, params: &[&str]| {
        let flags = params.iter().flat_map(|param| ["--param", *param]);
        let args = ["trigger", job, "--wait", "--json", "--date", "2027-01-31"];
        store.run_cli(&args.into_iter().chain(flags).collect::<Vec<_>>())
    };
    trigger("load", &[]).assert_exit_code(0);
    assert_eq!(store.read("report"), "acme incremental <>\nglobex incremental <>\n");
    assert_eq!(store.sql("select * from published order by 1"), "acme|eu\nglobex|eu");
    assert_eq!(store.run_json(&["runs", "publish[acme,eu]"])[0]["target_key"], "acme-2027-01-31");

    let note = "'; $(touch pasted) {date} {mode}";
    trigger("transform[acme]", &["mode=full", &format!("note={note}")]).assert_exit_code(0);
    let run = &store.run_json(&["runs", "transform[acme]"])[0];
    assert_eq!(
        run["params"],
        json!({"tenant": "acme", "mode": "full", "note": note, "limit": "10"})
    );
    let run_id = run["run_id"].to_string();
    store.run_cli(&["show", &run_id]).assert_stdout_contains("mode=\"full\"");
    store.run_cli(&["rerun", &run_id, "--wait"]).assert_exit_code(0);
    assert_eq!(store.read_lines("acme")[1..], [(); 2].map(|()| format!("acme full <{note}>")));
    trigger("repair", &[&format!("text={note}")]).assert_exit_code(0);
    assert_eq!(store.sql("select tenant from published where region = 'repair'"), note);

    for (job, params, expected) in [
        ("transform[acme]", &["mode=fast"][..], "must be one of \"incremental\", \"full\""),
        ("transform[acme]", &["limit=1\nx"], "must match the pattern"),
        ("transform[acme]", &["tenant=globex"], "must be one of \"acme\""),
        ("transform[acme]", &["mode=full", "mode=full"], "given twice"),
        ("load", &["mode=full"], "not declared"),
        ("repair", &[], "requires a value"),
    ] {
        trigger(job, params).assert_exit_code(2).assert_stderr_contains(expected);
    }

    // The declarations in the store do not decide what a host runs.
    store.sql(r#"update batchwarden.timing set params = '{"mode": {"choices": []}}'"#);
    trigger("transform[globex]", &["mode=fast"])
        .assert_exit_code(1)
        .assert_stderr_contains("FAILED: the parameter mode must be one of");
    assert_eq!(store.read_lines("globex").len(), 1);
    serve.stop();

    for (mode, expected) in [("mode=a", 0), ("mode=b", 0), ("mode=a", 1)] {
        let requested = store.run_json(&["trigger", "transform[acme]", "--param", mode]);
        assert_eq!(requested["already_requested"], expected);
    }
    store.run_cli(&["withdraw", "transform[acme]"]).assert_exit_code(0);
    assert_eq!(store.sql("select count(*) from batchwarden.request_params"), "0");
}
