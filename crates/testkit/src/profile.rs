//! The encoding and settings of a test's database.

/// The defaults of each role under [`Profile::Unusual`].
const UNUSUAL_SETTINGS: [&str; 12] = [
    "datestyle = 'SQL, DMY'",
    "intervalstyle = 'sql_standard'",
    "extra_float_digits = -15",
    "bytea_output = 'escape'",
    "standard_conforming_strings = off",
    "escape_string_warning = off",
    "array_nulls = off",
    "timezone = 'Asia/Kolkata'",
    "statement_timeout = '2s'",
    "lock_timeout = '1s'",
    "idle_session_timeout = '2s'",
    "idle_in_transaction_session_timeout = '2s'",
];

/// The event trigger gives the tests' own tables a replica identity, so that they can be updated.
pub(crate) const PUBLISH_ALL_TABLES: &str = "
    set client_min_messages = error;
    create publication all_tables for all tables;
    create schema testkit;
    create function testkit.set_replica_identity() returns event_trigger language plpgsql as $$
    declare
        v_table text;
    begin
        for v_table in select object_identity from pg_event_trigger_ddl_commands()
            where object_type = 'table' and schema_name !~ '^(batchwarden|dbms_|pg_temp)'
        loop
            execute format('alter table %s replica identity full', v_table);
        end loop;
    end $$;
    create event trigger set_replica_identity on ddl_command_end
    when tag in ('CREATE TABLE', 'CREATE TABLE AS') execute function testkit.set_replica_identity()";

/// How a test's database and its roles are configured.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Profile {
    /// The server's defaults.
    Default,
    /// The server's defaults, with this encoding.
    Encoding(&'static str),
    /// LATIN1 and a publication for all tables. Each role has non-default formats for dates,
    /// intervals, floats, binary data, strings and arrays, a time zone with a half-hour offset, and
    /// every timeout at 2 s or less. The superuser's settings stay as they are.
    Unusual,
}

impl Profile {
    /// Returns `Unusual` if `BATCHWARDEN_TEST_UNUSUAL` is set and not empty, or else `Default`.
    pub fn from_environment() -> Self {
        match std::env::var_os("BATCHWARDEN_TEST_UNUSUAL") {
            Some(value) if !value.is_empty() => Self::Unusual,
            _ => Self::Default,
        }
    }

    pub(crate) fn build_database_options(self) -> String {
        let encoding = match self {
            Self::Default => return String::new(),
            Self::Encoding(encoding) => encoding,
            Self::Unusual => "LATIN1",
        };
        format!("encoding '{encoding}' locale 'C'")
    }

    /// Returns the `psql` script that sets the defaults of `role`.
    pub(crate) fn build_role_script(self, role: &str) -> String {
        if self != Self::Unusual {
            return String::new();
        }
        let alter_role = format!("alter role \"{role}\" set");
        let settings =
            UNUSUAL_SETTINGS.map(|setting| format!("{alter_role} {setting};\n")).concat();
        format!(
            "{settings}select $${alter_role} transaction_timeout = '2s'$$
             where current_setting('transaction_timeout', true) is not null \\gexec\n"
        )
    }
}
