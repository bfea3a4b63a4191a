//! Headless Chromium, driven by WebDriver through the `chromedriver` on the path.

use batchwarden_testkit::wait_for_async;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use reqwest::{Client, Url};
use rustix::process::{Pid, Signal, geteuid, kill_process_group};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::site::build_client;

const FLAGS: [&str; 9] = [
    "--headless",
    "--window-size=1280,800",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
];

pub const ENTER: &str = "\u{e007}";
pub const TAB: &str = "\u{e004}";
pub const ESCAPE: &str = "\u{e00c}";

pub struct Browser {
    driver: Child,
    client: Client,
    session: String,
    _folder: TempDir,
}

impl Browser {
    pub async fn start() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let mut command = Command::new("chromedriver");
        command
            .arg("--port=0")
            .env("TMPDIR", directory.path())
            .stdout(Stdio::piped())
            .process_group(0);
        let mut driver = command.spawn().expect("install Chromium and its chromedriver");
        let mut lines = BufReader::new(driver.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
        let port = lines
            .find_map(|line| Some(line.split_once("successfully on port ")?.1.replace('.', "")));
        let session =
            format!("http://127.0.0.1:{}/session", port.expect("chromedriver did not start"));
        let mut browser = Self { driver, client: build_client(), session, _folder: directory };

        // Chromium refuses to start its sandbox as root.
        let flags =
            Vec::from_iter(FLAGS.into_iter().chain(geteuid().is_root().then_some("--no-sandbox")));
        let expected = json!({ "goog:chromeOptions": { "args": flags }, "goog:loggingPrefs": { "browser": "SEVERE" } });
        let created_session =
            browser.call("", json!({ "capabilities": { "alwaysMatch": expected } })).await;
        browser.session += &format!("/{}", created_session.unwrap()["sessionId"].as_str().unwrap());
        browser
    }

    async fn call(&self, path: &str, body: Value) -> Result<Value, Value> {
        let reply =
            self.client.post(format!("{}{path}", self.session)).json(&body).send().await.unwrap();
        let is_success = reply.status().is_success();
        let value = reply.json::<Value>().await.unwrap()["value"].take();
        if is_success { Ok(value) } else { Err(value) }
    }

    pub async fn open(&self, url: Url) {
        self.call("/url", json!({ "url": url.as_str() })).await.unwrap();
    }

    /// The value of a JavaScript expression.
    pub async fn eval(&self, expression: &str) -> Value {
        self.try_eval(expression).await.unwrap()
    }

    async fn try_eval(&self, expression: &str) -> Result<Value, Value> {
        self.call("/execute/sync", json!({ "script": format!("return {expression}"), "args": [] }))
            .await
    }

    /// Waits until a JavaScript expression is true.
    pub async fn wait_until(&self, condition: &str) {
        wait_for_async(condition, async || {
            self.try_eval(condition).await.ok().filter(|value| value == true)
        })
        .await;
    }

    /// Waits until the page shows `text`.
    pub async fn wait_for_text(&self, text: &str) {
        self.wait_until(&format!("document.body.innerText.includes({})", json!(text))).await;
    }

    /// Clicks the first element that `xpath` finds, once it can be clicked.
    pub async fn click(&self, xpath: &str) {
        let click = async || {
            let search_result =
                self.call("/element", json!({ "using": "xpath", "value": xpath })).await.ok()?;
            let id = search_result.as_object()?.values().next()?.as_str()?;
            self.call(&format!("/element/{id}/click"), json!({})).await.ok()
        };
        wait_for_async(xpath, click).await;
    }

    /// Clicks the first button with this label.
    pub async fn click_button(&self, label: &str) {
        self.click(&format!("//button[.='{label}']")).await;
    }

    /// Clicks the first button with this label, and accepts its confirmation dialog.
    pub async fn confirm(&self, label: &str) {
        self.click_button(label).await;
        self.click(&format!("//*[@popover]//button[.='{label}']")).await;
    }

    /// Types into whatever has the focus.
    pub async fn send_keys(&self, keys: &str) {
        let key_actions = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|way| json!({ "type": way, "value": key })));
        let keyboard =
            json!({ "type": "key", "id": "keyboard", "actions": Vec::from_iter(key_actions) });
        self.call("/actions", json!({ "actions": [keyboard] })).await.unwrap();
    }

    /// Sends a command of Chromium's own debugging protocol.
    pub async fn call_devtools(&self, command: &str, parameters: Value) {
        self.call("/goog/cdp/execute", json!({ "cmd": command, "params": parameters }))
            .await
            .unwrap();
    }

    /// Script errors, failed loads and breaches of the security policy, since the last call.
    pub async fn take_errors(&self) -> Value {
        self.call("/se/log", json!({ "type": "browser" })).await.unwrap()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.driver), Signal::KILL);
        let _ = self.driver.wait();
    }
}
