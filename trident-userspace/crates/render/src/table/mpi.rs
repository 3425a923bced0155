//! A job's MPI calls: where its ranks' time went, what they sent, and the network that they need.

use anstyle::AnsiColor;
use trident_core::analysis::Amount;
use trident_core::analysis::mpi::{Efficiency, MpiReport, RankReport, Volume, moved};
use trident_core::catalog::Presentation;
use trident_core::model::mpi::{Fate, Kind, Traffic};

use super::page::{BODY, DIM, Page, Span, row};
use super::topdown::TopDown;
use super::{Detail, units};
use crate::IPC;
use crate::text::pad;

const MAX_OPERATIONS: usize = 8;
const OPERATION_WIDTH: usize = 27;
/// A long list of ranks shows only this many from each end.
const EACH_END: usize = 4;
const RANK_BAR_WIDTH: usize = 16;

pub fn write(page: &mut Page, mpi: &MpiReport, presentation: &Presentation) {
    let mut label = "MPI";
    if !mpi.ranks.is_empty() {
        introduction(page, std::mem::take(&mut label), mpi);
        if let Some(efficiency) = mpi.efficiency {
            shares(page, efficiency, mpi.is_estimated());
        }
        traffic(page, mpi);
        work(page, mpi);
        outside(page, mpi, presentation);
        label = "Caution";
    }
    for note in &mpi.notes {
        page.sentence(std::mem::take(&mut label), &note.text);
    }
    if !mpi.ranks.is_empty() {
        operations(page, mpi);
        ranks(page, mpi);
    }
    page.blank();
}

fn whole(count: u64) -> Amount {
    Amount::Whole(count.into())
}

fn bytes(count: u64) -> String {
    if count < 1000 { format!("{count} B") } else { units::quantity(count as f64, "bytes") }
}

fn introduction(page: &mut Page, label: &str, mpi: &MpiReport) {
    let ranks = units::counted(whole(mpi.by_rank().count() as u64), "rank");
    let library = mpi.library().map(|name| format!(" of {name}")).unwrap_or_default();
    let cost = mpi.perturbation().map(|share| match share {
        ..0.001 => " Counting the calls took under 0.1% of the time.".to_owned(),
        _ => format!(" Counting the calls took about {:.1}% of the time.", 100.0 * share),
    });
    page.sentence(label, &format!("{ranks}{library}.{}", cost.unwrap_or_default()));
}

fn shares(page: &mut Page, efficiency: Efficiency, estimated: bool) {
    let balance = page.mark(estimated, &units::percent(efficiency.load_balance));
    let communication = page.mark(estimated, &units::percent(efficiency.communication));
    let shares = [
        (efficiency.parallel(), "█", AnsiColor::Green, "computing"),
        (efficiency.lost_to_imbalance(), "▒", AnsiColor::Red, "uneven work"),
        (efficiency.lost_to_communication(), "░", AnsiColor::Blue, "communicating"),
    ];
    let meanings = [
        "outside MPI (parallel efficiency)".to_owned(),
        format!("waiting for the busiest (load balance {balance})"),
        format!("the rest (communication efficiency {communication})"),
    ];
    let parts = shares.map(|(share, glyph, colour, _)| (share, glyph, colour));
    page.items("", [page.bar(&parts, BODY)]);
    for ((share, glyph, colour, words), meaning) in shares.into_iter().zip(meanings) {
        let percent = page.mark(estimated, &units::percent(share));
        let line = page.paint(colour.on_default(), glyph).then(format!(" {percent:>5} {words:16}"));
        page.items("", [line.then(page.paint(DIM, &meaning))]);
    }
}

fn traffic(page: &mut Page, mpi: &MpiReport) {
    let kinds = [
        (Kind::Send, "message"),
        (Kind::Collective, "collective call"),
        (Kind::OneSided, "one-sided call"),
    ];
    let items = kinds.into_iter().filter_map(|(kind, noun)| {
        let volume = mpi.volume(kind)?;
        let count = if kind == Kind::Send { volume.messages } else { volume.calls };
        let counted = units::counted(whole(count), noun);
        (count > 0).then(|| match volume.known_bytes() {
            Some(known) => format!("{} in {counted}", bytes(known)),
            None => format!("{counted} of unknown size"),
        })
    });
    page.items("Sent", items);
}

fn work(page: &mut Page, mpi: &MpiReport) {
    let Some(instructions) = mpi.application_instructions() else { return };
    let mut show = |number: &str| page.mark(mpi.is_estimated(), number);
    let each =
        [(mpi.instructions_per_byte(), "byte sent"), (mpi.instructions_per_message(), "message")];
    let each: Vec<_> = (each.into_iter())
        .filter_map(|(ratio, what)| {
            Some(format!("{} for each {what}", show(&units::ratio(ratio?))))
        })
        .collect();
    let each = if each.is_empty() { String::new() } else { format!(": {}", each.join(", and ")) };
    let text =
        format!("{} instructions outside MPI{each}.", show(&units::short(whole(instructions))));
    page.sentence("Work", &text);
    match mpi.network() {
        Some(network) => page.sentence("Needs", &network.sentence()),
        None if mpi.processor_speed.is_none() => {
            let hint = "`report --processor-speed 5G` tells the network that it needs.";
            page.items("", [page.paint(DIM, hint)]);
        }
        None => {}
    }
}

fn outside(page: &mut Page, mpi: &MpiReport, presentation: &Presentation) {
    let metrics = mpi.metrics(&mpi.ranks);
    let ipc = page.metric(metrics.get(IPC), units::ratio);
    let top_down = TopDown::of(&metrics, presentation);
    if ipc.is_some() || top_down.is_some() {
        let ipc = ipc.map(|ipc| format!(" {ipc} instructions/cycle (IPC)")).unwrap_or_default();
        page.sentence("Own code", &format!("Without the time in MPI:{ipc}"));
    }
    if let Some(top_down) = top_down {
        top_down.write(page, "", Detail::Interval);
    }
}

fn operations(page: &mut Page, mpi: &MpiReport) {
    let operations = mpi.longest_operations();
    if operations.is_empty() {
        return;
    }
    page.blank();
    let headings = ["Calls", "Bytes", "Mean size", "Time", "Of all"];
    page.aside(&row("Operation", OPERATION_WIDTH, &headings.map(Some)));
    let all = mpi.seconds();
    for (name, operation) in operations.iter().take(MAX_OPERATIONS) {
        let (seconds, estimated) = (operation.ns as f64 / 1e9, mpi.estimates(name));
        let Traffic { messages, bytes: total } = moved(operation);
        let known = messages - operation.unknown_sizes();
        let cells = [
            (operation.calls > 0).then(|| units::short(whole(operation.calls))),
            (known > 0).then(|| bytes(total)),
            total.checked_div(known).map(bytes),
            Some(page.mark(estimated, &units::seconds(seconds))),
            (all > 0.0).then(|| page.mark(estimated, &units::percent(seconds / all))),
        ];
        page.line(&row(name, OPERATION_WIDTH, &cells).into());
    }
    if operations.len() > MAX_OPERATIONS {
        page.aside(&format!("  and {} more, which JSON lists", operations.len() - MAX_OPERATIONS));
    }
}

/// A row for each rank, summed over its runs. The ranks that computed the longest come first.
fn ranks(page: &mut Page, mpi: &MpiReport) {
    let computing =
        |runs: &[RankReport]| runs.iter().map(RankReport::application_seconds).sum::<f64>();
    let in_mpi = |runs: &[RankReport]| runs.iter().map(RankReport::mpi_seconds).sum::<f64>();
    let mut ranks: Vec<_> = mpi.by_rank().collect();
    ranks.sort_by(|a, b| computing(b).total_cmp(&computing(a)));
    let longest = ranks.iter().map(|runs| computing(runs) + in_mpi(runs)).fold(0.0, f64::max);
    let has_hosts = sole_host(&mpi.ranks).is_none();
    let start = |rank: &str, host: &str| {
        format!("  {} {}", pad(rank, 6), pad(if has_hosts { host } else { "" }, 12))
    };
    let cells = |[computing, mpi, sent, ipc]: [String; 4]| {
        format!("{computing:>10}{mpi:>10}{sent:>10}{ipc:>9}  ")
    };
    page.blank();
    let headings = cells(["Computing", "In MPI", "Sent", "Own IPC"].map(str::to_owned));
    page.aside(&format!("{}{headings}█ own  ░ MPI", start("Rank", "Host")));
    let hidden = EACH_END..ranks.len().saturating_sub(EACH_END);
    for (at, &runs) in ranks.iter().enumerate() {
        if hidden.len() > 1 && hidden.contains(&at) {
            if at == hidden.start {
                page.aside(&format!("  … {} more ranks", hidden.len()));
            }
            continue;
        }
        let (outside, inside, metrics) = (computing(runs), in_mpi(runs), mpi.metrics(runs));
        let estimated = runs.iter().any(|run| run.totals.is_estimated());
        let sent = Volume::of(Kind::Send, runs.iter().flat_map(RankReport::sends));
        let values = cells([
            page.mark(estimated, &units::seconds(outside)),
            page.mark(estimated, &units::seconds(inside)),
            sent.known_bytes().map_or_else(|| "-".to_owned(), bytes),
            page.metric(metrics.get(IPC), units::ratio).unwrap_or_else(|| "-".to_owned()),
        ]);
        let parts = [
            (outside, "█", AnsiColor::Green),
            (inside, "░", AnsiColor::Blue),
            (longest - outside - inside, " ", AnsiColor::Blue),
        ];
        let end = if runs.iter().any(|run| run.totals.fate == Fate::Crashed) {
            page.paint(AnsiColor::Red.on_default(), "crashed")
        } else {
            page.bar(&parts, RANK_BAR_WIDTH)
        };
        let (rank, host) = (runs[0].process.rank.to_string(), sole_host(runs).unwrap_or("several"));
        page.line(&Span::from(start(&rank, host) + &values).then(end));
    }
}

fn sole_host<'a>(ranks: &[RankReport<'a>]) -> Option<&'a str> {
    let host = &ranks.first()?.process.host;
    ranks.iter().all(|rank| rank.process.host == *host).then_some(host)
}
