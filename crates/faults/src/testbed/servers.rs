//! A primary and its synchronous standby, each with a pooler in front.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use batchwarden_testkit::{Cluster, Database, PgBouncer, psql, wait_until};

const POOL_SIZE: u32 = 60;

pub struct Servers {
    session_poolers: [PgBouncer; 2],
    pub transaction_pooler: PgBouncer,
    pub database: Database,
    clusters: [Cluster; 2],
    primary: AtomicUsize,
}

impl Servers {
    pub fn start(disk: &Path, ledger: &Path) -> Self {
        let first = Cluster::builder()
            .within(disk)
            .setting("synchronous_standby_names", "*")
            .setting("wal_keep_size", "32MB")
            .setting("min_wal_size", "32MB")
            .setting("max_wal_size", "64MB")
            .setting("wal_retrieve_retry_interval", "200ms")
            .start();
        let second = first.standby();
        let database = first.database();
        let ledger = format!("'{}'", ledger.display());
        database.admin_sql(&include_str!("work.sql").replace(":'ledger'", &ledger));
        let clusters = [first, second];
        Self {
            session_poolers: (clusters.each_ref())
                .map(|cluster| PgBouncer::session_on(cluster.port(), &database, POOL_SIZE)),
            transaction_pooler: PgBouncer::transaction(&database, 3),
            database,
            clusters,
            primary: AtomicUsize::new(0),
        }
    }

    pub fn ports(&self) -> [u16; 2] {
        self.clusters.each_ref().map(Cluster::port)
    }

    pub fn pooler_ports(&self) -> [u16; 2] {
        self.session_poolers.each_ref().map(PgBouncer::port)
    }

    pub fn primary(&self) -> &Cluster {
        &self.clusters[self.primary.load(Ordering::SeqCst)]
    }

    pub fn standby(&self) -> &Cluster {
        &self.clusters[1 - self.primary.load(Ordering::SeqCst)]
    }

    /// Runs SQL as the superuser, on a primary that may be down.
    pub fn try_admin_sql(&self, sql: &str) -> Result<String, String> {
        psql(self.primary().admin_url(), sql)
    }

    /// Call this before a failover, because the guarantees exclude a lagging standby.
    pub fn wait_for_standby(&self) {
        wait_until("the standby to be synchronous", || {
            let is_synchronous_query =
                "select sync_state = 'sync' and state = 'streaming' from pg_stat_replication";
            self.try_admin_sql(is_synchronous_query).is_ok_and(|output| output == "t")
        });
    }

    /// Crashes the primary and promotes the standby. Commits wait until [`Self::replace_standby`].
    pub fn fail_over(&self) {
        self.primary().crash();
        self.standby().promote();
        self.primary.fetch_xor(1, Ordering::SeqCst);
    }

    /// Replaces the standby with a fresh copy of the primary.
    pub fn replace_standby(&self) {
        self.standby().crash();
        self.standby().follow(self.primary());
    }
}
