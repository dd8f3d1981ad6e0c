//! The report for a terminal: the verdict first, and about one screen in all.

use super::outline::{self, Table};
use super::{Layout, Report};
use crate::codecs::columns;
use crate::incidents::{Incident, Severity, turning_points};
use crate::record::text::printable;
use crate::wording::{self, Style};

/// The width when the output is not a terminal.
const USUAL_WIDTH: usize = 110;
const LABEL_WIDTH: usize = 10;
/// Limit: Incidents shown in full in a text report. The rest are summarised.
const MAX_INCIDENTS: usize = 3;
const MAX_NOTE: usize = 120;
const MAX_ROWS: usize = 9;

struct Page {
    text: String,
    colour: bool,
    width: usize,
    /// Whether lines must not exceed the width.
    is_terminal: bool,
}

pub fn render(report: &Report, Layout { colour, width, .. }: Layout) -> String {
    let mut page = Page {
        text: String::new(),
        colour,
        width: width.unwrap_or(USUAL_WIDTH),
        is_terminal: width.is_some(),
    };
    let severity = report.verdict.severity;
    page.paragraph(style_of(severity), &severity.to_uppercase(), Style::Bold, &report.verdict.summary);
    page.paragraph(Style::Plain, "", Style::Dim, &outline::coverage(report));
    let (featured, others) = outline::featured(report, MAX_INCIDENTS);
    for (index, incident) in featured.iter().enumerate() {
        page.incident(report, incident, index);
    }
    if others > 0 {
        let (heading, table) = outline::others(report, featured.len(), 4);
        page.heading(&heading);
        for row in table.rows.iter().take(MAX_ROWS) {
            let text = format!("{}  {}", row[1], row[2]);
            page.paragraph(
                style_of(&row[0]),
                &format!("  {}", row[0]),
                Style::Plain,
                &wording::shortened(&text, page.width - LABEL_WIDTH - 3),
            );
        }
    }
    page.text.push('\n');
    page.table(&outline::members(report), MAX_ROWS);
    page.paragraph(Style::Bold, "leaders", Style::Plain, &outline::leaders(report, 4));
    for setting in outline::settings(report) {
        page.paragraph(Style::Yellow, "risky", Style::Plain, &setting);
    }
    for warning in outline::unexplained_warnings(report, 5) {
        page.paragraph(Style::Yellow, "unclear", Style::Plain, &warning);
    }
    // Blind spots would only distract from an incident.
    for spot in report.blind_spots.iter().filter(|_| report.worst_severity() <= Some(Severity::Info)) {
        page.paragraph(Style::Dim, "not shown", Style::Dim, spot);
    }
    if report.requests.slow > 0 {
        page.heading("Slow requests");
        for line in wording::wrapped(&outline::requests_caveat(report), page.width) {
            page.text += &format!("{}\n", Style::Dim.paint(&line, colour));
        }
        page.table(&outline::requests(report), usize::MAX);
    }
    page.text
}

fn style_of(severity: &str) -> Style {
    match severity {
        "critical" => Style::BoldRed,
        "warning" => Style::Yellow,
        _ => Style::Green,
    }
}

impl Page {
    fn heading(&mut self, heading: &str) {
        self.text += &format!("\n{}\n", Style::Bold.paint(heading, self.colour));
    }

    fn line(&mut self, label_style: Style, label: &str, painted: &str) {
        let label = format!("{label:LABEL_WIDTH$}");
        self.text += format!("{} {painted}", label_style.paint(&label, self.colour)).trim_end();
        self.text.push('\n');
    }

    fn paragraph(&mut self, label_style: Style, label: &str, style: Style, text: &str) {
        for (index, line) in
            wording::wrapped(&printable(text), self.width - LABEL_WIDTH - 1).iter().enumerate()
        {
            self.line(label_style, if index == 0 { label } else { "" }, &style.paint(line, self.colour));
        }
    }

    fn incident(&mut self, report: &Report, incident: &Incident, index: usize) {
        let (severity, colour) = (incident.severity.name(), self.colour);
        self.text.push('\n');
        self.paragraph(style_of(severity), severity, Style::Bold, &outline::title(report, incident));
        // The first one's summary is the verdict.
        if index > 0 {
            self.paragraph(Style::Dim, "  what", Style::Plain, &incident.summary);
        }
        self.paragraph(Style::Dim, "  impact", Style::Plain, &outline::impact(incident));
        self.paragraph(Style::Dim, "  cause", Style::Plain, &outline::cause(incident));
        if let Some(offender) = outline::offender(incident) {
            self.paragraph(Style::Dim, "  client", Style::Plain, &offender);
        }
        if let Some(missing) = report.missing_witness.as_ref().filter(|_| index == 0) {
            self.paragraph(Style::Dim, "  missing", Style::Plain, missing);
        }
        let shown = turning_points(&incident.evidence);
        for (index, cited) in shown.iter().enumerate() {
            let (time, place) = (
                outline::clock(cited.timestamp, incident.started_at),
                printable(&outline::place(cited, incident)).into_owned(),
            );
            let (label, room) = (
                if index == 0 { "  timeline" } else { "" },
                self.width.saturating_sub(LABEL_WIDTH + 4 + time.len()),
            );
            let (place, room) = (
                wording::fitted_in_middle(&place, room / 2),
                if self.is_terminal { room } else { usize::MAX },
            );
            let mut lines = wording::wrapped(&printable(&wording::shortened(&cited.note, MAX_NOTE)), room);
            let place = (place.chars().count(), Style::Dim.paint(&place, colour));
            match lines.last_mut().filter(|last| last.chars().count() + 2 + place.0 <= room) {
                Some(last) => last.extend(["  ", &place.1]),
                None => lines.push(place.1.into_owned()),
            }
            for (row, line) in lines.iter().enumerate() {
                let (label, time) =
                    if row == 0 { (label, time.clone()) } else { ("", " ".repeat(time.len())) };
                self.line(Style::Dim, label, &format!("{} {line}", Style::Dim.paint(&time, colour)));
            }
        }
        if shown.len() < incident.evidence.len() {
            self.paragraph(
                Style::Dim,
                "",
                Style::Dim,
                &format!("({} more in the other formats)", incident.evidence.len() - shown.len()),
            );
        }
        for (index, step) in incident.next_steps.iter().enumerate() {
            let step = printable(step);
            let (command, purpose) = step.rsplit_once("# ").unwrap_or((&step, ""));
            let (command, label) = (command.trim_end(), if index == 0 { "  next" } else { "" });
            if !command.is_empty() && LABEL_WIDTH + step.chars().count() < self.width {
                let purpose = Style::Dim.paint(&format!("# {purpose}"), colour).into_owned();
                self.line(Style::Dim, label, &format!("{}  {purpose}", Style::Cyan.paint(command, colour)));
                continue;
            }
            for (row, line) in wording::wrapped(purpose, self.width - LABEL_WIDTH - 3).iter().enumerate() {
                self.line(Style::Dim, if row == 0 { label } else { "" }, &format!("# {line}"));
            }
            let room = if self.is_terminal { self.width - LABEL_WIDTH - 1 } else { usize::MAX };
            for line in wording::wrapped_command(command, room) {
                self.line(Style::Dim, "", &Style::Cyan.paint(&line, colour));
            }
        }
    }

    fn table(&mut self, table: &Table, most_rows: usize) {
        let cell = |text: &str| {
            printable(&wording::shortened(text, if table.header.last() == Some(&"notes") { 160 } else { 52 }))
                .into_owned()
        };
        let header = table.header.iter().map(|name| (*name).to_owned()).collect();
        let rows: Vec<Vec<String>> = [header]
            .into_iter()
            .chain(table.rows.iter().take(most_rows).map(|row| row.iter().map(|text| cell(text)).collect()))
            .collect();
        let is_number = |column: usize| table.header.contains(&"worst") && column >= 2;
        let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        let mut widths = Vec::from_iter((0..table.header.len()).map(width));
        // Notes that do not fit beside the other columns go below them.
        let has_notes_below = self.is_terminal
            && table.header.last() == Some(&"notes")
            && widths.iter().map(|width| width + 2).sum::<usize>() > self.width;
        widths.truncate(widths.len() - usize::from(has_notes_below));
        let widths = columns::fitted(widths, self.is_terminal.then_some(self.width));
        for (index, row) in rows.iter().enumerate() {
            let pad = |(column, (text, &width)): (usize, (&String, &usize))| {
                let text = wording::fitted_in_middle(text, width);
                if is_number(column) { format!("{text:>width$}") } else { format!("{text:width$}") }
            };
            let line = row.iter().zip(&widths).enumerate().map(pad).collect::<Vec<_>>().join("  ");
            self.text += &format!(
                "{}\n",
                if index == 0 { Style::Dim } else { Style::Plain }.paint(line.trim_end(), self.colour)
            );
            for notes in row
                .last()
                .filter(|_| has_notes_below && index > 0)
                .iter()
                .flat_map(|it| wording::wrapped(it, self.width - 2))
            {
                self.text += &format!("  {notes}\n");
            }
        }
        if table.rows.len() > most_rows {
            self.text += &format!("({} more in the other formats)\n", table.rows.len() - most_rows);
        }
    }
}
