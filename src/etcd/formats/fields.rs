use std::ops::Range;

use crate::etcd::json::{self, Found};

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
        json::find_in_object(
            text.as_bytes(),
            read,
            #[inline(always)]
            |member| self.add(member, has_header),
        )
    }

    /// Reads the members of a record's `etcd` object.
    #[inline]
    pub fn scan_members(&mut self, members: &'a str) {
        self.object = members;
        json::find_members(members.as_bytes(), 0, |member| self.add(member, false));
    }

    /// Reads the members that zap starts every line with, if they are all in its order, and returns their end.
    #[inline(always)]
    fn usual_header(&mut self) -> Option<usize> {
        let mut rest = self.object;
        let level = json::expect_string(&mut rest, b"{\"level\":").filter(|level| *level != "\"dpanic\"")?;
        let ts = json::expect_string(&mut rest, b",\"ts\":")?;
        let logger = json::expect_string(&mut rest, b",\"logger\":").unwrap_or_default();
        let caller = json::expect_string(&mut rest, b",\"caller\":")?;
        let msg = json::expect_string(&mut rest, b",\"msg\":")
            .filter(|_| logger.len() != 2 && caller.len() != 2)?;
        (self.level, self.ts, self.logger, self.caller, self.msg) = (level, ts, logger, caller, msg);
        Some(self.object.len() - rest.len())
    }

    #[inline(always)]
    fn add(&mut self, member: Found<'a>, has_header: bool) {
        let Found { name, from_value, .. } = member;
        let is_text = || matches!(from_value, [b'"', first, ..] if *first != b'"');
        let (slot, has_own_place) = match name {
            b"level" if has_header => (&mut self.level, !from_value.starts_with(b"\"dpanic\"")),
            b"ts" if has_header => (&mut self.ts, true),
            b"caller" if has_header && is_text() => (&mut self.caller, true),
            b"msg" if has_header && from_value.starts_with(b"\"") => (&mut self.msg, true),
            b"logger" if has_header && is_text() => (&mut self.logger, true),
            b"error" if is_text() => (&mut self.error, true),
            b"stacktrace" if is_text() => (&mut self.stacktrace, true),
            b"took" | b"duration" | b"time spent" | b"exceeded-duration" => (&mut self.duration, false),
            b"start" | b"start time" => (&mut self.start, false),
            b"prefix" => (&mut self.prefix, false),
            b"request" | b"request content" => (&mut self.request, false),
            b"response" => (&mut self.response, false),
            b"response type" => (&mut self.method, false),
            b"request size" => (&mut self.request_size, false),
            b"response count" => (&mut self.response_count, false),
            b"response size" => (&mut self.response_size, false),
            b"remote" | b"remote-addr" => (&mut self.remote, false),
            b"user" | b"user-name" => (&mut self.user, false),
            b"operation" => (&mut self.operation, false),
            b"detail" => (&mut self.detail, false),
            b"steps" => (&mut self.steps, false),
            b"local-member-id" => (&mut self.local_member, false),
            b"remote-peer-id"
            | b"peer-id"
            | b"remote-member-id"
            | b"member-id"
            | b"added-peer-id"
            | b"promoted-member-id"
            | b"removed-remote-peer-id"
            | b"updated-remote-peer-id"
            | b"recovered-remote-peer-id"
            | b"removed-member-id"
            | b"remote-peer-id-from"
            | b"remote-peer-server-name"
            | b"remote-snapshot-sender-id"
            | b"follower-peer-id"
            | b"transferee-member-id"
            | b"new-leader-member-id"
            | b"raft-conf-change-node-id" => (&mut self.peer, false),
            b"from" => (&mut self.from, false),
            b"to" => (&mut self.to, false),
            b"alarm" | b"reason" | b"output" => (&mut self.status, false),
            b"cluster-id"
            | b"local-member-cluster-id"
            | b"name"
            | b"args"
            | b"etcd-version"
            | b"local-server-version"
            | b"initial-cluster"
            | b"address"
            | b"remote-peer-urls"
            | b"updated-remote-peer-urls" => {
                self.tells_identity = true;
                return self.leave_over(member.range);
            }
            _ => return self.leave_over(member.range),
        };
        if slot.is_empty() {
            *slot = member.value(self.object);
            if has_own_place {
                return;
            }
        }
        self.leave_over(member.range);
    }

    #[inline(always)]
    fn leave_over(&mut self, member: Range<usize>) {
        if self.first_run.end == 0 {
            self.first_run = member;
        } else if self.first_run.end + 1 == member.start {
            self.first_run.end = member.end;
        } else if let Some(last) = self.more_runs.last_mut().filter(|last| last.end + 1 == member.start) {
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
