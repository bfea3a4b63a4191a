    insert into batchwarden.handoff (job_name, scope, target_date, parent_name, news_at)
    select job_name, new.scope, new.target_date, parent_name,
           coalesce(new.resolved_at, new.ended_at, new.started_at)
    from batchwarden.job_parent
    where parent_name = new.job_name and new.target_date is not null
    on conflict (job_name, scope, target_date, parent_name)
    do update set news_at = excluded.news_at, not_before = null;
