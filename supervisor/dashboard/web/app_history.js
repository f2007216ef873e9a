// The tabs about an app's past: releases, crashes, stalls, job runs and events.
import { getAppPath, useResource } from './api.js';
import {
  NO_VALUE,
  createBadge,
  createCard,
  createEmptyState,
  createEventList,
  createRelativeTime,
  createResourceView,
  createSegmentedControl,
  createTable,
} from './components.js';
import { createElement } from './dom.js';
import { capitalizeText, formatBytes, formatCount, formatDateTime, formatDuration, formatLatency } from './format.js';
import { confirmRollback } from './operations.js';

/** @import { Column } from './components.js' */
/** @import { Content } from './dom.js' */

const HISTORY_INTERVAL_MS = 4000;
const RELEASES_INTERVAL_MS = 10_000;

/**
 * @param {AppStatus} app
 * @param {URLSearchParams} _query
 * @param {boolean} isReadOnly
 */
export function createReleasesTab(app, _query, isReadOnly) {
  /** @param {Release} release */
  const createAction = ({ id, current, restorable, reason }) => {
    if (current) return null;
    if (!restorable) return createElement('span.muted', { title: reason }, 'Not restorable');
    const attributes = { 'aria-label': `Roll back to release ${id}`, onclick: () => confirmRollback(app, id) };
    return isReadOnly ? 'Restorable' : createElement('button', attributes, 'Roll back');
  };
  /** @type {Column<Release>[]} */
  const columns = [
    { title: 'Release', createCell: ({ id }) => createElement('strong', {}, id) },
    { title: 'State', createCell: ({ current, state }) => createBadge(current ? 'current' : state) },
    { title: 'Created', createCell: ({ time }) => createRelativeTime(time) },
    {
      title: 'Commit',
      className: 'path optional',
      createCell: ({ commit }) => commit?.replace(/^(\w{7})\w*/, '$1') ?? NO_VALUE,
    },
    { title: 'Directory', className: 'path optional', createCell: ({ directory }) => directory },
    { title: 'Action', className: 'number', createCell: createAction },
  ];
  const content = createResourceView(useResource(getAppPath(app.name, 'releases'), RELEASES_INTERVAL_MS), (releases) =>
    releases.length
      ? createTable(columns, releases, ({ id }) => id)
      : createEmptyState('No releases', 'A release is recorded when the app starts or is deployed.'),
  );
  return createCard('Releases', null, content);
}

/**
 * A list item that expands to show `text`.
 * @param {{ key: string, title: string, badge: Element, facts: Content[], text: string }} record
 * @param {number} index
 */
function createRecord({ key, title, badge, facts, text }, index) {
  const factList = createElement(
    'span.facts',
    {},
    facts.filter(Boolean).map((fact) => createElement('span', {}, fact)),
  );
  const summary = createElement('summary', {}, badge, createElement('strong', {}, title), factList);
  const details = createElement(
    'details',
    { open: index === 0 },
    summary,
    createElement('pre', { tabindex: 0 }, text.trimEnd()),
  );
  return createElement('li', { 'data-key': key }, details);
}

/** @param {{ name: string }} app it may have been deleted */
export function createCrashesTab(app) {
  /** @param {Crash} crash */
  const describeCrash = ({ time, first_time: firstTime, reason, stderr, count, release, rss_bytes: rssBytes }) => ({
    key: `${firstTime} ${reason}`,
    title: capitalizeText(reason),
    badge: createElement('span.badge.bad.count', {}, `${count}×`),
    facts: [
      createRelativeTime(time),
      count > 1 && `first on ${formatDateTime(firstTime)}`,
      release && `release ${release}`,
      rssBytes && `${formatBytes(rssBytes)} of memory`,
    ],
    text: stderr || 'The worker wrote nothing to stderr.',
  });
  const content = createResourceView(useResource(getAppPath(app.name, 'crashes'), HISTORY_INTERVAL_MS), (crashes) =>
    crashes.length
      ? createElement('ol.records', {}, crashes.map(describeCrash).map(createRecord))
      : createEmptyState('No crashes', 'A crash is recorded with its cause and the end of its stderr.'),
  );
  return createCard('Crashes', null, content);
}

/**
 * @param {AppStatus} app
 * @param {URLSearchParams} query
 */
export function createStallsTab(app, query) {
  const ranges = ['24h', '7d', '30d'];
  const since = ranges.find((range) => range === query.get('since')) ?? '7d';
  /** @param {StallGroup} group */
  const describeStall = ({
    function: functionName,
    stack,
    count,
    total_ms: totalMs,
    max_ms: maxMs,
    last_time: lastTime,
  }) => ({
    key: functionName,
    title: functionName,
    badge: createElement('span.badge.warning.count', {}, formatLatency(totalMs)),
    facts: [formatCount(count, 'stall'), `longest ${formatLatency(maxMs)}`, createRelativeTime(lastTime)],
    text: stack,
  });
  const content = createResourceView(
    useResource(getAppPath(app.name, 'stalls', { since }), HISTORY_INTERVAL_MS),
    (groups) =>
      groups.length
        ? createElement('ol.records', {}, groups.map(describeStall).map(createRecord))
        : createEmptyState(
            'No stalls in this range',
            "When a worker's event loop is blocked, its stack is recorded here.",
          ),
  );
  const rangeControl = createSegmentedControl(
    'Time range',
    'since',
    ranges.map((range) => [range, range]),
    since,
  );
  return createCard('Functions that blocked the event loop', rangeControl, content);
}

/** @param {AppStatus} app */
export function createRunsTab(app) {
  /** @type {Column<JobRun>[]} */
  const columns = [
    { title: 'Started', createCell: ({ started }) => formatDateTime(started) },
    { title: 'State', createCell: ({ ok }) => createBadge(ok ? 'succeeded' : 'failed') },
    { title: 'Result', className: 'optional', createCell: ({ result }) => result },
    { title: 'Duration', className: 'number', createCell: ({ started, ended }) => formatDuration(ended - started) },
  ];
  const content = createResourceView(useResource(getAppPath(app.name, 'runs'), HISTORY_INTERVAL_MS), (runs) =>
    runs.length
      ? createTable(columns, runs, ({ started }) => started)
      : createEmptyState('No runs', 'A run is recorded when it ends.'),
  );
  return createCard('Runs', null, content);
}

/** @param {AppStatus} app */
export function createEventsTab(app) {
  const resource = useResource(getAppPath(app.name, 'events', { limit: 200 }), HISTORY_INTERVAL_MS);
  return createCard(
    'Events',
    null,
    createResourceView(resource, (events) => createEventList(events, false)),
  );
}
