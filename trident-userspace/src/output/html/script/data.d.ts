// What data.rs gives the page. Times are seconds since 1970.

export type Scope = "job" | "node";

/** `estimated` and `absent` hold the reason. */
export type Value = { value?: number; estimated?: string; absent?: string };
export type Values = Record<string, Value>;
export type Metric = { about: string | null; share: boolean; own: boolean; parent?: string | null };
export type Metrics = Record<Scope, Record<string, Metric>>;

export type Verdict = {
  bottleneck: string;
  headline: string;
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

export type Report = {
  version: string;
  metrics: Metrics;
  jobs: Job[];
  jobsLeftOut: number;
  views: View[];
  viewsLeftOut: number;
  places: { host: string; name: string; values: Values }[];
  notes: { code: string; text: string }[];
};
