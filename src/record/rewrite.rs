//! Making a record from others.

use super::{Batch, Fields, Raw, Record, Span, Step};

/// An optional typed field that holds text.
pub struct Slot {
    pub name: &'static str,
    pub span: fn(&Fields) -> Option<Span>,
    pub place: fn(&mut Fields) -> &mut Option<Span>,
}

macro_rules! slots {
    ($($name:literal $($member:ident).+),+ $(,)?) => {
        &[$(Slot { name: $name, span: |it| it.$($member).+, place: |it| &mut it.$($member).+ }),+]
    };
}

/// Every span but the raw line, `message`, `slowest_step` and the two objects.
pub(super) const TEXTS: &[Slot] = slots![
    "request_key" request.key, "request_range_end" request.range_end,
    "client_address" request.client_address, "client_user" request.client_user,
    "k8s_group" k8s_group, "k8s_resource" k8s_resource, "k8s_namespace" k8s_namespace, "k8s_name" k8s_name,
    "error_message" error_message, "stacktrace" stacktrace, "peer_address" peer_address,
    "logger" logger, "caller" caller,
];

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
        let mut carry = |name, span: fn(&Fields) -> Option<Span>| {
            let text = lines.iter().find_map(|line| Some(line.escaped(span(line.fields)?)))?;
            Some(draft.append(|out| write(name, text, out)))
        };
        let message = carry("message", |it| Some(it.message));
        let step_name = carry("slowest_step", |it| it.slowest_step.map(|step| step.name));
        let (etcd, incident) = (carry("etcd", |it| it.etcd), carry("incident", |it| it.incident));
        let texts: [_; TEXTS.len()] = std::array::from_fn(|at| carry(TEXTS[at].name, TEXTS[at].span));

        let fields = draft.fields;
        TEXTS.iter().zip(texts).for_each(|(slot, span)| *(slot.place)(fields) = span);
        let step = lines.iter().find_map(|line| line.fields.slowest_step);
        fields.slowest_step = step.zip(step_name).map(|(step, name)| Step { name, ..step });
        (fields.raw, fields.message) = (Raw::default(), message.unwrap_or_default());
        (fields.etcd, fields.incident) = (etcd, incident);
        self.set_origin(self.len() - 1, lines[0].origin);
    }
}
