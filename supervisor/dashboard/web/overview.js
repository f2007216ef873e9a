// The overview page: current problems, totals, every app, and the latest events.
import { useResource } from './api.js';
import {
  NO_VALUE,
  createAppBadge,
  createCard,
  createEmptyState,
  createEventList,
  createNoPrimaryNotice,
  createNotice,
  createResourceView,
  createSearchField,
  createTable,
  createTiles,
  formatOptional,
} from './components.js';
import { createElement } from './dom.js';
import { countCrashes } from './event_summary.js';
import { formatBytes, formatCount, formatDuration, formatNumber, formatPercent } from './format.js';
import { computeSum, getLiveSamples, getLiveValue, hasLoopMetrics } from './live_data.js';
import { getAppUrl, setQueryParameter } from './router.js';

/** @import { Column } from './components.js' */
/** @import { Resource } from './api.js' */
/** @typedef {{ rank: number, text: string, tab: string }} Problem */

const EVENTS_INTERVAL_MS = 4000;
const MAX_LISTED_PROBLEMS = 6;
const MAX_LISTED_EVENTS = 12;
const SPARKLINE_SAMPLE_COUNT = 30;
const [RANK_WARNING, RANK_FAILURE] = [1, 2];

/** Event kinds that are problems for an hour: their singular and plural names, and the tab that explains them. */
const PROBLEM_EVENTS = [
  ['crash', 'crash', 'crashes', 'crashes'],
  ['hang', 'hang', 'hangs', 'events'],
  ['rollback', 'rollback', 'rollbacks', 'events'],
  ['stall', 'stall', 'stalls', 'stalls'],
  ['log_loss', 'loss of log lines', 'losses of log lines', 'events'],
];

/** The `problems` of a status report, except `stalled`: their descriptions, and the tab that explains them. */
const STATUS_PROBLEMS = [
  ['crash_loop', 'in a crash loop', 'crashes'],
  ['failed_slot', 'a failed worker is not respawned', 'crashes'],
  ['unserved_port', 'no worker listens on one of its addresses', 'workers'],
];

/**
 * Returns the problems of `app`, the most severe first.
 * @param {AppStatus} app
 * @param {AppEvent[]} recentEvents of this app
 * @param {Crash[]} recentCrashes of this app
 */
function findProblems(app, recentEvents, recentCrashes) {
  /** @type {Problem[]} */
  const problems = [];
  const stalledCount = app.workers.filter((worker) => worker.state === 'stalled').length;
  const lastRun = app.job?.last_run;
  if (app.state === 'errored')
    problems.push({ rank: RANK_FAILURE, text: 'errored, and not respawned', tab: 'crashes' });
  for (const [name, text, tab] of STATUS_PROBLEMS)
    if (app.problems?.includes(name)) problems.push({ rank: RANK_FAILURE, text, tab });
  if (app.state === 'degraded')
    problems.push({
      rank: app.serving ? RANK_WARNING : RANK_FAILURE,
      text: `the last reload failed, ${app.serving} of ${formatCount(app.count, 'worker')} serving`,
      tab: 'events',
    });
  if (stalledCount)
    problems.push({ rank: RANK_WARNING, text: `${formatCount(stalledCount, 'worker')} stalled`, tab: 'workers' });
  if (app.overwritten)
    problems.push({ rank: RANK_WARNING, text: 'a respawn would run rejected code', tab: 'releases' });
  if (lastRun && !lastRun.ok)
    problems.push({ rank: RANK_WARNING, text: `the last run failed: ${lastRun.result}`, tab: 'runs' });
  for (const [kind, singular, plural, tab] of PROBLEM_EVENTS) {
    const events = recentEvents.filter((event) => event.kind === kind);
    const count = kind === 'crash' ? countCrashes(events, recentCrashes) : events.length;
    if (count)
      problems.push({ rank: RANK_WARNING, text: `${formatCount(count, singular, plural)} in the last hour`, tab });
  }
  return problems;
}

/**
 * @param {AppStatus[]} apps sorted by severity
 * @param {Map<string, Problem[]>} problemsByApp
 * @param {Resource<AppEvent[]>} recentEvents
 */
function createHealthSummary(apps, problemsByApp, recentEvents) {
  const affected = [...problemsByApp]
    .filter(([, problems]) => problems.length)
    .sort(([, first], [, second]) => second[0].rank - first[0].rank);
  const onlineCount = apps.filter((app) => app.state === 'online').length;
  const onlineText = `${onlineCount} of ${formatCount(apps.length, 'app')} online`;
  /** @type {(severity: string, title: string, body: Element) => Element} */
  const createSummary = (severity, title, body) =>
    createElement(`section.summary.${severity}`, { 'data-key': 'summary' }, createElement('h1', {}, title), body);

  if (affected.length === 0) {
    if (!recentEvents.data || recentEvents.error)
      return createSummary(
        'neutral',
        onlineText,
        createElement('p', {}, recentEvents.error ? 'Recent events could not be read.' : 'Reading recent events…'),
      );
    if (onlineCount === 0)
      return createSummary('neutral', 'No app is online', createElement('p', {}, `${onlineText}.`));
    return createSummary(
      'good',
      'No problems',
      createElement('p', {}, `${onlineText}. No crash, stall or rollback in the last hour.`),
    );
  }
  const items = affected
    .slice(0, MAX_LISTED_PROBLEMS)
    .map(([name, problems]) =>
      createElement(
        'li',
        {},
        createElement('a.name', { href: getAppUrl(name, problems[0].tab) }, name),
        problems.map(({ text }) => text).join(' · '),
      ),
    );
  if (affected.length > items.length)
    items.push(createElement('li', {}, `and ${affected.length - items.length} more, listed first below`));
  return createSummary(
    affected[0][1][0].rank === RANK_FAILURE ? 'bad' : 'warning',
    `${formatCount(affected.length, 'app needs', 'apps need')} attention`,
    createElement('ul', {}, items),
  );
}

/** @param {AppStatus} app */
function createSparkline(app) {
  const metricName = hasLoopMetrics(app) ? 'requests_per_second' : 'cpu_percent';
  const values = getLiveSamples(app.name)
    .slice(-SPARKLINE_SAMPLE_COUNT)
    .flatMap((sample) => sample[metricName] ?? []);
  const maxValue = Math.max(5, ...values);
  const points = values.map(
    (value, index) => `${(index / Math.max(values.length - 1, 1)) * 80},${(19 - (value / maxValue) * 17).toFixed(1)}`,
  );
  return createElement(
    'svg.sparkline',
    { viewBox: '0 0 80 20', 'aria-hidden': 'true' },
    createElement('polyline', { points: points.join(' ') }),
  );
}

/** @param {AppStatus} app */
function getUptime(app) {
  const running = app.workers.filter((worker) => worker.pid);
  return running.length ? Math.max(...running.map((worker) => worker.uptime_ms)) : null;
}

/** @typedef {Column<AppStatus> & { sortKey?: string, getValue?: (app: AppStatus) => number | null }} AppColumn */

/**
 * @param {string} title
 * @param {string} sortKey
 * @param {(app: AppStatus) => number | null} getValue
 * @param {(value: number) => string} format
 * @param {string} className
 * @returns {AppColumn}
 */
function defineNumberColumn(title, sortKey, getValue, format, className) {
  return {
    title,
    sortKey,
    getValue,
    className: `number ${className}`,
    createCell: (app) => formatOptional(getValue(app), format),
  };
}

/** @type {(metricName: MetricName) => (app: AppStatus) => number | null} */
const createLiveGetter = (metricName) => (app) => (app.workers.length ? getLiveValue(app, metricName) : null);

/** @type {AppColumn[]} */
const COLUMNS = [
  {
    title: 'App',
    sortKey: 'name',
    className: 'app-name',
    createCell: (app) => [
      createElement('a.name', { href: getAppUrl(app.name), title: app.name }, app.name),
      createElement('small', {}, [app.runtime, app.listeners[0]?.bound].filter(Boolean).join(' · ')),
    ],
  },
  { title: 'State', sortKey: '', createCell: createAppBadge },
  {
    title: 'Workers',
    className: 'number optional',
    createCell: (app) => (app.job ? NO_VALUE : `${app.serving} / ${app.count}`),
  },
  { title: 'Activity', className: 'optional', createCell: createSparkline },
  defineNumberColumn('Req/s', 'requests', createLiveGetter('requests_per_second'), formatNumber, 'optional'),
  defineNumberColumn('CPU', 'cpu', createLiveGetter('cpu_percent'), formatPercent, 'optional'),
  defineNumberColumn('Memory', 'memory', createLiveGetter('memory_bytes'), formatBytes, ''),
  defineNumberColumn('Restarts', 'restarts', (app) => app.restarts, String, 'optional'),
  defineNumberColumn('Uptime', 'uptime', getUptime, formatDuration, 'optional'),
];

const nameCollator = new Intl.Collator(undefined, { numeric: true });

/**
 * @param {AppStatus[]} apps
 * @param {Map<string, Problem[]>} problemsByApp
 * @param {URLSearchParams} query
 */
function createAppTable(apps, problemsByApp, query) {
  const filter = query.get('filter') ?? '';
  const selectedKey = query.get('sort') ?? '';
  const getRank = (/** @type {AppStatus} */ app) => problemsByApp.get(app.name)?.[0]?.rank ?? 0;
  const getSortValue = selectedKey ? COLUMNS.find(({ sortKey }) => sortKey === selectedKey)?.getValue : getRank;
  const rows = apps
    .filter((app) =>
      [app.name, app.namespace, app.state].some((text) => text.toLowerCase().includes(filter.toLowerCase())),
    )
    .sort(
      (first, second) =>
        (getSortValue?.(second) ?? -1) - (getSortValue?.(first) ?? -1) || nameCollator.compare(first.name, second.name),
    );
  const columns = COLUMNS.map((column) => {
    const { title, sortKey, className } = column;
    if (sortKey === undefined) return column;
    const direction = sortKey === 'name' ? 'ascending' : 'descending';
    const button = createElement('button', { onclick: () => setQueryParameter('sort', sortKey) }, title);
    return {
      ...column,
      header: createElement(
        'th',
        { class: className, scope: 'col', 'aria-sort': sortKey === selectedKey && direction },
        button,
      ),
    };
  });
  return createCard(
    'Apps',
    createSearchField('Filter apps', 'filter', filter, 0),
    rows.length
      ? createTable(columns, rows, (app) => app.name)
      : createEmptyState('No app matches', 'The filter applies to names, namespaces and states.'),
  );
}

/**
 * @param {StatusReport} report
 * @param {URLSearchParams} query
 */
export function createOverviewPage({ primary, apps }, query) {
  const latestEvents = useResource(`events?limit=${MAX_LISTED_EVENTS}`, EVENTS_INTERVAL_MS);
  const eventsCard = createCard(
    'Latest events',
    null,
    createResourceView(latestEvents, (events) => createEventList(events, true)),
  );
  if (apps.length === 0) {
    const example = createElement('code', {}, 'drover start server.js -i 4');
    const notice = primary
      ? createNotice('No apps', 'Start one, and it appears here.', example)
      : createNoPrimaryNotice();
    // The history shows what happened before the apps or the primary ended.
    return [notice, latestEvents.data?.length > 0 && eventsCard];
  }
  /** @type {Resource<AppEvent[]>} */
  const recentEvents = useResource(
    `events?since=1h&limit=5000&kinds=${PROBLEM_EVENTS.map(([kind]) => kind)}`,
    EVENTS_INTERVAL_MS,
  );
  const eventsByApp = Map.groupBy(recentEvents.data ?? [], (event) => event.app);
  /** @type {Resource<Crash[]>} */
  const recentCrashes = useResource('crashes?since=1h&limit=1000', EVENTS_INTERVAL_MS);
  const crashesByApp = Map.groupBy(recentCrashes.data ?? [], (crash) => crash.app);
  const problemsByApp = new Map(
    apps.map((app) => [app.name, findProblems(app, eventsByApp.get(app.name) ?? [], crashesByApp.get(app.name) ?? [])]),
  );
  const getTotal = (/** @type {MetricName} */ metricName) =>
    apps.some((app) => getLiveValue(app, metricName) !== null)
      ? computeSum(apps, (app) => getLiveValue(app, metricName) ?? 0)
      : null;
  const activeApps = apps.filter((app) => app.state !== 'stopped' && !app.job);
  return [
    createHealthSummary(apps, problemsByApp, recentEvents),
    createTiles([
      [
        'Workers serving',
        `${computeSum(activeApps, (app) => app.serving)} / ${computeSum(activeApps, (app) => app.count)}`,
      ],
      ['Requests a second', formatOptional(getTotal('requests_per_second'), formatNumber)],
      ['CPU', formatOptional(getTotal('cpu_percent'), formatPercent)],
      ['Memory', formatOptional(getTotal('memory_bytes'), formatBytes)],
    ]),
    createElement('div.columns', { 'data-key': 'columns' }, createAppTable(apps, problemsByApp, query), eventsCard),
  ];
}
