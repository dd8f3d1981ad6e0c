//! Making a record from others.

use super::{Batch, Field, Fields, Raw, Record};

impl Batch {
    /// Appends a record with the fields of `lines[0]`, but with all its text written afresh, and no raw line.
    ///
    /// Each text comes from the first of `lines` that has it. `write` is given its field's name and its
    /// escaped form, which for an object is the members, and appends what the new record is to hold.
    pub(crate) fn push_rewritten(
        &mut self,
        lines: &[Record<'_>],
        mut write: impl FnMut(&'static str, &str, &mut String),
    ) {
        let mut draft = self.draft("");
        *draft.fields = Fields { text: draft.fields.text.clone(), ..lines[0].fields.clone() };
        draft.fields.raw = Raw::default();
        draft.fields.slowest_step = lines.iter().find_map(|line| line.fields.slowest_step);
        for field in Field::ALL {
            let Some(place) = field.span else { continue };
            if let Some(text) = lines.iter().find_map(|line| Some(line.escaped((place.get)(line.fields)?))) {
                let span = draft.append(|out| write(field.name, text, out));
                (place.set)(draft.fields, span);
            }
        }
        self.set_origin(self.len() - 1, lines[0].origin);
    }
}
