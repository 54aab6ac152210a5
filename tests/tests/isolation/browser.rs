//! The audit's page, in Chromium, which is driven over its debugging pipe.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use base64::prelude::{BASE64_STANDARD, Engine};
use bulkhead_tests::{Site, eventually, in_own_network, root, succeed};
use serde_json::{Value, json};

use crate::{audit, tampered};

struct Browser {
    process: Child,
    replies: BufReader<ChildStdout>,
    session: Value,
    last_id: u64,
}

impl Browser {
    fn open(page: &Path) -> Self {
        let script = "exec chromium --headless --no-sandbox --disable-gpu --window-size=1200,1100 \
                      --remote-debugging-pipe --user-data-dir=\"$0.profile\" 3<&0 4>&1 >/dev/null 2>&1";
        let mut command = Command::new("sh");
        command.args(["-c", script]).arg(page).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = command.spawn().unwrap();
        let replies = BufReader::new(process.stdout.take().unwrap());
        let mut browser = Self { process, replies, session: Value::Null, last_id: 0 };
        let target = browser
            .call("Target.createTarget", json!({ "url": format!("file://{}", page.display()) }));
        let attach = json!({ "targetId": target["targetId"], "flatten": true });
        browser.session = browser.call("Target.attachToTarget", attach)["sessionId"].take();
        eventually("the page has loaded", || browser.text().contains("Trusted with all memory"));
        browser
    }

    fn call(&mut self, method: &str, params: Value) -> Value {
        self.last_id += 1;
        let mut request = json!({ "id": self.last_id, "method": method, "params": params });
        if !self.session.is_null() {
            request["sessionId"] = self.session.clone();
        }
        write!(self.process.stdin.as_mut().unwrap(), "{request}\0").unwrap();
        let messages = (&mut self.replies)
            .split(0)
            .map(|it| serde_json::from_slice::<Value>(&it.unwrap()).unwrap());
        let mut reply =
            messages.into_iter().find(|it| it["id"] == self.last_id).expect("Chromium answers");
        reply["result"].take()
    }

    fn evaluate(&mut self, expression: &str) -> Value {
        self.call("Runtime.evaluate", json!({ "expression": expression, "returnByValue": true }))["result"]["value"].take()
    }

    /// What is visible.
    fn text(&mut self) -> String {
        self.evaluate("document.body.innerText").as_str().unwrap_or_default().into()
    }

    fn click(&mut self, selector: &str) {
        let area = self.evaluate(&format!(
            "document.querySelector('{selector}').getBoundingClientRect().toJSON()"
        ));
        let [x, y] = ["x", "y"].map(|axis| area[axis].as_f64().unwrap() + 20.0);
        for kind in ["mousePressed", "mouseReleased"] {
            self.call(
                "Input.dispatchMouseEvent",
                json!({ "type": kind, "x": x, "y": y, "button": "left", "clickCount": 1 }),
            );
        }
    }

    fn stroke(&mut self, selector: &str) -> Value {
        self.evaluate(&format!("getComputedStyle(document.querySelector('{selector}')).stroke"))
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}

#[test]
fn picking_a_component_shows_what_its_takeover_would_expose() {
    const MARKUP: &str = "</section><img src=x><script>document.title='x'</script>";
    in_own_network("", || {
        let site = Site::new("");
        let image = tampered(&site, |it| {
            it.description += if it.name == "netdriver" { MARKUP } else { "" }
        });
        let page = site.scratch().join("audit.html");
        fs::write(&page, succeed(&mut audit(&image, &["--format=html"]))).unwrap();
        let mut browser = Browser::open(&page);
        assert!(
            browser.text().contains("Every invariant holds")
                && !browser.text().contains("taken over")
        );
        assert_eq!(browser.stroke("path.to-signer.to-entropy"), "none");

        browser.click(".is-signer");
        eventually("the signer is shown", || browser.text().contains("If signer is taken over"));
        assert!(browser.text().contains("Leak the server key"));
        assert_eq!(browser.stroke("path.to-signer.to-entropy"), "rgb(179, 38, 30)");
        assert_ne!(browser.stroke("path.to-broker.to-dbworker"), "rgb(179, 38, 30)");
        let picture = browser.call("Page.captureScreenshot", json!({}));
        let picture = BASE64_STANDARD.decode(picture["data"].as_str().unwrap()).unwrap();
        fs::write(root().join("target/audit-page.png"), picture).unwrap();

        browser.click(".is-netdriver");
        eventually("the driver is shown", || browser.text().contains("YES: all memory"));
        assert!(browser.text().contains(MARKUP) && !browser.text().contains("If signer"));
        assert_eq!(browser.evaluate("document.querySelectorAll('script, img, link').length"), 0);
    });
}
