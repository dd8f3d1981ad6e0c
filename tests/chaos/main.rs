//! Kills the real binary at random, while its logs rotate, its pipeline is reloaded and its destination fails,
//! and compares what arrived with what was written. `docs/benchmarks.md` has the method and the variables.

#[path = "../support/binary.rs"]
mod binary;
#[allow(dead_code, reason = "the sinks' tests use the rest")]
#[path = "../support/loki.rs"]
mod loki_double;
#[allow(dead_code, reason = "the sinks' tests use the rest")]
#[path = "../support/receiver.rs"]
mod receiver;
#[path = "../support/rotation.rs"]
mod rotation;

mod coverage;
#[cfg(feature = "kafka")]
mod kafka;
mod ledger;
mod loki;
mod member;
mod pipe;
mod pipeline;
mod plan;
mod process;
mod sender;
mod trial;
mod web;

use std::time::Duration;

use trial::Trial;
use web::Web;

fn variable(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect(name))
}

fn long() -> Trial {
    Trial {
        seed: variable("CHAOS_SEED", 1),
        lines: variable("CHAOS_LINES", 1_000_000),
        kills: variable("CHAOS_KILLS", 200),
        pipe_window: Duration::from_millis(variable("CHAOS_PIPE_MS", 1000)),
    }
}

#[test]
fn a_short_run_loses_nothing() {
    // The window allows for a debug build on a busy machine.
    Trial { seed: variable("CHAOS_SEED", 1), lines: 12_000, kills: 12, pipe_window: Duration::from_secs(5) }
        .run(&mut Web::http());
}

#[test]
#[ignore = "takes minutes"]
fn a_long_run_to_http_loses_nothing() {
    long().run(&mut Web::http());
}

#[test]
#[ignore = "takes minutes"]
fn a_long_run_to_the_loki_double_loses_nothing() {
    long().run(&mut Web::loki_double());
}

#[test]
#[ignore = "takes minutes, and needs LOKI_URL"]
fn a_long_run_to_real_loki_loses_nothing() {
    long().run(&mut Web::real_loki());
}

#[cfg(feature = "kafka")]
#[test]
#[ignore = "takes minutes, and restarts the broker of tests/services/kafka.sh"]
fn a_long_run_to_kafka_loses_nothing() {
    long().run(&mut kafka::Kafka::new());
}
