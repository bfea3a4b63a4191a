//! The parameters, attributes and views that Oracle's exports and queries use.

use batchwarden_testkit::wait_until;

use super::{Site, create_job_owner, expand_package_name};

#[test]
fn the_zone_in_start_date_decides_the_slots() {
    let site = Site::new();
    let calendar = "repeat_interval => 'FREQ=DAILY;BYHOUR=2'";
    let create_job = |name: &str, start_date: &str| {
        format!(
            "call ds.create_job('{name}', 'PLSQL_BLOCK', 'null', 0, {start_date}, {calendar}, enabled => true);"
        )
    };
    site.sql(&[
        "set timezone = 'UTC';",
        &create_job("region", "'2200-01-01 00:00 Asia/Tokyo'"),
        &create_job("offset", "'2200-01-01 00:00 -03:30'"),
        &create_job("changed", "'2200-01-01'"),
        "call ds.set_attribute('changed', 'start_date', '2200-01-01 00:00:00.000000 asia/kolkata');",
        &format!("call ds.create_schedule('s', '2200-01-01 00:00 Asia/Tokyo', {calendar});"),
        "call ds.create_job('named', 'PLSQL_BLOCK', 'null', schedule_name => 's', enabled => true);",
        "set timezone = 'America/New_York';",
        &create_job("session", "timestamptz '2200-01-01'"),
    ].concat());
    let _serve = site.serve(&site.app);
    let planned_count = "select count(next_run_date) from ds.user_scheduler_jobs";
    wait_until("the plans", || site.sql(planned_count) == "5");
    let slots = site.sql(
        "select job_name, to_char(next_run_date at time zone 'UTC', 'HH24:MI') from ds.user_scheduler_jobs order by 1",
    );
    assert_eq!(slots, "CHANGED|20:30\nNAMED|17:00\nOFFSET|05:30\nREGION|17:00\nSESSION|07:00");

    // A zone of `localtime`, which not every server has, is named by this function.
    let zone = site.sql("set timezone = 'Japan'; select ds.find_equivalent_zone()");
    assert_eq!(zone, "Asia/Tokyo");
}

#[test]
fn exported_attributes_are_accepted_and_views_show_only_permitted_jobs() {
    let site = Site::new();
    site.sql(
        r#"call ds.create_job_class('batch', logging_level => ds.logging_full(), comments => 'c');
        call ds.create_program('p', 'STORED_PROCEDURE', 'load', 1);
        call ds.define_program_argument('p', 1, 'n', 'NUMBER', 7, out_argument => false);
        call ds.create_schedule('s', repeat_interval => 'FREQ=DAILY');
        call ds.create_job('j', program_name => 'p', schedule_name => 's', job_class => '"SYS"."BATCH"');
        call ds.set_attribute('j', 'NLS_ENV', 'NLS_LANGUAGE=''AMERICAN''');
        call ds.set_attribute('j', 'logging_level', ds.logging_off());
        call ds.set_attribute('j', 'STOP_ON_WINDOW_CLOSE', false);
        call ds.set_attribute('j', 'RESTART_ON_FAILURE', true);
        call ds.set_attribute_null('j', 'raise_events');
        call ds.enable('absent, j', commit_semantics => 'ABSORB_ERRORS')"#,
    );
    assert_eq!(site.query_job("J", "state, restartable, job_class"), "SCHEDULED|TRUE|BATCH");
    site.assert_refused("call ds.drop_job_class('batch')", "uses the job class BATCH");
    let names = site.sql("select ds.generate_job_name(), ds.generate_job_name('load_')");
    assert_eq!(names, "JOB$_1|LOAD_2");

    let list_objects = |prefix: &str| {
        expand_package_name(&format!(
            "select job_name, number_of_arguments, repeat_interval from ds.{prefix}_scheduler_jobs;
             select program_action from ds.{prefix}_scheduler_programs;
             select default_value from ds.{prefix}_scheduler_program_args;
             select schedule_name from ds.{prefix}_scheduler_schedules;
             select job_class_name from ds.{prefix}_scheduler_job_classes"
        ))
    };
    let expected = "J|1|FREQ=DAILY\nload\n7\nS\nBATCH";
    let other = create_job_owner(&site.store, "other");
    for prefix in ["user", "all", "dba"] {
        assert_eq!(site.sql(&list_objects(prefix)), expected);
        assert_eq!(other.sql(&list_objects(prefix)), "");
    }
    site.database().admin_sql(&format!("grant {} to {}", site.app.name(), other.name()));
    for prefix in ["all", "dba"] {
        assert_eq!(site.database().admin_sql(&list_objects(prefix)), expected);
        assert_eq!(other.sql(&list_objects(prefix)), expected);
    }
    assert_eq!(other.sql(&list_objects("user")), "");
}
