// The JSON API's responses, and the global that chart.min.js defines.

declare const Chart: typeof import('chart.js').Chart;

interface CustomMetric {
  value: number | string | boolean;
  unit?: string;
}

interface WorkerStatus {
  slot: number;
  pid: number;
  state: string;
  restarts: number;
  uptime_ms: number;
  connections: number;
  requests: number;
  rss_bytes: number;
  cpu_percent: number;
  lag_us: number;
  utilisation: number;
  last_exit: { code?: number; signal?: number; time: number } | null;
  // Only in AppDetails.
  custom_metrics?: Record<string, CustomMetric>;
  actions?: { action_name: string; action_type?: string }[];
}

interface AppStatus {
  name: string;
  namespace: string;
  state: string;
  problems?: string[];
  runtime: string;
  count: number;
  serving: number;
  restarts: number;
  created: number;
  script: string;
  file: string | null;
  overwritten?: string | null;
  job: { next_run: number | null; last_run: { started: number; ok: boolean; result: string } | null } | null;
  listeners: { bound: string }[];
  workers: WorkerStatus[];
}

interface AppDetails extends AppStatus {
  settings: Record<string, string | string[]>;
  single_instance: boolean;
}

interface StatusReport {
  time: number;
  host: string;
  read_only: boolean;
  primary: { pid: number; version: string; started: number } | null;
  apps: AppStatus[];
}

interface AppEvent {
  time: number;
  kind: string;
  app: string | null;
  slot: number | null;
  text: string;
}

interface Operation {
  id: number;
  app: string;
  action: string;
  state: 'running' | 'succeeded' | 'failed' | 'submitted'; // the page sets the last, if the result is unknown
  output: string;
  started: number;
  ended: number | null;
}

type MetricName =
  | 'requests_per_second'
  | 'errors_per_second'
  | 'latency_p50_ms'
  | 'latency_p99_ms'
  | 'lag_ms'
  | 'cpu_percent'
  | 'memory_bytes'
  | 'connections';

type Sample = { time: number } & { [name in MetricName]?: number | null };

interface Series {
  since: number;
  until: number;
  step: number;
  samples: Sample[];
}

interface StoredSeries {
  since: number;
  until: number;
  step: number;
  events: AppEvent[];
  time: number[];
  request_rate: (number | null)[];
  error_rate: (number | null)[];
  p50_us: (number | null)[];
  p99_us: (number | null)[];
  lag_us: (number | null)[];
  cpu_percent: (number | null)[];
  rss_bytes: (number | null)[];
  connections: (number | null)[];
}

interface Release {
  id: number;
  time: number;
  current: boolean;
  restorable: boolean;
  directory: string;
  commit: string | null;
  state: string;
  reason: string | null;
}

interface JobRun {
  started: number;
  ended: number;
  ok: boolean;
  result: string;
}

interface Crash {
  app: string;
  time: number;
  reason: string;
  stderr: string;
  count: number;
  first_time: number;
  release: number | null;
  rss_bytes: number | null;
}

interface StallGroup {
  function: string;
  stack: string;
  count: number;
  total_ms: number;
  max_ms: number;
  last_time: number;
}

interface LogLine {
  message: string;
  type: string;
  time?: number;
  process_id?: number;
}
