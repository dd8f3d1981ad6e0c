//! Measurements over time, each in bounded memory. They know nothing of incidents.

mod baseline;
mod compactions;
mod daily;
mod sizes;

pub use baseline::{Baseline, Rise, Streak};
pub use compactions::Compactions;
pub use daily::{DailyMeans, Slowing};
pub use sizes::{Forecast, SizeHistory};

use std::time::Duration;

/// Nightly maintenance has come round within this.
const A_DAY_AND_MORE: Duration = Duration::from_secs(25 * 3600);

/// How much there is of `amount` in each second of `span`.
pub fn per_second(amount: u64, span: Duration) -> u64 {
    (amount as f64 / span.as_secs_f64().max(1e-3)) as u64
}
