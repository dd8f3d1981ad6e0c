use std::sync::Arc;

use super::{Batch, Clock, Origin, RecordId, RecordType, Timestamp};

impl Batch {
    /// One `heartbeat` record, which shows that a stream is being followed although it is silent.
    pub(crate) fn heartbeat(origin: &Arc<Origin>, now: Timestamp) -> Self {
        let mut batch = Self::default();
        let mut draft = batch.draft("");
        draft.fields.message = draft.keep_plain("etcdship is following this log");
        let fields = draft.fields;
        (fields.record_type, fields.event_name) = (RecordType::Heartbeat, "heartbeat");
        (fields.timestamp, fields.clock) = (now, Clock::Reading);
        let whose = format!("{:?} {} {}", origin.cluster_name, origin.instance, origin.log_stream);
        fields.record_id = RecordId::new(now.micros() as u64, 0, whose.as_bytes());
        batch.set_origin(0, origin);
        batch
    }
}
