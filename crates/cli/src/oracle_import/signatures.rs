//! Oracle's procedures, parameters and attributes, and how each is converted.

use super::value::Type;

pub struct Signature {
    /// The qualified name, in lower case.
    pub name: &'static str,
    /// The space-separated parameters, in Oracle's order.
    pub parameters: &'static str,
    /// The number of leading parameters without a default.
    pub required_count: usize,
}

#[derive(Clone, Copy)]
pub enum Conversion {
    /// A comma list of jobs, programs or schedules.
    Names,
    Typed(Type),
    /// A procedure's argument, of any type.
    Untyped,
    /// It has no meaning on PostgreSQL.
    Omitted,
    /// It is supported only if it is null or false.
    DisabledOnly,
}

const SIGNATURES: &[(&str, usize, &str)] = &[
    (
        "dbms_scheduler.create_job",
        1,
        "job_name job_type job_action number_of_arguments start_date repeat_interval end_date job_class \
         enabled auto_drop comments credential_name destination_name program_name schedule_name job_style",
    ),
    (
        "dbms_scheduler.create_program",
        3,
        "program_name program_type program_action number_of_arguments enabled comments",
    ),
    (
        "dbms_scheduler.create_schedule",
        1,
        "schedule_name start_date repeat_interval end_date comments",
    ),
    (
        "dbms_scheduler.create_job_class",
        1,
        "job_class_name resource_consumer_group service logging_level log_history comments",
    ),
    (
        "dbms_scheduler.define_program_argument",
        2,
        "program_name argument_position argument_name argument_type default_value out_argument",
    ),
    (
        "dbms_scheduler.set_job_argument_value",
        1,
        "job_name argument_position argument_value argument_name",
    ),
    ("dbms_scheduler.set_attribute", 3, "name attribute value value2"),
    ("dbms_scheduler.set_attribute_null", 2, "name attribute"),
    ("dbms_scheduler.enable", 1, "name commit_semantics"),
    ("dbms_scheduler.disable", 1, "name force commit_semantics"),
    ("dbms_scheduler.run_job", 1, "job_name use_current_session"),
    ("dbms_scheduler.stop_job", 1, "job_name force commit_semantics"),
    ("dbms_scheduler.drop_job", 1, "job_name force defer commit_semantics"),
    ("dbms_scheduler.drop_program", 1, "program_name force"),
    ("dbms_scheduler.drop_schedule", 1, "schedule_name force"),
    ("dbms_job.submit", 2, "job what next_date interval no_parse instance force"),
    ("dbms_job.isubmit", 3, "job what next_date interval no_parse"),
    ("dbms_job.change", 4, "job what next_date interval instance force"),
    ("dbms_job.what", 2, "job what"),
    ("dbms_job.next_date", 2, "job next_date"),
    ("dbms_job.interval", 2, "job interval"),
    ("dbms_job.broken", 2, "job broken next_date"),
    ("dbms_job.run", 1, "job force"),
    ("dbms_job.remove", 1, "job"),
];

const ATTRIBUTES: &str = "job_type job_action program_type program_action number_of_arguments program_name \
    schedule_name start_date repeat_interval end_date job_class enabled auto_drop comments max_runs \
    max_failures max_run_duration schedule_limit restartable restart_on_failure restart_on_recovery job_priority";

pub fn find_signature(name: &str) -> Option<Signature> {
    let row = SIGNATURES.iter().find(|row| row.0.eq_ignore_ascii_case(name));
    row.map(|&(name, required_count, parameters)| Signature { name, parameters, required_count })
}

pub fn get_parameter_conversion(parameter: &str) -> Conversion {
    match parameter {
        "name" | "job_name" | "program_name" | "schedule_name" => Conversion::Names,
        "argument_value" | "default_value" => Conversion::Untyped,
        "start_date" | "end_date" => Conversion::Typed(Type::Time),
        "next_date" => Conversion::Typed(Type::LocalTime),
        "max_run_duration" | "schedule_limit" => Conversion::Typed(Type::Interval),
        "job"
        | "number_of_arguments"
        | "argument_position"
        | "max_runs"
        | "max_failures"
        | "job_priority" => Conversion::Typed(Type::Number),
        "enabled"
        | "auto_drop"
        | "force"
        | "defer"
        | "broken"
        | "no_parse"
        | "restartable"
        | "restart_on_failure"
        | "restart_on_recovery" => Conversion::Typed(Type::Boolean),
        "allow_runs_in_restricted_mode"
        | "commit_semantics"
        | "database_role"
        | "instance"
        | "instance_id"
        | "instance_stickiness"
        | "job_style"
        | "job_weight"
        | "log_history"
        | "logging_level"
        | "nls_env"
        | "resource_consumer_group"
        | "service"
        | "stop_on_window_close"
        | "store_output"
        | "use_current_session" => Conversion::Omitted,
        "credential_name" | "destination_name" | "out_argument" | "value2" => {
            Conversion::DisabledOnly
        }
        _ => Conversion::Typed(Type::Text),
    }
}

/// `attribute` is in lower case.
pub fn get_attribute_conversion(attribute: &str) -> Conversion {
    match get_parameter_conversion(attribute) {
        Conversion::Omitted => Conversion::Omitted,
        conversion if ATTRIBUTES.split(' ').any(|name| name == attribute) => conversion,
        _ => Conversion::DisabledOnly,
    }
}
