use proptest::prelude::*;

use super::*;
use crate::testing::seeded;

/// `a` to `e` are events, of which `a` = 8, `b` = 2 and `c` = 0 were counted. `smt` is on.
fn formula(text: &str) -> Result<Formula, String> {
    parse(text, &mut |(Name::Bare(name) | Name::Quoted(name))| match name {
        "smt" => Ok(Formula::Constant(name.into())),
        _ => ["a", "b", "c", "d", "e-1"]
            .iter()
            .position(|event| *event == name)
            .map(|id| Formula::Event(EventId(id)))
            .ok_or_else(|| format!("unknown {name}")),
    })
}

const INPUTS: Inputs =
    Inputs { constant: &|_| Some(1.0), event: &|id| [8.0, 2.0, 0.0].get(id.0).copied() };

fn value(text: &str) -> Option<f64> {
    formula(text).unwrap().evaluate(INPUTS).ok().map(|outcome| outcome.value)
}

#[test]
fn operators_bind_as_in_arithmetic() {
    for (text, expected) in [
        ("1 + 2 * 3", 7.0),
        ("(1 + 2) * 3", 9.0),
        ("a - b - 1", 5.0),
        ("a / b / 2", 2.0),
        ("-b * -b", 4.0),
        ("2.5e-1*a", 2.0),
        ("1 + 1 < 3", 1.0),
        ("min(a, b) + MAX(a,\n b)", 10.0),
        ("if(smt > 1, d, a)", 8.0),
    ] {
        assert_eq!(value(text), Some(expected), "{text}");
    }
}

#[test]
fn the_first_complete_alternative_is_taken_and_only_its_events_are_used() {
    let formula = formula("first(a + d, b) - first('e-1', 0)").unwrap();
    let outcome = formula.evaluate(INPUTS).unwrap();
    assert_eq!((outcome.value, outcome.events), (2.0, vec![EventId(1)]));
}

#[test]
fn if_no_alternative_was_counted_the_first_is_reported_as_missing() {
    let formula = formula("first(d, 'e-1')").unwrap();
    assert_eq!(formula.evaluate(INPUTS), Err(Missing::Event(EventId(3))));
}

#[test]
fn a_division_by_zero_is_not_hidden_by_what_follows() {
    for text in ["max(1 - a / c, 0)", "min(c / c, 1)", "1 / (a / c)"] {
        assert!(value(text).unwrap().is_nan(), "{text}");
    }
}

#[test]
fn ratios_are_told_from_rates() {
    let is_ratio = |text| formula(text).unwrap().evaluate(INPUTS).unwrap().is_ratio;
    assert!(is_ratio("1 - (a - first(d, 0)) / (4 * b)"));
    assert!(!is_ratio("64 * a / smt"));
}

#[test]
fn syntax_errors_say_what_is_wrong() {
    for (text, message) in [
        ("a +", "at the end of the formula"),
        ("a b", "expected an operator before \"b\""),
        ("(a", "expected \")\""),
        ("'a", "expected \"'\""),
        ("4x", "\"4x\" is not a number"),
        ("sqrt(a)", "unknown function \"sqrt\""),
        ("max(a)", "takes 2 arguments"),
        ("if(a, 1, 2)", "no event"),
    ] {
        let error = formula(text).unwrap_err();
        assert!(error.contains(message), "{text}: {error}");
    }
}

#[test]
fn depth_and_size_are_bounded() {
    for opening in ["(", "-", "first("] {
        assert!(formula(&opening.repeat(1_000_000)).unwrap_err().contains("nests more than"));
    }
    assert!(formula(&"a+".repeat(1_000_000)).unwrap_err().contains("more than 1024 parts"));
    assert_eq!(value(&format!("{}0", "1+".repeat(500))), Some(500.0));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_text_parses_or_is_refused(text in "([-+*/(),'<. 1eé]|a|d|first\\(|if\\(|max\\(){0,24}") {
        match formula(&text) {
            Ok(formula) => prop_assert!(formula.size() <= 2 * text.len()),
            Err(message) => prop_assert!(!message.is_empty()),
        }
    }

    #[test]
    fn sums_of_products_agree_with_integer_arithmetic(
        terms in prop::collection::vec((any::<bool>(), -99..99_i32, -99..99_i32), 0..20),
    ) {
        let (mut text, mut expected) = (vec!["0".to_owned()], 0);
        for (add, a, b) in terms {
            text.push(format!("{} {a}*{b}", if add { '+' } else { '-' }));
            expected += if add { a * b } else { -a * b };
        }
        prop_assert_eq!(value(&text.concat()), Some(f64::from(expected)));
    }
}
