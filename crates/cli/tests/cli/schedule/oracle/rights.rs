//! Creating jobs grants a role no additional privileges.

use batchwarden_testkit::wait_until;

use super::{Site, assert_role_refused, create_job_owner, expand_package_name};
use crate::schedule::{Daemon, Serving};
use crate::support::Shell;

#[test]
fn a_job_runs_only_under_its_creators_login_and_a_missing_serve_is_reported() {
    let site = Site::new();
    let (owner, app) = (site.database().owner(), site.app.name());
    owner.sql("create table public.secret as select 1 as n");
    site.create_job(
        "who",
        "reset role; insert into ledger values (session_user);",
        "enabled => true",
    );
    site.create_job(
        "peek",
        "reset session authorization; perform from public.secret;",
        "enabled => true",
    );
    site.create_job("shell", "copy (select 1) to program 'true';", "enabled => true");

    let _owners_serve = site.serve(owner);
    owner.sql("call dbms_scheduler.create_job('own', 'PLSQL_BLOCK', 'null', enabled => true)");
    wait_until("the owner's job", || site.store.list_statuses("OWN") == ["SUCCESS"]);
    assert_eq!(site.sql("select job_name from batchwarden.job_run"), "OWN");
    let missing = format!("no `serve` is logged in as {app}");
    let reported = |command| site.store.run_cli(&[command, "--json"]).stdout.contains(&missing);
    assert!(reported("check") && reported("doctor"));

    let _serve = site.serve(&site.app);
    site.wait_for_log("WHO", "SUCCEEDED");
    assert_eq!(site.read_ledger(), app);
    for job in ["PEEK", "SHELL"] {
        site.wait_for_log(job, "FAILED");
        assert_eq!(site.query_log(job, r#""error#""#), "42501");
    }
    site.create_job("later", "null", "start_date => now() + interval '1 day', enabled => true");
    assert!(!reported("check") && !reported("doctor"));
}

#[test]
fn no_command_and_no_other_owner_can_be_stored() {
    let site = Site::new();
    let owner = site.database().owner();
    site.create_job("mine", "null", "enabled => false");
    site.assert_refused("call ds.create_job('x', 'EXECUTABLE', '/bin/true')", "jobs file");
    site.assert_refused("update ds.object set action_type = 'EXECUTABLE'", "jobs file");
    site.assert_refused(
        &format!("update ds.object set owner = '{}'", owner.name()),
        "keeps its owner",
    );
    site.assert_refused(
        &format!(
            "insert into ds.object (owner, name, kind, action_type, action)
             values ('{}', 'X', 'job', 'PLSQL_BLOCK', 'null')",
            owner.name()
        ),
        "row-level security",
    );
    site.assert_refused(
        "create trigger t after insert on ledger for each row execute function ds.run_changed()",
        "permission denied",
    );

    // The author of a routine must not get a job that runs as its caller.
    let app = site.app.name();
    site.sql(&format!(
        "grant usage on schema {app} to public;
         create procedure by_call() language plpgsql security definer as
         $$ begin call ds.create_job('x', 'PLSQL_BLOCK', 'null'); end $$;
         create procedure by_insert() language plpgsql security definer as $$ begin
             insert into ds.object (owner, name, kind, action_type, action)
             values (session_user::text::regrole, 'X', 'job', 'PLSQL_BLOCK', 'null'); end $$"
    ));
    assert_role_refused(owner, &format!("call {app}.by_call()"), "definer's rights");
    assert_role_refused(owner, &format!("call {app}.by_insert()"), "row-level security");

    let team = create_job_owner(&site.store, "team");
    site.database().admin_sql(&format!("grant {} to {app}", team.name()));
    site.sql(&format!("set role {}; call ds.create_job('y', 'PLSQL_BLOCK', 'null')", team.name()));
    assert_eq!(site.sql("select owner from ds.job_owner where job_name = 'Y'"), app);
}

#[test]
fn another_role_can_neither_see_nor_change_a_job() {
    let site = Site::new();
    let other = create_job_owner(&site.store, "other");
    site.sql("call ds.create_program('p', 'PLSQL_BLOCK', 'null')");
    site.create_job("j", "perform pg_sleep(600)", "enabled => true");
    let _serve = site.serve(&site.app);
    site.wait_for_state("J", "RUNNING");

    for call in ["disable('j', true)", "drop_job('j', true)", "stop_job('j')", "run_job('j')"] {
        assert_role_refused(&other, &format!("call ds.{call}"), "has no job");
    }
    assert_role_refused(&other, "call ds.set_attribute('j', 'job_action', 'null')", "has no job");
    assert_role_refused(
        &other,
        &format!("call ds.drop_job('{}.j')", site.app.name()),
        "log in as its owner",
    );
    assert_role_refused(&other, "call ds.create_job('x', program_name => 'p')", "has no program");
    assert_role_refused(&other, "call ds.create_job('j', 'PLSQL_BLOCK', 'null')", "another role");
    for write in [
        "update batchwarden.job set enabled = false",
        "update batchwarden.job set source = 'flags'",
        "delete from batchwarden.job",
        "update batchwarden.run set status = 'LOST'",
        "delete from batchwarden.run",
        "update batchwarden.timing set rule = null",
        "delete from batchwarden.listing",
        "insert into batchwarden.job_parent values ('J', 'never')",
    ] {
        assert_role_refused(&other, write, "belongs to the role");
    }
    for command in ["disable", "stop", "retire", "trigger"] {
        site.store
            .run_cli(&[command, "J", "--db", other.url()])
            .assert_exit_code(125)
            .assert_stderr_contains("belongs to the role");
    }
    let visible_rows = other.sql(&expand_package_name(
        "update ds.object set action = 'null' returning name; delete from ds.log returning run_id;
         table ds.object; table ds.user_scheduler_jobs; table ds.user_scheduler_running_jobs",
    ));
    assert_eq!(visible_rows, "");
    assert_eq!(site.query_job("J", "state, job_action"), "RUNNING|perform pg_sleep(600)");
}

#[test]
fn only_a_runtime_role_makes_jobs_whenever_it_was_granted() {
    let store = batchwarden_testkit::Scratch::postgres();
    let early_role = create_job_owner(&store, "early");
    let [reader, other_role] =
        ["reader", "stranger"].map(|name| store.database().unwrap().role(name));
    store.run_cli(&["migrate", "--oracle", "--reader-role", reader.name()]).assert_exit_code(0);
    let create = "call dbms_scheduler.create_job('j', 'PLSQL_BLOCK', 'null')";
    for role in [&reader, &other_role] {
        assert_role_refused(role, create, "--runtime-role");
        assert_role_refused(
            role,
            "insert into ds.object (name, kind) values ('S', 'schedule')",
            "42501",
        );
    }
    early_role.sql(create);
    assert_eq!(reader.sql("select job_name from batchwarden.job_master"), "J");
}

#[test]
fn no_role_can_take_a_name_that_a_jobs_file_has_had() {
    let site = Site::new();
    let jobs = "[job.night]\ncommand = 'touch ran'";
    site.store.serve(jobs).stop();
    let take = r#"call ds.create_job('"night"', 'PLSQL_BLOCK', 'null')"#;
    site.store.run_cli(&["retire", "night", "--db", site.app.url()]).assert_exit_code(0);
    site.assert_refused(take, "already exists");
    site.sql("delete from batchwarden.listing; delete from batchwarden.job");
    site.assert_refused(take, "already exists");
    site.assert_refused("delete from ds.reserved_name", "permission denied");

    let serve = site.store.serve(jobs);
    site.store.run_cli(&["trigger", "night"]).assert_exit_code(0);
    site.store.wait_for_file("ran");
    serve.stop();
}
