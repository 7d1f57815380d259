//! serde's errors in the words of JSON, and not of Rust. The command has this file too.

/// `error` with the type that was expected put plainly.
pub(crate) fn plain(error: &str) -> String {
    // What comes before it may quote the input.
    let Some((found, rest)) = error.rsplit_once(", expected ") else { return error.into() };
    let (expected, place) = rest.split_at(rest.rfind(" at line ").unwrap_or(rest.len()));
    let found = match found {
        "invalid type: sequence" => "invalid type: array",
        "invalid type: map" => "invalid type: object",
        found => found,
    };
    format!("{found}, expected {}{place}", in_words(expected))
}

fn in_words(expected: &str) -> String {
    if let Some(range) = range_of(expected.strip_prefix("a nonzero ").unwrap_or(expected)) {
        let but = if expected.starts_with("a nonzero ") { ", but not 0" } else { "" };
        return format!("a whole number {range}{but}");
    }
    let words = match expected.split_once(' ').unwrap_or((expected, "")) {
        ("f32" | "f64", "") => "a number",
        ("a", "boolean") => "true or false",
        ("a", "sequence") | ("tuple", _) => "an array",
        ("a", "map") | ("struct", _) => "an object",
        ("a", "borrowed string") => "a string",
        ("unit", _) => "null",
        ("enum" | "variant", _) => "the name of a known kind",
        ("internally" | "adjacently", _) => "an object that names its kind",
        ("a", rest) if rest.starts_with("tuple") => {
            return format!("an array{}", &rest["tuple".len()..]);
        }
        _ => expected,
    };
    words.into()
}

fn range_of(integer: &str) -> Option<String> {
    let (sign, bits) = integer.split_at_checked(1)?;
    let bits = if bits == "size" { usize::BITS } else { bits.parse().ok()? };
    let most = u128::MAX.checked_shr(128u32.checked_sub(bits)?)?;
    match sign {
        "u" => Some(format!("from 0 to {most}")),
        "i" => Some(format!("from -{} to {}", most / 2 + 1, most / 2)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal<T: serde::de::DeserializeOwned>(json: &str) -> String {
        let error = plain(&serde_json::from_str::<T>(json).err().unwrap().to_string());
        error.rsplit_once(" at line 1 ").unwrap().0.into()
    }

    #[test]
    fn no_rust_type_is_named_and_the_input_is_left_alone() {
        #[derive(serde::Deserialize)]
        struct Order {}
        assert_eq!(
            refusal::<u32>(r#"", expected u8""#),
            r#"invalid type: string ", expected u8", expected a whole number from 0 to 4294967295"#
        );
        assert!(refusal::<i8>("300").ends_with("expected a whole number from -128 to 127"));
        assert!(refusal::<Order>("7").ends_with("expected an object"));
        assert!(refusal::<(u8, u8)>("7").ends_with("expected an array of size 2"));
        assert_eq!(refusal::<Vec<u8>>("{}"), "invalid type: object, expected an array");
        assert_eq!(refusal::<f64>("[]"), "invalid type: array, expected a number");
    }
}
