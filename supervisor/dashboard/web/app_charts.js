// The Charts tab: live samples from this page's status reports, or stored ones from the history.
import { getAppPath, useResource } from './api.js';
import { createChartCard, createLegendItem } from './charts.js';
import { createNotice, createResourceView, createSegmentedControl } from './components.js';
import { createElement } from './dom.js';
import { MARKER_TYPES, buildMarkers } from './event_summary.js';
import { MINUTE_MS, formatBytes, formatLatency, formatNumber, formatPercent } from './format.js';
import { LIVE_WINDOW_MS, STATUS_INTERVAL_MS, getLiveSeries, getServerTime, hasLoopMetrics } from './live_data.js';
import { setQueryParameter } from './router.js';

/** @import { ChartDefinition } from './charts.js' */
/** @import { Content } from './dom.js' */

const HISTORY_INTERVAL_MS = 10_000;
const STORED_RANGES = ['15m', '1h', '6h', '24h', '7d', '30d'];
const RANGES = ['live', ...STORED_RANGES];
const MARKER_KINDS = MARKER_TYPES.flatMap((type) => type.kinds).join();

/** @type {ChartDefinition[]} */
const CHARTS = [
  {
    title: 'Requests a second',
    lines: [
      { metricName: 'requests_per_second', label: 'All', color: 'accent' },
      { metricName: 'errors_per_second', label: 'Errors', color: 'bad' },
    ],
    format: formatNumber,
    minScale: 1,
  },
  {
    title: 'Latency',
    lines: [
      { metricName: 'latency_p50_ms', label: 'p50', color: 'accent' },
      { metricName: 'latency_p99_ms', label: 'p99', color: 'warning' },
    ],
    format: formatLatency,
    minScale: 1,
  },
  {
    title: 'CPU',
    lines: [{ metricName: 'cpu_percent', label: 'Of one core', color: 'accent' }],
    format: formatPercent,
    minScale: 5,
  },
  {
    title: 'Memory',
    lines: [{ metricName: 'memory_bytes', label: 'RSS', color: 'accent' }],
    format: formatBytes,
    minScale: 2 ** 20,
    isBytes: true,
  },
  {
    title: 'Event loop lag',
    lines: [{ metricName: 'lag_ms', label: 'Lag', color: 'accent' }],
    format: formatLatency,
    minScale: 2,
  },
  {
    title: 'Connections',
    lines: [{ metricName: 'connections', label: 'Open', color: 'accent' }],
    format: formatNumber,
    minScale: 3,
  },
];

/**
 * @param {StoredSeries} stored
 * @returns {Series}
 */
function convertStoredSeries(stored) {
  const convertToMs = (/** @type {number | null} */ microseconds) => microseconds && microseconds / 1000;
  const samples = stored.time.map((time, index) => ({
    time,
    requests_per_second: stored.request_rate[index],
    errors_per_second: stored.error_rate[index],
    latency_p50_ms: convertToMs(stored.p50_us[index]),
    latency_p99_ms: convertToMs(stored.p99_us[index]),
    lag_ms: convertToMs(stored.lag_us[index]),
    cpu_percent: stored.cpu_percent[index],
    memory_bytes: stored.rss_bytes[index],
    connections: stored.connections[index],
  }));
  // If the history is shorter than the range, the axis begins just before its first sample.
  const since = Math.max(stored.since, (stored.time[0] ?? 0) - stored.step);
  return { since, until: stored.until, step: stored.step, samples };
}

/**
 * @param {Series} series
 * @param {AppEvent[]} events
 */
function createCharts(series, events) {
  if (series.samples.length === 0)
    return createNotice('No samples in this range', 'The history stores one every 10 seconds while the app runs.');
  const markers = buildMarkers(events);
  const cards = CHARTS.flatMap((definition) => {
    const lines = definition.lines.filter(({ metricName }) =>
      series.samples.some((sample) => typeof sample[metricName] === 'number'),
    );
    return lines.length ? createChartCard({ ...definition, lines }, series, markers) : [];
  });
  return createElement('div.charts', {}, cards);
}

/**
 * @param {number} slotCount
 * @param {string} selectedSlot empty for the sum of all slots
 */
function createSlotSelector(slotCount, selectedSlot) {
  const options = ['', ...Array.from({ length: slotCount }, (_, slot) => String(slot))].map((value) =>
    createElement('option', { value, selected: value === selectedSlot }, value ? `Slot ${value}` : 'All workers'),
  );
  const onchange = (/** @type {{ target: HTMLSelectElement }} */ { target }) => setQueryParameter('slot', target.value);
  return createElement('select', { 'aria-label': 'Worker', onchange }, options);
}

/**
 * @param {string[]} ranges
 * @param {string} selectedRange
 * @param {Content} slotSelector
 */
function createToolbar(ranges, selectedRange, slotSelector) {
  return createElement(
    'div.toolbar',
    {},
    createSegmentedControl(
      'Time range',
      'range',
      ranges.map((value) => [value, value === 'live' ? 'Live' : value]),
      selectedRange,
    ),
    slotSelector,
    createElement(
      'div.legend.markers',
      {},
      MARKER_TYPES.map(({ label, color }) => createLegendItem(color, label)),
    ),
  );
}

/**
 * @param {string} appName
 * @param {string} since
 * @param {string} slot empty for the sum of all slots
 */
function createStoredCharts(appName, since, slot) {
  return createResourceView(
    useResource(getAppPath(appName, 'series', { since, slot, kinds: MARKER_KINDS }), HISTORY_INTERVAL_MS),
    (stored) => createCharts(convertStoredSeries(stored), stored.events),
  );
}

/**
 * The charts of an app that has no status report.
 * @param {string} appName
 * @param {URLSearchParams} query
 */
export function createDeletedAppCharts(appName, query) {
  const range = STORED_RANGES.find((candidate) => candidate === query.get('range')) ?? '24h';
  return [createToolbar(STORED_RANGES, range, null), createStoredCharts(appName, range, '')];
}

/**
 * @param {AppStatus} app
 * @param {URLSearchParams} query
 */
export function createChartsTab(app, query) {
  const now = getServerTime();
  const defaultRange = now - app.created < 2 * MINUTE_MS ? 'live' : '1h';
  const range = RANGES.find((candidate) => candidate === query.get('range')) ?? defaultRange;
  const isLive = range === 'live';
  const since = isLive ? `${LIVE_WINDOW_MS / MINUTE_MS}m` : range;
  const hasSlotSelector = !isLive && app.count > 1;
  const slot = (hasSlotSelector && query.get('slot')) || '';
  const eventsPath = getAppPath(app.name, 'events', { since, kinds: MARKER_KINDS, limit: 5000 });
  const charts = isLive
    ? createCharts(getLiveSeries(app.name), useResource(eventsPath, STATUS_INTERVAL_MS).data ?? [])
    : createStoredCharts(app.name, since, slot);
  return [
    createToolbar(RANGES, range, hasSlotSelector && createSlotSelector(app.count, slot)),
    !hasLoopMetrics(app) &&
      createElement(
        'p.note',
        {},
        'This is a plain program: drover does not see its requests, so it has no charts of requests, errors or latency.',
      ),
    charts,
  ];
}
