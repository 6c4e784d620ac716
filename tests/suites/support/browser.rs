//! Headless Chromium, driven over its DevTools pipe. It can resolve no name, so a page must need nothing else.

use std::{
    io::{BufRead, BufReader, Write},
    path::Path,
    process::{Child, ChildStdout, Command, Stdio},
};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::wait;

pub struct Browser {
    chromium: Child,
    answers: BufReader<ChildStdout>,
    session: Value,
    calls: u64,
    _profile: TempDir,
}

impl Browser {
    pub fn open(url: &str, width: u32) -> Self {
        let profile = tempfile::tempdir().unwrap();
        let mut chromium = Command::new("sh")
            .args(["-c", r#"exec chromium "$@" 3<&0 4>&1 >/dev/null 2>&1"#, "chromium", "--remote-debugging-pipe"])
            .args([
                "--headless",
                "--no-sandbox",
                "--disable-gpu",
                "--disable-quic",
                "--no-first-run",
                "--no-proxy-server",
            ])
            .args(["--disable-background-networking", "--disable-component-update", "--disable-sync"])
            .arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
            .arg(format!("--user-data-dir={}", profile.path().display()))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let answers = BufReader::new(chromium.stdout.take().unwrap());
        let mut browser = Self { chromium, answers, session: Value::Null, calls: 0, _profile: profile };
        let target = browser.call("Target.createTarget", json!({"url": "about:blank"}))["targetId"].take();
        browser.session =
            browser.call("Target.attachToTarget", json!({"targetId": target, "flatten": true}))["sessionId"].take();
        browser.call("Runtime.enable", json!({}));
        browser.call("Log.enable", json!({}));
        browser.resize(width);
        browser.call("Page.navigate", json!({"url": url}));
        browser
    }

    /// It fails on any error that the page has had meanwhile.
    fn call(&mut self, method: &str, parameters: Value) -> Value {
        self.calls += 1;
        let mut call = json!({"id": self.calls, "method": method, "params": parameters});
        if !self.session.is_null() {
            call["sessionId"] = self.session.clone();
        }
        write!(self.chromium.stdin.as_ref().unwrap(), "{call}\0").unwrap();
        loop {
            let mut message = Vec::new();
            self.answers.read_until(0, &mut message).unwrap();
            let mut message: Value =
                serde_json::from_slice(message.strip_suffix(b"\0").expect("Chromium has ended")).unwrap();
            let is_error =
                message["method"] == "Runtime.exceptionThrown" || message["params"]["entry"]["level"] == "error";
            assert!(!is_error && message["error"].is_null(), "{message}");
            if message["id"] == self.calls {
                return message["result"].take();
            }
        }
    }

    pub fn resize(&mut self, width: u32) {
        let metrics = json!({"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", metrics);
    }

    pub fn evaluate(&mut self, expression: &str) -> Value {
        self.call("Runtime.evaluate", json!({"expression": expression, "returnByValue": true}))["result"]["value"]
            .take()
    }

    /// Empty while there is no such element.
    pub fn html(&mut self, selector: &str) -> String {
        let html = self.evaluate(&format!("document.querySelector({})?.outerHTML", json!(selector)));
        html.as_str().unwrap_or_default().to_owned()
    }

    #[track_caller]
    pub fn wait_for(&mut self, selector: &str, text: &str) {
        wait(text, || self.html(selector).contains(text));
    }

    /// With the mouse, in the element's middle.
    pub fn click(&mut self, selector: &str) {
        let find = format!("document.querySelector({})", json!(selector));
        let area = self
            .evaluate(&format!("{find}.scrollIntoView({{block: 'center'}}); {find}.getBoundingClientRect().toJSON()"));
        let [x, y] = [["left", "right"], ["top", "bottom"]]
            .map(|ends| ends.iter().map(|end| area[end].as_f64().unwrap() / 2.0).sum::<f64>());
        for kind in ["mousePressed", "mouseReleased"] {
            self.call(
                "Input.dispatchMouseEvent",
                json!({"type": kind, "x": x, "y": y, "button": "left", "clickCount": 1}),
            );
        }
    }

    /// Into the folder `WEIR_TEST_SCREENSHOTS`, if that is set.
    pub fn screenshot(&mut self, name: &str) {
        let Some(folder) = std::env::var_os("WEIR_TEST_SCREENSHOTS") else { return };
        let clip =
            self.evaluate("({x: 0, y: 0, scale: 1, width: innerWidth, height: document.documentElement.scrollHeight})");
        let image =
            self.call("Page.captureScreenshot", json!({"captureBeyondViewport": true, "clip": clip}))["data"].take();
        std::fs::write(
            Path::new(&folder).join(format!("{name}.png")),
            BASE64_STANDARD.decode(image.as_str().unwrap()).unwrap(),
        )
        .unwrap();
    }
}

impl Drop for Browser {
    /// It ends with its pipe, and then takes its own processes along.
    fn drop(&mut self) {
        self.chromium.stdin.take();
        let _ = self.chromium.wait();
    }
}
