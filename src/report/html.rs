//! The report as one page that needs no network and runs no script.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::Report;
use super::chart::Chart;
use super::incidents::MAX_WITH_LINES;
use super::outline::{self, Table};
use crate::incidents::{Incident, Severity};
use crate::record::text::printable;

/// Incidents that start unfolded, with a chart of their own.
const MAX_OPEN: usize = 3;
const MAX_ROWS: usize = 500;

pub fn render(report: &Report) -> String {
    let (verdict, shown) = (&report.verdict, report.incidents.len().min(MAX_WITH_LINES));
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { "etcd: " (verdict.severity) }
                style { (PreEscaped(include_str!("report.css"))) }
            }
            body {
                header class=(verdict.severity) {
                    span.badge { (verdict.severity) }
                    h1 { (printable(&verdict.summary)) }
                    p.soft { (outline::coverage(report)) }
                    @if let Some(missing) = &report.missing_witness { p.soft { (printable(missing)) } }
                }
                @if let (Some(from), Some(to)) = (report.log.from, report.log.to) {
                    figure { (Chart { report, from, to, about: None }.draw()) (legend(report)) }
                }
                @if shown > 0 { h2 { "Incidents" } }
                @for (index, each) in report.incidents[..shown].iter().enumerate() {
                    (incident(report, each, index == 0 || index < MAX_OPEN && each.severity > Severity::Info))
                }
                @if shown < report.incidents.len() {
                    @let (heading, folded) = outline::others(report, shown, 0);
                    h2 { (heading) }
                    (table(&folded))
                }
                h2 { "Members" }
                (table(&outline::members(report)))
                p { "Leaders: " (printable(&outline::leaders(report, 20))) "." }
                @if !report.risky_settings.is_empty() {
                    h2 { "Risky settings" }
                    ul { @for setting in outline::settings(report) { li { (printable(&setting)) } } }
                }
                @if !report.unexplained_warnings.is_empty() {
                    h2 { "Unexplained warnings" }
                    ul { @for warning in outline::unexplained_warnings(report, MAX_ROWS) { li { (printable(&warning)) } } }
                }
                @if !report.blind_spots.is_empty() {
                    h2 { "What these logs cannot show" }
                    ul { @for spot in &report.blind_spots { li { (spot) } } }
                }
                @if report.requests.slow > 0 {
                    h2 { "Slow requests" }
                    p.soft { (outline::requests_caveat(report)) }
                    div.figures { (table(&outline::requests(report))) }
                }
            }
        }
    };
    page.into_string() + "\n"
}

fn legend(report: &Report) -> Markup {
    let buckets =
        || report.members.iter().flat_map(|member| &member.history.buckets).map(|(_, bucket)| bucket);
    html! {
        figcaption.soft {
            span { i.leads {} "leads" }
            span { i.slow {} "slow request, taller if slower" }
            span { i.failed {} "failed or abandoned" }
            @if buckets().any(|bucket| bucket.fsync_ms > 0.0) { span { i.fsync {} "fsync time, 0.1 ms to 1 s" } }
            @if buckets().any(|bucket| bucket.db_bytes > 0) { span { i.size {} "database size" } }
            span { i.band.warning {} "incident" }
            span { "▶ start" }
            span { "times in UTC" }
        }
    }
}

fn incident(report: &Report, incident: &Incident, is_open: bool) -> Markup {
    let length = incident.ended_at.since(incident.started_at);
    let margin = length / 8 + std::time::Duration::from_secs(1);
    let whole = report.log.to.zip(report.log.from).map(|(to, from)| to.since(from)).unwrap_or_default();
    let close_up = Chart {
        report,
        from: incident.started_at.minus(margin),
        to: incident.ended_at.plus(margin),
        about: Some(incident),
    };
    html! {
        details class={ "incident " (incident.severity.name()) } open[is_open] {
            summary { span.badge { (incident.severity.name()) } " " (printable(&outline::title(report, incident))) }
            // A link to something inside unfolds it.
            p id={ "i" (incident.id) } { (printable(&incident.summary)) }
            @if is_open && length * 5 < whole { figure { (close_up.draw()) } }
            dl {
                dt { "Impact" } dd { (outline::impact(incident)) }
                dt { "Cause" } dd { (printable(&outline::cause(incident))) }
                @if let Some(offender) = outline::offender(incident) { dt { "Client" } dd { (printable(&offender)) } }
                dt { "Evidence" }
                dd {
                    @for cited in &incident.evidence {
                        details.cited {
                            summary {
                                time { (outline::clock(cited.timestamp, incident.started_at)) }
                                " " (printable(&cited.note)) " "
                                span.soft { (printable(&outline::place(cited, incident))) }
                            }
                            pre {
                                @match report.cited_lines.get(&(cited.log_file.clone(), cited.log_line)) {
                                    Some(line) => @for line in line.lines() { (printable(&line.replace('\t', "    "))) "\n" },
                                    None => "The text of this line was not kept.",
                                }
                            }
                        }
                    }
                }
                dt { "Next" } dd { @for step in &incident.next_steps { pre { (printable(step)) } } }
            }
        }
    }
}

fn table(table: &Table) -> Markup {
    html! {
        table {
            tr { @for name in table.header { th { (name) } } }
            @for row in table.rows.iter().take(MAX_ROWS) { tr { @for cell in row { td { (printable(cell)) } } } }
        }
        @if table.rows.len() > MAX_ROWS { p.soft { (table.rows.len() - MAX_ROWS) " more are in the JSON report." } }
    }
}
