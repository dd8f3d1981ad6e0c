//! Builds the start of an `etcdctl` command that works on a member's host, from the settings in start-up lines.
//!
//! Endpoints are always named, since `--cluster` needs a quorum to list them.

use std::borrow::Cow;

use super::member::{Member, MemberIndex, Roster, host_of};
use super::placeholders::{IN_COMMANDS, inert};
use crate::record::text;

/// For the voters that pass the test.
pub fn command(roster: &Roster, is_wanted: impl Fn(MemberIndex) -> bool) -> String {
    let example =
        roster.voting().map(|(_, member)| member).find(|member| member.settings.client_url.is_some());
    let wanted = roster.voting().filter(|(who, _)| is_wanted(*who));
    let mut endpoints = Vec::from_iter(wanted.filter_map(|(_, member)| client_url(member, example?)));
    endpoints.sort_unstable();
    endpoints.dedup();
    let mut command = String::with_capacity(128) + "etcdctl";
    let mut add =
        |flag: &str, value: &str| command.extend([" --", flag, "=", &inert(value.into(), &IN_COMMANDS)]);
    add("endpoints", &if endpoints.is_empty() { "ENDPOINTS".to_owned() } else { endpoints.join(",") });
    let uses_tls = endpoints.first().is_some_and(|url| url.starts_with("https"));
    // etcd's own gateway connects with the server's certificate, so that is good for a client too.
    if let Some(files) = example.and_then(|member| member.settings.client_tls.as_ref()).filter(|_| uses_tls) {
        for (flag, file) in [("cacert", &files.authority), ("cert", &files.certificate), ("key", &files.key)]
        {
            if let Some(file) = file {
                add(flag, file);
            }
        }
    }
    command
}

/// Of a member without a log only the peer address is known. Its client URL is like the example's, on its own host.
fn client_url<'a>(member: &'a Member, example: &Member) -> Option<Cow<'a, str>> {
    if let Some(own) = &member.settings.client_url {
        return Some(own.into());
    }
    let (url, host) = (example.settings.client_url.as_ref()?, host_of(member.address.as_ref()?));
    let example_host = host_of(example.address.as_ref()?);
    let own_host = Some(host_of(url)).filter(|own| *own == example_host && host != example_host)?;
    let start = text::offset_in(url, own_host)?;
    Some([&url[..start], host, &url[start + own_host.len()..]].concat().into())
}
