use clap::CommandFactory;

use super::*;
use crate::cli::CommandLine;

const PACKAGED: &str = include_str!("../../../../dist/config.toml");

fn line(flags: &str) -> Configured {
    let words = ["trident-bpf", "--config", "c.toml"].into_iter().chain(flags.split_whitespace());
    Configured::find(CommandLine::command(), words.map(Into::into).collect()).unwrap()
}

fn values(text: &str, flags: &str) -> BTreeMap<String, Vec<OsString>> {
    let line = line(flags);
    line.values(&line.parse_with(&Declaration::new("c.toml", text)).unwrap())
}

#[test]
fn a_key_means_what_its_flag_does() {
    let text = "jobs = true\nexact = false\nMax_Tasks = 1_000\njob-pattern = ['a', '-b']\n\
                event = 'cs'\ninterval = '5s'";
    let flags = "--jobs --max-tasks 1000 --job-pattern a --job-pattern=-b -e cs -I 5s";
    assert_eq!(values(text, "")["job-pattern"], ["a", "-b"]);
    assert_eq!(values(text, ""), values("", flags));
}

#[test]
fn the_command_line_wins_over_the_same_key_and_those_that_it_excludes() {
    let text = "jobs = true\njob-pattern = ['a']\nevent = ['cs']\ninterval = '5s'";
    assert_eq!(values(text, "--all -e faults"), values("", "--all -e faults -I 5s"));
    assert_eq!(values(text, "-- true"), values("", "-e cs -I 5s -- true"));
}

#[test]
fn an_error_names_its_line() {
    for (text, line_number, cause) in [
        ("intervall = '1s'", 2, r#"did you mean "interval"?"#),
        ("interval = 5", 2, "a number and its unit"),
        ("interval = 5s", 2, ""),
        ("interval = ['1s']", 2, "takes no array"),
        ("exact = 'perhaps'", 2, "true or false"),
        ("max-cgroups = 1", 2, "2..="),
        ("job-pattern = [\n'a',\n'(',\n]", 4, "'('"),
        ("max-tasks = 1\nmax_tasks = 2", 3, "twice"),
        ("[output]\nquiet = true", 2, "no sections"),
        ("all = true", 1, "cannot be used with"),
        ("config = 'other.toml'", 2, "no key"),
    ] {
        let file = Declaration::new("c.toml", &format!("jobs = true\n{text}"));
        let ConfigError(said) = line("").parse_with(&file).unwrap_err();
        assert!(said.starts_with(&format!("c.toml, line {line_number}: ")), "{text}: {said}");
        assert!(said.contains(cause), "{text}: {said}");
    }
}

#[test]
fn the_packaged_file_shows_every_key_and_its_default() {
    assert_eq!(values(PACKAGED, "")["jobs"], ["true"]);
    let line = line("");
    let shown: BTreeMap<_, _> = (PACKAGED.lines())
        .filter(|row| !row.starts_with("# "))
        .filter_map(|row| Some((row.trim_start_matches('#').split_once(" = ")?.0, row)))
        .collect();
    let keys: BTreeMap<_, _> = line.keys().collect();
    let [in_file, in_program]: [Vec<_>; 2] = [shown.keys().collect(), keys.keys().collect()];
    assert_eq!(in_file, in_program, "dist/config.toml");
    for (key, row) in shown {
        let Some(row) = row.strip_prefix('#') else { continue };
        let settings = line.settings(&Declaration::new(key, row)).unwrap();
        let given: Vec<_> = settings.iter().map(|setting| setting.value.as_deref()).collect();
        let defaults = keys[key].get_default_values().iter().map(|value| value.to_str());
        let defaults: Vec<_> = defaults.filter(|value| *value != Some("false")).collect();
        if row.ends_with("# an example") {
            assert!(defaults.is_empty(), "{key} has a default");
        } else {
            assert_eq!(given, defaults, "{key}");
        }
    }
}
