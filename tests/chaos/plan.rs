//! What happens in each run of the binary. Most is left to chance; a few runs are fixed, so that even a short
//! trial takes every path.

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;

pub const STEP: Duration = Duration::from_millis(100);
/// After this many kills comes a stop by SIGTERM.
pub const KILLS_PER_STOP: u64 = 4;

/// What a reload, or an edit between two runs, does to the sink.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    BatchSize,
    Name,
    Buffer(Buffer),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Buffer {
    Default,
    /// So small that an outage fills it.
    Small,
    Large,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum End {
    Kill,
    Stop,
    /// A stop with a healthy destination and time enough, even on a busy machine.
    PatientStop,
    /// A stop once the pipe has been written to so fast that the buffer is full and reading waits.
    StopWhenFull,
}

#[derive(Debug)]
pub struct Run {
    pub steps: u64,
    /// The steps during which the destination fails. It may still do so at the end.
    pub fault: Range<u64>,
    /// Made before it starts.
    pub edits: Vec<Change>,
    /// Each with its step.
    pub reloads: Vec<(u64, Change)>,
    /// The buffer is written sooner with either of these, so some runs have neither.
    pub has_pipe: bool,
    pub has_http_source: bool,
    /// Whether it is given the time to start and to reload, however slow the machine is.
    pub is_awaited: bool,
    pub end: End,
}

/// `pipe_window` is how long before a kill a line of the pipe must have been read to be safe.
pub fn runs(kills: u64, pipe_window: Duration, random: &mut Rng) -> Vec<Run> {
    let past_window = (pipe_window + Duration::from_secs(1)).div_duration_f64(STEP) as u64;
    let run = |index: u64| {
        let end = if index % (KILLS_PER_STOP + 1) == KILLS_PER_STOP { End::Stop } else { End::Kill };
        let by_chance = Run::by_chance(end, random);
        match index % 15 {
            3 => by_chance.in_outage(past_window, Buffer::Default, Change::Name),
            // It finds the buffer of the run before, under another name.
            4 => Run {
                steps: by_chance.steps,
                edits: vec![Change::Name],
                has_pipe: by_chance.has_pipe,
                ..Run::undisturbed()
            },
            9 if index % 60 == 9 => {
                let run = by_chance.in_outage(6, Buffer::Large, Change::Buffer(Buffer::Small));
                Run { end: End::StopWhenFull, ..run }
            }
            14 => by_chance.in_outage(10, Buffer::Default, Change::BatchSize),
            _ => by_chance,
        }
    };
    (0..kills + kills / KILLS_PER_STOP).map(run).collect()
}

impl Run {
    pub fn undisturbed() -> Self {
        Self {
            steps: 20,
            fault: u64::MAX..u64::MAX,
            edits: vec![Change::Buffer(Buffer::Default)],
            reloads: Vec::new(),
            has_pipe: false,
            has_http_source: true,
            is_awaited: true,
            end: End::PatientStop,
        }
    }

    fn by_chance(end: End, random: &mut Rng) -> Self {
        // Some runs end before their first checkpoint, and most after it.
        let steps = random.u64(1..24);
        // Half of the runs meet a fault, and most of those end during it.
        let fails_at = random.u64(..2 * steps);
        Self {
            steps,
            fault: fails_at..random.u64(fails_at..2 * steps) + 1,
            edits: (0..random.u8(..2)).map(|_| Change::any(random)).collect(),
            reloads: (0..random.u8(..3)).map(|_| (random.u64(..steps), Change::any(random))).collect(),
            has_pipe: random.u8(..3) > 0,
            has_http_source: random.u8(..3) > 0,
            is_awaited: false,
            end,
        }
    }

    /// With a pipe, a destination that fails from start to end, and a reload halfway.
    fn in_outage(self, steps: u64, buffer: Buffer, reload: Change) -> Self {
        Self {
            steps,
            fault: 0..u64::MAX,
            edits: vec![Change::Buffer(buffer)],
            reloads: vec![(steps / 2, reload)],
            has_pipe: true,
            is_awaited: true,
            ..self
        }
    }
}

impl Change {
    fn any(random: &mut Rng) -> Self {
        let buffers = [Buffer::Default, Buffer::Default, Buffer::Small, Buffer::Large];
        let buffer = Self::Buffer(buffers[random.usize(..buffers.len())]);
        [Self::BatchSize, Self::Name, buffer][random.usize(..3)]
    }
}
