//! Repeated measurements, and how they are printed.

use std::time::{Duration, Instant};

#[derive(Default, Clone)]
pub struct Samples(pub Vec<Duration>);

pub fn time(work: impl FnOnce()) -> Duration {
    let started = Instant::now();
    work();
    started.elapsed()
}

impl FromIterator<Duration> for Samples {
    fn from_iter<I: IntoIterator<Item = Duration>>(samples: I) -> Self {
        Self(samples.into_iter().collect())
    }
}

impl Samples {
    /// By nearest rank.
    pub fn percentile(&self, percent: usize) -> Duration {
        let mut sorted = self.0.clone();
        sorted.sort();
        sorted[(sorted.len() * percent).div_ceil(100).max(1) - 1]
    }
}

/// Each row's ratios are to the first row.
pub fn table(title: &str, rows: &[(impl AsRef<str>, Samples)]) {
    println!(
        "\n{title}\n{:44} {:>4} {:>10} {:>10} {:>22} {:>8} {:>8}",
        "", "n", "median", "p95", "range", "x median", "x p95"
    );
    for (name, samples) in rows.iter().filter(|(_, samples)| !samples.0.is_empty()) {
        let ratio = |percent| samples.percentile(percent).as_secs_f64() / rows[0].1.percentile(percent).as_secs_f64();
        let [low, median, p95, high] = [0, 50, 95, 100].map(|percent| format!("{:.1?}", samples.percentile(percent)));
        let (name, range) = (name.as_ref(), format!("{low} to {high}"));
        println!(
            "{name:44} {:4} {median:>10} {p95:>10} {range:>22} {:8.2} {:8.2}",
            samples.0.len(),
            ratio(50),
            ratio(95)
        );
    }
}

/// The most memory that a running process has held, in MiB.
pub fn peak_mib(pid: u32) -> Option<f64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    Some(
        status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.trim().strip_suffix(" kB")?.parse::<f64>().ok()?
            / 1024.0,
    )
}

pub fn cpu_time(pid: u32) -> Duration {
    cpu_times(pid)[0]
}

/// Its own, and that of the children that have ended.
pub fn cpu_times(pid: u32) -> [Duration; 2] {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let fields: Vec<_> = stat.rsplit_once(") ").unwrap().1.split(' ').collect();
    [11, 13].map(|at| Duration::from_millis(fields[at..at + 2].iter().map(|it| 10 * it.parse::<u64>().unwrap()).sum()))
}
