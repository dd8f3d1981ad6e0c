use super::{Batch, Value};

/// What transforms did to a record's fields, kept beside them so that untouched records stay cheap.
#[derive(Clone, Debug, Default)]
pub struct Overlay {
    /// A name with its new value, or with none if it was removed.
    changes: Vec<(Box<str>, Option<Value<'static>>)>,
}

impl Overlay {
    pub(super) fn change(&self, name: &str) -> Option<Option<&Value<'static>>> {
        self.changes.iter().find(|(changed, _)| **changed == *name).map(|(_, value)| value.as_ref())
    }

    pub(super) fn values(&self) -> impl Iterator<Item = (&str, &Value<'static>)> {
        self.changes.iter().filter_map(|(name, value)| Some((&**name, value.as_ref()?)))
    }
}

impl Batch {
    /// Adds or replaces a top-level field of the record at `index`.
    pub fn set(&mut self, index: usize, name: &str, value: Value<'static>) {
        self.change(index, name, Some(value));
    }

    /// Removes a top-level field of the record at `index`.
    pub fn remove(&mut self, index: usize, name: &str) {
        self.change(index, name, None);
    }

    /// Gives a top-level field of the record at `index` another name, if it has that field.
    pub fn rename(&mut self, index: usize, from: &str, to: &str) {
        if let Some(value) = self.record(index).get(from).map(Value::into_owned) {
            self.remove(index, from);
            self.set(index, to, value);
        }
    }

    fn change(&mut self, index: usize, name: &str, value: Option<Value<'static>>) {
        let changes = &mut self.fields_mut(index).overlay.get_or_insert_default().changes;
        changes.retain(|(changed, _)| **changed != *name);
        changes.push((name.into(), value));
    }
}
