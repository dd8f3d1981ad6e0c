//! Adding, changing and removing fields by name.

use super::{Batch, Field, FieldType, Level, Record, Value};

/// The edits that the typed fields cannot hold, kept beside them so that untouched records stay cheap.
#[derive(Clone, Debug, Default)]
pub struct Overlay {
    /// A name with its new value, or with none if it was removed.
    changes: Vec<(Box<str>, Option<Value<'static>>)>,
    /// Fields of a newer version, each with the field that it stood before. Other added fields come last.
    places: Vec<(Box<str>, &'static str)>,
    /// Whether any of the names is one of etcdship's own, or stands among them.
    hides_own: bool,
}

impl Overlay {
    #[inline]
    fn put(&mut self, name: &str, value: Option<Value<'static>>) {
        match self.changes.iter_mut().find(|(changed, _)| **changed == *name) {
            Some((_, old)) => *old = value,
            None => self.changes.push((name.into(), value)),
        }
    }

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
        let only_adds = self.has_typed_fields_intact();
        let added = self.changes().filter(move |(name, _)| only_adds || Field::named(name).is_none());
        added.filter_map(|(name, value)| Some((name, value?)))
    }

    pub(super) fn added_before(
        &self,
        own: &'static str,
    ) -> impl Iterator<Item = (&'a str, &'a Value<'static>)> + use<'a> {
        self.fields.overlay.iter().flat_map(move |overlay| {
            let names = overlay.places.iter().filter(move |(_, before)| *before == own);
            names.filter_map(|(name, _)| Some((&**name, overlay.change(name)??)))
        })
    }

    pub(super) fn added_last(&self) -> impl Iterator<Item = (&'a str, &'a Value<'static>)> + use<'a> {
        let places = self.fields.overlay.as_ref().map_or(&[][..], |overlay| &overlay.places);
        self.added().filter(move |(name, _)| places.iter().all(|(placed, _)| **placed != **name))
    }

    /// Whether every typed field holds what [`Self::get`] gives for its name.
    #[inline]
    pub(crate) fn has_typed_fields_intact(&self) -> bool {
        self.fields.overlay.as_ref().is_none_or(|overlay| !overlay.hides_own)
    }
}

impl super::Record<'_> {
    /// Whether a transform has set or removed this field.
    pub(crate) fn is_changed(&self, name: &str) -> bool {
        self.fields.overlay.as_ref().is_some_and(|overlay| overlay.change(name).is_some())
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
        self.clear_typed(index, name);
        if self.record(index).get(name).is_some() {
            self.overlay(index, name, None);
        }
    }

    /// Overrides or hides a field, and leaves the typed fields as they are.
    pub(crate) fn overlay(&mut self, index: usize, name: &str, value: Option<Value<'static>>) {
        let overlay = self.fields_mut(index).overlay.get_or_insert_default();
        overlay.hides_own |= Field::named(name).is_some();
        overlay.put(name, value);
    }

    /// As [`Self::set`], for a name that is known not to be one of etcdship's own.
    #[inline]
    pub(crate) fn add(&mut self, index: usize, name: &str, value: Value<'static>) {
        self.fields_mut(index).overlay.get_or_insert_default().put(name, Some(value));
    }

    /// Has an added field written before one of etcdship's own, rather than last.
    pub(crate) fn place_before(&mut self, index: usize, name: &str, own: &'static str) {
        let overlay = self.fields_mut(index).overlay.get_or_insert_default();
        overlay.places.push((name.into(), own));
        overlay.hides_own = true;
    }

    /// Removes an earlier tier's incident kind or severity that this version does not know, so that a new one shows.
    #[inline]
    pub(crate) fn forget_given_stamp(&mut self, index: usize) {
        if self.fields_mut(index).overlay.is_some() {
            for name in ["incident_id", "incident_kind", "incident_severity"] {
                self.forget_change(index, name);
            }
        }
    }

    pub(crate) fn forget_change(&mut self, index: usize, name: &str) {
        self.fields_mut(index).overlay.take_if(|overlay| {
            overlay.changes.retain(|(changed, _)| **changed != *name);
            overlay.changes.is_empty()
        });
    }

    /// `None` if no typed field can hold the value.
    fn set_typed(&mut self, index: usize, name: &str, value: &Value<'_>) -> Option<()> {
        let field = self.field_to_edit(index, name)?;
        if let ("level", Value::Text(level)) = (name, value) {
            self.fields_mut(index).level = Level::named(level)?;
            return Some(());
        }
        let (place, mut draft) = (field.span?, self.redraft(index));
        let span = match (field.holds, value) {
            (FieldType::Text, Value::Text(text)) => draft.keep_plain(text),
            (FieldType::Object, Value::Json(json)) => draft.keep(json.strip_prefix('{')?.strip_suffix('}')?),
            _ => return None,
        };
        (place.set)(draft.fields, span)
    }

    /// Empties a typed field, so that no codec or sink can show what was removed.
    fn clear_typed(&mut self, index: usize, name: &str) {
        let Some(field) = self.field_to_edit(index, name) else { return };
        // Later stages order and group records by the required fields, and find the peer's name by its id.
        let is_needed = field.is_required && field.span.is_none() || name == "peer_id";
        if !is_needed {
            (field.clear)(self.fields_mut(index));
        }
    }

    fn field_to_edit(&self, index: usize, name: &str) -> Option<Field> {
        let field = Field::named(name)?;
        // An edit does not change the raw form, so one that is made from the fields is made first.
        if field.span.is_some() || name == "level" {
            self.record(index).raw();
        }
        Some(field)
    }
}
