//! Adding, changing and removing fields by name.

use super::rewrite::TEXTS;
use super::{Batch, Field, Fields, Record, Span, Value};

/// The edits that the typed fields cannot hold, kept beside them so that untouched records stay cheap.
#[derive(Clone, Debug, Default)]
pub struct Overlay {
    /// A name with its new value, or with none if it was removed.
    changes: Vec<(Box<str>, Option<Value<'static>>)>,
    /// Whether any of the names is one of etcdship's own.
    hides_own: bool,
}

impl Overlay {
    pub(super) fn change(&self, name: &str) -> Option<Option<&Value<'static>>> {
        self.changes.iter().find(|(changed, _)| **changed == *name).map(|(_, value)| value.as_ref())
    }
}

impl<'a> Record<'a> {
    /// The edits that the typed fields do not show: each name with its value, or none if it was removed.
    pub(crate) fn changes(&self) -> impl Iterator<Item = (&'a str, Option<&'a Value<'static>>)> + use<'a> {
        let changes = self.fields.overlay.iter().flat_map(|overlay| &overlay.changes);
        changes.map(|(name, value)| (&**name, value.as_ref()))
    }

    /// The fields that are not etcdship's own.
    pub(crate) fn added(&self) -> impl Iterator<Item = (&'a str, &'a Value<'static>)> + use<'a> {
        let only_adds = self.has_current_types();
        let added = self.changes().filter(move |(name, _)| only_adds || Field::named(name).is_none());
        added.filter_map(|(name, value)| Some((name, value?)))
    }

    /// Whether every typed field holds what [`Self::get`] gives for its name.
    #[inline]
    pub(crate) fn has_current_types(&self) -> bool {
        self.fields.overlay.as_ref().is_none_or(|overlay| !overlay.hides_own)
    }
}

impl Batch {
    /// Adds or replaces a top-level field of the record at `index`.
    pub(crate) fn set(&mut self, index: usize, name: &str, value: Value<'static>) {
        if self.set_typed(index, name, &value).is_some() {
            self.forget_change(index, name);
        } else {
            self.overlay(index, name, Some(value));
        }
    }

    /// Removes a top-level field of the record at `index`.
    pub(crate) fn remove(&mut self, index: usize, name: &str) {
        self.forget_change(index, name);
        clear(self.fields_mut(index), name);
        if self.record(index).get(name).is_some() {
            self.overlay(index, name, None);
        }
    }

    /// Covers a field with another value, or with none, and leaves the typed fields as they are.
    pub(crate) fn overlay(&mut self, index: usize, name: &str, value: Option<Value<'static>>) {
        let overlay = self.fields_mut(index).overlay.get_or_insert_default();
        overlay.hides_own |= Field::named(name).is_some();
        match overlay.changes.iter_mut().find(|(changed, _)| **changed == *name) {
            Some((_, old)) => *old = value,
            None => overlay.changes.push((name.into(), value)),
        }
    }

    fn forget_change(&mut self, index: usize, name: &str) {
        self.fields_mut(index).overlay.take_if(|overlay| {
            overlay.changes.retain(|(changed, _)| **changed != *name);
            overlay.changes.is_empty()
        });
    }

    /// `None` if no typed field can hold the value.
    fn set_typed(&mut self, index: usize, name: &str, value: &Value<'_>) -> Option<()> {
        match (name, value) {
            ("level", Value::Text(level)) => self.fields_mut(index).level = super::Level::named(level)?,
            ("message", Value::Text(text)) => {
                let mut draft = self.redraft(index);
                draft.fields.message = draft.keep_plain(text);
            }
            ("etcd", Value::Json(json)) => {
                let members = json.strip_prefix('{')?.strip_suffix('}')?;
                let mut draft = self.redraft(index);
                draft.fields.etcd = Some(draft.keep(members));
            }
            (_, Value::Text(text)) => {
                let slot = TEXTS.iter().find(|slot| slot.name == name)?;
                let mut draft = self.redraft(index);
                *(slot.place)(draft.fields) = Some(draft.keep_plain(text));
            }
            _ => return None,
        }
        Some(())
    }
}

/// Empties a typed field, so that no codec or sink can show what was removed.
fn clear(fields: &mut Fields, name: &str) {
    match name {
        "message" => fields.message = Span::default(),
        "etcd" => fields.etcd = None,
        "incident" => fields.incident = None,
        "duration_ms" => fields.duration = None,
        "started_at" => fields.started_at = None,
        "request_id" => fields.request.id = None,
        "request_primary" => fields.request.primary = false,
        "request_op" => fields.request.op = None,
        "request_bytes" => fields.request.bytes = None,
        "response_bytes" => fields.request.response_bytes = None,
        "response_count" => fields.request.response_count = None,
        "k8s_verb" => fields.k8s_verb = None,
        "error_type" => fields.error_type = None,
        "leader_id" => fields.leader_id = None,
        "raft_term" => fields.raft_term = None,
        "log_line" => fields.log_line = 0,
        _ => TEXTS.iter().filter(|slot| slot.name == name).for_each(|slot| *(slot.place)(fields) = None),
    }
}
