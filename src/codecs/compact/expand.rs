//! A compact line back into a line that etcdship reads: the JSON that etcd would have logged, or a record.

use std::time::Duration;

use xxhash_rust::xxh3::xxh3_128;

use super::forms::FORMS;
use super::pairs::{self, Pair};
use super::request::{self, SLOWEST, STEP_SEPARATOR};
use super::{is_etcd_line, is_in_name};
use crate::etcd::catalogue::{self, pattern::Captures};
use crate::etcd::duration;
use crate::record::{Field, FieldType, RecordType, Timestamp, text};

pub fn is_compact(line: &str) -> bool {
    line.starts_with("msg=\"")
}

/// `held` has the labels and the metadata of the line in its store, and `time` is its time there.
/// `None` if it is no compact line. A request that `condense` has joined gives several lines.
pub fn expand(line: &str, held: &[(String, String)], time: Timestamp) -> Option<Vec<String>> {
    let held = Vec::from_iter(held.iter().map(|(name, value)| (name, text::escape(value))));
    let mut pairs = pairs::read(line).filter(|_| is_compact(line))?;
    // Raft's lines in etcd 3.4 have only seconds, and must not pass for exact.
    let time = time.to_string().replace(".000000Z", "Z");
    let own_count = pairs.len();
    pairs.extend(held.iter().map(|(name, escaped)| Pair { name, escaped, has_quotes: true }));
    pairs.push(Pair { name: "timestamp", escaped: &time, has_quotes: true });
    let line = Line { pairs, own_count };
    let record_type = line.get("record_type").map_or(Some(RecordType::Log), RecordType::named)?;
    let event_name = line.get("event_name")?;
    Some(match request::line_of(event_name) {
        // They are found again in the lines.
        _ if record_type == RecordType::Incident => Vec::new(),
        _ if !is_etcd_line(record_type, event_name) => vec![line.record()],
        None if line.get("caller").is_none()
            && line.get("stacktrace").is_some_and(|it| it.contains("goroutine ")) =>
        {
            vec![line.crash()]
        }
        None => vec![line.message()],
        Some(own) => {
            let is_joined = record_type == RecordType::Log && line.get("line_count").is_some();
            let has = |kind: &&str| match *kind {
                "trace" => is_joined && line.get("slowest_step").is_some(),
                "stats" => is_joined && line.get("client_address").is_some(),
                _ => false,
            };
            let kinds =
                ["apply", "trace", "loop", "stats"].into_iter().filter(|kind| *kind == own || has(kind));
            kinds.map(|kind| line.request(kind, kind == own)).collect()
        }
    })
}

struct Line<'a> {
    /// The line's own, and then the store's.
    pairs: Vec<Pair<'a>>,
    own_count: usize,
}

/// A JSON object's members, each after a comma.
#[derive(Default)]
struct Members(String);

impl Members {
    fn json(&mut self, name: &str, json: &str) {
        self.0.extend([",\"", name, "\":", json]);
    }

    fn text(&mut self, name: &str, escaped: Option<&str>) {
        escaped.into_iter().for_each(|escaped| self.json(name, &["\"", escaped, "\""].concat()));
    }

    fn object(self) -> String {
        ["{", self.0.get(1..).unwrap_or_default(), "}"].concat()
    }
}

impl<'a> Line<'a> {
    fn get(&self, name: &str) -> Option<&'a str> {
        self.pairs.iter().find(|pair| pair.name == name).map(|pair| pair.escaped)
    }

    /// The members of an object, with their names inside it.
    fn members_of(&self, object: &'a str) -> impl Iterator<Item = (&'a str, Pair<'a>)> {
        let own = self.pairs[..self.own_count].iter();
        own.filter_map(move |pair| Some((pair.name.strip_prefix(object)?.strip_prefix('.')?, *pair)))
    }

    fn zap(&self, message: &str, add: impl FnOnce(&mut Members)) -> String {
        let mut line = Members::default();
        line.text("level", self.get("level").or(Some("info")));
        line.text("ts", self.get("timestamp"));
        line.text("logger", self.get("logger"));
        line.text("caller", self.get("caller"));
        line.text("msg", Some(message));
        add(&mut line);
        line.text("error", self.get("error_message"));
        line.text("stacktrace", self.get("stacktrace"));
        line.object()
    }

    /// As the Go runtime prints it.
    fn crash(&self) -> String {
        let [message, stack] =
            ["msg", "stacktrace"].map(|name| text::unescape(self.get(name).unwrap_or_default()));
        match self.get("level") {
            Some("panic") => format!("panic: {message}\n\n{stack}"),
            Some("fatal") => format!("fatal error: {message}\n\n{stack}"),
            _ => stack.into(),
        }
    }

    fn took(&self) -> Option<String> {
        self.get("duration_ms").map(|millis| [millis, "ms"].concat())
    }

    fn message(&self) -> String {
        let own =
            |name: &str| self.pairs[..self.own_count].iter().find(|it| it.name == name).map(|it| it.escaped);
        let roles = ["member", "peer", "leader"]
            .map(|role| own(&format!("{role}_name")).zip(own(&format!("{role}_id"))));
        let (given, mut message) = (self.get("msg").unwrap_or_default(), String::new());
        let is_gap = |each: char| !each.is_ascii() || !is_in_name(each as u8);
        for piece in given.split_inclusive(is_gap) {
            let (word, gap) = piece.split_at(piece.trim_end_matches(is_gap).len());
            let id = roles.iter().flatten().find(|(name, _)| *name == word).map(|(_, id)| *id);
            message.extend([id.unwrap_or(word), gap]);
        }
        self.zap(&message, |line| {
            let before = line.0.len();
            if message == given {
                line.text("local-member-id", own("member_id"));
                line.text("remote-peer-id", own("peer_id"));
            }
            self.members_of("etcd").for_each(|(name, pair)| line.json(name, &pair.json()));
            // Members would take the place of what a sentence's own pattern captures.
            let mut captures = Captures::default();
            catalogue::find(&message, &mut captures);
            let is_in_sentence = line.0.len() == before && captures.iter().any(|(it, _)| it.name == "took");
            line.text("took", self.took().as_deref().filter(|_| !is_in_sentence));
        })
    }

    fn request(&self, kind: &str, is_own: bool) -> String {
        let get = |name: &str| self.get(name);
        let mut forms = FORMS.of_line(kind).iter();
        let usual_message = forms.next().and_then(|message| message.rebuild(&get));
        let message = self.get("message").filter(|_| is_own).or(usual_message.as_deref()).unwrap_or("trace");
        self.zap(message, |line| {
            // logfmt has put underscores for the spaces in a name.
            let is_named = |form_name: &str, name: &str| form_name.replace(' ', "_") == name;
            for form in forms {
                let whole = self.members_of("etcd").find(|(name, _)| is_named(form.name, name));
                let value = whole.map(|(_, pair)| pair.json()).or_else(|| form.rebuild(&get));
                value.into_iter().for_each(|value| line.json(form.name, &value));
            }
            for (name, pair) in self.members_of("etcd").filter(|_| is_own) {
                if !FORMS.of_line(kind).iter().any(|form| is_named(form.name, name)) {
                    line.json(name, &pair.json());
                }
            }
            let (duration_name, start_name) = match kind {
                "apply" => return line.text("took", self.took().as_deref()),
                "stats" => ("time spent", "start time"),
                _ => ("duration", "start"),
            };
            line.text(duration_name, self.took().as_deref());
            line.text(start_name, self.start().as_deref());
            self.steps().filter(|_| kind != "stats").into_iter().for_each(|steps| line.json("steps", &steps));
        })
    }

    fn start(&self) -> Option<String> {
        let from_duration = || {
            let end = Timestamp::from_micros(
                self.get("timestamp")?.parse::<jiff::Timestamp>().ok()?.as_microsecond(),
            );
            Some(
                end.minus(self.took().and_then(|took| duration::parse(&took)).unwrap_or(Duration::ZERO))
                    .to_string(),
            )
        };
        self.get("started_at").map(str::to_owned).or_else(from_duration)
    }

    fn steps(&self) -> Option<String> {
        let slowest = self.get("slowest_step").zip(self.get("slowest_step_ms"));
        let slowest = slowest.filter(|_| self.get("etcd.steps").is_none())?;
        let steps = self.get("steps").unwrap_or(SLOWEST).split(STEP_SEPARATOR).map(|step| {
            let (name, millis) = step.rsplit_once(' ').unwrap_or(slowest);
            format!("\"'{name}'  (duration: {millis}ms)\"")
        });
        Some(format!("[{}]", Vec::from_iter(steps).join(",")))
    }

    fn record(&self) -> String {
        let (mut record, mut identity) = (Members::default(), String::new());
        self.pairs.iter().for_each(|pair| identity.extend([pair.name, pair.escaped]));
        let id = format!("{:032x}", xxh3_128(identity.as_bytes()));
        for field in Field::ALL {
            let (name, given) = (field.name, self.get(field.name));
            match (name, field.holds) {
                ("level", _) => record.text(name, given.or(Some("info"))),
                ("message", _) => record.text(name, self.get("msg")),
                ("record_type", _) => record.text(name, given.or(Some("log"))),
                ("record_id", _) => record.text(name, Some(&id)),
                ("log_stream", _) => record.text(name, given.or(self.get("instance")).or(Some(""))),
                (_, FieldType::List) => {
                    let items =
                        given.unwrap_or_default().split_terminator(',').map(|item| format!("\"{item}\""));
                    record.json(name, &format!("[{}]", Vec::from_iter(items).join(",")));
                }
                (_, FieldType::Object) if self.members_of(name).next().is_some() => {
                    let mut members = Members::default();
                    self.members_of(name).for_each(|(member, pair)| members.json(member, &pair.json()));
                    record.json(name, &members.object());
                }
                (_, FieldType::Text | FieldType::Time) => record.text(name, given),
                _ => self
                    .pairs
                    .iter()
                    .filter(|pair| pair.name == name)
                    .take(1)
                    .for_each(|it| record.json(name, &it.json())),
            }
        }
        record.object()
    }
}
