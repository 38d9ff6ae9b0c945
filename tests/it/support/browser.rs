//! Headless Chromium, driven over WebDriver. It can reach loopback and nothing else.

use std::process::Command;

use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{
    block_on, eventually,
    process::{Daemon, free_port},
    tools,
};

pub struct Browser {
    session: String,
    _driver: Daemon,
    _dir: TempDir,
}

fn call(method: Method, url: &str, body: &Value) -> Result<Value, String> {
    block_on(async {
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        let response = client.request(method, url).json(body).send().await.map_err(|error| error.to_string())?;
        let (is_done, mut answer) = (response.status().is_success(), response.json::<Value>().await.unwrap());
        if is_done { Ok(answer["value"].take()) } else { Err(answer["value"]["message"].to_string()) }
    })
}

impl Browser {
    pub fn start() -> Self {
        let program = tools::program("chromedriver");
        let (dir, port) = (tempfile::tempdir().unwrap(), free_port());
        let mut command = Command::new(program);
        command.arg(format!("--port={port}")).env("TMPDIR", dir.path());
        let mut driver = Daemon::start(&mut command, &dir.path().join("driver.log"));
        driver.wait_until_up(|| std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
        let arguments = [
            "--headless",
            // Its sandbox cannot start as root or in most containers.
            "--no-sandbox",
            "--disable-dev-shm-usage",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ];
        let wanted = json!({ "capabilities": { "alwaysMatch": { "goog:chromeOptions": { "args": arguments } } } });
        let sessions = format!("http://127.0.0.1:{port}/session");
        let session = call(Method::POST, &sessions, &wanted).unwrap();
        Self { session: format!("{sessions}/{}", session["sessionId"].as_str().unwrap()), _driver: driver, _dir: dir }
    }

    fn post(&self, path: &str, body: Value) -> Result<Value, String> {
        call(Method::POST, &format!("{}{path}", self.session), &body)
    }

    pub fn open(&self, url: &str) {
        self.post("/url", json!({ "url": url })).unwrap();
    }

    pub fn script(&self, script: &str) -> Value {
        self.post("/execute/sync", json!({ "script": script, "args": [] })).unwrap()
    }

    /// Tries again until it works, since a live page can replace an element at any moment.
    #[track_caller]
    fn act(&self, selector: &str, action: &str, body: Value) {
        eventually(&format!("`{selector}` can be used"), || {
            let found = self.post("/element", json!({ "using": "css selector", "value": selector })).ok()?;
            let id = found.as_object()?.values().next()?.as_str()?;
            self.post(&format!("/element/{id}/{action}"), body.clone()).ok()
        });
    }

    #[track_caller]
    pub fn click(&self, selector: &str) {
        self.act(selector, "click", json!({}));
    }

    /// Types `text` into a field, and presses Enter.
    #[track_caller]
    pub fn submit(&self, selector: &str, text: &str) {
        self.act(selector, "value", json!({ "text": format!("{text}\u{e007}") }));
    }

    /// Waits until an element that `selector` finds has `text` in it.
    #[track_caller]
    pub fn shows(&self, selector: &str, text: &str) {
        let script =
            "return [...document.querySelectorAll(arguments[0])].some(it => it.textContent.includes(arguments[1]))";
        eventually(&format!("`{selector}` shows `{text}`"), || {
            self.post("/execute/sync", json!({ "script": script, "args": [selector, text] }))
                .ok()
                .filter(|it| it == true)
        });
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let page = json!({ "script": "return document.body.innerText", "args": [] });
        if let Some(Ok(text)) = std::thread::panicking().then(|| self.post("/execute/sync", page)) {
            eprintln!("the page:\n{}", text.as_str().unwrap_or_default());
        }
        drop(call(Method::DELETE, &self.session, &json!({})));
    }
}
