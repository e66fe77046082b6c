//! Filters. The input is an expression, then a zero byte, then a message's properties.

use std::collections::BTreeSet;

use apogee_broker::{Filter, Reason, Refusal, limits};
use apogee_wire::message::properties;

pub fn check(input: &[u8]) {
    let input = String::from_utf8_lossy(input);
    let (text, properties) = input.split_once('\0').unwrap_or((&input, ""));
    if text.len() <= limits::EXPRESSION_BYTES {
        check_tags(text);
        check_sql(text, properties);
    }
}

/// A subscription that did not survive a restart would stop the start.
fn parse(language: &str, text: &str) -> Result<Filter, Refusal> {
    let filter = Filter::parse(language, text)?;
    assert_eq!(Filter::try_from(<(String, String)>::from(filter.clone())).as_ref(), Ok(&filter));
    Ok(filter)
}

fn check_tags(text: &str) {
    let hashes = |filter: &Filter| match filter {
        Filter::Tags { hashes, .. } => hashes.to_vec(),
        _ => Vec::new(),
    };
    let filter = parse("TAG", text).unwrap();
    if filter == Filter::All {
        assert!(text.chars().all(|c| "*|".contains(c) || c.is_whitespace() || c.is_control()));
        return;
    }
    // The separator makes a lone `*` a tag, as it is in any list.
    let alone = |tag| hashes(&Filter::parse("TAG", &format!("||{tag}")).unwrap_or_default());
    let each: BTreeSet<_> = text.split("||").flat_map(alone).collect();
    assert!(each.iter().all(|&hash| filter.admits(hash, "")) && !filter.admits(0, ""));
    assert!(each.len() == hashes(&filter).len() || text.len() + 2 > limits::EXPRESSION_BYTES);
}

fn check_sql(text: &str, properties: &str) {
    let filter = match parse("SQL92", text) {
        Ok(filter) => filter,
        Err(Refusal { reason, text: error }) => {
            let place = error.split_once("at character ").and_then(|(_, rest)| rest.split_once(','));
            assert!(place.unwrap().0.parse::<usize>().unwrap() <= text.chars().count() + 1);
            return assert!(reason == Reason::BadExpression && error.len() < 400);
        }
    };
    let holds = filter.admits(0, properties);
    assert_eq!(filter.admits(0, &properties::without(properties, |_| false)), holds);

    // The line break ends any comment. Only a limit can refuse what is built from a valid condition.
    let built = |pattern: &str| match Filter::parse("SQL92", &pattern.replace('X', &format!("({text}\n)"))) {
        Ok(filter) => Some(filter),
        Err(Refusal { text: error, .. }) => {
            assert!(error.contains(" over ") || error.contains("longer than"), "{error}");
            None
        }
    };
    let verdict = |pattern| built(pattern).map(|filter| filter.admits(0, properties));
    assert!(built("X").is_none_or(|bracketed| bracketed == filter));
    for same in ["NOT NOT X", "TRUE AND X", "X OR NULL", "NOT (NOT X OR FALSE)"] {
        assert_ne!(verdict(same), Some(!holds), "{same}");
    }
    assert!(!holds || verdict("NOT X") != Some(true));
}

pub fn samples() -> Vec<Vec<u8>> {
    [
        "a || b ||* || 中",
        "a = 3 and a <> 4L AND f <= 25E-1 OR -f > +.5",
        "NOT (a NOT BETWEEN -1 AND 2) OR s IN ('y', 'it''s')",
        "s CONTAINS 't' AND s NOT STARTSWITH '中' AND s ENDSWITH 's'",
        "/* one */ n IS NULL -- two\n AND (b = TRUE) = (a IS NOT NULL)",
    ]
    .map(|text| format!("{text}\0a\u{1}3\u{2}f\u{1}2.5\u{2}s\u{1}it's\u{2}b\u{1}true").into())
    .into()
}
