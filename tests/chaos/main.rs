//! Kills the real binary at random, while its logs rotate and its destination fails, and compares what
//! arrived with an unbroken run. `docs/delivery.md` has the method and the variables.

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

#[cfg(feature = "kafka")]
mod kafka;
mod ledger;
mod member;
mod trial;
mod web;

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
    }
}

#[test]
fn a_short_run_loses_nothing() {
    Trial { seed: variable("CHAOS_SEED", 1), lines: 12_000, kills: 8 }.run(&mut Web::http());
}

#[test]
#[ignore = "takes minutes"]
fn a_long_run_to_http_loses_nothing() {
    long().run(&mut Web::http());
}

#[test]
#[ignore = "takes minutes"]
fn a_long_run_to_loki_loses_nothing() {
    long().run(&mut Web::loki());
}

#[cfg(feature = "kafka")]
#[test]
#[ignore = "takes minutes, and restarts the broker of tests/services/kafka.sh"]
fn a_long_run_to_kafka_loses_nothing() {
    long().run(&mut kafka::Kafka::new());
}
