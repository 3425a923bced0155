// The MPI functions that took the longest, with the sizes of their messages.

import { aside, bar, el } from "../dom.js";
import { PAINTS } from "../paint.js";
import { duration, percent, prefixed, tally } from "../units.js";

/** @import { Mpi, MpiOperation } from "../data.js" */

/** @param {Mpi} mpi */
export function operationsTable({ operations, operationCount, seconds: all }) {
  const inBytes = prefixed("B");
  const largest = Math.max(0, ...operations.flatMap(({ sizes }) => sizes.map(([least]) => least)));
  const classes = [0];
  for (let least = 1; least <= largest; least *= 2) classes.push(least);

  /** @param {MpiOperation["sizes"]} sizes */
  const histogram = (sizes) => {
    const counts = new Map(sizes);
    const most = Math.max(...counts.values());
    const bars = classes.map((least) => {
      const count = counts.get(least) ?? 0;
      const range = least < 2 ? inBytes(least) : `${inBytes(least)} to ${inBytes(2 * least - 1)}`;
      const share = count && Math.max(5, (100 * count) / most);
      return el("i", { title: `${range}: ${tally(count)}`, style: `--share: ${share}%` });
    });
    return el("div", { class: "workers" }, ...bars);
  };
  /** @param {MpiOperation} operation */
  const row = ({ name, calls, bytes, seconds, estimated, sizes }) =>
    el(
      "tr",
      {},
      el("th", { scope: "row" }, el("code", {}, name)),
      el("td", {}, bar(seconds / (operations[0]?.seconds || 1), PAINTS.sky.colour)),
      el("td", {}, estimated && "≈ ", duration(seconds)),
      el("td", {}, estimated && all > 0 && "≈ ", all > 0 ? percent(seconds / all) : "–"),
      el("td", {}, calls > 0 ? tally(calls) : "–"),
      el("td", {}, sizes.length > 0 ? inBytes(bytes) : "–"),
      el("td", {}, sizes.length > 0 && histogram(sizes)),
    );
  const sizes = `Sizes, from 0 to ${inBytes(2 * largest)} by doubling`;
  const heads = ["Operation", "", "Time", "Of all time", "Calls", "Bytes", sizes];
  const head = el("thead", {}, el("tr", {}, ...heads.map((label) => el("th", {}, label))));
  const table = el("table", { id: "operations" }, head, el("tbody", {}, ...operations.map(row)));
  const cut =
    operationCount > operations.length &&
    aside(`The ${operations.length} longest of ${operationCount}.`);
  return operations.length > 0 && el("div", { class: "scroll" }, table, cut);
}
