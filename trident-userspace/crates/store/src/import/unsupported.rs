//! Recognises unsupported outputs of nvidia-smi and prmon, so that the error can name them.

use std::sync::LazyLock;

use anyhow::Result;
use regex_lite::Regex;

use super::Lines;

/// A format shows near the top of a file, but a job's log may have perf's counts much further down.
const LINES_FOR_FORM: u64 = 100;
const LINES_FOR_COUNTS: u64 = 100_000;
/// This much of a line is enough to recognise it.
const CHARACTERS: usize = 400;

const RECORD: &str = "record with nvidia-smi --query-gpu=timestamp,index,utilization.gpu,\
                      memory.used,power.draw --format=csv -l 1, or with nvidia-smi dmon -o DT";
const ADD_HEADER: &str = "add a first line that names the fields as they were given to \
                          --query-gpu, or declare `columns` in a --trace-format";

/// A pattern for a line of the format, the format's description, and advice for the user.
const FORMS: [(&str, &str, &str); 13] = [
    (r"\bgpu\W+pid\W+type\b", "nvidia-smi pmon, which lists processes", RECORD),
    (r"\bgpu\W+vgpu\b", "nvidia-smi vgpu", RECORD),
    (r"\bused_(gpu_)?memory \[", "nvidia-smi --query-compute-apps, which lists processes", RECORD),
    (r"NVSMI LOG", "nvidia-smi -q", RECORD),
    (r"nvidia_smi_log", "nvidia-smi -q -x", RECORD),
    (r"\|\s+NVIDIA-SMI \d", "plain nvidia-smi, a table for the eye", RECORD),
    (r"^\W*GPU \d+: .*\(UUID: ", "nvidia-smi -L, nvlink or c2c", RECORD),
    (r"^\W*\d+, *(pwrDraw|gpuUtil|memUtil|procClk|memClk) *,", "nvidia-smi stats", RECORD),
    (
        r"^\W*(timestamp|index|name|uuid)\W.*\b(driver_version|pstate|pci\.bus_id|ecc\.|pcie\.)",
        "nvidia-smi --query-gpu without a field of use, memory, power, temperature or clocks",
        RECORD,
    ),
    (
        r#"\d{4}/\d\d/\d\d \d\d:\d\d:\d\d\.\d{3}"?([,;\t]|$)|^[^#(]*\d (%|MiB|W|MHz)"?([,;\t]|$)"#,
        "nvidia-smi --format=csv,noheader, it seems: the header is missing",
        ADD_HEADER,
    ),
    (
        r"^([\w .:-]+, )+[\d.]+$",
        "nvidia-smi --format=csv,noheader,nounits, it seems: the header is missing",
        ADD_HEADER,
    ),
    (
        r#""(Max|Avg)": *\{"#,
        "prmon --json-summary if it has no wtime, or has lost its indentation",
        "import prmon's text output",
    ),
    (
        r"^\W*1\d{9}(\t\d+){8,}\s*$",
        "prmon, it seems, but the header is missing",
        "add the line that starts with Time",
    ),
];

/// Whether the file holds output of perf or likwid. The measured program may have printed anything.
pub fn has_counts(lines: &mut Lines) -> Result<bool> {
    let signs = ["Performance counter stats", "CPU clock:"];
    let is_sign = |text: &str| signs.iter().any(|sign| text.trim_start().starts_with(sign));
    lines.any_of_first(LINES_FOR_COUNTS, is_sign)
}

/// The error for a file that no importer accepted, if its format is recognised.
pub fn refusal(lines: &mut Lines) -> Option<anyhow::Error> {
    static PATTERNS: LazyLock<[Regex; FORMS.len()]> =
        LazyLock::new(|| FORMS.map(|form| Regex::new(form.0).expect("the pattern is right")));
    if has_counts(lines).ok()? {
        return None;
    }
    while lines.number() < LINES_FOR_FORM && lines.advance().ok()? {
        let start: String = lines.text().chars().take(CHARACTERS).collect();
        if let Some(found) = PATTERNS.iter().position(|pattern| pattern.is_match(&start)) {
            let (_, form, remedy) = FORMS[found];
            return Some(lines.error(format!("cannot read the output of {form}; {remedy}")));
        }
    }
    None
}
