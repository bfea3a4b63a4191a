//! Moving due tasks into a lease.

use rusqlite::{Connection, OptionalExtension, params};

use crate::Result;
use crate::db::sqlite::{Sqlite, WriteKind, run};
use crate::db::{error_code::SQLITE_INTERRUPT, sql};
use crate::queue::queries::{
    Batch, Claim, ClaimParams, ClaimedTask, Holder, MAX_BATCH_BYTES, Position, SUSPECT_LANE,
};

/// A task's row as a lease keeps it, in the order that `format_leased_tasks` reads.
type Row = (i64, String, i64, i64, i64, u32, u32, u32, bool, Option<String>);

/// Sorts after the text of every timestamp.
const MAX_TIMESTAMP_TEXT: &str = "A";

struct ClaimRange {
    lane: i64,
    limit: usize,
    due: String,
}

impl Sqlite {
    pub(crate) async fn claim(&self, holder: &Holder, claim_params: ClaimParams) -> Result<Claim> {
        // Check with a read first, so that idle workers never take the write lock.
        let queue = holder.queue.clone();
        let (claim, range) =
            self.read(move |connection| find_claim_range(connection, &queue, claim_params)).await?;
        if range.is_none() {
            return Ok(claim);
        }
        let (holder, stopping) = (holder.clone(), &holder.stopping);
        let result = self
            .write_as(WriteKind::Bulk, stopping, move |tx| {
                let (claim, range) = find_claim_range(tx, &holder.queue, claim_params)?;
                let batch = range.map(|range| create_lease(tx, &holder, &range)).transpose()?;
                Ok(Claim { batch, ..claim })
            })
            .await;
        match result {
            Err(error) if error.code() == Some(SQLITE_INTERRUPT) => Ok(Claim::default()),
            result => result,
        }
    }
}

fn find_claim_range(
    connection: &Connection,
    queue: &str,
    claim_params: ClaimParams,
) -> Result<(Claim, Option<ClaimRange>)> {
    let state = sql!(
        "select batchwarden.now(), coalesce(paused, false),
                max_running - (select total(running) from batchwarden.task_lease where queue = $1)
         from (select 1) left join batchwarden.queue on queue = $1 and not $2",
        queue,
        claim_params.include_all
    );
    let (now, paused, capacity): (String, bool, Option<f64>) =
        run(connection, &state)?.first()?.expect("an outer join keeps its one row");
    let mut claim = Claim { limited: capacity.is_some(), ..Claim::default() };
    let limit = capacity.map_or(claim_params.limit, |capacity| {
        claim_params.limit.min(claim_params.free).min(capacity as usize)
    });
    if paused || limit == 0 {
        return Ok((claim, None));
    }
    let due = if claim_params.include_all { MAX_TIMESTAMP_TEXT.to_owned() } else { now };
    let mut select_lane_head = connection.prepare_cached(
        "select lane, run_at, (julianday(run_at) - julianday('now')) * 86400 from batchwarden_task
         where queue = ?1 and lane >= ?2 order by lane, run_at limit 1",
    )?;
    // SQLite keeps no dead index entries, so there is no need to resume within a lane.
    let mut from = claim_params.after.lane.min(Position::AFTER_SUSPECTS.lane);
    while let Some((lane, run_at, due_in)) = select_lane_head
        .query_row(params![queue, from], |row| <(i64, String, f64)>::try_from(row))
        .optional()?
    {
        if run_at <= due {
            let limit = if lane == SUSPECT_LANE { 1 } else { limit };
            return Ok((claim, Some(ClaimRange { lane, limit, due })));
        }
        claim.due_in = Some(claim.due_in.map_or(due_in, |earliest| earliest.min(due_in)));
        from = lane + 1;
    }
    Ok((claim, None))
}

fn create_lease(connection: &Connection, holder: &Holder, range: &ClaimRange) -> Result<Batch> {
    let mut due = connection.prepare_cached(
        "select task_id, run_at, size, lane, priority, max_attempts, attempts, crashes, has_extra, payload
         from batchwarden_task where queue = ?1 and lane = ?2 and run_at <= ?3 order by run_at, task_id",
    )?;
    let mut select_payload = connection
        .prepare_cached("select payload from batchwarden_task_extra where task_id = ?1")?;
    let (mut rows, mut tasks, mut payloads) = (Vec::<Row>::new(), Vec::new(), String::new());
    let due_rows =
        due.query_map(params![holder.queue, range.lane, range.due], |row| Row::try_from(row))?;
    for row in due_rows.take(range.limit) {
        let row = row?;
        let (id, _, size, _, _, max_attempts, attempts, _, _, ref inline) = row;
        let start = payloads.len();
        if start > 0 && start + size as usize > MAX_BATCH_BYTES {
            break;
        }
        match inline {
            Some(payload) => payloads += payload,
            None => payloads
                .extend(select_payload.query_row([id], |row| row.get::<_, String>(0)).optional()?),
        }
        tasks.push(ClaimedTask { id, attempts, max_attempts, payload: start..payloads.len() });
        rows.push(row);
    }
    let mut delete =
        connection.prepare_cached("delete from batchwarden_task where task_id = ?1")?;
    for task in &tasks {
        delete.execute([task.id])?;
    }
    let lease = sql!(
        "insert into batchwarden.task_lease (queue, worker, holder, running, lease_sec, expires_at, tasks)
         values ($1, $2, $3, $4, $5, batchwarden.plus(batchwarden.now(), $5), $6)",
        holder.queue,
        holder.name,
        holder.id,
        rows.len(),
        holder.lease,
        serde_json::to_string(&rows).map_err(std::io::Error::from)?,
    );
    run(connection, &lease)?;
    Ok(Batch {
        lease_id: connection.last_insert_rowid(),
        tasks,
        payloads,
        has_extra: rows.iter().any(|row| row.8),
        last: Position { lane: range.lane, run_at: None, task_id: 0 },
    })
}
