// The current values of the metrics that an app defines with @pm2/io or tx2, by worker.
import { NO_VALUE, createCard, createTable } from './components.js';
import { createElement } from './dom.js';

/** @import { Column } from './components.js' */

const MAX_WORKER_COLUMNS = 16;
const valueFormat = new Intl.NumberFormat('en', { maximumFractionDigits: 3, useGrouping: 'min2' });

/** @param {CustomMetric | undefined} metric */
function formatMetric(metric) {
  if (!metric) return NO_VALUE;
  const { value, unit } = metric;
  const text = typeof value === 'number' ? valueFormat.format(value) : String(value);
  if (!unit) return text;
  // tx2 appends a meter's unit to its value.
  return [text.endsWith(unit) ? text.slice(0, -unit.length) : text, ' ', createElement('span.muted', {}, unit)];
}

/**
 * Returns null if no worker has a metric or an action.
 * @param {AppDetails | undefined} app
 */
export function createCustomMetricsCard(app) {
  const workers = (app?.workers ?? []).map((worker) => ({
    slot: worker.slot,
    metrics: new Map(Object.entries(worker.custom_metrics ?? {})),
    actions: (worker.actions ?? []).filter(({ action_type: type }) => type !== 'internal'),
  }));
  const reporters = workers.filter(({ metrics }) => metrics.size > 0);
  const metricNames = [...new Set(reporters.flatMap(({ metrics }) => [...metrics.keys()]))];
  const actionNames = [...new Set(workers.flatMap(({ actions }) => actions.map((action) => action.action_name)))];
  if (metricNames.length + actionNames.length === 0) return null;
  /** @type {Column<string>[]} */
  const columns = [
    { title: 'Metric', className: 'metric-name', createCell: (name) => name },
    ...reporters.slice(0, MAX_WORKER_COLUMNS).map(({ slot, metrics }) => ({
      title: `Slot ${slot}`,
      className: 'number',
      createCell: (/** @type {string} */ name) => formatMetric(metrics.get(name)),
    })),
  ];
  metricNames.sort((first, second) => first.localeCompare(second));
  return createCard(
    'Custom metrics',
    createElement('span.muted', {}, 'Current values, from @pm2/io or tx2'),
    metricNames.length > 0 && createTable(columns, metricNames, (name) => name),
    reporters.length > MAX_WORKER_COLUMNS &&
      createElement('footer', {}, `The first ${MAX_WORKER_COLUMNS} of ${reporters.length} workers.`),
    actionNames.length > 0 &&
      createElement('footer', {}, 'Actions for ', createElement('code', {}, 'drover trigger'), ': ', actionNames.join(', ')),
  );
}
