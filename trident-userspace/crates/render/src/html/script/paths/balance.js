// How evenly ranks and threads shared the work of the largest places.

import { aside, el, folded, section } from "../dom.js";
import { sampledUnit } from "./tree.js";

/** @import { Balance, Paths, Spread } from "../data.js" */
/** @import { Unit } from "../units.js" */

/** A place is listed if it has at least this share of the whole job's work. */
const MIN_PLACE = 0.01;

/**
 * @param {string} kind
 * @param {Balance} balance
 * @param {Unit} unit
 */
function balanceTable(kind, { workers, bins, spreads }, unit) {
  /** @param {Spread} spread */
  const row = ({ name, source, min, mean, max, busiest, uneven, bins: values }) => {
    const bars = values.map((value, at) =>
      el("i", { title: `${bins[at]}: ${unit(value)}`, style: `--share: ${(100 * value) / max}%` }),
    );
    const place = el("div", {}, el("span", { class: "name" }, name), el("small", {}, source));
    return el(
      "tr",
      { class: uneven ? "uneven" : "" },
      el("th", { scope: "row", title: name }, place),
      el("td", {}, el("div", { class: "workers" }, ...bars)),
      ...[min, mean, max].map((value) => el("td", {}, unit(value))),
      el("td", { class: "ratio" }, (max / mean).toFixed(2)),
      el("td", { class: "busiest" }, uneven ? busiest : "–"),
    );
  };
  const large = spreads.filter(({ mean }) => mean > MIN_PLACE * (spreads[0]?.mean ?? 0));
  const heads = [`${workers} ${kind}`, "Each", "Least", "Mean", "Most", "Most ÷ mean", "Busiest"];
  const head = el("thead", {}, el("tr", {}, ...heads.map((label) => el("th", {}, label))));
  const table = el("table", { id: kind }, head, el("tbody", {}, ...large.map(row)));
  return el("div", { class: "scroll" }, table);
}

/** @param {Paths} paths */
export function balanceSection(paths) {
  const { ranks, threads, timed, event } = paths;
  const table = (/** @type {string} */ kind, /** @type {Balance} */ balance) =>
    balanceTable(kind, balance, sampledUnit(paths));
  const byThread = threads && threads.workers !== ranks?.workers && table("threads", threads);
  const reading = aside(
    `Each one's ${timed ? "CPU time" : event} in the largest functions, with the libraries that they
    called. The busiest is named if it stands out by more than sampling explains.`,
  );
  const tables = ranks
    ? [table("ranks", ranks), byThread && folded("By thread", byThread)]
    : [byThread];
  return (ranks || threads) && section("balance", "Imbalance", reading, ...tables);
}
