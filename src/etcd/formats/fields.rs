use std::ops::Range;

use crate::etcd::json::{self, Member};

/// The fields of a line that enrichment reads. Each is a JSON value as written, or empty.
#[derive(Default)]
pub struct LineFields<'a> {
    pub level: &'a str,
    pub ts: &'a str,
    pub logger: &'a str,
    pub caller: &'a str,
    pub msg: &'a str,
    pub error: &'a str,
    pub stacktrace: &'a str,
    /// The line's main duration and its start, under whichever name.
    pub duration: &'a str,
    pub start: &'a str,
    pub prefix: &'a str,
    pub request: &'a str,
    pub response: &'a str,
    pub method: &'a str,
    pub request_size: &'a str,
    pub response_count: &'a str,
    pub response_size: &'a str,
    pub remote: &'a str,
    pub user: &'a str,
    pub operation: &'a str,
    pub detail: &'a str,
    pub steps: &'a str,
    pub local_member: &'a str,
    pub peer: &'a str,
    /// Members on some lines, but versions or paths on others.
    pub from: &'a str,
    pub to: &'a str,
    /// An alarm, or the outcome of a health check.
    pub status: &'a str,
    /// Whether a field names the cluster, the member or its version, or gives a peer's address.
    pub tells_identity: bool,
    object: &'a str,
    /// The members that have no place of their own in the record. They nearly always form one run.
    first_run: Range<usize>,
    more_runs: Vec<Range<usize>>,
}

impl<'a> LineFields<'a> {
    /// Reads the compact object that starts `text`, and returns its length. With `has_header`, the
    /// object is a whole zap line rather than the fields that follow a message.
    #[inline(always)]
    pub fn scan(&mut self, text: &'a str, has_header: bool) -> Option<usize> {
        self.object = text;
        let read = if has_header { self.usual_header().unwrap_or(0) } else { 0 };
        json::scan(
            text,
            read,
            #[inline(always)]
            |member| self.add(member, has_header),
        )
    }

    /// Reads the members that zap starts every line with, if they are all in its order, and returns their end.
    #[inline(always)]
    fn usual_header(&mut self) -> Option<usize> {
        let (text, at) = (self.object, &mut 0);
        let level = json::expect_string(text, at, b"{\"level\":").filter(|level| *level != "\"dpanic\"")?;
        let ts = json::expect_string(text, at, b",\"ts\":")?;
        let logger = json::expect_string(text, at, b",\"logger\":").unwrap_or_default();
        let caller = json::expect_string(text, at, b",\"caller\":")?;
        let msg =
            json::expect_string(text, at, b",\"msg\":").filter(|_| logger.len() != 2 && caller.len() != 2)?;
        (self.level, self.ts, self.logger, self.caller, self.msg) = (level, ts, logger, caller, msg);
        Some(*at)
    }

    #[inline(always)]
    fn add(&mut self, Member { name, value, range }: Member<'a>, has_header: bool) {
        let is_text = value.len() > 2 && value.starts_with('"');
        let (slot, has_own_place) = match name {
            "level" if has_header => (&mut self.level, value != "\"dpanic\""),
            "ts" if has_header => (&mut self.ts, true),
            "caller" if has_header && is_text => (&mut self.caller, true),
            "msg" if has_header && value.starts_with('"') => (&mut self.msg, true),
            "logger" if has_header && is_text => (&mut self.logger, true),
            "error" if is_text => (&mut self.error, true),
            "stacktrace" if is_text => (&mut self.stacktrace, true),
            "took" | "duration" | "time spent" | "exceeded-duration" => (&mut self.duration, false),
            "start" | "start time" => (&mut self.start, false),
            "prefix" => (&mut self.prefix, false),
            "request" | "request content" => (&mut self.request, false),
            "response" => (&mut self.response, false),
            "response type" => (&mut self.method, false),
            "request size" => (&mut self.request_size, false),
            "response count" => (&mut self.response_count, false),
            "response size" => (&mut self.response_size, false),
            "remote" | "remote-addr" => (&mut self.remote, false),
            "user" | "user-name" => (&mut self.user, false),
            "operation" => (&mut self.operation, false),
            "detail" => (&mut self.detail, false),
            "steps" => (&mut self.steps, false),
            "local-member-id" => (&mut self.local_member, false),
            "remote-peer-id"
            | "peer-id"
            | "remote-member-id"
            | "member-id"
            | "added-peer-id"
            | "promoted-member-id"
            | "removed-remote-peer-id"
            | "updated-remote-peer-id"
            | "recovered-remote-peer-id"
            | "removed-member-id"
            | "remote-peer-id-from"
            | "remote-peer-server-name"
            | "remote-snapshot-sender-id"
            | "follower-peer-id"
            | "transferee-member-id"
            | "new-leader-member-id"
            | "raft-conf-change-node-id" => (&mut self.peer, false),
            "from" => (&mut self.from, false),
            "to" => (&mut self.to, false),
            "alarm" | "reason" | "output" => (&mut self.status, false),
            "cluster-id"
            | "local-member-cluster-id"
            | "name"
            | "args"
            | "etcd-version"
            | "local-server-version"
            | "initial-cluster"
            | "address"
            | "remote-peer-urls"
            | "updated-remote-peer-urls" => {
                self.tells_identity = true;
                return self.leave_over(range);
            }
            _ => return self.leave_over(range),
        };
        if slot.is_empty() {
            *slot = value;
            if has_own_place {
                return;
            }
        }
        self.leave_over(range);
    }

    #[inline(always)]
    fn leave_over(&mut self, member: Range<usize>) {
        let last = self.more_runs.last_mut().unwrap_or(&mut self.first_run);
        if last.end == 0 {
            *last = member;
        } else if last.end + 1 == member.start {
            last.end = member.end;
        } else {
            self.more_runs.push(member);
        }
    }

    /// The members for the record's `etcd` object, in runs to be joined by commas.
    pub fn leftovers(&self) -> (&'a str, impl ExactSizeIterator<Item = &'a str>) {
        (&self.object[self.first_run.clone()], self.more_runs.iter().map(|run| &self.object[run.clone()]))
    }
}
