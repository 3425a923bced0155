//! Output with a launcher's labels of ranks.

use crate::Imported;
use crate::forms::table;

const LABELS: [&str; 5] =
    ["N: ", " N: ", "[N] ", "[1,N]<stderr>:", "[prterun-a-7@1,N][a:42]<stderr>: "];

fn labelled(label: &str, rank: &str, text: &str) -> String {
    text.lines().flat_map(|line| [label.replace('N', rank), format!("{line}\n")]).collect()
}

fn forms() -> [String; 3] {
    [
        table("1,234 page-faults"),
        "1234,,page-faults,9,100.00,,\n".to_owned(),
        "{\"counter-value\" : \"1234.0\", \"unit\" : \"\", \"event\" : \"page-faults\"}\n"
            .to_owned(),
    ]
}

#[test]
fn the_counts_of_one_rank_are_read_and_those_of_several_are_refused_by_name() {
    for label in LABELS {
        for counts in forms() {
            let text = labelled(label, "0", "hello") + &labelled(label, "3", &counts);
            let imported = Imported::text(&text, "");
            assert_eq!(imported.total("page-faults"), 1234, "{text}");
            assert!(imported.ended.stderr.contains("rank 3"), "{text}");

            let both = Imported::text(text + &labelled(label, "4", &counts), "");
            both.ended.expect_error(1, "several ranks, labelled by srun -l");
        }
    }
}

#[test]
fn the_programs_own_labelled_output_does_not_hide_counts_without_labels() {
    for counts in forms() {
        let imported = Imported::text(format!("0: 17 cycles\n1: 18 cycles\n{counts}"), "");
        assert_eq!(imported.total("page-faults"), 1234, "{counts}");
    }
}

#[test]
fn open_mpis_tags_may_stand_within_a_line() {
    let text = labelled("[1,N]<stderr>:", "0", &table("1,234 [1,0]<stderr>: page-faults"));
    assert_eq!(Imported::text(&text, "").total("page-faults"), 1234);
    let mixed = Imported::text(text.replace(" [1,0]", " [1,1]"), "");
    assert!(mixed.ended.expect_status(1).stderr.contains("several ranks"));
}
