//! Headless Chromium, driven by its debugging protocol over a pipe, so that nothing listens.

use std::env;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use trident_tests::{Folder, Process, is_root, wait_until};

const FLAGS: &str = "--headless --remote-debugging-pipe --disable-gpu --disable-quic \
    --no-first-run --disable-background-networking --disable-component-update --disable-sync \
    --window-size=1280,3000";

pub struct Browser {
    process: Process,
    calls: u64,
    session: Option<Value>,
    url: String,
    _profile: Folder,
}

impl Browser {
    pub fn open(page: &Path) -> Self {
        let profile = Folder::new();
        let mut command = Command::new("sh");
        // The protocol is spoken on descriptors 3 and 4.
        command.args(["-c", r#"exec "$@" 3<&0 4>&1 >&2"#, "sh"]);
        command.arg(env::var_os("TRIDENT_CHROMIUM").unwrap_or_else(|| "chromium".into()));
        command.args(FLAGS.split_whitespace()).args(is_root().then_some("--no-sandbox"));
        // Chromium would otherwise look up its maker's hosts. A page's attempts are still seen.
        command.arg("--host-resolver-rules=MAP * ~NOTFOUND");
        command.arg(format!("--user-data-dir={}", profile.dir().display())).arg("about:blank");
        let (process, url) = (Process::spawn(&mut command), format!("file://{}", page.display()));
        let mut browser = Self { process, calls: 0, session: None, url, _profile: profile };

        let target = browser.call("Target.createTarget", &json!({"url": "about:blank"}));
        let attach = json!({"targetId": target["targetId"], "flatten": true});
        browser.session = Some(browser.call("Target.attachToTarget", &attach)["sessionId"].take());
        for domain in ["Runtime", "Log", "Network"] {
            browser.call(&format!("{domain}.enable"), &json!({}));
        }
        browser.call("Page.navigate", &json!({"url": browser.url}));
        let loaded = "location.protocol == 'file:' && document.readyState == 'complete'";
        wait_until("the page", || browser.evaluate(loaded) == true);
        browser.settle();
        assert_eq!(browser.complaints(), [""; 0]);
        browser
    }

    pub fn evaluate(&mut self, expression: &str) -> Value {
        let request =
            json!({"expression": expression, "returnByValue": true, "awaitPromise": true});
        let mut reply = self.call("Runtime.evaluate", &request);
        assert!(reply.get("exceptionDetails").is_none(), "{expression}: {reply}");
        reply["result"]["value"].take()
    }

    /// The text of each element that `selector` matches.
    pub fn texts(&mut self, selector: &str) -> Vec<String> {
        self.each(selector, "it.textContent")
    }

    /// Evaluates a JavaScript expression of `it` for each element that `selector` matches.
    pub fn each<T: serde::de::DeserializeOwned>(&mut self, selector: &str, of: &str) -> Vec<T> {
        let script = format!("[...document.querySelectorAll({selector:?})].map(it => {of})");
        serde_json::from_value(self.evaluate(&script)).unwrap()
    }

    /// Drags the mouse across an element, between two shares of its width.
    pub fn drag(&mut self, selector: &str, from: f64, to: f64) {
        let area: Value = self.each(selector, "it.getBoundingClientRect().toJSON()").remove(0);
        let side = |name: &str| area[name].as_f64().unwrap();
        let steps = [
            ("mouseMoved", from),
            ("mousePressed", from),
            ("mouseMoved", to),
            ("mouseReleased", to),
        ];
        for (kind, share) in steps {
            let (x, y) = (side("x") + share * side("width"), side("y") + side("height") / 2.0);
            let event = json!({"type": kind, "x": x, "y": y, "button": "left", "clickCount": 1});
            self.call("Input.dispatchMouseEvent", &event);
        }
        self.settle();
    }

    /// Clicks the middle of an element with the mouse.
    pub fn click(&mut self, selector: &str) {
        self.each::<Value>(selector, "it.scrollIntoView({block: 'nearest'}) ?? null");
        self.drag(selector, 0.5, 0.5);
    }

    /// Replaces what a field holds, as if by the keyboard.
    pub fn fill(&mut self, selector: &str, text: &str) {
        self.each::<Value>(selector, "(it.focus(), it.select(), null)");
        self.call("Input.insertText", &json!({"text": text}));
        self.settle();
    }

    /// Waits until what has changed is drawn.
    pub fn settle(&mut self) {
        self.evaluate("new Promise(go => requestAnimationFrame(() => requestAnimationFrame(go)))");
    }

    /// Every exception, console message, and request for anything but the page.
    pub fn complaints(&self) -> Vec<String> {
        let complains = |event: &Value| match event["method"].as_str() {
            Some("Runtime.exceptionThrown" | "Runtime.consoleAPICalled") => true,
            // Reading pixels back, as the tests do, makes Chromium log a hint about speed.
            Some("Log.entryAdded") => event["params"]["entry"]["source"] != "rendering",
            Some("Network.requestWillBeSent") => event["params"]["request"]["url"] != self.url,
            _ => false,
        };
        self.messages().into_iter().filter(complains).map(|event| event.to_string()).collect()
    }

    fn call(&mut self, method: &str, parameters: &Value) -> Value {
        self.calls += 1;
        let mut request = json!({"id": self.calls, "method": method, "params": parameters});
        if let Some(session) = &self.session {
            request["sessionId"] = session.clone();
        }
        self.process.write(&format!("{request}\0"));
        let reply = || self.messages().into_iter().find(|message| message["id"] == self.calls);
        self.process.wait_for(method, || reply().is_some());
        let mut reply = reply().unwrap();
        assert!(reply.get("error").is_none(), "{method}: {reply}");
        reply["result"].take()
    }

    fn messages(&self) -> Vec<Value> {
        let output = self.process.stdout();
        let whole = output.split_inclusive('\0').filter_map(|text| text.strip_suffix('\0'));
        whole.map(|text| serde_json::from_str(text).unwrap()).collect()
    }
}

impl Drop for Browser {
    /// Chromium ends when its pipe is closed, and takes its helper processes with it.
    fn drop(&mut self) {
        self.process.close_stdin();
        wait_until("Chromium to end", || self.process.has_ended());
    }
}
