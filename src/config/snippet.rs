//! Quotes a line of a pipeline file. All of it is masked but what is known to be no secret.

use std::ops::Range;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use serde_json::Value;

use super::masking::{self, MASK};
use super::shape::Shape;
use super::yaml::{Place, Places};
use crate::record::text::printable;

const WIDTH: usize = 120;

pub struct Quoter<'a> {
    text: &'a str,
    /// Each key and scalar with what may be shown of it, in the order of the text.
    words: Vec<(Range<usize>, String)>,
}

impl<'a> Quoter<'a> {
    pub fn new(text: &'a str, tree: &Value, places: &Places) -> Self {
        let pipeline = Shape::of_pipeline();
        let mut words = Vec::new();
        for word in places.words() {
            let Some(written) = text.get(word.span.clone()) else { continue };
            let shown = match word.is_key {
                true => masking::key(written).into_owned(),
                false => masking::value(written, pipeline.at(&word.path, tree)),
            };
            words.push((word.span.clone(), shown));
        }
        // An alias puts one word in several places. If any of them masks it, that comes first, and holds.
        words.sort_by_key(|(span, shown)| (span.start, *shown == text[span.clone()], shown != MASK));
        Self { text, words }
    }

    /// For text that is not YAML. Nothing is known of it, but for a key at the start of the line.
    pub fn of_broken(text: &'a str, place: Place) -> Self {
        let words = line(text, place).and_then(|line| {
            let rest = text[line.clone()].trim_start_matches([' ', '\t', '-']);
            let key = rest.split_once(": ").map(|(key, _)| key).or(rest.strip_suffix(':'))?;
            let start = line.end - rest.len();
            key.chars().all(masking::is_plain).then(|| (start..start + key.len(), key.to_owned()))
        });
        Self { text, words: words.into_iter().collect() }
    }

    /// The lines to put after a message, each after a line end.
    pub fn quote(&self, place: Place) -> String {
        let Some(line) = line(self.text, place) else { return String::new() };
        let column = self.text[line.clone()].char_indices().nth(place.column - 1);
        let offset = column.map_or(line.end, |(offset, _)| line.start + offset);
        let (mut shown, mut marked) = (String::new(), None);
        for (span, piece) in self.pieces(line) {
            let start = shown.len();
            shown += &printable(&piece);
            marked = marked.or(span.contains(&offset).then_some(start..shown.len()));
        }
        let shown = shown.trim_end();
        if shown.is_empty() {
            return String::new();
        }
        let marked = marked.filter(|it| it.end <= shown.len()).unwrap_or(shown.len()..shown.len());
        let snippet =
            Snippet::source(shown).line_start(place.line).annotation(AnnotationKind::Primary.span(marked));
        let group = Group::with_level(Level::ERROR).element(snippet);
        format!("\n{}", Renderer::plain().term_width(WIDTH).render(&[group]))
    }

    fn pieces(&self, line: Range<usize>) -> Vec<(Range<usize>, String)> {
        let (mut pieces, mut done) = (Vec::new(), line.start);
        for (span, shown) in self.words.iter().filter(|(span, _)| span.start < line.end) {
            let part = span.start.max(done)..span.end.min(line.end);
            if part.is_empty() {
                continue;
            }
            self.add_between_words(done..part.start, &mut pieces);
            let piece = match *shown == self.text[span.clone()] {
                true => &self.text[part.clone()],
                false if part == *span => shown,
                false => MASK,
            };
            done = part.end;
            pieces.push((part, piece.to_owned()));
        }
        self.add_between_words(done..line.end, &mut pieces);
        pieces
    }

    /// Keeps YAML's punctuation, and masks from the first other sign on: that is a comment, a value that
    /// a later one has replaced, or something that was not understood.
    fn add_between_words(&self, gap: Range<usize>, pieces: &mut Vec<(Range<usize>, String)>) {
        for (offset, sign) in self.text[gap.clone()].char_indices() {
            let at = gap.start + offset;
            if !" \t{}[],:-|>'\"".contains(sign) {
                return pieces.push((at..gap.end, if sign == '#' { "" } else { MASK }.to_owned()));
            }
            pieces.push((at..at + 1, sign.to_string()));
        }
    }
}

/// Without its end. YAML takes a lone carriage return for one too.
fn line(text: &str, place: Place) -> Option<Range<usize>> {
    let is_end = |(at, end): &(usize, &str)| *end == "\n" || !text[at + 1..].starts_with('\n');
    let starts = text.match_indices(['\n', '\r']).filter(is_end).map(|(at, _)| at + 1);
    let start = std::iter::once(0).chain(starts).nth(place.line - 1)?;
    Some(start..text[start..].find(['\n', '\r']).map_or(text.len(), |length| start + length))
}
