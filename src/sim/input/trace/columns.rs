//! Which column of a trace says what, and how its cells are read.

use std::collections::BTreeMap;

use csv::StringRecord;
use jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use serde::Deserialize;
use serde_json::Value;

use crate::{
    api,
    model::{Quantity, first_few},
    sim::input::duration,
};

const MOST_NAMES: usize = 12;

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Columns {
    pub name: Column,
    pub count: Column,
    pub resources: BTreeMap<String, Column>,
    pub labels: BTreeMap<String, Column>,
    pub namespace: Column,
    pub queue: Column,
    pub priority: Column,
    pub node_selector: BTreeMap<String, Column>,
    pub submit_at: Column,
    pub start_at: Column,
    pub end_at: Column,
    pub run_for: Column,
}

/// Written as the heading alone, or with all its fields. One that is not written has no cells.
#[derive(Clone, Default, Deserialize)]
#[serde(try_from = "Value")]
pub struct Column {
    written: WrittenColumn,
    index: Option<usize>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "the heading of a column")]
struct WrittenColumn {
    column: Option<String>,
    /// Follows each number, as `m` does in `500m`.
    unit: String,
    /// What stands for each text. If there are any, another text needs a default.
    values: BTreeMap<String, Value>,
    default: Option<Value>,
}

impl TryFrom<Value> for Column {
    type Error = serde_json::Error;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let written = match value {
            Value::String(name) => WrittenColumn { column: Some(name), ..Default::default() },
            other => api::decode_at("", &other)?,
        };
        Ok(Self { written, index: None })
    }
}

impl Columns {
    /// Finds each column in the first row.
    pub fn locate(&mut self, headings: &StringRecord) -> Result<(), String> {
        let Self { name, count, resources, labels, namespace, queue, priority, .. } = self;
        let maps = [resources, labels, &mut self.node_selector];
        let times = [&mut self.submit_at, &mut self.start_at, &mut self.end_at, &mut self.run_for];
        let plain = [name, count, namespace, queue, priority].into_iter().chain(times);
        for column in plain.chain(maps.into_iter().flat_map(BTreeMap::values_mut)) {
            let Some(wanted) = &column.written.column else { continue };
            let mut found =
                headings.iter().enumerate().filter(|it| it.1.eq_ignore_ascii_case(wanted));
            column.index = match (found.next(), found.next()) {
                (Some((index, _)), None) => Some(index),
                (Some(_), Some(_)) => return Err(format!("it has two columns called {wanted:?}")),
                (None, _) => {
                    let names = first_few(MOST_NAMES, headings.iter().map(|it| format!("{it:?}")));
                    return Err(format!("it has no column {wanted:?}. Its first row has {names}"));
                }
            };
        }
        Ok(())
    }
}

fn decimals(number: &str) -> usize {
    number.split_once('.').map_or(0, |it| it.1.len())
}

impl Column {
    pub fn is_mapped(&self) -> bool {
        self.written.column.is_some() || self.written.default.is_some()
    }

    fn fault(&self, cell: &str, cause: &str) -> String {
        format!(
            "column {}: {cell:?} {cause}",
            self.written.column.as_deref().unwrap_or("(default)")
        )
    }

    /// `None` for an empty cell that has no default.
    pub fn text(&self, row: &StringRecord) -> Result<Option<String>, String> {
        let WrittenColumn { values, default, .. } = &self.written;
        let cell = self.index.and_then(|it| row.get(it)).unwrap_or_default();
        let text = |it: &Value| it.as_str().map_or_else(|| it.to_string(), String::from);
        match values.get(cell) {
            Some(value) => Ok(Some(text(value))),
            None if cell.is_empty() => Ok(default.as_ref().map(text)),
            None if values.is_empty() => Ok(Some(cell.into())),
            None => default.as_ref().map(|it| Some(text(it))).ok_or_else(|| {
                self.fault(cell, "is not among the column's values, and it has no default")
            }),
        }
    }

    /// `parse` gets the text, and its value if it is a plain number.
    fn read<T>(
        &self,
        row: &StringRecord,
        expected: &str,
        parse: impl Fn(&str, Option<f64>) -> Option<T>,
    ) -> Result<Option<T>, String> {
        let Some(mut text) = self.text(row)? else { return Ok(None) };
        let number = text.parse::<f64>().ok().filter(|it| it.is_finite());
        if let Some((number, (digits, exponent))) = number.zip(text.split_once(['e', 'E'])) {
            if exponent.parse().is_ok_and(|it: usize| it > decimals(digits)) {
                let cause =
                    "has an exponent, so a spreadsheet may have rounded it. Save all its digits";
                return Err(self.fault(&text, cause));
            }
            text = number.to_string();
        }
        let cause = match text.contains(',') {
            true => "has a comma. Save numbers with a decimal point and no separators".into(),
            false => format!("is not {expected}"),
        };
        parse(&text, number).map(Some).ok_or_else(|| self.fault(&text, &cause))
    }

    pub fn whole<T: TryFrom<i64>>(&self, row: &StringRecord) -> Result<Option<T>, String> {
        self.read(row, "a whole number in range", |_, number| {
            (number.filter(|it| it.fract() == 0.0)? as i64).try_into().ok()
        })
    }

    pub fn quantity(&self, row: &StringRecord) -> Result<Option<Quantity>, String> {
        self.read(row, "a quantity of zero or more, such as 2 or 16Gi", |text, number| {
            let unit = if number.is_some() { &self.written.unit } else { "" };
            format!("{text}{unit}").parse().ok()
        })
    }

    /// In milliseconds. A date counts from the Unix epoch, and is in UTC unless it says otherwise.
    pub fn time(&self, row: &StringRecord) -> Result<Option<u64>, String> {
        let unit = Some(&*self.written.unit).filter(|it| !it.is_empty()).unwrap_or("s");
        // A spreadsheet can save a date as the days since 1900.
        let is_like_days = |text: &String| {
            decimals(text) > 3
                && text.parse().is_ok_and(|it: f64| (30_000.0..60_000.0).contains(&it))
        };
        if let Some(text) =
            self.text(row)?.filter(|it| self.written.unit.is_empty() && is_like_days(it))
        {
            return Err(
                self.fault(&text, "may be a date in days. Give the column the unit d, or s")
            );
        }
        let expected = "a time, such as 90, 1h30m or 2026-01-31 09:00:00";
        self.read(row, expected, |text, number| {
            if let Some(number) = number {
                let thousand_units = duration(&format!("1000{unit}")).ok()? as f64;
                return (number >= 0.0).then(|| (number * thousand_units / 1000.0).round() as u64);
            }
            let civil = || TimeZone::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok();
            let date = || text.parse::<Timestamp>().ok().or_else(civil);
            duration(text).ok().or_else(|| date()?.as_millisecond().try_into().ok())
        })
    }
}
