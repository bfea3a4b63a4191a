//! Compares dashboard response times on histories of a million and of 10,000 runs.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Stdio;
use std::time::Instant;

use batchwarden_testkit::{Cluster, Scratch};

use crate::history::{add_row, create_store_pairs, insert_history};
use crate::{ChildGuard, report::Report};

const WARM_UP_ROUNDS: usize = 3;
const ROUNDS: usize = 21;
const TOKEN: &str = "the-benchmark-token";

/// Each page's path, and a substring that only a correct response contains.
const PAGES: [(&str, &str); 11] = [
    ("/", "attention"),
    ("/timeline?span=43200", "· Failed ·"),
    ("/jobs", "1 to 50 of 101"),
    ("/job?name=job-7", "60 runs since"),
    ("/job?name=rare", "1 run since"),
    ("/runs", "Older"),
    ("/runs?status=FAILED", "Older"),
    ("/runs/LATEST", "Is it safe to run again?"),
    ("/alerts", "Need attention"),
    ("/locks", "0 held"),
    ("/metrics", "job_name=\"job-99\""),
];

pub fn run(report: &mut Report) {
    let cluster = Cluster::durable();
    for (name, small, large) in create_store_pairs(&cluster) {
        let (small, large) =
            (DashboardServer::start(&small, 10_000), DashboardServer::start(&large, 1_000_000));
        for page in PAGES {
            let round = |_| [large.measure_milliseconds(page), small.measure_milliseconds(page)];
            let rounds: Vec<_> = (0..WARM_UP_ROUNDS + ROUNDS).map(round).collect();
            add_row(report, page.0, name, &rounds[WARM_UP_ROUNDS..]);
        }
    }
}

/// A `serve` process on a populated store.
pub struct DashboardServer {
    _serve: ChildGuard,
    address: String,
    /// The id of the latest run, which failed.
    latest_run_id: u32,
}

impl DashboardServer {
    fn start(store: &Scratch, runs: u32) -> Self {
        insert_history(store, runs);
        Self { latest_run_id: runs + 1, ..Self::serve(store) }
    }

    pub fn serve(store: &Scratch) -> Self {
        let mut command = crate::build_command(store.db());
        command.args(["serve", "--listen", "0"]).env("BATCHWARDEN_TOKEN", TOKEN);
        let mut serve = ChildGuard(command.stderr(Stdio::piped()).spawn().unwrap());
        let mut lines =
            BufReader::new(serve.0.stderr.as_mut().unwrap()).lines().map(Result::unwrap);
        let address = lines.find_map(|line| Some(line.split_once("http://")?.1.replace('/', "")));
        Self { _serve: serve, address: address.unwrap(), latest_run_id: 0 }
    }

    /// Returns the time from connecting to the last byte of the response.
    pub fn measure_milliseconds(&self, (path, expected_text): (&str, &str)) -> f64 {
        let path = path.replace("LATEST", &self.latest_run_id.to_string());
        let request = format!(
            "GET {path} HTTP/1.0\r\nHost: localhost\r\nAuthorization: Bearer {TOKEN}\r\n\r\n"
        );
        let (started_at, mut response) = (Instant::now(), String::new());
        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        stream.read_to_string(&mut response).unwrap();
        let elapsed = started_at.elapsed();
        assert!(response.contains(expected_text), "{path} lacks {expected_text:?}");
        elapsed.as_secs_f64() * 1000.0
    }
}
