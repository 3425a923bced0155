// Which metrics each timeline shows. A chart of which nothing was measured is left out.

import { PAINTS } from "./paint.js";

/** @import { Report, Scope, View } from "./data.js" */
/** @import { Paint } from "./paint.js" */
/** @typedef {[name: string, label: string, paint: Paint]} Line */
/**
 * @typedef {object} Chart
 * @property {string} title
 * @property {Scope} scope
 * @property {Line[]} lines
 * @property {boolean} [stacked]
 * @property {boolean} [threads] Its times are shown as threads: seconds in each second.
 * @property {boolean} [counts] Its values are plain numbers, though each alone is a share.
 * @property {boolean} [sparse] It is left out if it is zero throughout.
 */
/** @typedef {{ id: string, title: string, question: string, charts: Chart[] }} Figure */

const { green, blue, orange, purple, sky, red, yellow, grey } = PAINTS;

/** @type {Line[]} */
export const THREAD_TIMES = [
  ["cpu_seconds", "Running", green],
  ["run_queue_seconds", "Queueing for a CPU", red],
  ["disk_wait_seconds", "Disk", blue],
  ["remote_file_wait_seconds", "Remote files", sky],
  ["socket_wait_seconds", "Sockets", purple],
  ["lock_wait_seconds", "Locks", orange],
  ["sleep_seconds", "Asleep", grey],
];

/** @type {Line[]} */
export const TOP_DOWN = [
  ["retiring", "Useful work", green],
  ["bad_speculation", "Bad guesses", purple],
  ["frontend_bound", "Code fetch", blue],
  ["backend_bound", "Memory or core", orange],
  ["smt_contention", "Shared core", sky],
];

/** @type {(title: string, scope: Scope, ...lines: Line[]) => Chart} */
const lined = (title, scope, ...lines) => ({ title, scope, lines });

/** @type {typeof lined} */
const stack = (title, scope, ...lines) => ({ title, scope, lines, stacked: true });

/** @type {(title: string, scope: Scope, read: string, write: string) => Chart} */
const traffic = (title, scope, read, write) =>
  stack(title, scope, [read, "Read", blue], [write, "Written", orange]);

/** @type {(chart: Chart) => Chart} */
const sparse = (chart) => ({ ...chart, sparse: true });

/** @type {(title: string, scope: Scope, what: "bytes" | "operations") => Chart} */
const disk = (title, scope, what) =>
  what === "bytes"
    ? traffic(title, scope, "disk_read_bytes_per_second", "disk_write_bytes_per_second")
    : traffic(title, scope, "disk_reads_per_second", "disk_writes_per_second");

/** @param {View} view */
function backEnd(view) {
  const ports = Object.keys(view.curves.job).filter((name) => /^port(_\d+)+$/.test(name));
  const paints = Object.values(PAINTS);
  /** @type {Line[]} */
  const each = ports.map((name, at) => [
    name,
    `Port ${name.slice(5).replaceAll("_", ", ")}`,
    paints[at % paints.length] ?? yellow,
  ]);
  return [
    lined(
      "Use of the ports",
      "job",
      ["arithmetic_port_utilization", "Arithmetic", blue],
      ["memory_port_utilization", "Loads and stores", orange],
    ),
    { ...stack("Each port", "job", ...each), counts: true },
  ];
}

function memoryAccess() {
  return [
    traffic("Bandwidth", "node", "memory_read_bytes_per_second", "memory_write_bytes_per_second"),
    lined("Bandwidth in all", "node", ["memory_total_bytes_per_second", "Read and written", blue]),
    stack(
      "DRAM pages",
      "node",
      ["dram_page_hit", "Hit", green],
      ["dram_page_empty", "Empty", sky],
      ["dram_page_miss", "Miss", red],
    ),
    lined("The job's part", "job", ["memory_bytes_per_second", "Read and written", blue]),
  ];
}

/** @param {View} view */
function inputOutput(view) {
  const scope = "disk_read_bytes_per_second" in view.curves.job ? "job" : "node";
  const links = stack(
    "Network",
    "node",
    ["ethernet_received_bytes_per_second", "Ethernet in", blue],
    ["ethernet_sent_bytes_per_second", "Ethernet out", orange],
    ["infiniband_received_bytes_per_second", "InfiniBand in", sky],
    ["infiniband_sent_bytes_per_second", "InfiniBand out", purple],
  );
  return [
    disk("Disk bytes", scope, "bytes"),
    sparse(disk("Disk operations", scope, "operations")),
    lined("Busiest disk", "node", ["disk_utilization", "Utilisation", blue]),
    sparse(links),
    traffic("PCIe", "node", "pcie_read_bytes_per_second", "pcie_write_bytes_per_second"),
  ];
}

/**
 * @param {Report} report
 * @param {View} view
 * @returns {Figure[]}
 */
export function figuresOf(report, view) {
  const own = /** @type {const} */ (["job", "node"]).flatMap((scope) =>
    Object.entries(report.metrics[scope])
      .filter(([, metric]) => metric.own)
      .map(([name]) => lined(name, scope, [name, name, blue])),
  );
  const time = { ...stack("Threads", "job", ...THREAD_TIMES), threads: true };
  const core = [
    stack("Top-Down", "job", ...TOP_DOWN),
    lined("Instructions per cycle", "job", ["ipc", "IPC", blue]),
  ];
  const power = lined(
    "Power drawn",
    "node",
    ["package_watts", "Processors", blue],
    ["dram_watts", "Memory", orange],
    ["platform_watts", "Whole machine", purple],
  );
  /** @type {[string, string, string, Chart[]][]} */
  const figures = [
    ["time", "Where the time went", "Were its threads running, or waiting?", [time]],
    ["core", "Core efficiency", "While it ran, how much of the core did useful work?", core],
    ["ports", "Back-end use", "Was the core busier with arithmetic or with data?", backEnd(view)],
    ["memory", "Memory access", "How much data moved, and in how good an order?", memoryAccess()],
    [
      "io",
      "I/O access",
      "Many bytes point to bandwidth, many operations to latency.",
      inputOutput(view),
    ],
    ["power", "Power", "", [power]],
    ["own", "Your metrics", "", own],
  ];
  return figures
    .map(([id, title, question, charts]) => ({ id, title, question, charts }))
    .filter((figure) => figure.charts.length > 0);
}
