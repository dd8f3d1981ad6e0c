//! Refuses `--member` for the logs of several members, which it would all give one name.

use super::Status;
use crate::pipeline::Transform;
use crate::record::{Batch, MemberId};
use crate::wording::quoted;

/// The first stream that has named its member, and that member's id. A member that is replaced keeps its stream.
#[derive(Default)]
pub struct OneMember(Option<(String, MemberId)>);

impl Transform for OneMember {
    fn apply(&mut self, batch: &mut Batch) {
        for origin in batch.origins() {
            let Some(id) = origin.member_id else { continue };
            let (stream, known) = self.0.get_or_insert_with(|| (origin.log_stream.clone(), id));
            if *stream == origin.log_stream {
                *known = id;
            } else if *known != id {
                let name = quoted(origin.member_name.as_deref().unwrap_or_default());
                tracing::error!(
                    "--member says whose log this is, but {} and {} are from different members. To select one \
                     member's lines, use --where 'member_name == \"{name}\"'",
                    quoted(stream),
                    quoted(&origin.log_stream)
                );
                // Nothing may be written or saved under the wrong name.
                std::process::exit(Status::Misused as i32);
            }
        }
    }
}
