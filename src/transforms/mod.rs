//! The transforms: the steps between the sources and the sinks, one to a file or folder, each with its options.
//!
//! The tables below register them by their `type`. A decoder (`parse_etcd`) turns a source's lines into records.
//! Every other transform edits a batch of records in place. They all run on the pipeline's driver task, so none may
//! block. A router builds one transform for each of its outputs.
//!
//! A transform that holds records back returns them from `flush`. One that must survive a restart or a reload
//! implements `State`, in a format that `state::formats` lists under the transform's `type`. Transforms do not depend
//! on each other.

mod condense;
mod dedupe;
mod exemptions;
mod fields;
mod filter;
mod incidents;
mod parse_etcd;
mod redact;
mod route;
mod sample;
mod tag;
mod throttle;

use crate::options::Kind;
use crate::pipeline::{Decoder, Transform};

/// The transforms that take a source's lines.
pub const DECODERS: &[Kind<Box<dyn Decoder>>] = &[Kind::of::<parse_etcd::ParseEtcdOptions>("parse_etcd")];

/// The transforms with named outputs. Each builds one transform for each output.
pub const ROUTERS: &[Kind<Vec<Box<dyn Transform>>>] = &[Kind::of::<route::RouteOptions>("route")];

/// The transforms that take records.
pub const KINDS: &[Kind<Box<dyn Transform>>] = &[
    Kind::of::<crate::incidents::Thresholds>("incidents"),
    Kind::of::<filter::FilterOptions>("filter"),
    Kind::of::<tag::TagOptions>("tag"),
    Kind::of::<sample::SampleOptions>("sample"),
    Kind::of::<throttle::ThrottleOptions>("throttle"),
    Kind::of::<dedupe::DedupeOptions>("dedupe"),
    Kind::of::<fields::FieldsOptions>("fields"),
    Kind::of::<redact::RedactOptions>("redact"),
    Kind::of::<condense::CondenseOptions>("condense"),
];
