//! Explanations as text.

use crate::{
    cli::page::{Page, Tone},
    diagnosis::explain::{Explanation, StepState},
};

pub fn of(explanations: &[Explanation]) -> String {
    let mut page = Page::new();
    for (index, explanation) in explanations.iter().enumerate() {
        if index > 0 {
            page.gap();
        }
        add(&mut page, explanation);
    }
    page.unseen(explanations.last().map_or(&[], |it| &it.unseen));
    page.into_text()
}

fn add(page: &mut Page, explanation: &Explanation) {
    page.paragraph(Tone::Strong, &explanation.summary);
    if !explanation.steps.is_empty() {
        page.gap();
    }
    for step in &explanation.steps {
        let mark = match step.state {
            StepState::Passed => (Tone::Good, "  ok    "),
            StepState::Warning => (Tone::Doubtful, "  note  "),
            StepState::Unknown => (Tone::Doubtful, "  ?     "),
            StepState::Blocked => (Tone::Bad, "  STOP  "),
        };
        let stage = format!("{:<11}", format!("{:?}", step.step));
        page.row(&[mark, (Tone::Plain, &stage)], Tone::Plain, &step.summary);
        let margin = " ".repeat(mark.1.len() + stage.len());
        for detail in &step.details {
            page.row(&[(Tone::Plain, &margin), (Tone::Faint, "- ")], Tone::Plain, detail);
        }
    }
    if let Some(estimate) = explanation.estimate.as_ref().filter(|it| it.place.is_some()) {
        page.gap();
        page.labelled(Tone::Strong, "Estimate: ", &estimate.summary);
    }
    if !explanation.fixes.is_empty() {
        page.gap();
        let title = if explanation.fixes.len() == 1 { "To fix:" } else { "To fix, one of:" };
        page.paragraph(Tone::Strong, title);
        page.fixes(2, &explanation.fixes);
    }
}
