//! Holds the scanner and the general path equal to serde_json.

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use serde_json::{Map, Value};

use super::{normalize, normalize_tail, scan};

fn object() -> impl Strategy<Value = Value> {
    let text = || r#"[a-c"\\/\x00\x08\t\n\x1f\x7fé😀{}:,]{0,40}"#;
    let leaf = prop_oneof![
        any::<Option<bool>>().prop_map(Value::from),
        any::<u64>().prop_map(Value::from),
        any::<i16>().prop_map(|number| Value::from(f64::from(number) / 8.0)),
        text().prop_map(Value::from),
    ];
    let members = move |value| prop::collection::vec((text(), value), 0..5).prop_map(Value::from_iter);
    let value = leaf.prop_recursive(3, 12, 3, move |inner| {
        prop_oneof![prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from), members(inner)]
    });
    members(value.boxed())
}

/// The object that the scanner's members make up, and its length.
fn scanned(text: &str) -> Option<(Value, usize)> {
    let mut members = Vec::new();
    let length = scan(text, 0, |member| members.push(member))?;
    let read = |json: &str| serde_json::from_str::<Value>(json).expect("the scanner accepts only JSON");
    let name = |escaped| read(&format!("\"{escaped}\"")).as_str().unwrap().to_owned();
    let object: Map<_, _> = members.iter().map(|member| (name(member.name), read(member.value))).collect();
    Some((object.into(), length))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(500) })]

    #[test]
    fn any_spelling_is_respelt_into_the_same_members(object in object()) {
        for text in [object.to_string(), format!("{object:#}"), object.to_string().replace('é', r"\u00e9")] {
            let normalized = normalize(&text);
            prop_assert_eq!((normalized.length, normalized.problem), (text.len(), None));
            prop_assert_eq!(scanned(&normalized.object), Some((object.clone(), normalized.object.len())));
        }
    }

    #[test]
    fn both_paths_agree_on_damaged_text(
        object in object(), at in any::<Index>(), length in 0..3usize, noise in r#"["\\{}\[\]:, 0.u-]{0,2}"#,
    ) {
        let mut text = object.to_string();
        let start = text.floor_char_boundary(at.index(text.len() - 1) + 1);
        text.replace_range(start..text.floor_char_boundary(start + length), &noise);
        let normalized = normalize(&text);
        prop_assert!(scanned(&normalized.object).is_some(), "{}", normalized.object);
        if let Some((_, length)) = scanned(&text) {
            prop_assert_eq!((&normalized.object[..], normalized.length, normalized.problem), (&text[..length], length, None));
        }
        if let Some(tail) = normalize_tail(&text[start..]) {
            prop_assert!(scanned(&tail.object).is_some(), "{}", tail.object);
        }
    }
}
