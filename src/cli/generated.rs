//! `etcdship schema` and `etcdship completions`.

use clap::CommandFactory;
use clap_complete::Shell;
use schemars::generate::SchemaSettings;

use super::args::{Arguments, Subject};
use super::{Status, print, refuse};
use crate::report::Report;
use crate::{config, record};

pub fn schema(subject: Subject, markdown: bool) -> Status {
    let schema = match (subject, markdown) {
        (Subject::Config, true) => return print(&config::reference()),
        (_, true) => return refuse(&["--markdown: only `config` has a reference page".to_owned()]),
        (Subject::Config, _) => config::schema(),
        (Subject::Record, _) => record::schema(),
        (Subject::Report, _) => {
            let generator = SchemaSettings::default().for_serialize().into_generator();
            generator.into_root_schema_for::<Report>().to_value()
        }
    };
    print(&format!("{schema:#}\n"))
}

pub fn completions(shell: Shell) -> Status {
    // The generators panic when a write fails, as on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "etcdship", &mut script);
    print(&String::from_utf8_lossy(&script))
}
