//! The charts of the page. Only their shapes are SVG, so that their text is legible at any width.

use super::{
    Report, Seconds,
    curve::{Curve, PERIODS},
    html::escaped,
    tables::{amount, span},
};
use crate::sim::{Outcome, Time};

const MOST_TIMELINE_PODS: usize = 120;
/// A limit that is this many times the peak would flatten the chart, and is only named.
const FARTHEST_LIMIT: f64 = 4.0;

pub struct Chart<'a> {
    pub title: String,
    pub resource: &'a str,
    /// Each with its class, which gives its colour, and what it is called.
    pub curves: Vec<(&'static str, &'static str, &'a Curve)>,
    /// What the dashed line is called, and where it is.
    pub limit: Option<(&'static str, f64)>,
}

impl Chart<'_> {
    /// The top of a scale that shows it whole.
    pub fn top(&self) -> f64 {
        let peak = self.curves.iter().map(|it| it.2.peak()).fold(0.0, f64::max);
        let limit = self.limit.map(|it| it.1).filter(|it| *it <= peak * FARTHEST_LIMIT);
        peak.max(limit.unwrap_or_default()).max(1e-3)
    }

    pub fn draw(&self, top: f64, end: Seconds) -> String {
        let (text, y) = (|it| amount(self.resource, it), |it: f64| 100.0 - it / top * 100.0);
        let (mut shapes, mut key) = (String::new(), String::new());
        for (class, name, curve) in &self.curves {
            let peaks = Vec::from_iter(curve.peaks().map(|it| format!("{:.1}", y(it))));
            let steps = peaks.chunk_by(|a, b| a == b).map(|it| format!("V{}h{}", it[0], it.len()));
            shapes +=
                &format!("<path class={class} d=\"M0 100{}V100z\"/>", String::from_iter(steps));
            key += &format!(
                "<span><i class={class}>■</i> {name}, at most {}</span> ",
                text(curve.peak())
            );
        }
        if let Some((name, limit)) = self.limit {
            let (line, mark) =
                (format!("<path class=limit d=\"M0 {:.1}H{PERIODS}\"/>", y(limit)), "┄ ");
            shapes.extend((limit <= top).then_some(line));
            key += &format!(
                "<span>{}{name} {}</span>",
                if limit <= top { mark } else { "" },
                text(limit)
            );
        }
        let (title, top, axis) = (escaped(&self.title), text(top), time_axis(end));
        format!(
            "<figure><figcaption>{title}</figcaption><p class=key>{key}</p><div class=plot><div class=scale><span>{top}</span><span>0</span></div>\
             <svg viewBox=\"0 0 {PERIODS} 100\" preserveAspectRatio=none role=img aria-label=\"{title}\">{shapes}</svg>{axis}</div></figure>\n"
        )
    }
}

fn time_axis(end: Seconds) -> String {
    let marks = [0, end.0 / 2, end.0].map(|it| format!("<span>{}</span>", span(Seconds(it))));
    format!("<div class=axis>{}</div>", marks.concat())
}

pub fn timeline(run: &Report<'_>) -> String {
    let (records, now) = (&run.world.pods, run.world.now);
    let every = records.len().div_ceil(MOST_TIMELINE_PODS).max(1);
    let bar = |class: &str, from: Time, to: Time| {
        let [left, width] = [from, to - from].map(|it| it as f64 * 100.0 / now.max(1) as f64);
        format!("<i class={class} style=\"left:{left:.2}%;width:{width:.2}%\"></i>")
    };
    let rows = records.iter().enumerate().step_by(every).map(|(index, record)| {
        let (pod, end) = (run.pod(index), record.ended.unwrap_or(now));
        let is_lost = matches!(record.outcome, Outcome::Preempted | Outcome::Evicted);
        let has_waited = record.started != Some(record.submitted);
        let wait = has_waited.then(|| bar("wait", record.submitted, record.started.unwrap_or(end)));
        let running = record.started.map(|it| bar(if is_lost { "lost" } else { "run" }, it, end));
        let place = pod.node.map(|it| format!(" on {it}")).unwrap_or_default();
        let tip = escaped(&format!("{}/{}: {:?}{place}", pod.namespace, pod.name, pod.outcome));
        let bars = String::from_iter(wait.into_iter().chain(running));
        format!("<span><bdi>{}</bdi></span><div title=\"{tip}\">{bars}</div>\n", escaped(&pod.name))
    });
    let sample = (every > 1).then(|| format!(" One pod in {every} is shown, in order of arrival."));
    format!(
        "<p class=key><i class=wait>■</i> waiting <i class=run>■</i> running <i class=lost>■</i> running, and then evicted.{}</p>\
         <div class=timeline>{}{}</div>",
        sample.unwrap_or_default(),
        String::from_iter(rows),
        time_axis(Seconds(now))
    )
}
