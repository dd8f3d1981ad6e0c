//! Checks that each field and tag that an option names can be on the records that reach its component.

use std::collections::BTreeSet;

use super::components::{Declared, Role};
use super::topology::producer;
use super::{Problem, migration_hints};
use crate::incidents::Incident;
use crate::options::{Mention, Name};
use crate::record::{Field, FieldType, Tag};
use crate::wording;

/// `mentions` are checked against the records that pass the component at `index`.
pub fn check(mentions: &[Mention], index: usize, components: &[Declared], problems: &mut Vec<Problem>) {
    let upstream = upstream(index, components);
    // A component with a fault may have been meant to add the name.
    let may_add_more = |&at: &usize| {
        let component = &components[at];
        at != index && !component.is_whole && matches!(component.role, Role::Transform | Role::Unknown)
    };
    let is_certain = !upstream.iter().any(may_add_more);
    let added: Vec<&Name> = upstream.iter().flat_map(|&at| &components[at].additions).collect();
    for Mention { path, name, may_be_text } in mentions {
        let Some((mut message, meant)) = unknown(name, &added) else { continue };
        let elsewhere = components.iter().find(|other| other.additions.contains(name));
        let hint = if let Name::Field(field) = name { migration_hints::field(field) } else { None };
        let hint = hint.filter(|_| is_certain && !*may_be_text);
        message += &match (elsewhere, meant, name) {
            (Some(other), ..) => format!(" here; `{}` adds it, but is not upstream", other.name),
            _ if hint.is_some() => format!("; {}", hint.unwrap_or_default()),
            (_, Some(meant), _) if *may_be_text => format!("; text needs quotes, or did you mean `{meant}`?"),
            (_, Some(meant), _) => format!("; did you mean `{meant}`?"),
            _ if !is_certain => continue,
            _ if *may_be_text => "; text needs quotes".to_owned(),
            (.., Name::Field(_)) => "; `etcdship schema record` lists them".to_owned(),
            _ => "; `etcdship explain` lists them".to_owned(),
        };
        let problem = Problem::at(&[], message).below(path);
        if !problems.contains(&problem) {
            problems.push(problem);
        }
    }
}

/// The components upstream of `index`. It is included itself, as one of its rules may read what another has added.
fn upstream(index: usize, components: &[Declared]) -> BTreeSet<usize> {
    let (mut found, mut waiting) = (BTreeSet::new(), vec![index]);
    while let Some(next) = waiting.pop() {
        if found.insert(next) {
            waiting.extend(components[next].inputs.iter().filter_map(|input| producer(input, components)));
        }
    }
    found
}

/// What is wrong with the name, and the one that was probably meant.
fn unknown(name: &Name, added: &[&Name]) -> Option<(String, Option<String>)> {
    let (what, given, known): (_, _, Vec<String>) = match name {
        _ if added.contains(&name) => return None,
        Name::IncidentEvents => return None,
        Name::Tag(tag) if Tag::named(tag).is_some() => return None,
        Name::Tag(tag) => ("tag", tag, Tag::ALL.iter().map(|tag| tag.name().to_owned()).collect()),
        Name::Field(field) => ("field", field, fields_instead_of(field, added)?),
    };
    let alike = added.iter().filter_map(|other| match (other, name) {
        (Name::Field(other), Name::Field(_)) | (Name::Tag(other), Name::Tag(_)) => Some(other),
        _ => None,
    });
    let meant = wording::closest(given, known.iter().chain(alike).map(String::as_str));
    Some((format!("there is no {what} `{given}`"), meant.map(str::to_owned)))
}

/// The fields that could have been meant, unless `field` is one.
fn fields_instead_of(field: &str, added: &[&Name]) -> Option<Vec<String>> {
    let own = || Field::ALL.iter().map(|field| field.name.to_owned());
    let Some((object, member)) = field.split_once('.') else {
        return Field::named(field).is_none().then(|| own().collect());
    };
    let holds_members = |field: &Field| field.holds == FieldType::Object;
    if added.contains(&&Name::Field(object.to_owned())) {
        return None;
    }
    if object == "incident" {
        let schema = schemars::schema_for!(Incident);
        let members = schema.get("properties")?.as_object()?;
        let is_known = members.contains_key(member.split('.').next()?);
        return (!is_known).then(|| members.keys().map(|member| format!("incident.{member}")).collect());
    }
    // What other objects hold is up to etcd, or to the user.
    let objects = Field::ALL.iter().filter(|field| holds_members(field));
    let is_known = Field::named(object).is_some_and(|field| holds_members(&field));
    (!is_known).then(|| objects.map(|object| format!("{}.{member}", object.name)).chain(own()).collect())
}
