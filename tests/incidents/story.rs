//! Writes the logs of a made-up cluster, in etcd 3.5's words. Times are seconds from its first start.

use etcdship::Timestamp;
use serde_json::{Value, json};

use crate::harness::Live;

/// 2026-01-01T00:00:00Z.
const EPOCH: f64 = 1_767_225_600.0;
pub const HOUR: f64 = 3600.0;

pub fn time(seconds: f64) -> Timestamp {
    Timestamp::from_micros(((EPOCH + seconds) * 1e6).round() as i64)
}

/// From `from` until before `to`.
pub fn every(step: f64, from: f64, to: f64) -> impl Iterator<Item = f64> {
    (0..).map(move |count| from + step * f64::from(count)).take_while(move |&at| at < to)
}

pub struct Story {
    pub names: Vec<String>,
    /// Tells the ids of one cluster from another's.
    cluster: u64,
    /// Time, member, and the line without its time.
    lines: Vec<(f64, usize, Value)>,
    leader: usize,
    term: u64,
}

impl Story {
    /// Three members that start, and elect the first.
    pub fn new() -> Self {
        Self::blank(3, 1).booted()
    }

    /// Members that have logged nothing yet.
    pub fn blank(members: usize, cluster: u64) -> Self {
        let names = (0..members).map(|member| format!("cp-{member}")).collect();
        Self { names, cluster, lines: Vec::new(), leader: 0, term: 1 }
    }

    pub fn booted(mut self) -> Self {
        self.all().into_iter().for_each(|member| self.start(0.0, member));
        self.all().into_iter().for_each(|member| self.connect(0.5, member, &self.all()));
        self.elect(1.0, 0, &self.all());
        self.all().into_iter().for_each(|member| self.ready(1.1, member));
        self
    }

    pub fn all(&self) -> Vec<usize> {
        (0..self.names.len()).collect()
    }

    pub fn others(&self, member: usize) -> Vec<usize> {
        self.all().into_iter().filter(|&other| other != member).collect()
    }

    fn number(&self, member: usize) -> u64 {
        0xabcd_0000_0000_0001 + (self.cluster << 32) + member as u64
    }

    pub fn id(&self, member: usize) -> String {
        format!("{:x}", self.number(member))
    }

    pub fn say(&mut self, at: f64, member: usize, level: &str, message: &str, mut fields: Value) {
        (fields["level"], fields["msg"]) = (level.into(), message.into());
        self.lines.push((at, member, fields));
    }

    fn raft(&mut self, at: f64, member: usize, message: &str) {
        let message = message.replace("SELF", &self.id(member)).replace("TERM", &self.term.to_string());
        self.say(at, member, "info", &message, json!({ "logger": "raft" }));
    }

    pub fn start(&mut self, at: f64, member: usize) {
        let url = |member: usize| format!("http://192.0.2.{}:2380", member + 1);
        let settings =
            json!({ "etcd-version": "3.5.21", "name": self.names[member], "election-timeout": "1s" });
        self.say(at, member, "info", "starting an etcd server", settings);
        let own = json!({ "local-member-id": self.id(member), "cluster-id": format!("c1{}", self.cluster) });
        self.say(at + 0.1, member, "info", "restarting local member", own.clone());
        let voters: Vec<String> =
            self.all().into_iter().map(|voter| self.number(voter).to_string()).collect();
        self.raft(at + 0.1, member, &format!("SELF switched to configuration voters=({})", voters.join(" ")));
        for peer in self.all() {
            let mut fields = own.clone();
            fields["recovered-remote-peer-id"] = self.id(peer).into();
            fields["recovered-remote-peer-urls"] = json!([url(peer)]);
            self.say(at + 0.1, member, "info", "recovered/added member from store", fields);
        }
    }

    pub fn ready(&mut self, at: f64, member: usize) {
        self.say(at, member, "info", "ready to serve client requests", json!({}));
    }

    /// Each of `peers` reaches the member.
    pub fn connect(&mut self, at: f64, member: usize, peers: &[usize]) {
        for &peer in peers.iter().filter(|&&peer| peer != member) {
            self.say(at, peer, "info", "peer became active", json!({ "peer-id": self.id(member) }));
        }
    }

    /// Each of `peers` loses the member.
    pub fn disconnect(&mut self, at: f64, member: usize, peers: &[usize], error: &str) {
        let error = format!("failed to read {} on stream Message ({error})", self.id(member));
        for &peer in peers.iter().filter(|&&peer| peer != member) {
            let fields = json!({ "peer-id": self.id(member), "error": error });
            self.say(at, peer, "warn", "peer became inactive (message send to peer failed)", fields);
        }
    }

    pub fn probe_fails(&mut self, at: f64, member: usize, prober: usize) {
        let error = "dial tcp 192.0.2.9:2380: connect: connection refused";
        let fields = json!({ "remote-peer-id": self.id(member), "rtt": "0s", "error": error });
        self.say(at, prober, "warn", "prober detected unhealthy status", fields);
    }

    pub fn stop(&mut self, at: f64, member: usize, peers: &[usize]) {
        self.say(at, member, "info", "received signal; shutting down", json!({ "signal": "terminated" }));
        self.disconnect(at + 0.1, member, peers, "EOF");
    }

    /// The member starts again, and finds a leader among its peers.
    pub fn rejoin(&mut self, at: f64, member: usize) {
        self.start(at, member);
        self.connect(at + 0.3, member, &self.all());
        self.follow(at + 0.4, member);
        self.ready(at + 0.5, member);
    }

    pub fn elect(&mut self, at: f64, leader: usize, voters: &[usize]) {
        (self.leader, self.term) = (leader, self.term + 1);
        voters.iter().for_each(|&member| self.follow(at, member));
    }

    pub fn follow(&mut self, at: f64, member: usize) {
        self.raft(
            at,
            member,
            &format!("raft.node: SELF elected leader {} at term TERM", self.id(self.leader)),
        );
    }

    pub fn hand_over(&mut self, at: f64, heir: usize) {
        let fields =
            json!({ "local-member-id": self.id(self.leader), "transferee-member-id": self.id(heir) });
        self.say(at, self.leader, "info", "leadership transfer starting", fields);
        self.all().into_iter().for_each(|member| self.lose_leader(at + 0.01, member));
        self.elect(at + 0.02, heir, &self.all());
    }

    pub fn lose_leader(&mut self, at: f64, member: usize) {
        self.raft(at, member, &format!("raft.node: SELF lost leader {} at term TERM", self.id(self.leader)));
    }

    pub fn campaign(&mut self, from: f64, to: f64, member: usize) {
        every(1.5, from, to)
            .for_each(|at| self.raft(at, member, "SELF is starting a new election at term TERM"));
    }

    /// Every member is without a leader for `length`, for no reason that the logs give.
    pub fn outage(&mut self, at: f64, length: f64) {
        for member in self.all() {
            self.lose_leader(at, member);
            self.campaign(at + 0.1, at + length, member);
        }
        self.elect(at + length, self.leader, &self.all());
    }

    /// A read that ends at `at`.
    pub fn slow_read(&mut self, at: f64, member: usize, took: f64, key: &str) {
        let request = format!("key:{key:?} ");
        let fields = json!({
            "took": format!("{took}s"), "prefix": "read-only range ", "request": request,
            "response": "range_response_count:1 size:400",
        });
        self.say(at, member, "warn", "apply request took too long", fields);
    }

    /// A write through the first member, which `members` are slow to apply.
    pub fn slow_write(&mut self, at: f64, members: &[usize], serial: u64) {
        let id = (self.number(0) << 48) + serial;
        let request = format!("header:<ID:{id} > put:<key:\"/registry/pods/a/b\" value_size:9 >");
        let fields = json!({ "took": "200ms", "prefix": "", "request": request, "response": "size:5" });
        members
            .iter()
            .for_each(|&member| self.say(at, member, "warn", "apply request took too long", fields.clone()));
    }

    pub fn slow_sync(&mut self, at: f64, member: usize) {
        self.say(at, member, "warn", "slow fdatasync", json!({ "took": "1.2s", "expected-duration": "1s" }));
    }

    /// A routine line from every member, which shows only that time has passed.
    pub fn compact(&mut self, at: f64) {
        self.all()
            .into_iter()
            .for_each(|member| self.say(at, member, "info", "compact tree index", json!({ "revision": 7 })));
    }

    /// Moves the clock of one member.
    pub fn skew(&mut self, member: usize, by: f64) {
        self.lines.iter_mut().filter(|line| line.1 == member).for_each(|line| line.0 += by);
    }

    /// Each line with its member, in the order of arrival when a member's come `lag(member)` late.
    fn arrivals(&self, lag: impl Fn(usize) -> f64) -> Vec<(usize, String)> {
        let mut lines: Vec<_> = self.lines.iter().collect();
        lines.sort_by(|a, b| (a.0 + lag(a.1)).total_cmp(&(b.0 + lag(b.1))));
        let written = |(at, member, fields): &(f64, usize, Value)| {
            let mut line = fields.clone();
            line["ts"] = time(*at).to_string().into();
            (*member, line.to_string())
        };
        lines.into_iter().map(written).collect()
    }

    pub fn logs(&self) -> Vec<String> {
        let mut logs = vec![String::new(); self.names.len()];
        self.arrivals(|_| 0.0).into_iter().for_each(|(member, line)| logs[member] += &(line + "\n"));
        logs
    }

    pub fn live(&self, lag: impl Fn(usize) -> f64) -> Live {
        let mut live = Live::default();
        self.arrivals(lag).into_iter().for_each(|(member, line)| live.read(member, &line));
        live
    }
}
