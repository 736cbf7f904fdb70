//! Go's regular expressions, which NFD uses, on the regex crate.
//!
//! The two agree on nearly everything. This rewrites the places where the same text would compile
//! in both and mean something else, or compile in only one.

use regex::{Regex, RegexBuilder};

const MOST_REPEATS: u32 = 1000;
const MOST_COMPILED_BYTES: usize = 256 << 10;

pub fn compile(pattern: &str) -> Result<Regex, String> {
    let unusable = || format!("{pattern:?} is not a usable regular expression");
    let mut builder = RegexBuilder::new(&translate(pattern).ok_or_else(unusable)?);
    builder.octal(true).size_limit(MOST_COMPILED_BYTES).dfa_size_limit(MOST_COMPILED_BYTES);
    builder.build().map_err(|_| unusable())
}

fn translate(mut rest: &str) -> Option<String> {
    let (mut output, mut after_repeat) = (String::new(), false);
    while let Some(next) = rest.chars().next() {
        let repeat = repetition(rest)?;
        if !repeat.is_empty() && after_repeat {
            return None;
        }
        after_repeat = !repeat.is_empty();
        let taken = if after_repeat { repeat.len() } else { next.len_utf8() };
        let (head, tail) = rest.split_at(taken);
        rest = tail;
        match next {
            _ if after_repeat => output += head,
            '\\' if rest.starts_with('Q') => {
                let (literal, tail) = rest[1..].split_once("\\E").unwrap_or((&rest[1..], ""));
                output += &regex::escape(literal);
                rest = tail;
            }
            '\\' => output += &escape(&mut rest)?,
            '[' => output += &class(&mut rest)?,
            '{' | '}' => output += &regex::escape(head),
            '(' if rest.starts_with('?') => {
                rest = &rest[1..];
                let flags = rest.split([':', ')']).next()?;
                if !rest.starts_with(['P', '<']) && !flags.chars().all(|it| "imsU-".contains(it)) {
                    return None;
                }
                output += "(?";
            }
            _ => output += head,
        }
    }
    Some(output)
}

/// The repetition operator at the start of `text`, or nothing: to Go, other braces are literal.
fn repetition(text: &str) -> Option<&str> {
    let is_count =
        |it: &str| it.bytes().all(|b| b.is_ascii_digit()) && (it == "0" || !it.starts_with('0'));
    let counts = text.strip_prefix('{').and_then(|it| it.split_once('}')).map(|it| it.0);
    let length = match counts.map(|it| (it, it.split_once(',').unwrap_or((it, "")))) {
        _ if text.starts_with(['*', '+', '?']) => 1,
        Some((all, (low, high))) if !low.is_empty() && is_count(low) && is_count(high) => {
            let within = |count: &str| {
                count.is_empty() || count.parse().is_ok_and(|it: u32| it <= MOST_REPEATS)
            };
            (within(low) && within(high)).then_some(all.len() + 2)?
        }
        _ => return Some(""),
    };
    Some(&text[..length + usize::from(text[length..].starts_with('?'))])
}

/// Consumes and translates an escape. Go's classes and word boundaries are ASCII only.
fn escape(rest: &mut &str) -> Option<String> {
    let letter = rest.chars().next()?;
    let braced = matches!(letter, 'p' | 'P' | 'x') && rest[1..].starts_with('{');
    let (taken, tail) = rest.split_at(if braced { rest.find('}')? + 1 } else { letter.len_utf8() });
    *rest = tail;
    Some(match letter {
        'd' => "[0-9]".into(),
        'D' => "[^0-9]".into(),
        'w' => "[0-9A-Za-z_]".into(),
        'W' => "[^0-9A-Za-z_]".into(),
        's' => r"[\t\n\f\r ]".into(),
        'S' => r"[^\t\n\f\r ]".into(),
        'b' | 'B' => format!(r"(?-u:\{letter})"),
        'u' | 'U' => return None,
        // A lone digit would be a back-reference, which Go lacks.
        '1'..='9' if !tail.starts_with(|it| ('0'..='7').contains(&it)) => return None,
        '<' | '>' => letter.into(),
        _ => format!(r"\{taken}"),
    })
}

/// Consumes and translates what follows `[`. Go has no nested classes and no set operators.
fn class(rest: &mut &str) -> Option<String> {
    let mut output = String::from("[");
    if let Some(tail) = rest.strip_prefix('^') {
        (output, *rest) = ("[^".into(), tail);
    }
    let (start, mut can_start_range) = (output.len(), false);
    loop {
        let next = rest.chars().next()?;
        let named = rest.strip_prefix("[:").and_then(|it| it.find(":]")).map(|end| end + 4);
        let (taken, tail) = rest.split_at(named.unwrap_or(next.len_utf8()));
        *rest = tail;
        let ends_range = output.ends_with('-') && !output.ends_with("\\-");
        let piece = match next {
            ']' if output.len() > start => return Some(output + "]"),
            '-' if can_start_range && !rest.starts_with(']') => taken.into(),
            '\\' if rest.starts_with(['b', 'B']) => return None,
            '\\' => escape(rest)?,
            _ if named.is_some() => taken.into(),
            _ => regex::escape(taken),
        };
        can_start_range = !ends_range && piece != "-" && !piece.starts_with('[');
        output += &piece;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_mean_what_they_mean_in_go() {
        for (pattern, matching, other) in [
            (r"^\w+$", "a_1", "é"),
            (r"^\d$", "7", "٧"),
            (r"\bé", "aé", " é"),
            (r"^\Qa.b\E+$", "a.bb", "axb"),
            ("a{b", "a{b", "ab"),
            ("^a{,2}$", "a{,2}", "aa"),
            ("^a{1,2}?$", "aa", "aaa"),
            ("^[a&&b]$", "&", "c"),
            ("^[[a]$", "[", "b"),
            ("^[]a-c-e]$", "-", "d"),
            (r"^[\w-.]+$", "a-.", "/"),
            ("^[^[:digit:]]$", "a", "1"),
            (r"\<a", "<a", " a"),
            (r"(?i)^(?P<n>\x{41})\p{Greek}$", "aβ", "ab"),
        ] {
            let regex = compile(pattern).unwrap();
            assert!(regex.is_match(matching) && !regex.is_match(other), "{pattern} became {regex}");
        }
    }

    #[test]
    fn what_go_refuses_is_refused() {
        for pattern in [
            "(?x)a", "a**", "a+??", "a{1001}", "a{2}{3}", "a{3,1}", r"(a)\1", "(?=a)", "*a", "[a",
            "\\", r"\u0041",
        ] {
            assert!(compile(pattern).is_err(), "{pattern}");
        }
    }
}
