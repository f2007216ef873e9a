// An app's page: its heading, operations, current measurements and tabs.
import { getAppPath, useResource } from './api.js';
import { createChartsTab, createDeletedAppCharts } from './app_charts.js';
import { createCrashesTab, createEventsTab, createReleasesTab, createRunsTab, createStallsTab } from './app_history.js';
import { createLogsTab } from './app_logs.js';
import { createCustomMetricsCard } from './app_metrics.js';
import {
  NO_VALUE,
  createAppBadge,
  createBadge,
  createCard,
  createEmptyState,
  createNoPrimaryNotice,
  createNotice,
  createRelativeTime,
  createResourceView,
  createTable,
  createTiles,
  formatOptional,
} from './components.js';
import { createElement } from './dom.js';
import {
  capitalizeText,
  formatBytes,
  formatDateTime,
  formatDuration,
  formatLatency,
  formatNumber,
  formatPercent,
} from './format.js';
import { getLiveValue, hasLoopMetrics } from './live_data.js';
import { createOperationButtons, createOperationPanel, useLatestOperation } from './operations.js';
import { getAppUrl } from './router.js';

/** @import { Resource } from './api.js' */
/** @import { Column } from './components.js' */
/** @import { Content } from './dom.js' */

const DETAILS_INTERVAL_MS = 3000;

/**
 * @param {AppStatus} app
 * @returns {Resource<AppDetails>}
 */
function useAppDetails(app) {
  return useResource(getAppPath(app.name), DETAILS_INTERVAL_MS);
}

/** @param {WorkerStatus} worker */
function describeLastExit({ last_exit: exit }) {
  if (!exit) return NO_VALUE;
  return [exit.signal ? `signal ${exit.signal}, ` : `code ${exit.code}, `, createRelativeTime(exit.time)];
}

/** @param {AppStatus} app */
function createWorkersTab(app) {
  /** @type {(title: string, className: string, format: (worker: WorkerStatus) => string) => Column<WorkerStatus>} */
  const defineColumn = (title, className, format) => ({
    title,
    className: `number ${className}`,
    createCell: (worker) => (worker.pid ? format(worker) : NO_VALUE),
  });
  const loopColumns = [
    defineColumn('Requests', 'optional', (worker) => formatNumber(worker.requests)),
    defineColumn('Loop lag', 'optional', (worker) => formatLatency(worker.lag_us / 1000)),
    defineColumn('Loop busy', 'optional', (worker) => formatPercent(100 * worker.utilisation)),
  ];
  /** @type {Column<WorkerStatus>[]} */
  const columns = [
    { title: 'Slot', createCell: (worker) => createElement('strong', {}, worker.slot) },
    { title: 'State', createCell: (worker) => createBadge(worker.state) },
    defineColumn('PID', 'optional', (worker) => String(worker.pid)),
    defineColumn('Uptime', 'optional', (worker) => formatDuration(worker.uptime_ms)),
    defineColumn('CPU', '', (worker) => formatPercent(worker.cpu_percent)),
    defineColumn('Memory', '', (worker) => formatBytes(worker.rss_bytes)),
    defineColumn('Connections', 'optional', (worker) => formatNumber(worker.connections)),
    ...(hasLoopMetrics(app) ? loopColumns : []),
    { title: 'Restarts', className: 'number optional', createCell: (worker) => worker.restarts },
    { title: 'Last exit', className: 'number optional', createCell: describeLastExit },
  ];
  const content = app.workers.length
    ? createTable(columns, app.workers, (worker) => `${worker.slot} ${worker.pid}`)
    : createEmptyState(
        'No workers',
        app.job?.next_run ? `The next run is on ${formatDateTime(app.job.next_run)}.` : `The app is ${app.state}.`,
      );
  return createCard('Workers', null, content);
}

/** @param {AppStatus} app */
function createSettingsTab(app) {
  const content = createResourceView(useAppDetails(app), ({ settings, file }) => [
    createElement(
      'dl.settings',
      {},
      Object.entries(settings).map(([key, value]) => [
        createElement('dt', {}, key),
        createElement('dd', {}, [value].flat().join('\n')),
      ]),
    ),
    createElement(
      'footer',
      {},
      file && `From ${file}. `,
      'Other settings have their defaults. Environment values are never shown.',
    ),
  ]);
  return createCard('Settings', null, content);
}

/** @param {AppStatus} app */
function createAppTiles(app) {
  return createTiles([
    ['Workers serving', app.job ? NO_VALUE : `${app.serving} / ${app.count}`],
    hasLoopMetrics(app)
      ? ['Requests a second', formatOptional(getLiveValue(app, 'requests_per_second'), formatNumber)]
      : ['Connections', formatOptional(getLiveValue(app, 'connections'), formatNumber)],
    ['CPU', formatOptional(getLiveValue(app, 'cpu_percent'), formatPercent)],
    ['Memory', formatOptional(getLiveValue(app, 'memory_bytes'), formatBytes)],
  ]);
}

/** @type {Map<string, (app: AppStatus, query: URLSearchParams, isReadOnly: boolean) => Content>} */
const TABS = new Map(
  Object.entries({
    charts: (/** @type {AppStatus} */ app, /** @type {URLSearchParams} */ query) => [
      createAppTiles(app),
      createChartsTab(app, query),
      createCustomMetricsCard(useAppDetails(app).data),
    ],
    workers: createWorkersTab,
    runs: createRunsTab,
    logs: createLogsTab,
    releases: createReleasesTab,
    crashes: createCrashesTab,
    stalls: createStallsTab,
    events: createEventsTab,
    settings: createSettingsTab,
  }),
);

/** @param {AppStatus} app */
function createHeading(app) {
  const facts = [
    app.runtime,
    useAppDetails(app).data?.single_instance && 'single-instance',
    app.namespace !== 'default' && `namespace ${app.namespace}`,
    ...app.listeners.map(({ bound }) => bound),
    app.job?.next_run && `next run on ${formatDateTime(app.job.next_run)}`,
  ];
  return createElement(
    'div.heading',
    {},
    createElement('div.title', {}, createElement('h1', {}, app.name), createAppBadge(app)),
    createElement(
      'p.facts',
      {},
      facts.filter(Boolean).map((fact) => createElement('span', {}, fact)),
    ),
  );
}

/**
 * @param {StatusReport} report
 * @param {string} appName
 * @param {string} tabName
 * @param {URLSearchParams} query
 */
export function createAppPage(report, appName, tabName, query) {
  const app = report.apps.find(({ name }) => name === appName);
  if (!app)
    return [
      report.primary
        ? createNotice(
            `No app is named “${appName}”`,
            'It may have been deleted. ',
            createElement('a', { href: '#/' }, 'Show all apps'),
          )
        : createNoPrimaryNotice(),
      createElement('div.stack', {}, createCrashesTab({ name: appName }), createDeletedAppCharts(appName, query)),
    ];
  const tabNames = [...TABS.keys()].filter((name) => name !== 'runs' || app.job);
  const selectedTab = tabNames.includes(tabName) ? tabName : 'charts';
  const operation = useLatestOperation(app);
  const buttons = !report.read_only && createOperationButtons(app, useAppDetails(app).data, operation);
  const tabLinks = tabNames.map((name) =>
    createElement(
      'a',
      { href: getAppUrl(app.name, name), 'aria-current': name === selectedTab && 'page' },
      capitalizeText(name),
    ),
  );
  return [
    createElement('div.page-header', { 'data-key': 'header' }, createHeading(app), buttons),
    createOperationPanel(operation),
    createElement('nav.tabs', { 'data-key': 'tabs', 'aria-label': 'Sections' }, tabLinks),
    createElement(
      'div.stack',
      { 'data-key': `tab ${selectedTab}` },
      TABS.get(selectedTab)?.(app, query, report.read_only),
    ),
  ];
}
