//! The results, as a table or as JSON.

use std::fmt;

use serde_json::{Map, Value};

use crate::measure::Samples;

#[derive(Debug, Clone, Copy)]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
    None,
}

pub struct Figure {
    pub name: &'static str,
    pub unit: &'static str,
    pub samples: Samples,
}

pub struct Row {
    pub key: &'static str,
    /// `None` if the peer could not be had.
    pub value: Option<f64>,
    pub target: Target,
    pub figures: Vec<Figure>,
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Samples { least, median, most } = self.samples;
        let [least, median, most] = [least, median, most].map(three_digits);
        write!(f, "{} {median} {} ({least} to {most})", self.name, self.unit)
    }
}

fn three_digits(value: f64) -> String {
    let decimals = if value == 0.0 { 0.0 } else { 2.0 - value.abs().log10().floor() };
    format!("{value:.*}", decimals.clamp(0.0, 5.0) as usize)
}

pub fn table(rows: &[Row]) -> String {
    let line = |Row { key, value, target, figures }: &Row| {
        let verdict = |is_met: bool| if is_met { "met" } else { "**missed**" };
        let target = match (*value, *target) {
            (Some(value), Target::AtLeast(least)) => {
                format!("≥ {least}, {}", verdict(value >= least))
            }
            (Some(value), Target::AtMost(most)) => format!("≤ {most}, {}", verdict(value <= most)),
            _ => String::new(),
        };
        let value = value.map_or("none".into(), three_digits);
        let figures: Vec<_> = figures.iter().map(Figure::to_string).collect();
        format!(
            "| {:<32} | {value:>7} | {target:<18} | {} |\n",
            format!("`{key}`"),
            figures.join("; ")
        )
    };
    let head = format!("| {:<32} | {:>7} | {:<18} | Median (spread) |\n", "Key", "Value", "Target");
    format!("{head}|---|---|---|---|\n{}", rows.iter().map(line).collect::<String>())
}

pub fn json(rows: &[Row]) -> Value {
    Value::Object(rows.iter().map(|row| (row.key.into(), row.value.into())).collect::<Map<_, _>>())
}
