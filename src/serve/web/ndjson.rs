//! Splitting newline-delimited JSON into records.

use actix_web::http::StatusCode;
use serde::de::IgnoredAny;

use super::body::BYTE_ORDER_MARK;
use super::publish::MOST_RECORDS;
use super::refusal::Refusal;

/// The format has no registered type, and these are all in use.
pub(super) fn is_media_type(media_type: &str) -> bool {
    let media_type = media_type.to_ascii_lowercase();
    let subtype = media_type.strip_prefix("application/").or(media_type.strip_prefix("text/"));
    let name = subtype.map(|it| it.strip_prefix("x-").unwrap_or(it));
    matches!(name, Some("ndjson" | "jsonl" | "jsonlines" | "json-lines" | "ldjson"))
}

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
            let cause = if is_indented(body) { "; the body looks pretty-printed, but each value must be on one line, as from `jq -c`" } else { "" };
            Refusal::bad_request(format!("line {number} is {fault}{cause}; nothing was published"))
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

/// Whether a body with a bad line is good JSON when line breaks are ignored, as when it is pretty-printed.
fn is_indented(body: &[u8]) -> bool {
    let mut values = serde_json::Deserializer::from_slice(body).into_iter::<IgnoredAny>();
    let is_cut_short =
        |line| serde_json::from_slice::<IgnoredAny>(line).is_err_and(|it| it.is_eof());
    let mut lines = body.split(|&byte| byte == b'\n').filter(|line| !line.trim_ascii().is_empty());
    lines.any(is_cut_short) && values.all(|value| value.is_ok())
}
