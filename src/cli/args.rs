use std::path::PathBuf;

use clap::{ArgGroup, Args, Parser, Subcommand, ValueEnum};

use super::diagnostics::LogFormat;
use crate::codecs::Format;

/// Limit: Rows in each ranking of a report. A larger `--limit` is refused.
const MAX_REPORT_ROWS: i64 = 100;
const FROM_LOKI: &str = "Reading from Loki";
const EXAMPLES: &str = "\
Examples:
  etcdship report etcd-1.log etcd-2.log etcd-3.log
  kubectl logs -n kube-system etcd-cp-1 | etcdship --level warn
  etcdship /var/log/pods/kube-system_etcd-*/etcd --slower-than 1s
  etcdship etcd.log --cluster prod-eu --loki http://localhost:3100 --kafka localhost:9092/etcd-logs

Exit status: 0 done; 1 something was not read or not delivered; 2 bad flags or config; 3 --fail-on was met.";

/// Reads etcd's logs, says what each line means, and ships them to Kafka, Loki or HTTP.
///
/// Without a subcommand, etcdship is a filter. Records go to standard output and everything else to standard error. A
/// record must pass every flag under "Which records". For the pretty format and for --top, the lines of a request are
/// joined first, and unless there is a destination the flags test the joined record.
///
/// Destinations can be combined, and a run that ships ends with one line that accounts for every record. Other users
/// of a machine can see a command's flags, so keep credentials in a pipeline file, which also has the options for
/// TLS, proxies and batching.
///
/// SIGINT or SIGTERM stops the reading, and the sinks have --drain-for to deliver what was read. Without -f, input
/// left unread makes the status 1. A second signal ends the process at once, with status 1. A follower ignores
/// SIGHUP, unless its terminal has gone. If standard output is closed, as by head, that is no failure, and other
/// destinations still get everything. A state folder or telemetry port that cannot be used gives status 2.
///
/// A progress bar appears for 32 MiB of files or more, if standard error is a terminal and the records go neither to
/// a terminal nor into a pipe.
#[derive(Parser)]
#[command(name = "etcdship", version, args_conflicts_with_subcommands = true, after_help = EXAMPLES, max_term_width = 110)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub filter: Filter,
    /// How etcdship writes its own messages
    ///
    /// They go to standard error. With json, each line is an object with timestamp, level, logger and message.
    #[arg(
        long,
        global = true,
        env = "ETCDSHIP_LOG_FORMAT",
        value_name = "text|json",
        value_enum,
        default_value_t,
        hide_possible_values = true,
        hide_env_values = true,
        help_heading = "Watching etcdship"
    )]
    pub log_format: LogFormat,
    /// The lowest level of etcdship's own messages to write
    #[arg(long, global = true, env = "ETCDSHIP_LOG_LEVEL", value_name = "info|warn|error", value_parser = log_level, default_value = "info", hide_env_values = true, help_heading = "Watching etcdship")]
    pub log_level: tracing::Level,
}

#[derive(Subcommand)]
pub enum Command {
    /// Say what happened, how bad it was, and probably why
    ///
    /// The inputs can be the logs of one member or many, of one cluster or several. Give it all members' logs if you
    /// have them. Input with no etcd lines or samples, or none in the range, is an error with status 1.
    Report(Box<ReportFlags>),
    /// Run a pipeline file
    ///
    /// A pipeline that follows its input reloads the file when it changes, and on SIGHUP. Other signals and the exit
    /// statuses are the same as without a subcommand.
    Run {
        #[arg(value_name = "PIPELINE.yaml")]
        pipeline: PathBuf,
    },
    /// Check pipeline files. It needs no network
    ///
    /// All faults are reported at once, each with its line, and the status is 2. It opens no other file, so it does
    /// not notice a missing log, certificate or secret file.
    ///
    /// A quoted line shows a value only if it belongs to a known option that is not a secret. A URL keeps only its
    /// scheme and host, and a variable's value is never shown. A secret written into another option, such as a label,
    /// is not recognised.
    Validate {
        #[arg(value_name = "PIPELINE.yaml", required = true)]
        pipelines: Vec<PathBuf>,
        /// Also ask each sink's destination whether it would take records
        ///
        /// It builds the sinks and probes all destinations at once, without sending a record. It prints a line for
        /// each sink, and exits with status 1 if one fails.
        #[arg(long)]
        connect: bool,
    },
    /// Run the tests in pipeline files, without touching any source or sink
    ///
    /// The status is 1 if a test fails. It is 2 if a file has a fault or no tests, or if a test's input cannot be
    /// read or is empty.
    Test {
        #[arg(value_name = "PIPELINE.yaml", required = true)]
        pipelines: Vec<PathBuf>,
    },
    /// Send the records of dead-letter files or buffers again
    ///
    /// The files are left as they are, so remove them afterwards. A dead letter keeps its JSON and its Loki labels
    /// and tenant, unless --loki-tenant names another. Records that are refused again go to a new file,
    /// SINK-TIME-PID.ndjson. Bad lines are skipped, and make the status 1.
    Replay(Box<ReplayFlags>),
    /// Show the positions, lag and buffers in a state folder
    ///
    /// It changes nothing, and works while a follower is using the folder.
    State {
        #[arg(value_name = "DIR")]
        dir: PathBuf,
    },
    /// Say what a tag, an event or a cause means and what to do; alone, list them
    Explain {
        #[arg(value_name = "TAG|EVENT|CAUSE")]
        name: Option<String>,
        /// Print the whole reference page
        #[arg(long, conflicts_with = "name")]
        markdown: bool,
    },
    /// Print the JSON Schema of a pipeline file, a record or a report
    ///
    /// Save the schema of `config` as etcdship.schema.json, and start a pipeline file with the line `#
    /// yaml-language-server: $schema=etcdship.schema.json`. An editor with that language server then completes and
    /// explains the keys. Only `validate` checks inputs and conditions.
    Schema {
        #[arg(value_enum)]
        subject: Subject,
        /// Print the reference page of `config` instead
        #[arg(long)]
        markdown: bool,
    },
    /// Print the script that completes etcdship's flags in a shell
    Completions {
        #[arg(value_enum)]
        shell: clap_complete::Shell,
    },
    /// Print the man page
    Man,
}

#[derive(Clone, Copy, Default, ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum Measure {
    #[default]
    Count,
    TotalMs,
    WorstMs,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Subject {
    Config,
    Record,
    Report,
}

#[derive(Args)]
#[command(group = ArgGroup::new("any_loki").args(["loki", "from_loki"]).multiple(true))]
#[command(group = ArgGroup::new("takes_headers").args(["http", "from_loki"]).multiple(true))]
#[command(group = ArgGroup::new("any_server").args(["loki", "kafka", "http", "from_loki"]).multiple(true))]
pub struct Filter {
    #[command(flatten)]
    pub input: InputFlags,
    /// json, pretty, compact, logfmt or raw [default: pretty on a terminal, else json]
    ///
    /// json is the whole record. pretty has the time, level, member, duration and tags, then the request or the
    /// message. It prints a request as one line, replaces known member ids with names, and cuts long values.
    ///
    /// On a terminal, pretty is coloured and cut to the width, and under 150 columns it leaves out the date and puts
    /// the tags last. For whole lines, pipe --format pretty to `less -S`. NO_COLOR=1 turns colour off, and
    /// CLICOLOR_FORCE=1 keeps it for `less -R`. Control characters are escaped in pretty and logfmt, and in every
    /// format on a terminal.
    #[arg(long, value_enum, hide_possible_values = true)]
    pub format: Option<Format>,
    /// Only these fields, in this order; on a terminal, in columns
    ///
    /// Elsewhere they are written as JSON, or as logfmt under the formats compact and logfmt. It applies to
    /// destinations too.
    #[arg(long, value_name = "A,B,…", value_delimiter = ',')]
    pub fields: Vec<String>,
    /// Rank the values of these fields, in place of printing records. A request counts once
    ///
    /// Each row has count, total_ms and worst_ms. A record that lacks one of the fields is left out, each item of a
    /// list such as tags counts separately, and a request counts once on each member that logged it. With -f, the
    /// ranking is printed when you stop the run.
    #[arg(long, value_name = "FIELD[,…]", value_delimiter = ',', conflicts_with_all = ["destination", "state_dir", "context"], help_heading = "Ranking")]
    pub top: Vec<String>,
    /// What to rank by
    #[arg(long, value_enum, default_value_t, requires = "top", help_heading = "Ranking")]
    pub by: Measure,
    /// How many to list
    #[arg(long, value_name = "N", default_value = "10", requires = "top", help_heading = "Ranking")]
    pub limit: std::num::NonZeroUsize,
    /// Keep reading, across rotation, and never give up on a destination
    ///
    /// It also waits for files that appear later; quote a glob so that etcdship sees them. What is there already is
    /// merged by time, and later records pass at once. Standard input is read until it closes.
    #[arg(short, long, conflicts_with = "from_loki", help_heading = "Following")]
    pub follow: bool,
    /// Sample this member's /metrics and /health, like http://127.0.0.1:2381; repeatable; implies -f
    #[arg(long, value_name = "URL", help_heading = "Following")]
    pub metrics: Vec<String>,
    /// Print or send the samples too, for another etcdship downstream
    #[arg(long, help_heading = "Following")]
    pub include_samples: bool,
    /// Where a first run starts in the files that are there [default: beginning]
    #[arg(long, value_name = "beginning|end", value_parser = ["beginning", "end"], hide_possible_values = true, requires = "follow", help_heading = "Following")]
    pub read_from: Option<String>,
    /// Resume where the last run with this folder stopped
    ///
    /// It works with or without -f. The folder also holds disk buffers and dead letters, and only one etcdship can
    /// use it at a time.
    #[arg(long, value_name = "DIR", conflicts_with = "from_loki", help_heading = "Following")]
    pub state_dir: Option<String>,
    /// How long a stop may take before the rest is left for the next run [default: 25s]
    ///
    /// After a signal, a pipe is read for up to a second more, or for up to 15 s until an etcd that is also shutting
    /// down has closed it.
    #[arg(long, value_name = "DURATION", help_heading = "Following")]
    pub drain_for: Option<String>,
    /// The size of each destination's disk buffer, in --state-dir [default with -f: 256MiB]
    #[arg(long, value_name = "SIZE", requires = "destination", help_heading = "Following")]
    pub buffer: Option<String>,
    /// What a full buffer does: stop reading, or drop new records [default: block]
    ///
    /// Without --state-dir, the buffer is in memory.
    #[arg(long, value_name = "block|drop", value_parser = ["block", "drop", "drop_newest"], hide_possible_values = true, requires = "destination", help_heading = "Following")]
    pub when_full: Option<String>,
    /// Serve /metrics, /incidents, /healthz and /readyz here, like 127.0.0.1:9598
    ///
    /// There is no authentication, so /incidents answers only clients on loopback. Without this flag, no port is
    /// opened.
    #[arg(long, value_name = "ADDRESS", help_heading = "Watching etcdship")]
    pub telemetry: Option<std::net::SocketAddr>,
    /// Add a heartbeat record to each stream this often (1m)
    ///
    /// A healthy etcd can be silent for hours. If heartbeats stop arriving, etcdship, the file or the path to the
    /// destination is broken. Each followed stream gets its first once it has caught up.
    #[arg(long, value_name = "DURATION", requires = "follow", help_heading = "Watching etcdship")]
    pub heartbeat: Option<String>,
    /// Do not join requests or look for incidents
    #[arg(long, conflicts_with = "incidents", help_heading = "Reading")]
    pub no_incidents: bool,
    #[command(flatten)]
    pub selection: Selection,
    #[command(flatten)]
    pub destinations: Destinations,
}

#[derive(Args)]
pub struct ReportFlags {
    #[command(flatten)]
    pub input: InputFlags,
    /// How to write the report
    ///
    /// text has the verdict first, and fills about one screen. markdown is for pasting into a ticket. json has
    /// everything that was kept. html is one page with a chart of each member and links to the cited lines; it has no
    /// script, needs no network, and follows the light or dark theme.
    #[arg(long, value_enum, default_value_t)]
    pub format: crate::report::Format,
    /// How many resources, keys and clients to rank, up to 100
    ///
    /// The default is 3 in text, 5 in Markdown, 8 in HTML and 20 in JSON.
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=MAX_REPORT_ROWS))]
    pub limit: Option<u8>,
    /// Exit with status 3 if there is an incident of this severity or worse
    #[arg(long, value_name = "SEVERITY", value_parser = ["warning", "critical"])]
    pub fail_on: Option<String>,
    /// From this time (2026-03-30T20:45:10Z), time of day (20:45:10), or a span back from now (15m)
    ///
    /// Only the range is counted, but an incident that reaches into it is listed whole. Earlier lines still identify
    /// the members, except with --from-loki, which reads only the range.
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    pub since: Option<String>,
    /// Up to this time, or a span back from now
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    pub until: Option<String>,
    /// The tenant, sent as X-Scope-OrgID
    ///
    /// Join several tenants with |.
    #[arg(long, value_name = "ID", requires = "from_loki", help_heading = FROM_LOKI)]
    pub loki_tenant: Option<String>,
    /// A header for --from-loki; repeatable
    #[arg(long, value_name = "'NAME: VALUE'", requires = "from_loki", help_heading = FROM_LOKI)]
    pub header: Vec<String>,
    /// How long to retry a Loki that is down [default: 30s]
    #[arg(long, value_name = "DURATION", requires = "from_loki", help_heading = FROM_LOKI)]
    pub retry_for: Option<String>,
}

#[derive(Args)]
#[command(group = ArgGroup::new("any_loki").arg("loki"))]
#[command(group = ArgGroup::new("takes_headers").arg("http"))]
#[command(group = ArgGroup::new("any_server").args(["loki", "kafka", "http"]).multiple(true))]
pub struct ReplayFlags {
    /// Dead-letter files, or folders of disk buffers. They are left as they are
    #[arg(value_name = "FILE", required = true)]
    pub files: Vec<PathBuf>,
    /// Send through a sink of this pipeline file, with its options and credentials
    ///
    /// The sink's encoding applies too. It works while that pipeline is running.
    #[arg(long, value_name = "FILE", conflicts_with_all = ["destination", "format"])]
    pub pipeline: Option<PathBuf>,
    /// Which sink of that file [default: its only one]
    #[arg(long, value_name = "NAME", requires = "pipeline")]
    pub sink: Option<String>,
    /// json, pretty, compact or logfmt [default: pretty on a terminal, else json]
    #[arg(long, value_enum, hide_possible_values = true)]
    pub format: Option<Format>,
    #[command(flatten)]
    pub destinations: Destinations,
}

#[derive(Args, Default)]
pub struct InputFlags {
    /// Files, folders, archives, globs, or - [default: standard input]
    ///
    /// Several inputs are merged by time. A file named like a subcommand needs a path, such as ./run.
    #[arg(value_name = "INPUT", value_parser = clap::builder::TypedValueParser::map(clap::builder::OsStringValueParser::new(), crate::sources::path_to_text))]
    pub inputs: Vec<String>,
    /// Which cluster the logs are from
    ///
    /// It sets cluster_name, which is also a Loki label and the Kafka key.
    #[arg(long, value_name = "NAME", help_heading = "Whose log this is")]
    pub cluster: Option<String>,
    /// Which member they are from [default: what the log says]
    ///
    /// It sets member_name for all inputs, and selects nothing. Streams whose lines give different member ids are
    /// refused with status 2.
    #[arg(long, value_name = "NAME", help_heading = "Whose log this is")]
    pub member: Option<String>,
    /// Put a label on every record; repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_value, help_heading = "Whose log this is")]
    pub label: Vec<(String, String)>,
    /// The zone of times that name none: Europe/Berlin, +05:30, local [default: UTC]
    ///
    /// It applies to the log, and to --since and --until. Output is always in UTC.
    #[arg(long, value_name = "ZONE", allow_hyphen_values = true, help_heading = "Reading")]
    pub timezone: Option<String>,
    /// The API server's --etcd-prefix, if it is not a usual one; repeatable
    #[arg(long, value_name = "PREFIX", help_heading = "Reading")]
    pub k8s_prefix: Vec<String>,
    /// Leave the tokens and passwords that etcd logs as they are
    #[arg(long, help_heading = "Reading")]
    pub no_mask: bool,
    /// Read what Loki has between --since and --until, instead of files [default: the last 24h]
    ///
    /// The URL is Loki's base, push or query_range URL, and may hold USER:PASSWORD@. Entries are read oldest first,
    /// and can be etcdship's records, etcd's raw lines, or both.
    ///
    /// The range is in Loki's time, as in Grafana, and is not tested against the records again. Without --since it is
    /// the 24 hours up to --until. A log that was shipped with --loki-timestamp now is found under the time of
    /// shipping, and comes back with its own times.
    #[arg(long, value_name = "URL", conflicts_with = "inputs", help_heading = FROM_LOKI)]
    pub from_loki: Option<String>,
    /// Which entries [default: {job="etcd"}]
    ///
    /// Incidents need all of the members' lines, so select streams, not lines.
    #[arg(long, value_name = "LOGQL", requires = "from_loki", conflicts_with = "inputs", help_heading = FROM_LOKI)]
    pub query: Option<String>,
}

#[derive(Args)]
#[command(next_help_heading = "Which records")]
pub struct Selection {
    /// This level and above
    #[arg(long, value_parser = ["debug", "info", "warn", "error", "panic", "fatal"], ignore_case = true)]
    pub level: Option<String>,
    /// With this tag; repeatable: any of them
    ///
    /// Tags can also be joined with commas. `etcdship explain` lists them.
    #[arg(long, value_delimiter = ',')]
    pub tag: Vec<String>,
    /// From this time (2026-03-30T20:45:10Z), time of day (20:45:10), or a span back from now (15m)
    ///
    /// Both ends of the range are included. A time can also be 2026-03-30 20:45, or a date, which means its midnight.
    /// A span can be like 1h30m or 7d.
    ///
    /// A time of day is on the date of the log's first line, or on the next day if it is over 12 hours before that
    /// line. With --state-dir, give a date. If the log spans several dates, or nothing is in the range, a message
    /// gives the span that the log covers.
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    pub since: Option<String>,
    /// Up to this time, or a span back from now
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    pub until: Option<String>,
    /// Only requests, and only those that took longer than this (500ms)
    ///
    /// etcd logs one request in up to three lines.
    #[arg(long, value_name = "DURATION")]
    pub slower_than: Option<String>,
    /// Only records for which this CEL expression holds: 'k8s_resource == "leases" && duration_ms > 5000'
    #[arg(long = "where", value_name = "EXPR")]
    pub condition: Option<String>,
    /// Only the events that open, update and close incidents
    #[arg(long)]
    pub incidents: bool,
    /// With this regular expression in the line as it was logged, or in any field; repeatable: any of them
    ///
    /// Start a pattern with (?i) to ignore case.
    #[arg(long, value_name = "PATTERN", allow_hyphen_values = true)]
    pub grep: Vec<String>,
    /// Only this incident's lines and events; the start of its id is enough
    ///
    /// The lines start with the one that opened the incident. Ids depend on which logs are read, so give the same
    /// inputs as to `report`.
    #[arg(long, value_name = "ID")]
    pub incident: Option<String>,
    /// Also N lines of the same stream before and after each match
    ///
    /// The earlier lines come out with the match, so they can follow later lines of another stream.
    #[arg(short = 'C', long, value_name = "N")]
    pub context: Option<usize>,
}

#[derive(Args)]
#[command(next_help_heading = "Destinations (with any, nothing is printed unless --format is given)")]
#[command(group = ArgGroup::new("destination").args(["loki", "kafka", "http"]).multiple(true))]
pub struct Destinations {
    /// Push to Loki, at its base or its push URL
    #[arg(long, value_name = "URL")]
    pub loki: Option<String>,
    /// The tenant of --loki and --from-loki, sent as X-Scope-OrgID
    ///
    /// For --from-loki, join several tenants with |.
    #[arg(long, value_name = "ID", requires = "any_loki")]
    pub loki_tenant: Option<String>,
    /// Which time Loki files a record under; `now` gets old logs in [default: event]
    #[arg(long, value_name = "event|now", value_parser = ["event", "now"], hide_possible_values = true, requires = "loki")]
    pub loki_timestamp: Option<String>,
    /// Produce to a Kafka topic
    #[arg(long, value_name = "HOST:PORT[,…]/TOPIC")]
    pub kafka: Option<String>,
    /// A librdkafka property; repeatable
    #[arg(long, value_name = "KEY=VALUE", requires = "kafka")]
    pub kafka_option: Vec<String>,
    /// POST NDJSON to this URL
    #[arg(long, value_name = "URL")]
    pub http: Option<String>,
    /// A header for --http, or without that for --from-loki; repeatable
    ///
    /// With both flags it goes only to --http, so that a credential never reaches two servers.
    #[arg(long, value_name = "'NAME: VALUE'", requires = "takes_headers")]
    pub header: Vec<String>,
    /// How destinations get each record: json, compact, logfmt or raw [default: json]
    #[arg(long, value_enum, hide_possible_values = true)]
    pub encoding: Option<Format>,
    /// How long to retry a server that is down [default: 30s]
    ///
    /// With -f, the default is to retry a destination without limit. For --from-loki, it applies to each page.
    #[arg(long, value_name = "DURATION", requires = "any_server")]
    pub retry_for: Option<String>,
    /// Where records go that a destination refuses for good [default: in --state-dir, else ~/.local/state/etcdship]
    ///
    /// `etcdship replay` sends them again.
    #[arg(long, value_name = "DIR", requires = "destination")]
    pub dead_letters: Option<PathBuf>,
}

fn log_level(text: &str) -> Result<tracing::Level, &'static str> {
    text.parse().map_err(|_| "expected info, warn or error")
}

fn key_value(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or("expected KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}
