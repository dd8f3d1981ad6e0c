//! A record's raw form: the lines as they were read, or a zap line made from its fields.

use std::fmt::Write;
use std::sync::OnceLock;

use super::{Record, Span};

#[derive(Clone, Debug)]
pub enum Raw {
    /// The lines as read, with credentials masked. Not escaped.
    Read(Span),
    /// The line is gone, so one is made when it is first asked for. Most outputs never ask.
    Rebuilt(OnceLock<Box<str>>),
}

impl Raw {
    pub fn rebuilt() -> Self {
        Self::Rebuilt(OnceLock::new())
    }
}

impl Default for Raw {
    fn default() -> Self {
        Self::Read(Span::default())
    }
}

impl<'a> Record<'a> {
    /// The lines as they were read, with credentials masked. For a record that was read from etcdship's own
    /// output, the JSON line that etcd would have written for it.
    pub fn raw(&self) -> &'a str {
        match &self.fields.raw {
            Raw::Read(span) => self.escaped(*span),
            Raw::Rebuilt(line) => line.get_or_init(|| self.zap_line().into()),
        }
    }

    fn zap_line(&self) -> String {
        let fields = self.fields;
        let text = |line: &mut String, name: &str, span: Option<Span>| {
            if let Some(span) = span {
                line.extend([",\"", name, "\":\"", self.escaped(span), "\""]);
            }
        };
        let mut line = String::with_capacity(fields.text.len());
        let _ = write!(line, "{{\"level\":\"{}\",\"ts\":\"{}\"", fields.level.name(), fields.timestamp);
        text(&mut line, "logger", fields.logger);
        text(&mut line, "caller", fields.caller);
        text(&mut line, "msg", Some(fields.message));
        if let Some(members) = fields.etcd.filter(|members| members.length() > 0) {
            line.extend([",", self.escaped(members)]);
        }
        text(&mut line, "error", fields.error_message);
        text(&mut line, "stacktrace", fields.stacktrace);
        line + "}"
    }
}
