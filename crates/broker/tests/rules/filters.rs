use apogee_broker::{Filter, Found, Pull, Reading};

use crate::rig::{Rig, pull, reading, to};

const PROPERTIES: &str = "a\u{1}3\u{2}f\u{1}2.5\u{2}s\u{1}it's 中\u{2}b\u{1}true\u{2}TAGS\u{1}x";

fn sql(text: &str) -> Result<Filter, String> {
    Filter::parse("SQL92", text).map_err(|refusal| refusal.text)
}

#[test]
fn conditions_follow_rocketmqs_grammar_and_null_rules() {
    let matching = [
        "a = 3 and a = '3' AND a <> 4L",
        "a > -1 AND a >= +3 AND f < 2.6 AND f <= 25E-1 AND f > .5 AND 2 < a AND f < a",
        "a BETWEEN 3 AND 5 AND a NOT BETWEEN 0 AND 2",
        "TAGS IN ('y', 'x') AND TAGS NOT IN ('y')",
        "s = 'it''s 中' AND s CONTAINS '''' AND s STARTSWITH 'it' AND s ENDSWITH '中' AND s NOT CONTAINS 'z'",
        "none IS NULL AND a IS NOT NULL AND b = TRUE",
        "none = 1 OR a = 3",
        "a = 0 AND a = 1 OR a = 3",
        "NOT (none = 1 AND a = 0)",
        "a = 3 OR s > 1",
        "/* one */ a = 3 -- two\n AND TRUE",
    ];
    let failing = [
        "none = 1",
        "none <> 1",
        "NOT (none > 1)",
        "none NOT IN ('x')",
        "none NOT BETWEEN 1 AND 2",
        "none NOT CONTAINS 'x'",
        "A = 3",
        "a = '3.0'",
        "s > 1 OR a = 3",
        "b",
    ];
    for (texts, expected) in [(&matching[..], true), (&failing[..], false)] {
        texts
            .iter()
            .for_each(|text| assert_eq!(sql(text).unwrap().admits(0, PROPERTIES), expected, "{text}"));
    }
}

#[test]
fn an_error_points_at_its_place() {
    for (text, place) in [
        ("", "character 1, its end"),
        ("a != 1", "character 3, \"!= 1\""),
        ("a LIKE 'x'", "character 3"),
        ("s = '中' AND a > 'x'", "character 17, \"'x'\": only numbers"),
        ("a = NULL", "character 3"),
        ("a IN (1)", "character 7"),
        ("a BETWEEN 2 AND 1", "character 11"),
        ("(a = 1", "character 7, its end: expected )"),
        ("a = 'x", "character 5"),
        ("a = 1 AND 2", "character 11"),
        ("a = 1e999", "character 5"),
    ] {
        let error = sql(text).unwrap_err();
        assert!(error.contains(place), "{text}: {error}");
    }
}

#[test]
fn length_and_nesting_are_limited() {
    for (piece, end) in [("(", "a"), ("NOT ", "a"), ("- ", "1 > a"), ("a = ", "1")] {
        assert!(sql(&(piece.repeat(5000) + end)).unwrap_err().contains("nests over 64 deep"));
    }
    assert!(sql(&("a = 1 OR ".repeat(1023) + "a = 3")).unwrap().admits(0, PROPERTIES));
    assert!(sql(&" ".repeat(40_000)).unwrap_err().contains("longer than"));
}

#[test]
fn chains_of_equalities_on_top_of_one_another_count_as_nesting() {
    let stacked =
        |links| (0..2).fold("TRUE".to_owned(), |inner, _| format!("({inner}{})", " = TRUE".repeat(links)));
    assert!(sql(&stacked(30)).unwrap().admits(0, ""));
    assert!(sql(&stacked(31)).unwrap_err().contains("nests over 64 deep"));
    assert!(sql(&[stacked(30), stacked(30)].join(" AND ")).unwrap().admits(0, ""));
}

#[test]
fn searches_of_the_properties_are_limited_and_a_list_is_one() {
    assert!(sql(&("a = 1 OR ".repeat(1024) + "a = 3")).unwrap_err().contains("over 1024 times; use IN"));
    assert!(sql(&format!("a IN ({}'3')", "'1',".repeat(8000))).unwrap().admits(0, PROPERTIES));
}

#[test]
fn a_rare_match_is_reached_in_long_strides() {
    let mut rig = Rig::new();
    for n in 0..3000 {
        rig.stage(to("t", 0), &n.to_string(), &[("n", &n.to_string())]).unwrap();
    }
    rig.checkpoint();
    let rare = Reading { filter: Some(sql("n = 2999").unwrap()), ..reading("t") };
    let (mut request, mut pulls) = (Pull { reading: rare, ..pull("t", 0, 0) }, 1);
    while let Ok(apogee_broker::Pulled { found: Found::NoMatch, next, .. }) = rig.pull(request.clone()) {
        (request.offset, pulls) = (Some(next), pulls + 1);
    }
    assert_eq!((rig.bodies(request), pulls), (vec!["2999".into()], 5));
}
