// The data that data.rs and layout.rs give the page. Times are seconds since 1970.

export type Scope = "job" | "node";

/** `estimated` and `absent` hold the reason. */
export type Value = { value?: number; estimated?: string; absent?: string };
export type Values = Record<string, Value>;
export type Metric = { about: string | null; share: boolean; own: boolean; parent?: string | null };
export type Metrics = Record<Scope, Record<string, Metric>>;

export type Verdict = {
  bottleneck: string;
  headline: string;
  /** The headline is about a wait in MPI, to which the bottleneck and confidence do not apply. */
  aboutMpi: boolean;
  evidence: string[];
  advice: string;
  confidence: string;
};

export type Phase = { host: string | null; start: number; end: number; verdict: Verdict };

export type Task = {
  name: string;
  host: string;
  id: number | null;
  estimated: boolean;
  values: Values;
};

export type Job = {
  name: string;
  values: Values;
  verdict: Verdict;
  phases: Phase[];
  tasks: Task[];
  taskCount: number;
  parts: { name: string; detail: string; values: Values }[];
  hosts: { name: string; values: Values }[];
  imbalance: number | null;
  paths: Paths | null;
  mpi: Mpi | null;
};

/** Among a bin's ranks: the least and the most time outside MPI, and the longest total time. */
export type MpiBin = {
  index: number;
  least: number;
  most: number;
  length: number;
  busiest: number;
  host: string;
  estimated: boolean;
  crashed: boolean;
};

export type MpiCell = [fromBin: number, toBin: number, messages: number, bytes: number];

export type MpiOperation = {
  name: string;
  calls: number;
  bytes: number;
  seconds: number;
  estimated: boolean;
  sizes: [leastBytes: number, messages: number][];
};

export type Mpi = {
  library: string | null;
  ranks: number;
  /** Summed over the ranks. */
  seconds: number;
  estimated: boolean;
  /** Whether some sends add no bytes to the matrix. */
  unknownSizes: boolean;
  figures: Record<string, number | null>;
  /** IPC and Top-Down between calls. */
  outside: Record<string, number>;
  network: string | null;
  notes: string[];
  lastRank: number;
  /** How many neighbouring ranks share a bin. */
  binWidth: number;
  bins: MpiBin[];
  matrix: MpiCell[];
  operations: MpiOperation[];
  operationCount: number;
};

export type PathView = "top-down" | "bottom-up" | "flat";

/** In seconds, but `cpu` is a count of events if the sampled event does not measure time. */
export type Amounts = [cpu: number, blocked: number, queueing: number];

export type PathFrame = [
  kind: "function" | "inlined" | "loop" | "line" | "kernel" | "mark",
  origin: "own" | "runtime" | "libc" | "kernel" | "mark",
  /** Indices into `texts`. The label is the full name, shortened if that is long. */
  texts: [label: number, full: number, source: number, file: number, module: number],
];

/** Each row is followed by those beneath it. */
export type PathRow = [
  depth: number,
  frame: number,
  calledAt: number | null,
  total: Amounts,
  own: Amounts,
  /** A bit for each measure by which the row is on the hot path. */
  hot: number,
  pruned: number,
  wait: "disk" | "remote" | "lock" | "join" | null,
  estimates: Record<string, number> | null,
];

export type Spread = {
  name: string;
  source: string;
  min: number;
  mean: number;
  max: number;
  busiest: string;
  uneven: boolean;
  /** The highest value among the workers of each bin. */
  bins: number[];
};

/** The first spread is of the whole job. */
export type Balance = { workers: number; bins: string[]; spreads: Spread[] };

export type Paths = {
  event: string;
  timed: boolean;
  total: Amounts;
  samples: number;
  wholeSamples: number;
  warnings: string[];
  texts: string[];
  frames: PathFrame[];
  views: Record<PathView, PathRow[]>;
  /** Whether any row is left out. */
  pruned: boolean;
  threads: Balance | null;
  ranks: Balance | null;
};

export type Point = [start: number, end: number, seconds: number];
export type Curve = (number | null)[];

/** The timelines of one job on one host, and of that host meanwhile. */
export type View = {
  job: number | null;
  source: string;
  host: { name: string; cpu: string; cpus: number };
  seconds: number;
  points: Point[];
  curves: Record<Scope, Record<string, Curve>>;
  whole: Record<Scope, Values>;
  gaps: { start: number; end: number; reason: string }[];
  markers: { time: number; label: string }[];
};

type Colour = "green" | "blue" | "orange" | "purple" | "sky" | "red" | "yellow" | "grey";
export type LineLayout = [name: string, label: string, colour: Colour];

/** `Chart` in the catalog's presentation.rs explains the fields. */
export type ChartLayout = {
  title: string;
  stacked: boolean;
  sparse: boolean;
  threads: boolean;
  numbered: string | null;
  lines: Record<Scope, LineLayout[]>;
};

/** Which metrics the page shows where, as their declarations say. */
export type Layout = {
  figures: { id: string; title: string; question: string; charts: ChartLayout[] }[];
  topDown: LineLayout[];
  /** How many of the first shares in `topDown` every CPU with Top-Down has. */
  requiredShares: number;
  level2: [name: string, label: string, parent: string][];
  columns: [name: string, label: string][];
  headlines: [name: string, label: string][];
  /** The metrics whose curves are switched off at first. */
  hidden: string[];
  /** Only for the metrics whose names do not end in their units. */
  units: [name: string, unit: string][];
};

export type Report = {
  version: string;
  metrics: Metrics;
  jobs: Job[];
  jobsLeftOut: number;
  views: View[];
  viewsLeftOut: number;
  places: { host: string; name: string; values: Values }[];
  notes: { code: string; text: string }[];
  layout: Layout;
};
