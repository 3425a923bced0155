//! Events that are asked for wrongly, or cannot be had.

use proptest::prelude::*;
use trident_core::testing::seeded;

use super::*;

#[test]
fn wrong_usage_is_explained() {
    let fixture = Fixture::new(SKYLAKE, CORE);
    for (events, message) in [
        ("page-fault", "unknown event \"page-fault\"; did you mean \"page-faults\"?"),
        ("uops_isued.any", "did you mean \"UOPS_ISSUED.ANY\"?"),
        ("cpu/evnt=1/", "did you mean \"event\"?"),
        ("cpus/event=1/", "no PMU \"cpus\"; did you mean \"cpu\"?"),
        ("cpu/umask=0x100/", "0x100 does not fit the 8 bits of umask"),
        ("cpu/event=3c/", "event needs a number"),
        ("cpu/event=1", "is not closed"),
        ("cpu//", "expected pmu/term=value/"),
        ("{cycles,{r1}}", "do not nest"),
        ("{}", "is empty"),
        (",", "-e needs an event"),
        ("cycles:p", "modifier 'p' is not supported"),
        ("cycles:x", "\"x\" is not a modifier"),
        ("cycles;faults", "with commas between"),
        ("..:..", "expected a name"),
        ("cpu/r1,name=a/,cpu/r2,name=a/", "two events are named \"a\""),
    ] {
        let error = fixture.usage_error(events);
        assert!(error.contains(message), "{events}: {error}");
    }
}

#[test]
fn too_many_events_are_refused() {
    let fixture = Fixture::new(SKYLAKE, CORE);
    let list = |count| (0..count).map(|n| format!("software/config=2,name=e{n}/"));
    let list = |count| list(count).collect::<Vec<_>>().join(",");
    assert_eq!(fixture.plan(&list(32)).software.len(), 32);
    assert!(fixture.usage_error(&(list(32) + ",cycles")).contains("the limit is 32"));
    assert!(fixture.usage_error(&list(257)).contains("more than 256 events"));
}

#[test]
fn only_a_known_event_that_cannot_count_here_is_absent_with_a_note() {
    let plan = Fixture::new(SKYLAKE, "").plan("cycles:u,r1,cpu/event=1/,uops_issued.any,faults");
    assert_eq!((plan.absent.len(), notes(&plan)), (4, vec!["no_pmu"]));
    assert!(plan.absent.contains_key("cycles:u"));

    let pmus = format!("{CORE} cpu/events/topdown-retiring:event=0x00,umask=0x80");
    let plan = Fixture::new(SAPPHIRE_RAPIDS, &pmus).plan("unc_m_cas_count.rd,topdown-retiring");
    assert!(plan.absent["unc_m_cas_count.rd"].starts_with("the kernel offers no uncore_imc PMU"));
    assert_eq!(notes(&plan), ["event_absent", "event_absent"]);
    assert!(Fixture::new(SKYLAKE, "").plan("faults").notes.is_empty());
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_list_parses_into_events_that_it_holds_or_is_refused(
        text in "([{}/,:=' uké]|cpu/|name=|event=1|r1|cycles){0,12}",
    ) {
        match syntax::parse(std::slice::from_ref(&text)) {
            Ok(groups) => prop_assert!(groups.concat().iter().all(|spec| text.contains(&spec.text))),
            Err(error) => prop_assert!(!error.to_string().is_empty()),
        }
    }

    #[test]
    fn a_list_comes_back_as_it_was_written(
        groups in prop::collection::vec(
            prop::collection::vec("(e[a-z.-]{1,5}(:[uk])?|s:e_x(:u)?|cpu/a=1,b/[uk]?)", 1..4),
            1..5,
        ),
    ) {
        let braced: Vec<_> = groups.iter().map(|group| format!("{{{}}}", group.join(", "))).collect();
        let parsed = syntax::parse(&[braced.join(",")]).unwrap();
        let spelled = |group: &Vec<syntax::Spec>| -> Vec<_> {
            group.iter().map(|spec| spec.series().to_string()).collect()
        };
        prop_assert_eq!(parsed.iter().map(spelled).collect::<Vec<_>>(), groups);
    }
}
