// A job's MPI calls: its efficiency, its traffic and its ranks.

import { aside, el, section } from "../dom.js";
import { TOP_DOWN } from "../figures.js";
import { percent, plain, prefixed, tally } from "../units.js";
import { matrixFigure } from "./matrix.js";
import { operationsTable } from "./operations.js";
import { ranksFigure } from "./ranks.js";

/** @import { Mpi } from "../data.js" */
/** @import { Unit } from "../units.js" */

/** @type {[name: string, label: string, unit: Unit, exact: boolean, about: string][]} */
const MPI_FIGURES = [
  [
    "parallel_efficiency",
    "Parallel efficiency",
    percent,
    false,
    "The share of the ranks' time that went to their own code: the product of the next two.",
  ],
  [
    "load_balance",
    "Load balance",
    percent,
    false,
    "The mean time outside MPI, over the busiest rank's.",
  ],
  [
    "communication_efficiency",
    "Communication efficiency",
    percent,
    false,
    "The busiest rank's time outside MPI, over the length of the run.",
  ],
  ["bytes_sent", "Sent", prefixed("B"), true, "Point to point."],
  ["messages_sent", "Messages", tally, true, "Point to point."],
  [
    "instructions_per_byte",
    "Instructions per byte",
    tally,
    false,
    "Outside MPI, for each byte sent.",
  ],
  [
    "instructions_per_message",
    "Instructions per message",
    tally,
    false,
    "Outside MPI, for each message sent.",
  ],
];

/** @param {Mpi} mpi */
function outsideMpi({ outside }) {
  const shares = TOP_DOWN.flatMap(([name, label]) => {
    const share = outside[name];
    return share === undefined ? [] : `${label} ≈ ${percent(share)}`;
  });
  const items = [outside.ipc !== undefined && `IPC ≈ ${plain(outside.ipc)}`, ...shares];
  const text = items.filter(Boolean).join("; ");
  return text && el("p", { id: "outside" }, el("b", {}, "Without the time in MPI: "), `${text}.`);
}

/** @param {Mpi} mpi */
export function mpiSection(mpi) {
  const { ranks, library, figures, estimated, network } = mpi;
  const notes = mpi.notes.map((note) => el("p", { class: ranks > 0 ? "caution" : "dim" }, note));
  if (ranks === 0) return section("mpi", "MPI", ...notes);
  const listed = MPI_FIGURES.map(([name, label, unit, exact, about]) => {
    const value = figures[name];
    if (value == null) return null;
    const number = el("dd", {}, estimated && !exact && "≈ ", unit(value));
    return el("div", { title: about }, el("dt", {}, label), number);
  });
  const cost = figures.perturbation;
  return section(
    "mpi",
    "MPI",
    aside(
      `${tally(ranks)} rank${ranks === 1 ? "" : "s"}${library ? ` of ${library}` : ""}.`,
      cost != null && ` Counting the calls took about ${percent(cost)} of the time.`,
    ),
    el("dl", {}, ...listed),
    network && el("p", { id: "network" }, el("b", {}, "Network: "), network),
    outsideMpi(mpi),
    ...notes,
    el("div", { class: "pair" }, ranksFigure(mpi), matrixFigure(mpi)),
    operationsTable(mpi),
  );
}
