//! Standard output and error. Files, registries and cluster objects supply text, and none of it may
//! control the terminal.

use std::io::{ErrorKind, Write};

use anyhow::Result;
use serde::Serialize;

/// Characters that change the direction of text can make one command look like another.
fn is_unsafe(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

pub fn one_line(text: &str) -> String {
    text.chars()
        .map(|it| if is_unsafe(it) { it.escape_unicode().to_string() } else { it.into() })
        .collect()
}

pub fn printable(text: &str) -> String {
    text.split('\n').map(one_line).collect::<Vec<_>>().join("\n")
}

/// Returns false if the reader has closed the pipe, as `head` does. That is not an error.
pub fn try_print(text: &str) -> Result<bool> {
    is_still_read(std::io::stdout().write_all(text.as_bytes()))
}

fn is_still_read(written: std::io::Result<()>) -> Result<bool> {
    match written {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        outcome => Ok(outcome.map(|()| true)?),
    }
}

pub fn print(text: &str) -> Result<()> {
    try_print(text).map(drop)
}

/// JSON itself escapes only the first 32 control characters.
pub fn printable_json(json: &str) -> String {
    let mut safe = String::with_capacity(json.len());
    for character in json.chars() {
        if is_unsafe(character) && character != '\n' {
            safe += &format!("\\u{:04x}", character as u32);
        } else {
            safe.push(character);
        }
    }
    safe
}

pub fn json(value: &impl Serialize) -> Result<String> {
    Ok(printable_json(&serde_json::to_string_pretty(value)?) + "\n")
}

pub fn yaml_document(value: &impl Serialize) -> Result<String> {
    Ok(format!("---\n{}", serde_saphyr::to_string(value)?))
}

/// For JSON that is too large to hold. serde_json writes whole characters, so each piece is text.
pub fn print_json(value: &impl Serialize) -> Result<()> {
    struct Printable<W>(W);

    impl<W: Write> Write for Printable<W> {
        fn write(&mut self, piece: &[u8]) -> std::io::Result<usize> {
            self.0.write_all(printable_json(&String::from_utf8_lossy(piece)).as_bytes())?;
            Ok(piece.len())
        }

        fn flush(&mut self) -> std::io::Result<()> {
            self.0.flush()
        }
    }

    let mut out = Printable(std::io::BufWriter::with_capacity(1 << 16, std::io::stdout().lock()));
    let written = serde_json::to_writer_pretty(&mut out, value).map_err(std::io::Error::from);
    is_still_read(written.and_then(|()| writeln!(out)).and_then(|()| out.flush())).map(drop)
}

/// Ignores a failure, as there is nowhere left to report it.
pub fn print_stderr(text: &str) {
    let _ = std::io::stderr().write_all(text.as_bytes());
}

pub fn note(text: &str) {
    log_line("note", text);
}

/// One line on standard error.
pub fn log_line(kind: &str, text: &str) {
    print_stderr(&format!("{kind}: {}\n", one_line(&text.replace('\n', " "))));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_escape_reaches_the_terminal_and_json_keeps_its_meaning() {
        let text = "a\u{1b}[2J\u{9b}2J\u{7f}\u{202e}\r\nb";
        assert!(one_line(text).chars().all(|it| it.is_ascii_graphic()));
        let printed = json(&text).unwrap();
        assert!(printed.trim_end().chars().all(|it| it.is_ascii_graphic()));
        assert_eq!(serde_json::from_str::<String>(&printed).unwrap(), text);
    }
}
