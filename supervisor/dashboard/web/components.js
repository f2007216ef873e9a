// Elements that several pages share.
import { createElement } from './dom.js';
import { capitalizeText, formatDateTime, formatDuration } from './format.js';
import { getServerTime } from './live_data.js';
import { getAppUrl, setQueryParameter } from './router.js';

/** @import { Content } from './dom.js' */
/** @import { Resource } from './api.js' */

export const NO_VALUE = '–';

/** The severity of app states, worker states, operation states and event kinds. Others are neutral. */
const SEVERITIES = new Map(
  Object.entries({
    good: 'online serving current succeeded',
    info: 'starting reloading stopping draining running spare reload restart scale deploy',
    warning: 'degraded unhealthy stalled stall recycle log_loss kill rollback rejected',
    bad: 'errored backoff crash hang failed',
  }).flatMap(([severity, names]) => names.split(' ').map((name) => [name, severity])),
);

/** @param {string} state */
export function getSeverity(state) {
  return SEVERITIES.get(state) ?? 'neutral';
}

/** @param {string} state */
export function createBadge(state) {
  return createElement(`span.badge.${getSeverity(state)}`, {}, state.replace('_', ' '));
}

/** @param {AppStatus} app */
export function createAppBadge(app) {
  return createBadge(app.job?.next_run && app.workers.length === 0 && app.state === 'online' ? 'scheduled' : app.state);
}

/**
 * @param {number | null | undefined} value
 * @param {(value: number) => string} format
 */
export function formatOptional(value, format) {
  return typeof value === 'number' ? format(value) : NO_VALUE;
}

/** @param {number} epochMs */
export function createRelativeTime(epochMs) {
  return createElement('time', { title: formatDateTime(epochMs) }, `${formatDuration(getServerTime() - epochMs)} ago`);
}

/** @param {[label: string, value: Content][]} tiles */
export function createTiles(tiles) {
  return createElement(
    'dl.tiles',
    { 'data-key': 'tiles' },
    tiles.map(([label, value]) =>
      createElement('div.card', {}, createElement('dt', {}, label), createElement('dd', {}, value)),
    ),
  );
}

/**
 * @param {string} title
 * @param {Content} controls
 * @param {Content[]} children
 */
export function createCard(title, controls, ...children) {
  const header = createElement('header', {}, createElement('h2', {}, title), controls);
  return createElement('section.card', { 'data-key': title }, header, ...children);
}

/**
 * @param {string} title
 * @param {Content[]} explanation
 */
export function createEmptyState(title, ...explanation) {
  return createElement('div.empty', {}, createElement('h3', {}, title), createElement('p', {}, ...explanation));
}

/**
 * An empty state in a card of its own.
 * @param {string} title
 * @param {Content[]} explanation
 */
export function createNotice(title, ...explanation) {
  return createElement('div.card', {}, createEmptyState(title, ...explanation));
}

export function createNoPrimaryNotice() {
  return createNotice(
    'No primary is running',
    'Start an app, or restore the saved ones. This page then updates.',
    createElement('code', {}, 'drover resurrect'),
  );
}

export function createLoadingState() {
  return createElement('div.empty', { role: 'status' }, createElement('span.spinner'), 'Loading…');
}

/**
 * Shows the loading or error state of `resource`. Its latest data stays visible while the page is disconnected.
 * @template T
 * @param {Resource<T>} resource
 * @param {(data: T) => Content} createContent
 */
export function createResourceView({ data, error }, createContent) {
  if (error && (data === undefined || error.status !== 0))
    return createEmptyState('The request failed', capitalizeText(error.message));
  return data === undefined ? createLoadingState() : createContent(data);
}

/**
 * @template T
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: T) => Content} createCell
 * @property {string} [className] `number` aligns right; `optional` is hidden on a narrow screen
 * @property {Element} [header] replaces the default `th`
 */

/**
 * @template T
 * @param {Column<T>[]} columns
 * @param {T[]} rows
 * @param {(row: T) => string | number} getKey
 */
export function createTable(columns, rows, getKey) {
  const headers = columns.map(
    ({ title, className, header }) => header ?? createElement('th', { class: className, scope: 'col' }, title),
  );
  const createRow = (/** @type {T} */ row) =>
    createElement(
      'tr',
      { 'data-key': getKey(row) },
      columns.map(({ createCell, className }) => createElement('td', { class: className }, createCell(row))),
    );
  const head = createElement('thead', {}, createElement('tr', {}, headers));
  return createElement(
    'div.table',
    {},
    createElement('table', {}, head, createElement('tbody', {}, rows.map(createRow))),
  );
}

/**
 * Buttons that set the query parameter `name`.
 * @param {string} label
 * @param {string} name
 * @param {[value: string, text: string][]} options
 * @param {string} selectedValue
 */
export function createSegmentedControl(label, name, options, selectedValue) {
  const buttons = options.map(([value, text]) =>
    createElement(
      'button',
      { 'aria-pressed': String(value === selectedValue), onclick: () => setQueryParameter(name, value) },
      text,
    ),
  );
  return createElement('div.segments', { role: 'group', 'aria-label': label }, buttons);
}

let searchTimer = 0;

/**
 * A search field that sets the query parameter `name`. The / key focuses it.
 * @param {string} label
 * @param {string} name
 * @param {string} value
 * @param {number} debounceMs
 */
export function createSearchField(label, name, value, debounceMs) {
  const oninput = (/** @type {{ target: HTMLInputElement }} */ { target }) => {
    clearTimeout(searchTimer);
    const text = target.value;
    searchTimer = setTimeout(() => target.isConnected && setQueryParameter(name, text), debounceMs);
  };
  return createElement('input', {
    type: 'search',
    'aria-label': label,
    placeholder: label,
    spellcheck: 'false',
    value,
    oninput,
  });
}

/**
 * @param {AppEvent[]} events newest first
 * @param {boolean} showsAppName
 */
export function createEventList(events, showsAppName) {
  if (events.length === 0) return createEmptyState('No events', 'Starts, deploys, crashes and stalls appear here.');
  const items = events.map(({ time, kind, app, slot, text }) => {
    const [summary, ...details] = text.trimEnd().split('\n');
    const heading = createElement(
      'div.event-heading',
      {},
      createBadge(kind),
      showsAppName && app && createElement('a.name', { href: getAppUrl(app) }, app),
      slot !== null && slot >= 0 && createElement('span.muted', {}, `slot ${slot}`),
      createRelativeTime(time),
    );
    const body = details.length
      ? createElement(
          'details',
          {},
          createElement('summary', {}, summary),
          createElement('pre', {}, details.join('\n')),
        )
      : createElement('p', {}, summary);
    return createElement('li', { 'data-key': `${time} ${kind} ${app} ${slot}` }, heading, body);
  });
  return createElement('ol.events', {}, items);
}
