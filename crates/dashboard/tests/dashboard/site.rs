//! A dashboard on a scratch store, and helpers that populate that store.

use std::time::Duration;

use batchwarden::Warden;
use batchwarden::queue::{Task, give_up};
use batchwarden::run::Definition;
use batchwarden_dashboard::{Dashboard, Token};
use batchwarden_testkit::{Scratch, wait_for_async};
use reqwest::redirect::Policy;
use reqwest::{Client, RequestBuilder, Response, Url};
use serde_json::{Value, json};
use tokio::net::TcpListener;

pub const TOKEN: &str = "a-token+for/the=tests";

pub struct Site {
    pub warden: Warden,
    pub base: Url,
    pub client: Client,
    pub store: Scratch,
}

pub fn build_client() -> Client {
    #[expect(deprecated, reason = "ring lacks only post-quantum key exchange")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    Client::builder().no_proxy().redirect(Policy::none()).build().unwrap()
}

impl Site {
    pub async fn start(store: Scratch) -> Self {
        let warden = Warden::connect(store.db()).await.unwrap().with_host("batch1");
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let base = format!("http://{}", listener.local_addr().unwrap()).parse().unwrap();
        let dashboard = Dashboard::new(warden.clone(), TOKEN.parse::<Token>().unwrap());
        tokio::spawn(dashboard.allow_hosts(["jobs.example"]).serve(listener));
        Self { warden, base, client: build_client(), store }
    }

    pub fn url(&self, path: &str) -> Url {
        self.base.join(path).unwrap()
    }

    /// A request with no token.
    pub fn build_anonymous_request(&self, path: &str) -> RequestBuilder {
        self.client.get(self.url(path))
    }

    pub async fn get(&self, path: &str) -> Response {
        self.build_anonymous_request(path).bearer_auth(TOKEN).send().await.unwrap()
    }

    /// A form's request with no token.
    pub fn post(&self, path: &str, form: &str) -> RequestBuilder {
        let request = self.client.post(self.url(path)).body(form.to_owned());
        request.header("content-type", "application/x-www-form-urlencoded")
    }

    /// The page at `path`, once it has each of `parts`.
    pub async fn wait_for_page(&self, path: &str, parts: &[&str]) -> String {
        wait_for_async(&format!("{parts:?} at {path}"), async || {
            let page = self.get(path).await.error_for_status().unwrap().text().await.unwrap();
            parts.iter().all(|part| page.contains(part)).then_some(page)
        })
        .await
    }

    pub async fn run_successful_job(&self, job: &str) {
        let job = self.warden.job(job).define(Definition::default().sla(Duration::from_mins(10)));
        assert!(job.run(async |_| Ok(())).await.unwrap().succeeded());
    }

    /// Runs `job` to a failure part of the way through, with `text` in every text that a job controls.
    pub async fn run_failing_job(&self, job: &str, text: &str) {
        let failure = self.warden.job(job).run(async |run| {
            run.beat("extract").await?;
            run.beat("load").rows(1_200).total(5_000).message(text).await?;
            run.log(format!("output: {text}\n"));
            Err(text.into())
        });
        failure.await.unwrap_err();
    }

    /// Leaves `count` dead tasks in `queue`.
    pub async fn create_dead_tasks(&self, queue: &str, count: u32, reason: &'static str) {
        let queue = self.warden.queue(queue);
        queue.enqueue_all((0..count).map(|n| json!({ "order": n, "note": reason }))).await.unwrap();
        let worker = queue.worker(move |_: Task<Value>| async move { Err(give_up(reason)) });
        worker.until_empty().run().await.unwrap();
    }

    /// Runs SQL as the store's owner. `ago(SECONDS)` is an instant, and `numbers(N)` a table of `n`
    /// from 1.
    pub fn sql(&self, script: &str) {
        let expand = |script: &str, name: &str, spell: &dyn Fn(&str) -> String| {
            let mut parts = script.split(name);
            let first = parts.next().unwrap().to_owned();
            let calls = parts.map(|part| part.split_once(')').unwrap());
            calls.fold(first, |done, (argument, rest)| done + &spell(argument) + rest)
        };
        let script = expand(script, "numbers(", &|last| {
            format!(
                "(with recursive up (n) as (select 1 union all select n + 1 from up where n < {last}) select n from up) numbers"
            )
        });
        if let Some(database) = self.store.database() {
            database.sql(&expand(&script, "ago(", &|seconds| {
                format!("now() - ({seconds}) * interval '1s'")
            }));
            return;
        }
        let ago = |seconds: &str| {
            format!("strftime('%Y-%m-%d %H:%M:%f000Z', 'now', -({seconds}) || ' seconds')")
        };
        let script = expand(&script, "ago(", &ago).replace("batchwarden.", "batchwarden_");
        let connection = rusqlite::Connection::open(self.store.db()).unwrap();
        connection.execute_batch(&script).unwrap();
    }
}
