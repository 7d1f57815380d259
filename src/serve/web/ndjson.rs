//! Splitting newline-delimited JSON into records.

use actix_web::http::StatusCode;
use serde::de::IgnoredAny;

use super::body::BYTE_ORDER_MARK;
use super::refusal::Refusal;

/// Bounds the reply, which for the shortest lines is several times the size of the body.
const MOST_RECORDS: usize = 100_000;

pub(super) struct NdjsonLine<'a> {
    pub number: usize,
    pub value: &'a [u8],
}

/// Each line that is not blank, as written but for its ending.
pub(super) fn lines(body: &[u8]) -> Result<Vec<NdjsonLine<'_>>, Refusal> {
    if body.starts_with(b"\xff\xfe") || body.starts_with(b"\xfe\xff") {
        return Err(Refusal::bad_request("line 1 is UTF-16; convert the body to UTF-8"));
    }
    let body = body.strip_prefix(BYTE_ORDER_MARK).unwrap_or(body);
    let mut lines = Vec::new();
    for (number, line) in (1..).zip(body.split(|&byte| byte == b'\n')) {
        let value = line.strip_suffix(b"\r").unwrap_or(line);
        if value.trim_ascii().is_empty() {
            continue;
        }
        if lines.len() == MOST_RECORDS {
            let reason = format!("the body has over {MOST_RECORDS} records; nothing was published");
            return Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, reason));
        }
        check(value).map_err(|fault| {
            Refusal::bad_request(format!("line {number} is {fault}; nothing was published"))
        })?;
        lines.push(NdjsonLine { number, value });
    }
    Ok(lines)
}

fn check(value: &[u8]) -> Result<(), String> {
    let text = std::str::from_utf8(value).map_err(|_| "not UTF-8")?;
    // The parser's own message would call every line "line 1".
    let parsed = serde_json::from_str::<IgnoredAny>(text);
    parsed.map(drop).map_err(|error| format!("not JSON, at column {}", error.column()))
}
