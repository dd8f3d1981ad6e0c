//! Chosen fields as aligned columns, for a person.

use crate::record::{Value, text};
use crate::wording::{self, Style};

/// Separates the cells of a row until they are aligned. No printable text contains it.
pub const SEPARATOR: char = '\t';
const GAP: usize = 2;
const NARROWEST: usize = 8;

pub fn cell(name: &str, value: Option<&Value<'_>>) -> String {
    match value {
        None => "-".to_owned(),
        Some(Value::Number(millis)) if name.ends_with("_ms") => format!("{millis:.1}"),
        Some(value) => text::printable(&value.to_string()).into_owned(),
    }
}

/// Aligns rows as they come. A column widens when a later row needs that.
pub struct Columns {
    header: Option<Vec<String>>,
    widths: Vec<usize>,
    is_number: Vec<bool>,
    page_width: Option<usize>,
    colour: bool,
}

impl Columns {
    pub fn new(names: &[String], page_width: Option<usize>, colour: bool) -> Self {
        let is_number =
            |name: &String| ["_ms", "_bytes", "count", "log_line"].iter().any(|end| name.ends_with(end));
        let (header, is_number) = (Some(names.to_vec()), names.iter().map(is_number).collect());
        Self { header, widths: vec![0; names.len()], is_number, page_width, colour }
    }

    /// `rows` are lines of cells. The first call that has any starts with the header.
    pub fn align(&mut self, rows: &str) -> String {
        let header =
            self.header.take_if(|_| !rows.is_empty()).map(|names| names.join(&SEPARATOR.to_string()));
        for row in header.as_deref().into_iter().chain(rows.lines()) {
            let cells = self.widths.iter_mut().zip(row.split(SEPARATOR));
            cells.for_each(|(width, cell)| *width = cell.chars().count().max(*width));
        }
        let widths = fitted(self.widths.clone(), self.page_width);
        let header =
            header.map(|header| Style::Dim.paint(&self.row(&header, &widths), self.colour).into_owned());
        header
            .into_iter()
            .chain(rows.lines().map(|row| self.row(row, &widths)))
            .map(|line| line + "\n")
            .collect()
    }

    fn row(&self, row: &str, widths: &[usize]) -> String {
        let cells =
            row.split(SEPARATOR).zip(widths).zip(&self.is_number).map(|((cell, &width), &is_number)| {
                let cell = if cell.contains(' ') {
                    wording::fitted(cell, width)
                } else {
                    wording::fitted_in_middle(cell, width)
                };
                if is_number { format!("{cell:>width$}") } else { format!("{cell:width$}") }
            });
        Vec::from_iter(cells).join(&" ".repeat(GAP)).trim_end().to_owned()
    }
}

/// Narrows the widest columns until they fit the page.
pub fn fitted(mut widths: Vec<usize>, page_width: Option<usize>) -> Vec<usize> {
    let Some(page_width) = page_width else { return widths };
    widths.iter_mut().for_each(|width| *width = page_width.min(*width));
    let excess = (widths.iter().sum::<usize>() + GAP * widths.len()).saturating_sub(page_width + GAP);
    for _ in 0..excess {
        widths
            .iter_mut()
            .max()
            .filter(|widest| **widest > NARROWEST)
            .into_iter()
            .for_each(|widest| *widest -= 1);
    }
    widths
}
