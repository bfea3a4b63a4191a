//! The token, the Host header, forged requests and the limits on connections.

use batchwarden_dashboard::Token;
use batchwarden_testkit::Scratch;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::site::{Site, TOKEN};

#[tokio::test]
async fn nothing_is_shown_or_done_without_the_token() {
    let site = Site::start(Scratch::sqlite()).await;
    site.run_failing_job("payroll", "hunter2").await;
    let near_miss_token =
        [&TOKEN[1..], &format!("{TOKEN}x"), &TOKEN.to_uppercase(), ""].map(str::to_owned);
    for path in [
        "/",
        "/timeline",
        "/jobs",
        "/job?name=payroll",
        "/runs",
        "/runs/1",
        "/locks",
        "/queues",
        "/queue?name=q",
        "/alerts",
        "/metrics",
        "/nowhere",
    ] {
        let cookie = |token| format!("batchwarden-{}={token}", site.base.port().unwrap());
        let wrong = near_miss_token.iter().flat_map(|token| {
            [
                site.build_anonymous_request(path).bearer_auth(token),
                site.build_anonymous_request(path).header("cookie", cookie(token)),
            ]
        });
        for request in wrong.chain([site.build_anonymous_request(path)]) {
            let reply = request.send().await.unwrap();
            assert_eq!(reply.status(), 401, "{path}");
            assert!(!reply.text().await.unwrap().contains("hunter2"));
        }
    }
    assert_eq!(site.post("/do/disable?name=payroll", "").send().await.unwrap().status(), 401);
    assert!(site.warden.history().get_job("payroll").await.unwrap().enabled);
    assert_eq!(
        site.build_anonymous_request("/healthz").send().await.unwrap().text().await.unwrap(),
        "ok\n"
    );
}

#[tokio::test]
async fn the_link_exchanges_the_token_for_a_cookie_and_leaves_the_address() {
    let site = Site::start(Scratch::sqlite()).await;
    let link = site.build_anonymous_request(&format!("/jobs?token={TOKEN}&q=a"));
    let reply = link.header("x-forwarded-proto", "https").send().await.unwrap();
    assert_eq!(reply.headers()["location"], "/jobs?q=a");
    let (cookie, flags) = reply.headers()["set-cookie"].to_str().unwrap().split_once(';').unwrap();
    assert!(flags.ends_with("HttpOnly; SameSite=Lax; Secure"), "{flags}");
    let page = site
        .build_anonymous_request("/")
        .header("cookie", format!("other=1; {cookie}"))
        .send()
        .await
        .unwrap();
    assert_eq!(page.status(), 200);
    assert!(!page.text().await.unwrap().contains(TOKEN));

    let wrong = site.build_anonymous_request("/?token=0123456789abcdef").send().await.unwrap();
    assert_eq!((wrong.status().as_u16(), wrong.headers().get("set-cookie")), (401, None));
}

#[tokio::test]
async fn signing_in_never_leads_to_another_site() {
    let site = Site::start(Scratch::sqlite()).await;
    for back in [
        "//elsewhere.example/x",
        "/%5Celsewhere.example",
        "https://elsewhere.example/",
        "/%09/elsewhere.example",
        "",
    ] {
        let reply =
            site.post("/sign-in", &format!("token={TOKEN}&back={back}")).send().await.unwrap();
        let next = site.url(reply.headers()["location"].to_str().unwrap());
        assert_eq!(next.origin(), site.base.origin(), "{back}");
    }
}

#[tokio::test]
async fn only_addresses_and_known_names_are_answered() {
    let site = Site::start(Scratch::sqlite()).await;
    let known = ["localhost:9", "[::1]:9", "192.0.2.1", "batch1:80", "JOBS.example"]
        .map(|host| (host, 200));
    let foreign = ["elsewhere.example", "127.0.0.1.elsewhere.example", "localhost.example:80", ""]
        .map(|host| (host, 403));
    for (host, status) in known.into_iter().chain(foreign) {
        let reply = site
            .build_anonymous_request("/")
            .bearer_auth(TOKEN)
            .header("host", host)
            .send()
            .await
            .unwrap();
        assert_eq!(reply.status(), status, "{host}");
    }
}

#[tokio::test]
async fn another_site_cannot_press_a_button() {
    let site = Site::start(Scratch::sqlite()).await;
    site.run_successful_job("payroll").await;
    let press = async |header, value: &str| {
        let request = site.post("/do/disable?name=payroll", "").bearer_auth(TOKEN);
        request.header(header, value).send().await.unwrap().status()
    };
    assert_eq!(press("sec-fetch-site", "cross-site").await, 403);
    assert_eq!(press("sec-fetch-site", "same-site").await, 403);
    assert_eq!(press("origin", "http://127.0.0.1:1").await, 403);
    assert_eq!(press("origin", "null").await, 403);
    assert_eq!(site.get("/do/disable?name=payroll").await.status(), 405);
    assert!(site.warden.history().get_job("payroll").await.unwrap().enabled);

    assert_eq!(press("origin", &site.base.origin().ascii_serialization()).await, 303);
    assert!(!site.warden.history().get_job("payroll").await.unwrap().enabled);
}

#[tokio::test]
async fn every_response_has_headers_that_restrict_the_browser() {
    let site = Site::start(Scratch::sqlite()).await;
    for reply in [
        site.get("/").await,
        site.get("/nowhere").await,
        site.build_anonymous_request("/").send().await.unwrap(),
    ] {
        let policy = reply.headers()["content-security-policy"].to_str().unwrap();
        assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"), "{policy}");
        assert_eq!(reply.headers()["cache-control"], "no-store");
    }
}

#[tokio::test]
async fn a_large_form_is_refused_and_a_silent_client_dropped() {
    let site = Site::start(Scratch::sqlite()).await;
    let large = site.post("/sign-in", &format!("token={}", "x".repeat(20_000)));
    assert_eq!(large.send().await.unwrap().status(), 413);

    let mut silent = TcpStream::connect(site.base.authority()).await.unwrap();
    silent.write_all(b"GET / HTTP/1.1\r\n").await.unwrap();
    assert_eq!(site.get("/").await.status(), 200);
    let mut answer = Vec::new();
    let closed =
        tokio::time::timeout(std::time::Duration::from_secs(60), silent.read_to_end(&mut answer));
    closed.await.unwrap().unwrap();
}

#[test]
fn tokens_are_random_hidden_and_read_as_people_save_them() {
    let [one, other] = [Token::random().unwrap(), Token::random().unwrap()];
    assert_ne!(one.reveal(), other.reveal());
    assert!(!format!("{one:?}").contains(one.reveal()));
    assert_eq!(format!("\u{feff}{TOKEN}\r\n\r\n").parse::<Token>().unwrap().reveal(), TOKEN);
    for bad in ["", "too-short", "long enough; but not plain"] {
        let error = bad.parse::<Token>().unwrap_err().to_string();
        assert!(error.contains("16 to 512"), "{error}");
    }
}
