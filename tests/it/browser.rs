//! Headless Chromium, driven over its DevTools pipe.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};

use crate::support::create_temp_directory;

/// One tab. A script error, a dialog or a request for anything but a file fails the test.
pub struct Browser {
    process: Child,
    responses: BufReader<ChildStdout>,
    session: Option<Value>,
    last_id: u64,
    _profile_directory: tempfile::TempDir,
}

impl Browser {
    pub fn start() -> Self {
        let program = ["chromium", "chromium-browser", "google-chrome"]
            .into_iter()
            .find_map(|name| {
                litguard::internals::toolchain::locator::resolve_program(Path::new(name))
            })
            .expect("chromium is missing; run ci/setup --all");
        let flags = "--headless --remote-debugging-pipe --disable-gpu --disable-quic --no-first-run --disable-sync \
            --disable-background-networking --disable-component-update --window-size=1280,900";
        let profile = create_temp_directory();
        // Chromium reads requests from file descriptor 3, and writes responses to 4.
        let mut process = Command::new("sh")
            .args([
                "-c",
                r#"exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#,
                "sh",
            ])
            .arg(program)
            .args(flags.split_whitespace())
            .args(
                rustix::process::geteuid()
                    .is_root()
                    .then_some("--no-sandbox"),
            )
            .arg(format!("--user-data-dir={}", profile.path().display()))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let responses = BufReader::new(process.stdout.take().unwrap());
        let mut browser = Self {
            process,
            responses,
            session: None,
            last_id: 0,
            _profile_directory: profile,
        };
        let tab = browser.call_method("Target.createTarget", json!({ "url": "about:blank" }));
        let attached = browser.call_method(
            "Target.attachToTarget",
            json!({ "targetId": tab["targetId"], "flatten": true }),
        );
        browser.session = Some(attached["sessionId"].clone());
        for method in ["Page.enable", "Runtime.enable", "Network.enable"] {
            browser.call_method(method, json!({}));
        }
        browser
    }

    fn send_request(&mut self, method: &str, params: Value) -> Value {
        self.last_id += 1;
        let mut request = json!({ "id": self.last_id, "method": method, "params": params });
        if let Some(session) = &self.session {
            request["sessionId"] = session.clone();
        }
        self.process
            .stdin
            .as_ref()
            .unwrap()
            .write_all(format!("{request}\0").as_bytes())
            .unwrap();
        loop {
            let mut bytes = Vec::new();
            self.responses.read_until(0, &mut bytes).unwrap();
            assert_eq!(bytes.pop(), Some(0), "chromium exited");
            let message: Value = serde_json::from_slice(&bytes).unwrap();
            match message["method"].as_str() {
                Some("Runtime.exceptionThrown" | "Page.javascriptDialogOpening") => {
                    panic!("{message:#}")
                }
                Some("Network.requestWillBeSent") => {
                    let url = message["params"]["request"]["url"].as_str().unwrap();
                    assert!(
                        url.starts_with("file:") || url.starts_with("data:"),
                        "the page requested {url}"
                    );
                }
                _ if message["id"] == self.last_id => return message,
                _ => {}
            }
        }
    }

    pub fn call_method(&mut self, method: &str, params: Value) -> Value {
        let response = self.send_request(method, params);
        assert!(
            response["error"].is_null() && response["result"]["exceptionDetails"].is_null(),
            "{response:#}"
        );
        response["result"].clone()
    }

    /// Returns the value of a JavaScript expression.
    pub fn evaluate(&mut self, expression: &str) -> Value {
        let params =
            json!({ "expression": expression, "returnByValue": true, "awaitPromise": true });
        self.call_method("Runtime.evaluate", params)["result"]["value"].clone()
    }

    /// Waits until the page has loaded and `condition` is true.
    pub fn wait_until(&mut self, condition: &str) {
        let expression = format!("document.readyState == 'complete' && !!({condition})");
        for _ in 0..3000 {
            if self.send_request("Runtime.evaluate", json!({ "expression": expression }))["result"]
                ["result"]["value"]
                == true
            {
                return;
            }
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
        panic!(
            "timeout waiting for {condition}\n{}",
            self.evaluate("document.body.innerText")
        );
    }

    pub fn open_page(&mut self, page: &Path) {
        self.evaluate("window.isPreviousPage = true");
        self.call_method(
            "Page.navigate",
            json!({ "url": format!("file://{}", page.display()) }),
        );
        self.wait_until("!window.isPreviousPage");
    }

    /// Returns the text of each element that `selector` matches.
    pub fn get_texts(&mut self, selector: &str) -> Vec<String> {
        let expression = format!(
            "[...document.querySelectorAll({})].map(node => node.textContent)",
            json!(selector)
        );
        serde_json::from_value(self.evaluate(&expression)).unwrap()
    }

    pub fn set_viewport_width(&mut self, width: u32) {
        let metrics =
            json!({ "width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false });
        self.call_method("Emulation.setDeviceMetricsOverride", metrics);
    }

    /// Asserts that `selector` has matches, and that no viewport edge and no ancestor clips them
    /// horizontally.
    #[track_caller]
    pub fn assert_fully_visible(&mut self, selector: &str) {
        let clipped = self.evaluate(&format!(
            "(() => {{
                const nodes = [...document.querySelectorAll({})];
                const isClipped = (node) => {{
                    const range = document.createRange();
                    range.selectNodeContents(node);
                    const box = range.getBoundingClientRect();
                    let right = document.documentElement.clientWidth;
                    for (let parent = node; parent; parent = parent.parentElement) {{
                        if (getComputedStyle(parent).overflowX == 'visible') continue;
                        right = Math.min(right, parent.getBoundingClientRect().right);
                    }}
                    return box.width == 0 || box.left < 0 || box.right > right + 1;
                }};
                return nodes.length ? nodes.filter(isClipped).map(node => node.textContent) : 'no match';
            }})()",
            json!(selector)
        ));
        assert_eq!(clipped, json!([]), "{selector} is clipped");
    }

    /// Clicks the copy button `selector`, and returns what it writes to the clipboard.
    pub fn copy_text(&mut self, selector: &str) -> String {
        self.evaluate(
            "navigator.clipboard.writeText = async (text) => { window.copiedText = text }",
        );
        self.click(selector);
        self.evaluate("copiedText").as_str().unwrap().into()
    }

    /// Clicks the first match with the mouse.
    pub fn click(&mut self, selector: &str) {
        let point = self.evaluate(&format!(
            "(async () => {{ const node = document.querySelector({}); node.scrollIntoView({{ block: 'center' }});
                await new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)));
                const box = node.getClientRects()[0]; return [box.x + 5, box.y + box.height / 2]; }})()",
            json!(selector)
        ));
        for kind in ["mousePressed", "mouseReleased"] {
            let event = json!({ "type": kind, "x": point[0], "y": point[1], "button": "left", "clickCount": 1 });
            self.call_method("Input.dispatchMouseEvent", event);
        }
    }

    /// Presses keys, such as `j` or `ArrowDown`, with spaces between them.
    pub fn press_keys(&mut self, keys: &str) {
        for key in keys.split(' ') {
            let text = if key == "Enter" {
                "\r"
            } else if key.len() == 1 {
                key
            } else {
                ""
            };
            self.call_method(
                "Input.dispatchKeyEvent",
                json!({ "type": "keyDown", "key": key, "text": text }),
            );
        }
    }
}

impl Drop for Browser {
    /// Chromium exits when its pipe closes.
    fn drop(&mut self) {
        drop(self.process.stdin.take());
        let _ = std::io::copy(&mut self.responses, &mut std::io::sink());
        let _ = self.process.wait();
    }
}
