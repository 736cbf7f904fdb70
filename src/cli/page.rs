//! Text for people: wrapped to the terminal, and coloured only on one.

use std::io::IsTerminal;

use textwrap::{Options, WordSplitter, core::display_width};

use super::output::one_line;
use crate::diagnosis::{Fix, ReadFailure, Unseen};

const WIDTH_OF_A_PIPE: usize = 80;

/// The values are those of the terminal's escape codes.
#[derive(Clone, Copy, PartialEq)]
pub enum Tone {
    Plain = 0,
    Strong = 1,
    Faint = 2,
    Bad = 31,
    Good = 32,
    Doubtful = 33,
    Code = 36,
}

pub type Row = Vec<(Tone, String)>;

pub fn plain(value: impl ToString) -> (Tone, String) {
    (Tone::Plain, value.to_string())
}

pub struct Page {
    text: String,
    width: usize,
    is_coloured: bool,
}

impl Page {
    pub fn new() -> Self {
        let is_terminal = std::io::stdout().is_terminal();
        let variable = |name| std::env::var_os(name).unwrap_or_default();
        let columns =
            terminal_size::terminal_size_of(std::io::stdout()).map(|it| usize::from(it.0.0));
        Self {
            text: String::new(),
            width: columns.unwrap_or(WIDTH_OF_A_PIPE).clamp(40, 120),
            is_coloured: is_terminal
                && variable("NO_COLOR").is_empty()
                && variable("TERM") != "dumb",
        }
    }

    pub fn into_text(self) -> String {
        self.text
    }

    pub fn gap(&mut self) {
        self.text.push('\n');
    }

    pub fn paragraph(&mut self, tone: Tone, text: &str) {
        self.row(&[], tone, text);
    }

    /// Plain text after a label in its own tone.
    pub fn labelled(&mut self, tone: Tone, label: &str, text: &str) {
        self.row(&[(tone, label)], Tone::Plain, text);
    }

    /// `text` wraps in the space to the right of `cells`. Words are never broken.
    pub fn row(&mut self, cells: &[(Tone, &str)], tone: Tone, text: &str) {
        let margin: usize = cells.iter().map(|it| display_width(it.1)).sum();
        let options = Options::new(self.width.saturating_sub(margin))
            .break_words(false)
            .word_splitter(WordSplitter::NoHyphenation);
        let mut start: String = cells.iter().map(|&(tone, cell)| self.paint(tone, cell)).collect();
        for line in textwrap::wrap(&one_line(&text.replace('\n', " ")), options) {
            self.text += &format!("{start}{}\n", self.paint(tone, &line));
            start = " ".repeat(margin);
        }
    }

    pub fn table(&mut self, indent: usize, heading: &[&str], body: impl IntoIterator<Item = Row>) {
        let mut rows =
            vec![heading.iter().map(|it| (Tone::Faint, it.to_string())).collect::<Row>()];
        rows.extend(body);
        let width = |cell: &(Tone, String)| display_width(&one_line(&cell.1));
        let widest =
            |column| rows.iter().filter_map(|row| row.get(column).map(width)).max().unwrap_or(0);
        let widths: Vec<_> = (0..heading.len()).map(widest).collect();
        for row in &rows {
            let cells = row.iter().zip(&widths).map(|(cell, room)| {
                self.paint(cell.0, &cell.1) + &" ".repeat(room + 2 - width(cell))
            });
            self.text +=
                &format!("{}{}\n", " ".repeat(indent), cells.collect::<String>().trim_end());
        }
    }

    /// Commands are not wrapped, so that they can be copied.
    pub fn fixes(&mut self, indent: usize, fixes: &[Fix]) {
        let margin = " ".repeat(indent);
        for fix in fixes {
            let code: Vec<_> = fix.command.iter().chain(&fix.yaml).collect();
            let summary = format!("{}{}", fix.summary, if code.is_empty() { "." } else { ":" });
            self.row(&[(Tone::Plain, &margin), (Tone::Plain, "- ")], Tone::Plain, &summary);
            for (index, line) in code.into_iter().enumerate() {
                if index > 0 {
                    self.text += &format!("{margin}  and there set:\n");
                }
                self.text += &format!("{margin}    {}\n", self.paint(Tone::Code, line));
            }
        }
    }

    pub fn unseen(&mut self, unseen: &[Unseen]) {
        let (forbidden, failed): (Vec<_>, Vec<_>) =
            unseen.iter().partition(|it| it.why == ReadFailure::Forbidden);
        if !unseen.is_empty() {
            self.gap();
        }
        if !forbidden.is_empty() {
            let all: Vec<_> = forbidden.iter().map(|it| it.what.description()).collect();
            let text = format!("Not seen, for lack of permission: {}.", all.join(", "));
            self.paragraph(Tone::Faint, &text);
        }
        for Unseen { what, why } in failed {
            self.paragraph(Tone::Faint, &format!("Not seen: {} ({why}).", what.description()));
        }
    }

    fn paint(&self, tone: Tone, text: &str) -> String {
        let text = one_line(text);
        if self.is_coloured && tone != Tone::Plain {
            format!("\x1b[{}m{text}\x1b[0m", tone as u8)
        } else {
            text
        }
    }
}
