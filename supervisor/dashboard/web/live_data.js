// Derives each app's recent samples from consecutive status reports.
import { MINUTE_MS } from './format.js';

export const STATUS_INTERVAL_MS = 2000;
export const LIVE_WINDOW_MS = 5 * MINUTE_MS;

/** @type {Map<string, Sample[]>} */
let samplesByApp = new Map();
/** @type {StatusReport | undefined} */
let previousReport;

/**
 * @template T
 * @param {T[]} items
 * @param {(item: T) => number} getValue
 */
export function computeSum(items, getValue) {
  return items.reduce((sum, item) => sum + getValue(item), 0);
}

/**
 * A plain program reports no requests and no loop lag.
 * @param {AppStatus} app
 */
export function hasLoopMetrics(app) {
  return app.runtime !== 'plain';
}

/** @param {StatusReport} report */
export function recordStatusReport(report) {
  if (report === previousReport) return;
  const previousWorkers = previousReport?.apps.flatMap((app) => app.workers) ?? [];
  const previousRequestsByPid = new Map(previousWorkers.map((worker) => [worker.pid, worker.requests]));
  const elapsedSeconds = previousReport ? (report.time - previousReport.time) / 1000 : 0;
  samplesByApp = new Map(
    report.apps.map((app) => {
      const { workers } = app;
      const requestCount = computeSum(workers, ({ pid, requests }) => requests - (previousRequestsByPid.get(pid) ?? 0));
      const samples = getLiveSamples(app.name).filter(({ time }) => time > report.time - LIVE_WINDOW_MS);
      samples.push({
        time: report.time,
        requests_per_second: hasLoopMetrics(app) && elapsedSeconds > 0 ? requestCount / elapsedSeconds : null,
        lag_ms: hasLoopMetrics(app) ? Math.max(0, ...workers.map((worker) => worker.lag_us / 1000)) : null,
        connections: computeSum(workers, (worker) => worker.connections),
        cpu_percent: computeSum(workers, (worker) => worker.cpu_percent),
        memory_bytes: computeSum(workers, (worker) => worker.rss_bytes),
      });
      return [app.name, samples];
    }),
  );
  previousReport = report;
}

/** @param {string} appName */
export function getLiveSamples(appName) {
  return samplesByApp.get(appName) ?? [];
}

/**
 * The time range grows from one minute to LIVE_WINDOW_MS as samples arrive.
 * @param {string} appName
 * @returns {Series}
 */
export function getLiveSeries(appName) {
  const samples = getLiveSamples(appName);
  const until = getServerTime();
  return {
    since: Math.min(samples[0]?.time ?? until, until - MINUTE_MS),
    until,
    step: 2 * STATUS_INTERVAL_MS,
    samples,
  };
}

/**
 * @param {AppStatus} app
 * @param {MetricName} metricName
 */
export function getLiveValue(app, metricName) {
  return getLiveSamples(app.name).at(-1)?.[metricName] ?? null;
}

/** Returns the time of the latest report by the server's clock, which may differ from the browser's. */
export function getServerTime() {
  return previousReport?.time ?? Date.now();
}
