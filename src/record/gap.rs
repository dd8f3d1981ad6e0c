use std::sync::Arc;

use super::{Batch, Clock, Level, Origin, RecordId, RecordType, Timestamp};

/// A known loss, which is reported in the stream where the lost data would have been.
#[derive(Clone, Debug, Default)]
pub struct Loss {
    /// What, how much and why.
    pub message: String,
    pub bytes: Option<u64>,
    pub records: Option<u64>,
    /// When it became known, if that was before it was read.
    pub time: Option<Timestamp>,
    /// Distinguishes this loss from others with the same message, and is the same if it is reported again.
    pub seed: u64,
}

impl Loss {
    /// A batch of one `gap` record.
    pub fn into_batch(self, origin: &Arc<Origin>) -> Batch {
        let mut batch = Batch::default();
        let mut draft = batch.draft("");
        draft.fields.message = draft.keep_plain(&self.message);
        let fields = draft.fields;
        (fields.record_type, fields.event_name, fields.level) = (RecordType::Gap, "gap", Level::Error);
        (fields.timestamp, fields.clock) =
            self.time.map_or((Timestamp::now(), Clock::Reading), |time| (time, Clock::Wrapper));
        fields.record_id = RecordId::new(self.seed, 0, self.message.as_bytes());
        (fields.lost_bytes, fields.lost_records) = (self.bytes, self.records);
        batch.set_origin(0, origin);
        batch
    }
}
