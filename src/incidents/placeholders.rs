//! Fills in the `{names}` of the texts that rules and the catalogue of reasons have.

use std::borrow::Cow;

use super::assess::Facts;
use super::member::{Member, MemberIndex};
use super::observe::TlsFiles;
use super::open_incident::Track;
use super::rules::Diagnosis;
use super::{etcdctl, offender};
use crate::record::text;

/// The names that [`Placeholders`] gives a meaning, whatever fields a line has.
const RESERVED: [&str; 17] = [
    "member",
    "reporter",
    "holder",
    "name",
    "id",
    "version",
    "data_dir",
    "peer_url",
    "listen_url",
    "certificate",
    "certificate_file",
    "key_file",
    "etcdctl",
    "others",
    "suspect",
    "other_id",
    "offender",
];

/// Characters that occur in paths and URLs, and that a shell does not interpret.
pub const IN_COMMANDS: [char; 5] = ['[', ']', '@', '+', '='];

pub fn is_reserved(name: &str) -> bool {
    RESERVED.contains(&name)
}

/// The pieces of a template: some text, and the name that follows it, which is empty at the end.
fn pieces(template: &str) -> impl Iterator<Item = (&str, &str)> {
    let mut rest = template;
    std::iter::from_fn(move || {
        let end = text::find_byte(rest.as_bytes(), 0, b'}').map_or(rest.len(), |brace| brace + 1);
        let piece;
        (piece, rest) = rest.split_at(end);
        let opening = text::rfind_byte(piece.as_bytes(), b'{').filter(|_| piece.ends_with('}'));
        (end > 0).then(|| opening.map_or((piece, ""), |brace| (&piece[..brace], &piece[brace + 1..end - 1])))
    })
}

pub fn names_in(template: &str) -> impl Iterator<Item = &str> {
    pieces(template).map(|(_, name)| name).filter(|name| !name.is_empty())
}

/// A name without a value is written in capitals, as in a usage message.
fn fill<'a>(template: &str, value: impl Fn(&str) -> Option<Cow<'a, str>>) -> String {
    let mut filled = String::with_capacity(template.len() + 64);
    for (text, name) in pieces(template) {
        filled.push_str(text);
        if !name.is_empty() {
            filled.push_str(&value(name).unwrap_or_else(|| name.replace('-', "_").to_uppercase().into()));
        }
    }
    filled
}

/// A template as the manual shows it.
pub fn in_general(template: &str) -> String {
    fill(template, |name| match name {
        "etcdctl" => Some("etcdctl --endpoints=ALL".into()),
        "others" => Some("etcdctl --endpoints=OTHERS".into()),
        "suspect" => Some("etcdctl --endpoints=MEMBER".into()),
        "offender" => Some("the client".into()),
        "certificate" => Some("a certificate".into()),
        _ => None,
    })
}

/// Values come from a log, and must not be more than one word of a command. An interactive zsh runs comments too.
pub fn inert<'a>(value: Cow<'a, str>, also_allowed: &[char]) -> Cow<'a, str> {
    let is_live = |each: char| {
        !each.is_alphanumeric()
            && !matches!(each, '.' | ',' | ':' | '-' | '_' | '/')
            && !also_allowed.contains(&each)
    };
    // Letters, and the digits and signs from the comma to the colon, are nearly all that a value has.
    let is_unusual = |block| {
        !(text::is_between(block, b'a', b'z')
            | text::is_between(block, b'A', b'Z')
            | text::is_between(block, b',', b':'))
    };
    if text::find_where(value.as_bytes(), 0, is_unusual).is_some_and(|at| value[at..].contains(is_live)) {
        value.replace(is_live, "_").into()
    } else {
        value
    }
}

/// The values for one incident.
#[derive(Clone, Copy)]
pub struct Placeholders<'a> {
    pub facts: &'a Facts<'a>,
    pub diagnosis: &'a Diagnosis<'a>,
}

impl<'a> Placeholders<'a> {
    pub fn in_prose(self, template: &str) -> String {
        fill(template, |name| self.value(name))
    }

    /// `command  # purpose`, or only the comment.
    pub fn in_step(self, command: &str, purpose: &str) -> String {
        let command = fill(command, |name| match name {
            "etcdctl" => Some(etcdctl::command(self.facts.roster, |_| true).into()),
            "others" => {
                Some(etcdctl::command(self.facts.roster, |who| !self.suspects().contains(&who)).into())
            }
            "suspect" => {
                Some(etcdctl::command(self.facts.roster, |who| self.suspects().first() == Some(&who)).into())
            }
            _ => self.value(name).map(|value| inert(value, &IN_COMMANDS)),
        });
        let purpose = fill(purpose, |name| self.value(name).map(|value| inert(value, &[' '])));
        [command.as_str(), if command.is_empty() { "# " } else { "  # " }, &purpose].concat()
    }

    fn suspects(self) -> &'a [MemberIndex] {
        &self.diagnosis.finding.suspects
    }

    fn suspect(self) -> Option<&'a Member> {
        self.suspects().first().map(|&who| &self.facts.roster[who])
    }

    fn logged(self, name: &str) -> Option<&'a str> {
        self.diagnosis.proven()?.proof.values.get(name).map(String::as_str)
    }

    fn value(self, name: &str) -> Option<Cow<'a, str>> {
        let (roster, suspect) = (self.facts.roster, self.suspect());
        let known = |value: Option<&'a String>| value.map(|value| Cow::Borrowed(value.as_str()));
        match name {
            "member" if suspect.is_none() => Some("each member".into()),
            "holder" if self.facts.track == Track::Tls => {
                Some(self.client_host().unwrap_or("the client").into())
            }
            "member" | "holder" => Some(roster.names(self.suspects())),
            "reporter" => Some(roster.names(&[self.diagnosis.proven()?.who])),
            "name" => known(suspect?.name.as_ref()),
            "id" => Some(suspect?.id?.to_string().into()),
            "other_id" => {
                let mut others =
                    roster.voting().filter(|(who, it)| !self.suspects().contains(who) && it.is_up());
                Some(others.find_map(|(_, member)| member.id)?.to_string().into())
            }
            "offender" => Some(match self.diagnosis.finding.culprit(self.facts) {
                Some(culprit) => {
                    offender::name(&culprit.offender).replace(" (", " with ").replace(')', "").into()
                }
                None => "the client".into(),
            }),
            "version" => known(suspect?.version.as_ref()),
            "data_dir" => known(suspect?.settings.data_dir.as_ref()),
            "path" => self.logged(name).map(Cow::Borrowed).or_else(|| self.value("data_dir")),
            "peer_url" => suspect?.peer_url(),
            "listen_url" => {
                let is_address = |url: &&String| {
                    url.contains("://") && !url.contains("//0.0.0.0:") && !url.contains("[::]")
                };
                known(suspect?.settings.listen_peer_urls.as_ref()?.iter().find(is_address))
            }
            "certificate" => Some(self.certificate().into()),
            "certificate_file" => known(self.tls_files()?.certificate.as_ref()),
            "key_file" => known(self.tls_files()?.key.as_ref()),
            _ => self.logged(name).map(Cow::Borrowed),
        }
    }

    fn client_host(self) -> Option<&'a str> {
        Some(self.logged("client")?.rsplit_once(':')?.0)
    }

    fn tls_files(self) -> Option<&'a TlsFiles> {
        let settings = &self.suspect().filter(|_| self.facts.track == Track::Service)?.settings;
        let is_exit = self.diagnosis.row().is_some_and(|row| row.when.is_exit());
        match settings.is_peer_tls_latest {
            Some(false) if is_exit => settings.client_tls.as_ref(),
            _ => settings.peer_tls.as_ref(),
        }
    }

    fn certificate(self) -> String {
        let file = self.tls_files().and_then(|files| files.certificate.as_ref());
        let file = file.map(|file| format!(" ({file})")).unwrap_or_default();
        match (self.facts.track, self.client_host(), self.suspects()) {
            (Track::Tls, Some(host), _) => format!("the certificate from {host}"),
            (Track::Tls, None, _) => "a client's certificate".to_owned(),
            (_, _, &[only]) => format!("the peer certificate of {}{file}", self.facts.roster.names(&[only])),
            _ => format!("a peer certificate{file}"),
        }
    }
}
