// The cause that held a call up. The call gets the colour that this cause has in the timelines.

import { TOP_DOWN } from "../figures.js";
import { PAINTS } from "../paint.js";
import { LAYOUT } from "../report.js";

/** @import { Paint } from "../paint.js" */
/** @import { Call, Measure } from "./tree.js" */
/** @typedef {{ label: string, paint: Paint }} Cause */

const SLOTS = TOP_DOWN.map(([name, label, paint]) => ({ name, label: `≈ ${label}`, paint }));

const UNJUDGED = { label: "Too few samples", paint: PAINTS.grey };
const RUNNING = { label: "Running", paint: PAINTS.green };
const QUEUEING = { label: "Queueing for a CPU", paint: PAINTS.red };
const ASLEEP = { label: "Asleep, or another wait", paint: PAINTS.grey };
const LIBRARY = { label: "System libraries", paint: PAINTS.sky };

const WAIT_CAUSES = {
  disk: { label: "Disk", paint: PAINTS.blue },
  remote: { label: "Remote files or sockets", paint: PAINTS.purple },
  lock: { label: "Locks", paint: PAINTS.orange },
  join: { label: "Waiting for a thread to end", paint: PAINTS.sky },
};

const ORIGINS = {
  own: { label: "The job's code", paint: PAINTS.green },
  runtime: LIBRARY,
  libc: LIBRARY,
  kernel: { label: "The kernel", paint: PAINTS.yellow },
  mark: { label: "Unknown", paint: PAINTS.grey },
};

/** @param {Call} call */
export function hasSlots({ estimates }) {
  return SLOTS.slice(0, LAYOUT.requiredShares).every(({ name }) => name in estimates);
}

/**
 * The Top-Down shares that a call has: only some CPUs count the last.
 * @param {Record<string, number>} estimates
 */
export function slotsOf(estimates) {
  return SLOTS.filter(({ name }) => name in estimates);
}

/**
 * The largest Top-Down share of a call, including its callees.
 * @param {Call} call
 */
function mainSlots(call) {
  const share = (/** @type {{ name: string }} */ { name }) => call.estimates[name] ?? 0;
  return hasSlots(call) ? SLOTS.reduce((a, b) => (share(b) > share(a) ? b : a)) : UNJUDGED;
}

/**
 * @param {Measure} measure
 * @param {boolean} topDown Whether any call has its Top-Down shares.
 * @returns {{ title: string, of: (call: Call) => Cause }}
 */
export function colouring({ id }, topDown) {
  const waited = (/** @type {Call} */ { wait }) => (wait ? WAIT_CAUSES[wait] : ASLEEP);
  const origin = (/** @type {Call} */ { frame }) => ORIGINS[frame.origin];
  const mostly = (/** @type {Call} */ call) => {
    const [ran, blocked, queued] = call.total;
    if (ran >= Math.max(blocked, queued)) return RUNNING;
    return blocked >= queued ? waited(call) : QUEUEING;
  };
  if (id === "blocked") return { title: "Mostly:", of: waited };
  if (id === "run-queue") return { title: "Whose code:", of: origin };
  if (id === "all") return { title: "Mostly:", of: mostly };
  if (topDown) return { title: "Largest Top-Down share:", of: mainSlots };
  return { title: "Without Top-Down, colours show:", of: origin };
}
