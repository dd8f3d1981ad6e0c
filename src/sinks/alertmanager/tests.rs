//! The table's rules, in seconds of a made-up clock.

use std::collections::BTreeSet;
use std::time::Duration;

use super::alert::{self, Alert, Wanted};
use super::event::Event;
use super::health::Health;
use super::table::{AlertTable, MAX_INCIDENTS, MISSED_REMINDERS, Rules};
use crate::incidents::Severity::{self, Critical, Warning};
use crate::record::Timestamp;

pub const RULES: Rules = Rules {
    min_severity: Critical,
    lasting: Duration::from_secs(30),
    renew_every: Duration::from_secs(60),
    catch_up_wait: Duration::from_secs(10),
    give_up_after: Duration::from_secs(50_000),
};

pub fn at(second: i64) -> Timestamp {
    Timestamp::from_micros((1_000_000 + second) * 1_000_000)
}

fn open(id: &str, severity: Severity, second: i64) -> Event {
    Event {
        generator_url: None,
        id: id.into(),
        time: at(second),
        is_closed: false,
        is_settling: false,
        severity,
        is_urgent: false,
        started_at: at(second.min(0)),
        ended_at: at(second),
        labels: [("cluster_name".into(), "prod".into())].into(),
        annotations: [("incident_id".into(), id.into())].into(),
    }
}

pub fn urgent(id: &str, second: i64) -> Event {
    Event { is_urgent: true, ..open(id, Critical, second) }
}

pub fn closed(id: &str, second: i64) -> Event {
    Event { is_closed: true, ..open(id, Critical, second) }
}

struct Fixture {
    table: AlertTable,
    health: Health,
    blocked_sinks: BTreeSet<String>,
    rules: Rules,
    wanted: Wanted,
    is_finite: bool,
}

impl Default for Fixture {
    fn default() -> Self {
        Self::with(AlertTable::default())
    }
}

impl Fixture {
    fn with(table: AlertTable) -> Self {
        let (health, wanted) =
            (Health::new([].into(), &table), Wanted { from_revision: 0, is_renewal: true });
        Self { table, health, blocked_sinks: BTreeSet::new(), rules: RULES, wanted, is_finite: false }
    }

    fn restarted(&self, second: i64) -> Self {
        let entries = serde_json::from_value(serde_json::to_value(self.table.entries()).unwrap()).unwrap();
        let mut table = AlertTable::resuming(entries, at(second));
        table.hold_all(at(second), &RULES);
        Self::with(table)
    }

    fn sees(&mut self, event: Event, second: i64) -> &mut Self {
        self.health.observe(&mut self.table, event, at(second), &self.rules);
        self
    }

    /// What an Alertmanager that is up is sent.
    fn alerts(&mut self, second: i64) -> Vec<Alert> {
        self.health.update(&mut self.table, &self.blocked_sinks, at(second), &self.rules);
        self.table.advance(at(second), &self.rules, self.is_finite);
        let alerts = alert::alerts(&self.table, self.wanted, at(second), &self.rules);
        alerts.iter().for_each(|alert| self.table.confirm(&alert.firing, at(second)));
        self.wanted.from_revision = self.table.revision() + 1;
        alerts
    }

    fn states(&mut self, second: i64) -> String {
        let state = |alert: &Alert| {
            if alert.ends_at > at(second) { alert.firing.join("+") } else { "resolved".into() }
        };
        self.alerts(second).iter().map(state).collect()
    }
}

#[test]
fn it_fires_after_for_and_resolves_once() {
    let mut fixture = Fixture::default();
    fixture.sees(open("a", Warning, 0), 0).sees(open("a", Critical, 5), 5).sees(open("a", Critical, 20), 20);
    assert_eq!([34, 35, 9000].map(|second| fixture.states(second)), ["", "a", "a"]);
    fixture.sees(closed("a", 9001), 9001);
    assert_eq!([9001, 9002, 9999].map(|second| fixture.states(second)), ["resolved", "", ""]);
    assert!(fixture.table.entries().is_empty());
}

#[test]
fn easing_restarts_the_wait_but_does_not_end_a_page() {
    let mut fixture = Fixture::default();
    fixture
        .sees(open("a", Critical, 0), 0)
        .sees(open("a", Warning, 20), 20)
        .sees(open("a", Critical, 25), 25);
    assert_eq!([54, 55].map(|second| fixture.states(second)), ["", "a"]);
    let before = fixture.alerts(56).remove(0);
    fixture.sees(Event { labels: Default::default(), ..open("a", Warning, 60) }, 60);
    let after = fixture.alerts(60).remove(0);
    assert_eq!(
        (after.labels, after.starts_at, after.firing),
        (before.labels, before.starts_at, before.firing)
    );
}

#[test]
fn an_outage_that_is_settling_fires_only_if_it_comes_back() {
    let (mut fixture, critical) = (Fixture::default(), |second| open("a", Severity::Critical, second));
    fixture.sees(critical(0), 0).sees(Event { is_settling: true, ..critical(6) }, 6);
    assert!(fixture.alerts(31).is_empty());
    assert_eq!(fixture.sees(critical(32), 32).alerts(32).len(), 1);
}

#[test]
fn what_is_brief_or_mild_sends_nothing() {
    let mut fixture = Fixture::default();
    fixture.sees(open("a", Critical, 0), 0).sees(open("b", Warning, 0), 0).sees(closed("a", 29), 29);
    assert_eq!([29, 30, 999].map(|second| fixture.states(second)), ["", "", ""]);
}

#[test]
fn overlapping_incidents_are_one_alert_until_the_last_closes() {
    let mut fixture = Fixture::default();
    assert_eq!(fixture.sees(urgent("a", 0), 0).states(0), "a");
    assert_eq!(fixture.sees(urgent("b", 1), 1).alerts(1)[0].annotations["other_incident_ids"], "b");
    assert_eq!(fixture.sees(closed("a", 2), 2).states(2), "b");
    assert_eq!(fixture.alerts(3)[0].annotations["incident_id"], "b");
    assert_eq!(fixture.sees(closed("b", 4), 4).states(4), "resolved");
}

#[test]
fn an_old_incident_pages_only_if_it_is_open_after_catching_up() {
    let mut fixture = Fixture::default();
    assert_eq!(fixture.sees(urgent("over", -9000), 0).states(9), "");
    assert_eq!(fixture.sees(urgent("open", -8000), 9).states(18), "");
    assert_eq!(fixture.sees(closed("over", -7000), 18).states(27), "");
    assert_eq!(fixture.states(28), "open");
}

#[test]
fn a_log_whose_clock_is_off_still_pages() {
    for (behind, fires_at) in [(3600, 300), (5, 5)] {
        let mut fixture = Fixture::default();
        let pages = |&second: &i64| {
            let states = fixture.states(second);
            fixture.sees(urgent("a", second - behind), second);
            states == "a"
        };
        assert_eq!((0..999).find(pages), Some(fires_at));
    }
    assert_eq!(Fixture::default().sees(open("a", Critical, 3600), 0).states(30), "a");
}

#[test]
fn a_finite_run_pages_only_for_the_present() {
    let mut fixture = Fixture { is_finite: true, ..Fixture::default() };
    fixture.sees(urgent("history", -9000), 0).sees(urgent("recent", -60), 0).table.release_all();
    assert_eq!(fixture.states(0), "recent");
}

#[test]
fn a_page_that_nobody_took_outlives_its_incident() {
    let mut fixture = Fixture::default();
    fixture.sees(urgent("a", 0), 0).table.advance(at(0), &RULES, false);
    fixture.sees(closed("a", 100), 100);
    assert_eq!([900, 959, 960].map(|second| fixture.states(second)), ["a", "a", "resolved"]);
}

#[test]
fn after_a_restart_a_page_is_renewed_only_if_its_incident_is_still_open() {
    for (ends, states) in [(false, ["", "a"]), (true, ["resolved", ""])] {
        let mut fixture = Fixture::default();
        assert_eq!(fixture.sees(urgent("a", 0), 0).states(0), "a");
        fixture.table.hold_all(at(9000), &RULES);
        assert_eq!(fixture.states(9000), "");
        if ends {
            fixture.sees(closed("a", 50), 9001);
        }
        assert_eq!([9001, 9010].map(|second| fixture.states(second)), states);
    }
}

fn of_cluster(number: usize, event: Event) -> Event {
    Event { id: number.to_string(), labels: [("cluster_name".into(), number.to_string())].into(), ..event }
}

/// Two more critical incidents than there is room for.
fn overflowing() -> Fixture {
    let mut fixture = Fixture::default();
    (0..MAX_INCIDENTS + 2).for_each(|number| _ = fixture.sees(of_cluster(number, urgent("", 0)), 0));
    let alerts = fixture.alerts(0);
    assert_eq!(alerts.len(), MAX_INCIDENTS + 1);
    assert_eq!(alerts[0].labels["alertname"], "EtcdshipTooManyIncidents");
    fixture
}

#[test]
fn incidents_past_the_bound_share_a_page_until_each_has_closed_or_has_its_own() {
    let mut fixture = overflowing();
    assert!(fixture.sees(of_cluster(MAX_INCIDENTS, closed("", 1)), 1).states(1).starts_with("overflow"));
    (0..MAX_INCIDENTS).for_each(|number| _ = fixture.sees(of_cluster(number, closed("", 2)), 2));
    fixture.alerts(2);
    assert_eq!(fixture.states(999), "overflow");
    fixture.sees(of_cluster(MAX_INCIDENTS + 1, urgent("", 3600)), 3600);
    assert_eq!(fixture.states(3600), format!("resolved{}", MAX_INCIDENTS + 1));
}

#[test]
fn a_flood_of_late_events_does_not_put_the_shared_page_off() {
    let mut fixture = Fixture::default();
    (0..MAX_INCIDENTS).for_each(|number| _ = fixture.sees(of_cluster(number, urgent("", 0)), 0));
    for second in 2..=4 {
        fixture.sees(urgent(&format!("late {second}"), second - 2), second);
    }
    assert!(fixture.states(4).starts_with("overflow"));
}

#[test]
fn the_shared_page_survives_a_restart() {
    let mut fixture = overflowing().restarted(100);
    assert!(fixture.states(110).starts_with("overflow"));
    assert!(fixture.states(MISSED_REMINDERS.as_secs() as i64).starts_with("resolved"));
}

#[test]
fn mild_incidents_leave_room_for_a_page_and_are_forgotten_if_their_end_is_lost() {
    let mut fixture = Fixture::default();
    (0..2 * MAX_INCIDENTS).for_each(|number| _ = fixture.sees(of_cluster(number, open("", Warning, 0)), 0));
    assert_eq!(fixture.sees(urgent("a", 0), 0).states(0), "a");
    assert_eq!(fixture.sees(urgent("a", 49_999), 49_999).states(50_000), "a");
    assert_eq!(fixture.table.entries().len(), 1);
}

#[test]
fn between_renewals_each_alarm_is_sent_and_saved_once() {
    let mut fixture = Fixture::default();
    fixture.wanted.is_renewal = false;
    for number in 0..300 {
        assert_eq!(fixture.sees(of_cluster(number, urgent("", 0)), 0).states(0), number.to_string());
        assert_eq!(fixture.table.take_unsaved().count(), 1);
    }
}

#[test]
fn an_alert_starts_when_it_fires_and_tells_when_its_incident_did() {
    let alert = Fixture::default().sees(open("a", Critical, 0), 0).alerts(30).remove(0);
    assert_eq!((alert.starts_at, &alert.annotations["started_at"]), (at(30), &at(0).to_string()));
}

#[test]
fn an_open_incident_is_never_given_up() {
    let mut fixture =
        Fixture { rules: Rules { give_up_after: Duration::from_secs(60), ..RULES }, ..Fixture::default() };
    for hour in (0..100).map(|hour| hour * 3600) {
        assert_eq!(
            [fixture.sees(urgent("a", hour), hour).states(hour), fixture.states(hour + 3599)],
            ["a", "a"]
        );
    }
    // No reminder can come while etcdship is down, or does not read.
    let mut fixture = fixture.restarted(900_000);
    assert_eq!(fixture.states(900_010), "a");
    fixture.blocked_sinks.insert("loki".into());
    assert_eq!(fixture.states(2_000_000), "reading_stopped/lokia");
    assert_eq!(fixture.states(3_000_000), "reading_stopped/lokia");
    fixture.blocked_sinks.clear();
    assert_eq!([3_000_003, 3_003_600].map(|second| fixture.states(second)), ["resolveda", "a"]);
}

#[test]
fn reading_that_keeps_stopping_is_one_alert() {
    let mut fixture = Fixture::default();
    for second in 0..9 {
        fixture.blocked_sinks = (second % 2 == 0).then(|| "loki".to_owned()).into_iter().collect();
        assert_eq!(fixture.states(second), "reading_stopped/loki");
    }
    fixture.blocked_sinks.clear();
    assert_eq!(fixture.states(11), "resolved");
}

#[test]
fn a_stop_in_reading_is_not_taken_for_having_caught_up() {
    let mut fixture = Fixture { blocked_sinks: ["loki".into()].into(), ..Fixture::default() };
    fixture.sees(urgent("over", -9000), 0);
    assert!((0..100).all(|second| fixture.states(second) == "reading_stopped/loki"));
    fixture.blocked_sinks.clear();
    assert_eq!(fixture.sees(closed("over", -8000), 101).states(200), "resolved");
}

#[test]
fn a_page_ends_without_news_and_fires_again_with_it() {
    let mut fixture = Fixture::default();
    assert_eq!(fixture.sees(urgent("a", 0), 0).states(0), "a");
    assert_eq!(fixture.sees(urgent("a", 100), 100).states(50_099), "a");
    let last = fixture.alerts(50_100).remove(0);
    assert!(last.firing.is_empty() && last.annotations["close_reason"] == "given_up");
    assert_eq!(fixture.sees(urgent("a", 50_101), 50_101).states(50_101), "a");
    assert_eq!([100_101, 200_000].map(|second| fixture.states(second)), ["resolved", ""]);
    assert!(fixture.table.entries().is_empty());
}

#[test]
fn the_wait_for_news_starts_when_the_page_is_taken() {
    let mut fixture = Fixture::default();
    fixture.sees(urgent("a", 0), 0).table.advance(at(0), &RULES, false);
    assert_eq!([90_000, 139_999, 140_000].map(|second| fixture.states(second)), ["a", "a", "resolved"]);
}
