//! Every saved state, with the migrations that lead to its current version. `docs/contributing.md` has the same list.

use serde_json::Value;

use super::{Format, LoadError, migrations};

pub const CHECKPOINT: Format = Format { name: "checkpoint", migrations: &[migrations::checkpoint_v2] };
#[cfg(any(feature = "kafka", test))]
pub const KAFKA_PARTITION: Format =
    Format { name: "kafka_partition", migrations: &[migrations::kafka_partition_v2] };
#[cfg(any(feature = "kafka", test))]
pub const KAFKA_COMMIT: Format = Format { name: "kafka_commit", migrations: &[] };
pub const ALERTS: Format = Format { name: "alerts", migrations: &[migrations::alerts_v2] };
pub const BUFFER_MARKER: Format = Format { name: "buffer_marker", migrations: &[] };

pub const FILE_POSITION: Format = Format { name: "file_position", migrations: &[] };
pub const JOURNAL_POSITION: Format = Format { name: "journal_position", migrations: &[] };
pub const ENDPOINT_POSITION: Format = Format { name: "endpoint_position", migrations: &[] };
pub const STREAMS: Format = Format { name: "streams", migrations: &[migrations::streams_v2] };

// A transform's format has the name of its `type`, by which a renamed transform finds its state.
pub const INCIDENTS: Format = Format { name: "incidents", migrations: &[migrations::incidents_v2] };
pub const CONDENSE: Format = Format { name: "condense", migrations: &[] };
pub const DEDUPE: Format = Format { name: "dedupe", migrations: &[] };
pub const THROTTLE: Format = Format { name: "throttle", migrations: &[] };
pub const REDACT: Format = Format { name: "redact", migrations: &[] };

/// The states that a checkpoint or a partition's state holds.
const NESTED: [Format; 9] = [
    FILE_POSITION,
    JOURNAL_POSITION,
    ENDPOINT_POSITION,
    STREAMS,
    INCIDENTS,
    CONDENSE,
    DEDUPE,
    THROTTLE,
    REDACT,
];

/// Refuses nested states of which any is from a newer release, before some are used and others overwritten.
pub fn check_versions<'a>(nested: impl IntoIterator<Item = &'a Value>) -> Result<(), LoadError> {
    for saved in nested {
        if let Some(format) = NESTED.iter().find(|format| Format::name_of(saved) == Some(format.name)) {
            format.check_version(saved["version"].as_u64().unwrap_or_default())?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_gives_every_format_with_its_version() {
        let page =
            std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/contributing.md")).unwrap();
        for format in NESTED.iter().chain(&[CHECKPOINT, KAFKA_PARTITION, KAFKA_COMMIT, ALERTS, BUFFER_MARKER])
        {
            let row = format!("| `{}` | {} |", format.name, format.version());
            assert!(page.contains(&row), "docs/contributing.md lacks {row}");
        }
    }
}
