//! The report to paste into a ticket.

use super::Report;
use super::outline::{self, Table};
use crate::incidents::{Citation, Incident};
use crate::record::text::printable;

/// Limit: Incidents shown in full in a Markdown report. The rest are summarised.
const MAX_INCIDENTS: usize = 10;
const MAX_ROWS: usize = 301;

pub fn render(report: &Report) -> String {
    let verdict = &report.verdict;
    let mut page = format!(
        "# etcd: {}\n\n**{}**\n\n{}.\n",
        verdict.severity,
        plain(&verdict.summary),
        plain(&outline::coverage(report))
    );
    report.missing_witness.iter().for_each(|missing| page += &format!("\n{}\n", plain(missing)));
    let (featured, others) = outline::featured(report, MAX_INCIDENTS);
    featured.iter().for_each(|each| page += &incident(report, each));
    if others > 0 {
        let (heading, rest) = outline::others(report, featured.len(), 20);
        page += &format!("\n## {heading}\n\n{}", table(&rest));
    }
    page += &format!(
        "\n## Members\n\n{}\nLeaders: {}.\n",
        table(&outline::members(report)),
        plain(&outline::leaders(report, 10))
    );
    if !report.risky_settings.is_empty() {
        page += "\n## Risky settings\n\n";
        outline::settings(report).iter().for_each(|setting| page += &format!("- {}\n", plain(setting)));
    }
    let blind_spots = report.blind_spots.iter().map(|&spot| spot.to_owned()).collect();
    for (heading, items) in [
        ("Unexplained warnings", outline::unexplained_warnings(report, 20)),
        ("What these logs cannot show", blind_spots),
    ] {
        if !items.is_empty() {
            page += &format!("\n## {heading}\n\n");
            items.iter().for_each(|item| page += &format!("- {}\n", plain(item)));
        }
    }
    if report.requests.slow > 0 {
        page += &format!(
            "\n## Slow requests\n\n{}\n\n{}",
            outline::requests_caveat(report),
            table(&outline::requests(report))
        );
    }
    page
}

fn incident(report: &Report, incident: &Incident) -> String {
    let row = |cited: &Citation| {
        vec![
            outline::clock(cited.timestamp, incident.started_at),
            cited.note.clone(),
            outline::place(cited, incident),
        ]
    };
    let timeline =
        Table { header: &["time", "what", "line"], rows: incident.evidence.iter().map(row).collect() };
    // An indented block has no fence for a file's name to close.
    let steps: String = incident.next_steps.iter().map(|step| format!("    {}\n", printable(step))).collect();
    let client = outline::offender(incident).map(|client| format!("- **Client:** {}\n", plain(&client)));
    let client = client.unwrap_or_default();
    format!(
        "\n## {}: {}\n\n{}\n\n- **Impact:** {}\n- **Cause:** {}\n{client}\n{}\nNext steps:\n\n{steps}",
        incident.severity.name(),
        plain(&outline::title(report, incident)),
        plain(&incident.summary),
        plain(&outline::impact(incident)),
        plain(&outline::cause(incident)),
        table(&timeline),
    )
}

fn table(table: &Table) -> String {
    let row = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
    let mut text = row(table.header.iter().map(|name| (*name).to_owned()).collect())
        + &"|---".repeat(table.header.len())
        + "|\n";
    table
        .rows
        .iter()
        .take(MAX_ROWS)
        .for_each(|cells| text += &row(cells.iter().map(|cell| plain(cell)).collect()));
    if table.rows.len() > MAX_ROWS {
        text += &format!("\n{} more are in the JSON report.\n", table.rows.len() - MAX_ROWS);
    }
    text
}

/// Log text that Markdown will show as it is, without links, images, HTML or mentions.
fn plain(text: &str) -> String {
    let text: Vec<char> = printable(text).chars().collect();
    let mut escaped = String::new();
    for (index, &character) in text.iter().enumerate() {
        // Inside a word, an underscore is only an underscore.
        let in_word = index > 0
            && text[index - 1].is_alphanumeric()
            && text.get(index + 1).is_some_and(|next| next.is_alphanumeric());
        // Bare addresses become links too.
        let starts_link =
            text[index..].starts_with(&[':', '/']) || character == '.' && text[..index].ends_with(&['w'; 3]);
        if starts_link || "\\`*[]<>|~&#@$!".contains(character) || character == '_' && !in_word {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped
}
