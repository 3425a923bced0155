// Numbers and times as people read them.

import { LAYOUT } from "./report.js";

/** @import { Metric, Value } from "./data.js" */
/** @typedef {(value: number) => string} Unit */

const DIGITS = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

/** @type {Unit} */
export const plain = (value) => (Math.abs(value) < 5e-4 ? "0" : DIGITS.format(value));

/** @type {Unit} */
export const hundredths = (value) => plain(Math.round(100 * value) / 100);

/** @type {Unit} */
export const percent = (value) => `${Number((100 * value).toFixed(value < 0.1 ? 1 : 0))} %`;

/**
 * @param {string} symbol
 * @returns {Unit}
 */
export function prefixed(symbol) {
  return (value) => {
    const power = Math.max(0, Math.min(5, Math.floor(Math.log10(Math.abs(value) * 1.0005) / 3)));
    return `${plain(value / 1000 ** power)} ${" kMGTP"[power]?.trim()}${symbol}`;
  };
}

/** @type {Unit} */
export const tally = (value) => {
  if (value >= 100_000) return prefixed("")(value);
  return value < 1000 ? plain(value) : Math.round(value).toLocaleString("en");
};

/** @type {Unit} */
export function duration(seconds) {
  if (seconds >= 172_800) return `${plain(seconds / 86_400)} days`;
  if (seconds >= 7200) return `${plain(seconds / 3600)} h`;
  if (seconds >= 120) return `${plain(seconds / 60)} min`;
  if (seconds >= 0.9995 || seconds === 0) return `${plain(seconds)} s`;
  return seconds >= 1e-3 ? `${plain(seconds * 1e3)} ms` : `${plain(seconds * 1e6)} µs`;
}

/** @type {[string, Unit][]} */
const ENDINGS = [
  ["bytes_per_second", prefixed("B/s")],
  ["_per_second", prefixed("/s")],
  ["_seconds", duration],
  ["_bytes", prefixed("B")],
  ["_hertz", prefixed("Hz")],
  ["_watts", prefixed("W")],
  ["_joules", prefixed("J")],
];

/**
 * A metric's name ends in its unit, unless its declaration gives one.
 * @param {string} name
 * @param {Metric | undefined} metric
 */
export function unitOf(name, metric) {
  if (metric?.share) return percent;
  const declared = new Map(LAYOUT.units).get(name);
  const unit = declared ? `_${declared}` : name;
  return ENDINGS.find(([ending]) => unit.endsWith(ending))?.[1] ?? plain;
}

/**
 * @param {Value | undefined} value
 * @param {Unit} unit
 */
export function shown(value, unit) {
  if (value?.value == null) return "–";
  return (value.estimated ? "≈ " : "") + unit(value.value);
}

/** @param {number} time */
export function clock(time) {
  return uPlot.fmtDate("{YYYY}-{MM}-{DD} {HH}:{mm}:{ss}")(new Date(time * 1000));
}

/**
 * @param {number} from
 * @param {number} to
 */
export function stretch(from, to) {
  const [start, end] = [clock(from), clock(to)];
  const sameDay = start.slice(0, 10) === end.slice(0, 10);
  return `${start} to ${sameDay ? end.slice(11) : end} (${duration(to - from)})`;
}
