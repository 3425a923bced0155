// The parts, the tasks, the hosts, and every metric.

import { aside, bar, el, folded, section } from "./dom.js";
import { PAINTS } from "./paint.js";
import { LAYOUT } from "./report.js";
import { plain, shown, unitOf } from "./units.js";

/** @import { Job, Metrics, Report, Scope, Values, View } from "./data.js" */
/** @typedef {{ name: string, detail?: string, values: Values }} Row */

const ROWS_AT_FIRST = 15;

const cpuTime = (/** @type {Row} */ row) => row.values.cpu_seconds?.value ?? 0;

/**
 * A table with the columns in which some row has a value, and a bar for each row's CPU time.
 * @param {string} kind
 * @param {Row[]} rows
 * @param {Metrics} metrics
 */
function comparison(kind, rows, metrics) {
  const columns = LAYOUT.columns.filter(([name]) => rows.some((row) => row.values[name]?.value));
  const most = Math.max(...rows.map(cpuTime));
  const heads = columns.map(([name, label]) =>
    el("th", { title: metrics.job[name]?.about ?? "" }, label),
  );
  const body = rows.map((row) =>
    el(
      "tr",
      {},
      el(
        "th",
        { scope: "row" },
        el("bdi", {}, row.name),
        row.detail && el("small", {}, row.detail),
      ),
      el("td", {}, most > 0 && bar(cpuTime(row) / most, PAINTS.green.colour)),
      ...columns.map(([name]) =>
        el("td", {}, shown(row.values[name], unitOf(name, metrics.job[name]))),
      ),
    ),
  );
  const rest = body.slice(ROWS_AT_FIRST);
  const more = el("button", {}, `Show ${rest.length} more`);
  for (const row of rest) row.hidden = true;
  more.addEventListener("click", () => {
    for (const row of rest) row.hidden = false;
    more.remove();
  });
  const head = el("thead", {}, el("tr", {}, el("th", {}, kind), el("td"), ...heads));
  const table = el("table", {}, head, el("tbody", {}, ...body));
  return el("div", { class: "scroll" }, table, rest.length > 0 && more);
}

/**
 * @param {Job} job
 * @param {Metrics} metrics
 */
export function partsSection({ parts }, metrics) {
  return parts.length > 0 && section("parts", "Parts", comparison("Part", parts, metrics));
}

/**
 * @param {Job} job
 * @param {Metrics} metrics
 */
export function tasksSection({ tasks, taskCount, hosts }, metrics) {
  const rows = tasks.map(({ name, id, host, estimated, values }) => {
    const details = [id, hosts.length > 1 && host, estimated && "≈ partly estimated"];
    return { name, detail: details.filter(Boolean).join(", "), values };
  });
  const cut = taskCount > rows.length && aside(`The ${rows.length} busiest of ${taskCount}.`);
  return rows.length > 0 && section("tasks", "Tasks", cut, comparison("Task", rows, metrics));
}

/**
 * @param {Job} job
 * @param {Metrics} metrics
 */
export function hostsSection({ hosts, imbalance }, metrics) {
  const busiest = hosts.toSorted((a, b) => cpuTime(b) - cpuTime(a));
  const evenness =
    imbalance !== null &&
    aside(`The busiest host used ${plain(imbalance)} times the mean CPU time; 1 is even.`);
  return (
    hosts.length > 1 && section("hosts", "Hosts", evenness, comparison("Host", busiest, metrics))
  );
}

/**
 * @param {Report} report
 * @param {Job | undefined} job
 * @param {View | undefined} view
 */
export function metricsSection({ metrics, places }, job, view) {
  /** @type {(title: string, scope: Scope, values: Values) => HTMLElement} */
  const list = (title, scope, values) => {
    const entries = Object.entries(values).sort(([, a], [, b]) => +!!a.absent - +!!b.absent);
    const rows = entries.map(([name, value]) => {
      const metric = metrics[scope][name];
      const caveat = value.absent
        ? ` Not measured: ${value.absent}.`
        : value.estimated && ` Estimated: ${value.estimated}.`;
      return el(
        "tr",
        {},
        el("th", { scope: "row" }, el("code", {}, name)),
        el("td", {}, shown(value, unitOf(name, metric))),
        el("td", { class: "about" }, metric?.about, caveat && el("i", {}, caveat)),
      );
    });
    return folded(title, el("div", { class: "scroll" }, el("table", {}, ...rows)));
  };
  return section(
    "metrics",
    "Every metric",
    job && list("The job", "job", job.values),
    view && list(`The node ${view.host.name}, meanwhile`, "node", view.whole.node),
    ...places
      .filter((place) => place.host === view?.host.name)
      .map((place) => list(`${place.name}, over all that was read`, "node", place.values)),
  );
}
