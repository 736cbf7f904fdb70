//! Fuzzes the parser that $PARSER names. See hack/fuzz.sh.

#![no_main]

use std::sync::LazyLock;

static PARSER: LazyLock<String> = LazyLock::new(|| std::env::var("PARSER").expect("set PARSER"));

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    tollgate::internals::parse(&PARSER, &String::from_utf8_lossy(data));
});
