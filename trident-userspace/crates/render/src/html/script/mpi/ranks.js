// How evenly the ranks shared the work.

import { aside, el } from "../dom.js";
import { PAINTS, swatch } from "../paint.js";
import { duration } from "../units.js";
import { rankAxis, rankBinCount, rankBinName } from "./bins.js";

/** @import { Mpi, MpiBin } from "../data.js" */

/** @type {(bin: MpiBin) => string} */
const estimateMark = (bin) => (bin.estimated ? "≈ " : "");

/** @param {Mpi} mpi */
export function ranksFigure(mpi) {
  const longest = Math.max(...mpi.bins.map((bin) => bin.length));
  const busiest = mpi.bins.reduce((a, b) => (b.most > a.most ? b : a));
  const summary = `Busiest: rank ${busiest.busiest} on ${busiest.host}, computing for ${estimateMark(busiest)}${duration(busiest.most)}`;
  const readout = el("p", { class: "readout" }, summary);

  /** @param {MpiBin} bin */
  const describe = (bin) => {
    const { least, most, length, host, crashed } = bin;
    const computing = least < most ? `${duration(least)} to ${duration(most)}` : duration(most);
    const where = mpi.binWidth === 1 ? ` on ${host}` : "";
    return `${where}: computing for ${estimateMark(bin)}${computing} of ${duration(length)}${crashed ? "; crashed" : ""}`;
  };
  const columns = Array.from({ length: rankBinCount(mpi) }, (_, index) => {
    const bin = mpi.bins.find((it) => it.index === index);
    const label = rankBinName(mpi, index) + (bin ? describe(bin) : ": not measured");
    const column = el("div", { role: "img", "aria-label": label }, bin?.crashed && "×");
    for (const part of /** @type {const} */ (["least", "most", "length"])) {
      column.style.setProperty(`--${part}`, `${(100 * (bin?.[part] ?? 0)) / (longest || 1)}%`);
    }
    column.addEventListener("pointerenter", () => readout.replaceChildren(label));
    return column;
  });
  const chart = el("div", { class: "columns" }, ...columns);
  chart.addEventListener("pointerleave", () => readout.replaceChildren(summary));
  const times = [longest, longest / 2, 0].map((time) => el("span", {}, duration(time)));
  /** @type {(colour: string, label: string) => HTMLElement} */
  const entry = (colour, label) =>
    el("span", {}, swatch({ colour, texture: "", dash: [] }, true), label);
  return el(
    "figure",
    { id: "rank-times" },
    el("h3", {}, "Each rank's time"),
    aside(
      mpi.binWidth > 1 && `A column holds ${mpi.binWidth} ranks. `,
      "With even work, all compute for as long.",
    ),
    el(
      "div",
      { class: "frame" },
      el("div", { class: "times" }, ...times),
      chart,
      el("span"),
      rankAxis(mpi, "across"),
    ),
    el(
      "div",
      { class: "key" },
      entry(PAINTS.green.colour, "Computing"),
      mpi.binWidth > 1 && entry(PAINTS.yellow.colour, "Some of the ranks computing"),
      entry(PAINTS.sky.colour, "In MPI"),
      mpi.bins.some((bin) => bin.crashed) && el("span", {}, "× Crashed"),
    ),
    readout,
  );
}
