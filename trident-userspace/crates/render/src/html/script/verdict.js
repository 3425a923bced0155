// A verdict, and the few figures that say how big the job was.

import { el } from "./dom.js";
import { PAINTS } from "./paint.js";
import { LAYOUT } from "./report.js";
import { shown, unitOf } from "./units.js";

/** @import { Job, Metrics, Verdict } from "./data.js" */

/** For each prefix of a bottleneck's name, the colour that its cause has in the charts. */
const CAUSES = Object.entries({
  efficient: PAINTS.green,
  compute: PAINTS.green,
  frontend: PAINTS.blue,
  speculation: PAINTS.purple,
  memory: PAINTS.orange,
  io: PAINTS.blue,
  remote: PAINTS.purple,
  lock: PAINTS.orange,
  cpu: PAINTS.red,
  underused: PAINTS.yellow,
});

/** @param {Verdict} verdict */
export function accent({ bottleneck, aboutMpi }) {
  const cause = CAUSES.find(([start]) => bottleneck.startsWith(start))?.[1] ?? PAINTS.grey;
  const paint = aboutMpi ? PAINTS.blue : cause;
  return `--accent: ${paint.colour}`;
}

/**
 * A peak that is an estimate is shown as its bounds, if it has them.
 * @param {string} name
 * @param {Job["values"]} values
 * @param {Metrics} metrics
 */
function figure(name, values, metrics) {
  const unit = unitOf(name, metrics.job[name]);
  const bounds = [values.memory_peak_min_bytes, values.memory_peak_max_bytes];
  const isRange =
    name === "memory_peak_bytes" &&
    values[name]?.estimated &&
    bounds.every((bound) => bound?.value != null);
  return (isRange ? bounds : [values[name]]).map((value) => shown(value, unit)).join(" to ");
}

/**
 * @param {Job} job
 * @param {Metrics} metrics
 */
export function verdictSection({ verdict, values }, metrics) {
  const figures = LAYOUT.headlines
    .filter(([name]) => values[name]?.value !== undefined)
    .map(([name, label]) =>
      el(
        "div",
        { title: metrics.job[name]?.about ?? "" },
        el("dt", {}, label),
        el("dd", {}, figure(name, values, metrics)),
      ),
    );
  return el(
    "section",
    { id: "verdict", style: accent(verdict) },
    el("h1", {}, verdict.headline),
    !verdict.aboutMpi && el("span", { class: "confidence" }, `${verdict.confidence} confidence`),
    el("p", {}, verdict.evidence.join(" ")),
    el("p", {}, el("b", {}, "What to try: "), verdict.advice),
    el("dl", {}, ...figures),
  );
}
