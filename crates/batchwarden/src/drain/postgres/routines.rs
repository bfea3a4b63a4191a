//! Temporary routines that claim, work and mark inside the server, to save round trips.
//!
//! The row is each routine's first argument, so the statement's `$1` keeps its meaning and its plan
//! is cached. An uncommon case raises an error, and falls back to plain statements.

use tokio_postgres::{Client, Statement, types::Type};

use super::catalog::TableSchema;
use super::statements::{Statements, build_write_count, is_query};
use crate::db::error_code::SYNTAX_OR_ACCESS_CLASS;
use crate::drain::backend::ROW_LOOP_DURATION;
use crate::runtime::sql_text::get_first_keyword;
use crate::{Error, Result};

const FALLBACK_SQLSTATE: &str = "BWD01";

/// An earlier row's statement made a claimed row stop matching. Like any error, it splits the batch.
const STALE_ROW_SQLSTATE: &str = "BWD02";

/// A setting changes only if its transaction commits, so this one is accurate even after an error.
const PROGRESS: &str = "batchwarden.drain_progress";
const KEY_CHANGES: &str = "batchwarden.drain_key_changes";

pub(super) struct Routines {
    /// One transaction for many rows. Returns their positions, and their key changes.
    pub(super) batch: Statement,
    /// One transaction per row, until `ROW_LOOP_DURATION` has elapsed.
    pub(super) row_loop: Statement,
    /// Returns `y` (processed) or `n` for each key of the last row loop, then its key changes.
    pub(super) progress: Statement,
}

/// Whether plain statements might succeed where a routine failed.
pub(super) fn needs_fallback(error: &Error) -> bool {
    let Some(code) = error.code() else { return false };
    code == FALLBACK_SQLSTATE || code.starts_with(SYNTAX_OR_ACCESS_CLASS)
}

impl Routines {
    /// None if the role may make no temporary objects, PL/pgSQL would read the statement
    /// differently, or the table has rules, which the server does not apply to an update in `with`.
    pub(super) async fn create(
        client: &Client,
        sql: &Statements,
        statement: &str,
        returns_rows: bool,
    ) -> Result<Option<Self>> {
        if sql.schema.has_update_rules {
            return Ok(None);
        }
        let statement = statement.trim_end_matches(|c: char| c == ';' || c.is_whitespace());
        let work = match get_first_keyword(statement).as_str() {
            keyword if is_query(keyword) && returns_rows => {
                format!("for \"a result\" in {statement}\nloop end loop")
            }
            keyword if is_query(keyword) => format!("{statement}\n"),
            // The handler makes a subtransaction, in which the procedure cannot commit our claim.
            "call" => format!(
                "begin {statement}\n; exception when sqlstate '{FALLBACK_SQLSTATE}' then raise; end"
            ),
            _ => return Ok(None),
        };
        let arrays = sql.join_key_columns(", ", |_, _| "text[]".to_owned());
        let create = format!(
            "create function pg_temp.batchwarden_batch(
                 jsonb, {arrays}, int8, out \"claimed positions\" int8[], out \"key changes\" text) {};
             create procedure pg_temp.batchwarden_stretch(jsonb, {arrays}) {};
             set {PROGRESS} = ''; set {KEY_CHANGES} = ''",
            build_definition(&build_batch_body(sql, &work)),
            build_definition(&build_row_loop_body(sql, &work)),
        );
        if let Err(error) = client.batch_execute(&create).await {
            tracing::debug!(?error, "rows go through plain statements");
            return Ok(None);
        }
        let (keys, types) =
            (sql.join_key_columns(", ", |i, _| format!("${}", i + 2)), sql.list_parameter_types());
        let batch =
            format!("select * from pg_temp.batchwarden_batch(null, {keys}, ${})", types.len() + 1);
        let row_loop = format!("call pg_temp.batchwarden_stretch(null, {keys})");
        let progress = format!(
            "select current_setting('{PROGRESS}'), '[' || ltrim(current_setting('{KEY_CHANGES}'), ',') || ']',
                    set_config('{PROGRESS}', '', false), set_config('{KEY_CHANGES}', '', false)"
        );
        Ok(Some(Self {
            batch: client.prepare_typed(&batch, &[&types[..], &[Type::INT8]].concat()).await?,
            row_loop: client.prepare_typed(&row_loop, &types).await?,
            progress: client.prepare(&progress).await?,
        }))
    }
}

fn build_definition(body: &str) -> String {
    let body = body.replace('\\', r"\\").replace('\'', "''");
    format!("language plpgsql as E'#variable_conflict use_column\n{body}'")
}

/// A row is read again before its work if an earlier row's statement may have changed it.
fn build_batch_body(sql: &Statements, work: &str) -> String {
    let build_filter = |n| {
        format!(
            r#"${n} := array(select ${n}["key position"] from unnest("claimed positions") "key position");"#
        )
    };
    format!(
        r#"declare "loop position" int8; "a result" record; "marked count" int8;
            "table oid" oid; "write count" int8; "has counts" boolean := current_setting('track_counts')::boolean;
        begin
            "claimed positions" := '{{}}';
            for "loop position", $1, "table oid", "write count" in {claim} loop
                if cardinality("claimed positions") > 0 and (not "has counts" or "write count" <> {write_count}) then
                    select {json} into $1 from {name}, (select {current_key}) "the keys"
                    where {key_filter} and {matches};
                    if $1 is null then
                        raise sqlstate '{STALE_ROW_SQLSTATE}';
                    end if;
                end if;
                {work};
                "claimed positions" := array_append("claimed positions", "loop position");
            end loop;
            if cardinality("claimed positions") < cardinality($2) then
                {keep_claimed}
            end if;
            with "the marks" ("it matches", "key change") as ({update} returning {matches}, {key_change})
            select count(*), coalesce(jsonb_agg("key change") filter (where "key change" is not null), '[]')
            into "marked count", "key changes"
            from "the marks" where not "it matches";
            if "marked count" <> cardinality("claimed positions") then
                raise sqlstate '{FALLBACK_SQLSTATE}';
            end if;
        end"#,
        claim = sql.build_server_claim(),
        write_count = build_write_count(r#""table oid""#),
        json = sql.build_row_json(),
        name = sql.schema.name,
        current_key = sql
            .join_key_columns(", ", |i, _| format!(r#"${}["loop position"] as "key {i}""#, i + 2)),
        key_filter = sql.build_key_filter(),
        keep_claimed = sql.join_key_columns(" ", |i, _| build_filter(i + 2)),
        update = sql.build_update(&sql.spec.set),
        matches = sql.build_match_test(),
        key_change = sql.build_key_change(r#""key position""#),
    )
}

/// Uses no join, since join startup dominates the cost for a single row.
fn build_row_loop_body(sql: &Statements, work: &str) -> String {
    let TableSchema { name, alias, .. } = &sql.schema;
    format!(
        r#"declare {keys} "a result" record; "it matches" boolean; "key change" text; "key changes" text := '';
            "progress flags" text := ''; "loop deadline" timestamptz := clock_timestamp() + interval '{milliseconds} ms';
        begin
            for "loop position" in 1..cardinality($2) loop
                {take_key}
                select {json} into $1 from {name} where {key_filter} and {matches}
                for no key update of {alias} skip locked;
                if $1 is not null then
                    {work};
                    update {name} set {set}
                    where {key_filter} returning {matches}, {key_change} into "it matches", "key change";
                    if "it matches" is not false then
                        raise sqlstate '{FALLBACK_SQLSTATE}';
                    elsif "key change" is not null then
                        "key changes" := set_config('{KEY_CHANGES}', "key changes" || ',' || "key change", false);
                    end if;
                end if;
                "progress flags" := set_config('{PROGRESS}',
                    "progress flags" || case when $1 is null then 'n' else 'y' end, false);
                commit;
                exit when clock_timestamp() > "loop deadline";
            end loop;
        end"#,
        keys = sql.join_key_columns(" ", |i, _| format!(r#""key {i}" text;"#)),
        milliseconds = ROW_LOOP_DURATION.as_millis(),
        take_key = sql
            .join_key_columns(" ", |i, _| format!(r#""key {i}" := ${}["loop position"];"#, i + 2)),
        key_filter = sql.build_key_filter(),
        matches = sql.build_match_test(),
        json = sql.build_row_json(),
        key_change = sql.build_key_change(r#""loop position""#),
        set = sql.spec.set,
    )
}
