//! The HTML report in a real browser.

use serde_json::{Value, json};

use crate::binary::{Invocation, etcdship, repository};
use crate::harness::with_logs;
use crate::report::hostile_logs;

/// The report forbids scripts, so a page around it takes the measurements.
const INSPECTOR: &str = r#"<!DOCTYPE html><iframe src="report.html" width="1100" height="800"></iframe><pre></pre>
<script>onload = () => {
  const view = frames[0], page = view.document, all = (selector) => [...page.querySelectorAll(selector)];
  const line = all(".cited pre")[0], wasHidden = !line.checkVisibility();
  all(".cited summary")[0].click();
  const style = view.getComputedStyle(page.body);
  document.querySelector("pre").textContent = encodeURIComponent(JSON.stringify({
    title: page.title, heading: page.querySelector("h1").textContent,
    paper: style.backgroundColor, ink: style.color,
    lanes: all("svg")[0].querySelectorAll(".name").length, leaders: all("svg .leads").length,
    lines: all(".cited pre").map((line) => line.textContent),
    opensOnClick: wasHidden && line.checkVisibility(),
    overflows: page.documentElement.scrollWidth > page.documentElement.clientWidth,
    outside: all("script, img, link, iframe, [src], [href]:not([href^='#'])").length
      + view.performance.getEntriesByType("resource").length,
  }));
};</script>"#;

fn inspect(html: &str, dark: bool) -> Value {
    let mut flags = vec![
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        "--user-data-dir=profile",
        "--allow-file-access-from-files",
        "--dump-dom",
    ];
    flags.push(if dark {
        "--blink-settings=preferredColorScheme=0"
    } else {
        "--blink-settings=preferredColorScheme=1"
    });
    // Chromium does not start as root with its sandbox.
    flags.extend(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
    let mut browser =
        Invocation::of("chromium", &flags).file("report.html", html).file("inspector.html", INSPECTOR);
    let (page, home) = (browser.path("inspector.html"), browser.path(""));
    browser.command.arg(page);
    let outcome = browser.env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", home).run();
    let (_, found) = outcome.exits(0).stdout.split_once("<pre>").unwrap();
    let mut pieces = found.split_once("</pre>").unwrap().0.split('%');
    let mut decoded = pieces.next().unwrap().as_bytes().to_vec();
    for piece in pieces {
        decoded.push(u8::from_str_radix(&piece[..2], 16).unwrap());
        decoded.extend(piece[2..].bytes());
    }
    serde_json::from_slice(&decoded).unwrap()
}

fn brightness(colour: &Value) -> u32 {
    colour
        .as_str()
        .unwrap()
        .split(['(', ',', ' ', ')'])
        .filter_map(|part| part.parse::<u32>().ok())
        .sum::<u32>()
        / 3
}

#[test]
#[ignore = "needs chromium on PATH"]
fn the_page_works_offline_in_light_and_dark() {
    let html = etcdship(&["report", &repository("examples/outage"), "--format", "html"])
        .run()
        .is_quiet()
        .stdout
        .clone();
    for dark in [false, true] {
        let page = inspect(&html, dark);
        let (paper, ink) = (brightness(&page["paper"]), brightness(&page["ink"]));
        assert!(dark == (paper < ink) && paper.abs_diff(ink) > 150, "{paper} and {ink}");
        let facts =
            ["lanes", "leaders", "opensOnClick", "overflows", "outside"].map(|name| page[name].clone());
        assert_eq!(json!(facts), json!([3, 2, true, false, 0]));
        let lines = page["lines"].as_array().unwrap();
        assert!(lines.len() > 5 && lines.iter().all(|line| line.as_str().unwrap().starts_with("{\"level\"")));
    }
}

#[test]
#[ignore = "needs chromium on PATH"]
fn log_text_stays_text() {
    let page =
        inspect(&with_logs(&["report", "--format", "html"], &hostile_logs()).run().is_quiet().stdout, false);
    assert_eq!((&page["title"], &page["outside"]), (&"etcd: warning".into(), &0.into()));
    assert!(page["heading"].as_str().unwrap().contains("<img/src="));
    assert!(page["lines"].to_string().contains("<script>"));
}
