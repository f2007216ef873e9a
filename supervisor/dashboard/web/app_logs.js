// The Logs tab: the latest matching lines, which it follows while the view is scrolled to the end.
import { getAppPath, useResource } from './api.js';
import { createEmptyState, createResourceView, createSearchField, createSegmentedControl } from './components.js';
import { createElement, requestRender, runAfterRender } from './dom.js';
import { formatCount, formatDateTime } from './format.js';

const LOG_INTERVAL_MS = 1000;
const MAX_LINE_COUNT = 500;
const END_TOLERANCE_PX = 24;
// eslint-disable-next-line no-control-regex
const ANSI_ESCAPE_PATTERN = /\x1b\[[0-9;?]*[A-Za-z]/g;

/** While the user reads earlier lines, the view keeps them. @type {{ path: string, lines: LogLine[] } | null} */
let pausedView = null;

/** @param {LogLine} line */
function createLogLine({ message, type, time, process_id: processId }) {
  return createElement(
    `div.log-line.${type === 'err' ? 'stderr' : ''}`,
    {},
    time && createElement('time', {}, formatDateTime(time)),
    processId !== undefined && createElement('span.process-id', { title: 'Worker id' }, processId),
    createElement('span.message', {}, message.replace(ANSI_ESCAPE_PATTERN, '')),
  );
}

/**
 * @param {string} path
 * @param {LogLine[]} lines
 */
function createLogView(path, lines) {
  const onscroll = (/** @type {{ target: Element }} */ { target }) => {
    const isAtEnd = target.scrollHeight - target.scrollTop - target.clientHeight < END_TOLERANCE_PX;
    if (isAtEnd || pausedView) return;
    pausedView = { path, lines };
    requestRender();
  };
  if (!pausedView) runAfterRender(() => document.querySelector('.log')?.scrollTo({ top: 1e9 }));
  return createElement(
    'div.log',
    { 'data-key': 'log', tabindex: 0, role: 'region', 'aria-label': 'Log lines', onscroll },
    lines.map(createLogLine),
  );
}

/**
 * @param {AppStatus} app
 * @param {URLSearchParams} query
 */
export function createLogsTab(app, query) {
  const [grep, stream, since] = ['grep', 'stream', 'since'].map((name) => query.get(name) ?? '');
  const path = getAppPath(app.name, 'logs', { lines: MAX_LINE_COUNT, grep, stream, since });
  if (pausedView?.path !== path || !document.querySelector('.log')) pausedView = null;
  const resource = useResource(path, LOG_INTERVAL_MS);
  /** @type {LogLine[] | undefined} */
  const lines = pausedView?.lines ?? resource.data;
  const togglePause = () => {
    pausedView = pausedView ? null : { path, lines: lines ?? [] };
    requestRender();
  };
  const toolbar = createElement(
    'header.log-controls',
    {},
    createSearchField('Search (regular expression)', 'grep', grep, 250),
    createSegmentedControl(
      'Stream',
      'stream',
      [
        ['', 'All'],
        ['out', 'stdout'],
        ['err', 'stderr'],
      ],
      stream,
    ),
    createSegmentedControl(
      'Time range',
      'since',
      [
        ['', 'Any time'],
        ['15m', '15m'],
        ['1h', '1h'],
        ['24h', '24h'],
      ],
      since,
    ),
    createElement('button.pause', { onclick: togglePause }, pausedView ? 'Follow' : 'Pause'),
  );
  const content = createResourceView({ data: lines, error: resource.error }, (data) => {
    if (data.length === 0)
      return grep || stream || since
        ? createEmptyState('No line matches', 'New lines that match appear here.')
        : createEmptyState(
            'No log lines',
            'What the app writes appears here. A foreground primary writes it to its own output instead.',
          );
    const count = `${data.length >= MAX_LINE_COUNT ? 'The last ' : ''}${formatCount(data.length, 'line')}`;
    return [
      createLogView(path, data),
      createElement('footer', {}, `${count} · ${pausedView ? 'paused' : 'following'}`),
    ];
  });
  return createElement('section.card', {}, toolbar, content);
}
