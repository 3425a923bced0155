// Puts the page together for the job and the host that are chosen.

import { TimeAxis } from "./axis.js";
import { el, section } from "./dom.js";
import { mpiSection } from "./mpi/section.js";
import { balanceSection } from "./paths/balance.js";
import { pathsSection } from "./paths/section.js";
import { REPORT } from "./report.js";
import { hostsSection, metricsSection, partsSection, tasksSection } from "./tables.js";
import { phasesSection, timelinesSection } from "./timelines.js";
import { topDownSection } from "./topdown.js";
import { stretch } from "./units.js";
import { verdictSection } from "./verdict.js";

/** @import { View } from "./data.js" */

const GAPS_LISTED = 10;

/**
 * A menu, or plain text if there is nothing to choose.
 * @param {string} label
 * @param {string[]} options
 * @param {number} chosen
 * @param {(index: number) => void} choose
 */
function chooser(label, options, chosen, choose) {
  if (options.length < 2) return options[0] && el("span", {}, `${label} `, el("b", {}, options[0]));
  const id = label.toLowerCase();
  const menu = el("select", { id }, ...options.map((option) => el("option", {}, option)));
  menu.selectedIndex = chosen;
  menu.addEventListener("change", () => {
    choose(menu.selectedIndex);
    document.getElementById(id)?.focus();
  });
  return el("label", {}, `${label} `, menu);
}

/** @param {View | undefined} view */
function notesSection(view) {
  const { jobsLeftOut, viewsLeftOut } = REPORT;
  const gaps = view?.gaps ?? [];
  const notes = [
    ...REPORT.notes.map((note) => note.text),
    ...gaps
      .slice(0, GAPS_LISTED)
      .map((gap) => `Gap, ${stretch(gap.start, gap.end)}: ${gap.reason}.`),
    gaps.length > GAPS_LISTED && "There are more gaps.",
    jobsLeftOut > 0 && `Jobs left out, with less CPU time: ${jobsLeftOut}. Pick one with --job.`,
    viewsLeftOut > 0 &&
      `Hosts' timelines left out: ${viewsLeftOut}. Report on fewer files or jobs.`,
  ];
  const items = notes.filter(Boolean).map((note) => el("li", {}, note));
  return items.length > 0 && section("notes", "Notes", el("ul", {}, ...items));
}

/** @type {TimeAxis | undefined} */
let shownAxis;

/**
 * @param {number} jobIndex The index after the last job stands for the nodes that ran no job.
 * @param {number} viewIndex The index among the job's views.
 */
function show(jobIndex, viewIndex) {
  const { jobs, metrics } = REPORT;
  const job = jobs[jobIndex];
  const views = REPORT.views.filter((view) => view.job === (job ? jobIndex : null));
  const view = views[viewIndex];
  const phases = job?.phases.filter(({ host }) => host === null || host === view?.host.name);
  shownAxis?.close();
  shownAxis = view && new TimeAxis(view, phases ?? []);

  const jobNames = jobs.map(({ name, verdict }) =>
    jobs.length > 1 ? `${name}: ${verdict.headline}` : name,
  );
  if (REPORT.views.some((other) => other.job === null)) jobNames.push("none: the node alone");
  const mixed = views.some((other) => other.source !== view?.source);
  const hostNames = views.map(({ host, source }) => host.name + (mixed ? ` (${source})` : ""));
  const machine = [view?.host.cpu, view?.host.cpus && `${view.host.cpus} CPUs`];
  const header = el(
    "header",
    {},
    chooser("Job", jobNames, jobIndex, (index) => show(index, 0)),
    chooser("Host", hostNames, viewIndex, (index) => show(jobIndex, index)),
    el("span", { class: "machine" }, machine.filter(Boolean).join(", ")),
  );
  const main = el(
    "main",
    {},
    job && verdictSection(job, metrics),
    job?.mpi && mpiSection(job.mpi),
    job?.paths && pathsSection(job.paths, job.verdict),
    job?.paths && balanceSection(job.paths),
    shownAxis && timelinesSection(REPORT, shownAxis),
    shownAxis && phasesSection(shownAxis),
    job && topDownSection(job, metrics),
    job && partsSection(job, metrics),
    job && tasksSection(job, metrics),
    job && hostsSection(job, metrics),
    metricsSection(REPORT, job, view),
    notesSection(view),
  );
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  const footer = `trident-bpf ${REPORT.version}. Times are in ${zone}. ≈ marks an estimate, and grey hatching a gap.`;
  document.title = `${job?.name ?? view?.host.name}: trident-bpf report`;
  document.getElementById("page")?.replaceChildren(header, main, el("footer", {}, footer));
}

show(0, 0);
