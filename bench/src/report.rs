//! The results: targets with their verdicts, and the runs behind them.

use anyhow::{Error, Result};
use serde_json::{Map, Value, json};

use crate::client::Client;
use crate::sample::{Sample, median};

#[derive(Clone, Copy)]
pub enum Unit {
    Seconds,
    Mebibytes,
    PerSecond,
    Percent,
    Count,
}

impl Unit {
    pub fn show(self, value: f64) -> String {
        match self {
            Self::Seconds if value < 1.0 => format!("{} ms", rounded(value * 1000.0)),
            Self::Seconds => format!("{} s", rounded(value)),
            Self::Mebibytes if value < 1.0 => format!("{} KiB", rounded(value * 1024.0)),
            Self::Mebibytes => format!("{} MiB", rounded(value)),
            Self::PerSecond => format!("{}/s", grouped(value as usize)),
            Self::Percent => format!("{value:.3} %"),
            Self::Count if value.fract() == 0.0 => grouped(value as usize),
            Self::Count => format!("{value:.2}"),
        }
    }
}

#[derive(Clone, Copy)]
pub enum Target {
    /// The other figure is at least this many times certkeeper's.
    TimesLess(f64),
    RatioAtMost(f64),
    RatioAtLeast(f64),
    AtMost(f64),
    /// Reported only.
    Open,
}

/// One client's figure.
#[derive(Clone)]
pub struct Bar {
    pub name: String,
    pub value: f64,
    /// Scaled up from fewer certificates.
    pub is_estimate: bool,
}

impl Bar {
    pub fn new(name: impl Into<String>, value: f64) -> Self {
        Self {
            name: name.into(),
            value,
            is_estimate: false,
        }
    }

    pub fn is_ours(&self) -> bool {
        self.name == Client::Certkeeper.name()
    }
}

/// One comparison, for the chart.
pub struct Panel {
    pub title: String,
    pub unit: Unit,
    pub bars: Vec<Bar>,
}

#[derive(Default)]
pub struct Report {
    pub panels: Vec<Panel>,
    pub failures: Vec<String>,
    machine: Value,
    targets: Vec<[String; 6]>,
    medians: Vec<[String; 10]>,
    raw: Map<String, Value>,
}

const TARGET_COLUMNS: [&str; 6] = [
    "Work",
    "certkeeper",
    "Best peer, or compared with",
    "Ratio",
    "Target",
    "Result",
];
const RUN_COLUMNS: [&str; 10] = [
    "Median run",
    "Client",
    "Runs",
    "Wall",
    "CPU",
    "Pebble's CPU",
    "Proxy's CPU",
    "Peak",
    "Load",
    "Requests",
];

impl Report {
    pub fn new(machine: Value) -> Self {
        Self {
            machine,
            ..Self::default()
        }
    }

    pub fn fail(&mut self, what: &str, error: &Error) {
        eprintln!("        FAILED: {what}: {error:#}");
        self.failures.push(format!("{what}: {error:#}"));
    }

    /// A peer's failure fails the run, but costs no other figure.
    pub fn tolerate<T>(
        &mut self,
        work: &str,
        client: Client,
        result: Result<T>,
    ) -> Result<Option<T>> {
        match result {
            Err(error) if client != Client::Certkeeper => {
                self.fail(&format!("{work}, {}", client.name()), &error);
                Ok(None)
            }
            result => result.map(Some),
        }
    }

    /// Records every run, and gives the one of median wall time.
    pub fn repeat(
        &mut self,
        work: &str,
        client: Client,
        runs: usize,
        mut run: impl FnMut() -> Result<Sample>,
    ) -> Result<Sample> {
        let samples = (0..runs).map(|_| run()).collect::<Result<Vec<_>>>()?;
        let middle = median(&samples, |sample| sample.cost.wall)?;
        let time = |seconds| Unit::Seconds.show(seconds);
        eprintln!(
            "        {work}: {} {}",
            client.name(),
            time(middle.cost.wall)
        );
        let kinds: Vec<_> = middle
            .requests
            .iter()
            .map(|(kind, count)| format!("{count} {kind}"))
            .collect();
        self.medians.push([
            work.into(),
            client.name().into(),
            runs.to_string(),
            time(middle.cost.wall),
            time(middle.cost.cpu),
            time(middle.pebble_cpu),
            time(middle.proxy_cpu),
            middle
                .cost
                .peak_mib
                .map(|peak| Unit::Mebibytes.show(peak))
                .unwrap_or_default(),
            format!("{:.1}", middle.load),
            if kinds.is_empty() {
                "0".into()
            } else {
                format!("{}: {}", middle.request_count(), kinds.join(", "))
            },
        ]);
        self.record(
            work,
            client.name(),
            samples.iter().map(Sample::to_json).collect(),
        );
        Ok(middle)
    }

    pub fn record(&mut self, work: &str, name: &str, value: Value) {
        self.raw.entry(work).or_insert(json!({}))[name] = value;
    }

    /// Judges certkeeper's bar against the best of the others, and keeps them all for the chart.
    pub fn compare(&mut self, work: &str, unit: Unit, mut bars: Vec<Bar>, target: Target) {
        bars.sort_by(|a, b| a.value.total_cmp(&b.value));
        if matches!(unit, Unit::PerSecond) {
            bars.reverse();
        }
        if let Some(ours) = bars.iter().find(|bar| bar.is_ours()) {
            self.judge(
                work,
                unit,
                ours.value,
                bars.iter().find(|bar| !bar.is_ours()),
                target,
            );
        }
        self.panels.push(Panel {
            title: work.into(),
            unit,
            bars,
        });
    }

    pub fn judge(
        &mut self,
        work: &str,
        unit: Unit,
        ours: f64,
        other: Option<&Bar>,
        target: Target,
    ) {
        let ratio = other.map(|other| ours / other.value);
        let (wording, is_met) = match target {
            Target::TimesLess(times) => (
                format!("{times}× less"),
                ratio.map(|ratio| ratio * times <= 1.0),
            ),
            Target::RatioAtMost(most) => {
                (format!("at most {most}×"), ratio.map(|ratio| ratio <= most))
            }
            Target::RatioAtLeast(least) => (
                format!("at least {least}×"),
                ratio.map(|ratio| ratio >= least),
            ),
            Target::AtMost(most) => (format!("at most {}", unit.show(most)), Some(ours <= most)),
            Target::Open => (String::new(), None),
        };
        let ratio = ratio
            .filter(|ratio| ratio.is_normal())
            .map(|ratio| match target {
                Target::TimesLess(_) | Target::Open
                    if ratio < 1.0 && !matches!(unit, Unit::PerSecond) =>
                {
                    format!("{}× less", rounded(1.0 / ratio))
                }
                _ => format!("{ratio:.2}×"),
            });
        let verdict = match (is_met, target) {
            (Some(true), _) => "met",
            (Some(false), _) => "**missed**",
            (None, Target::Open) => "",
            (None, _) => "no peer",
        };
        let other = other
            .map(|bar| format!("{} {}", bar.name, bar_label(bar, unit)))
            .unwrap_or_default();
        self.targets.push([
            work.into(),
            unit.show(ours),
            other,
            ratio.unwrap_or_default(),
            wording,
            verdict.into(),
        ]);
    }

    pub fn to_markdown(&self) -> String {
        let failures: String = self
            .failures
            .iter()
            .map(|failure| format!("\n**Failed:** {failure}\n"))
            .collect();
        format!(
            "{}\n{}{failures}",
            table(TARGET_COLUMNS, &self.targets),
            table(RUN_COLUMNS, &self.medians)
        )
    }

    pub fn to_json(&self) -> Value {
        json!({ "machine": self.machine, "runs": self.raw, "targets": self.targets, "failures": self.failures })
    }
}

pub fn bar_label(bar: &Bar, unit: Unit) -> String {
    format!(
        "{}{}",
        if bar.is_estimate { "about " } else { "" },
        unit.show(bar.value)
    )
}

/// With commas between the thousands.
pub fn grouped(number: usize) -> String {
    if number < 1000 {
        number.to_string()
    } else {
        format!("{},{:03}", grouped(number / 1000), number % 1000)
    }
}

fn rounded(value: f64) -> String {
    let decimals = [100.0, 10.0].iter().filter(|&&limit| value < limit).count();
    format!("{value:.decimals$}")
}

fn table<const N: usize>(columns: [&str; N], lines: &[[String; N]]) -> String {
    let body: String = lines
        .iter()
        .map(|cells| format!("| {} |\n", cells.join(" | ")))
        .collect();
    format!("| {} |\n|{}\n{body}", columns.join(" | "), "---|".repeat(N))
}
