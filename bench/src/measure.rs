//! Taking turns at measuring, and summing the samples up.

use std::time::Duration;

use anyhow::{Context, Result};

use crate::report::{Figure, Row, Target};

/// One run, which gives one sample.
pub type Contender<'a> = &'a dyn Fn() -> Result<f64>;

#[derive(Debug, Clone, Copy)]
pub struct Samples {
    pub least: f64,
    pub median: f64,
    pub most: f64,
}

impl Samples {
    fn of(mut samples: Vec<f64>) -> Self {
        samples.sort_by(f64::total_cmp);
        let (least, median, most) = (0, samples.len() / 2, samples.len() - 1);
        Self { least: samples[least], median: samples[median], most: samples[most] }
    }

    pub fn named(self, name: &'static str, unit: &'static str) -> Figure {
        Figure { name, unit, samples: self }
    }
}

pub struct Bench {
    pub is_brief: bool,
    pub rows: Vec<Row>,
}

impl Bench {
    pub fn new(is_brief: bool) -> Self {
        Self { is_brief, rows: Vec::new() }
    }

    pub fn size(&self, full: u64) -> u64 {
        if self.is_brief { full / 50 } else { full }
    }

    /// Runs each in turn, round after round, so that a slow spell of the machine falls on all.
    /// The first round only warms up.
    pub fn interleave<const N: usize>(&self, contenders: [Contender; N]) -> Result<[Samples; N]> {
        let each = contenders.map(|contender| move || contender().map(|sample| [sample]));
        Ok(self.interleave_several(each.each_ref().map(|it| it as _))?.map(|[only]| only))
    }

    /// The same, for runs that each give `M` figures.
    pub fn interleave_several<const N: usize, const M: usize>(
        &self,
        contenders: [&dyn Fn() -> Result<[f64; M]>; N],
    ) -> Result<[[Samples; M]; N]> {
        self.interleave_rounds(7, contenders)
    }

    /// The same, for runs that are too long for seven rounds.
    pub fn interleave_rounds<const N: usize, const M: usize>(
        &self,
        rounds: usize,
        contenders: [&dyn Fn() -> Result<[f64; M]>; N],
    ) -> Result<[[Samples; M]; N]> {
        let (warm_ups, rounds) = if self.is_brief { (0, 1) } else { (1, rounds) };
        let mut runs = [const { Vec::new() }; N];
        for round in 0..warm_ups + rounds {
            for (contender, runs) in contenders.iter().zip(&mut runs) {
                let figures = contender()?;
                runs.extend((round >= warm_ups).then_some(figures));
            }
        }
        Ok(runs.map(|runs| {
            std::array::from_fn(|nth| Samples::of(runs.iter().map(|it| it[nth]).collect()))
        }))
    }

    /// Adds a row whose value is the first median over the second.
    pub fn ratio(&mut self, key: &'static str, target: Target, over: Figure, under: Figure) {
        let value = Some(over.samples.median / under.samples.median);
        self.rows.push(Row { key, value, target, figures: vec![over, under] });
    }

    /// Adds a figure to the last row, whose value stays as it is.
    pub fn also_show(&mut self, figure: Figure) {
        if let Some(row) = self.rows.last_mut() {
            row.figures.push(figure);
        }
    }

    /// Adds a row whose peer cannot be had.
    pub fn missing(&mut self, key: &'static str, target: Target, reason: &anyhow::Error) {
        eprintln!("{key} is not measured: {reason:#}");
        self.rows.push(Row { key, value: None, target, figures: Vec::new() });
    }

    /// Adds a row whose value is the median itself.
    pub fn single(&mut self, key: &'static str, target: Target, figure: Figure) {
        let value = Some(figure.samples.median);
        self.rows.push(Row { key, value, target, figures: vec![figure] });
    }
}

/// Runs `run` on an actix system of its own, which is gone before the next run begins.
pub fn on_new_system<T>(run: impl Future<Output = Result<T>>) -> Result<T> {
    actix::System::new().block_on(run)
}

/// The CPU time that this thread has used.
pub async fn thread_cpu_nanos() -> Result<f64> {
    // The kernel brings its figure up to date when the thread sleeps.
    tokio::time::sleep(Duration::from_millis(5)).await;
    let statistics = std::fs::read_to_string("/proc/thread-self/schedstat")?;
    Ok(statistics.split(' ').next().context("no figure")?.parse()?)
}
