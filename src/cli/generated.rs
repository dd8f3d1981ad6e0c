//! `etcdship schema`, `etcdship completions` and `etcdship man`.

use clap::CommandFactory;
use clap::builder::PossibleValuesParser;
use clap_complete::Shell;
use clap_mangen::Man;
use schemars::generate::SchemaSettings;

use super::args::{Arguments, Subject};
use super::{Status, explain, print, refuse};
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
    // Only here are these lists closed: a run has better words for a name that is not on them.
    let tags = PossibleValuesParser::new(record::Tag::ALL.iter().map(|tag| tag.name()));
    let names = PossibleValuesParser::new(explain::names());
    let mut command = Arguments::command()
        .mut_arg("tag", |tag| tag.value_parser(tags))
        .mut_subcommand("explain", |explain| explain.mut_arg("name", |name| name.value_parser(names)));
    // The generators panic when a write fails, as on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "etcdship", &mut script);
    print(&String::from_utf8_lossy(&script))
}

pub fn man() -> Status {
    print(&man_page().expect("writing to memory cannot fail"))
}

/// One page, with a section for each subcommand in place of references to pages of their own.
fn man_page() -> std::io::Result<String> {
    let mut command = Arguments::command().disable_help_subcommand(true);
    command.build();
    let (whole, mut page) = (Man::new(command.clone()), Vec::new());
    whole.render_title(&mut page)?;
    whole.render_name_section(&mut page)?;
    whole.render_synopsis_section(&mut page)?;
    whole.render_description_section(&mut page)?;
    whole.render_options_section(&mut page)?;
    for subcommand in command.get_subcommands() {
        let (man, mut section) = (Man::new(subcommand.clone()), Vec::new());
        man.render_synopsis_section(&mut section)?;
        man.render_description_section(&mut section)?;
        man.render_options_section(&mut section)?;
        let section = String::from_utf8_lossy(&section).replace("\n.SH ", "\n.SS ");
        page.extend(format!(".SH \"ETCDSHIP {}\"\n{section}", subcommand.get_name().to_uppercase()).bytes());
    }
    whole.render_extra_section(&mut page)?;
    Ok(String::from_utf8_lossy(&page).replace(".SH EXTRA", ".SH NOTES"))
}
