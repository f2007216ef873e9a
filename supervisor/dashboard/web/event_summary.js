// Derives the charts' markers and the overview's crash count from an app's history. It uses no browser API.

const DEPLOY = { label: 'Deploy', color: 'deploy', kinds: ['start', 'restart', 'reload'] };
const ROLLBACK = { label: 'Rollback', color: 'warning', kinds: ['rollback'] };
export const MARKER_TYPES = [DEPLOY, ROLLBACK, { label: 'Crash', color: 'bad', kinds: ['crash', 'errored', 'hang'] }];

/**
 * Returns the markers, newest first. A reload has several events, and only the one of its completion is marked.
 * @param {AppEvent[]} events of one app, newest first
 */
export function buildMarkers(events) {
  let isManualRollback = false;
  const markers = events.toReversed().flatMap(({ time, kind, text }) => {
    if (kind === 'reload' && text.startsWith('reloading')) isManualRollback = text.includes('drover rollback');
    if (kind === 'reload' && text !== 'reloaded') return [];
    const type =
      kind === 'reload' && isManualRollback ? ROLLBACK : MARKER_TYPES.find(({ kinds }) => kinds.includes(kind));
    return type ? [{ time, label: type.label, color: type.color }] : [];
  });
  return markers.reverse();
}

/**
 * The records are complete, while a canary's crash or a slot's last one is an event of another kind. The events
 * remain if the history is disabled or cannot be written.
 * @param {AppEvent[]} events
 * @param {Crash[]} crashes of the same app and time range
 */
export function countCrashes(events, crashes) {
  const recordCount = crashes.reduce((sum, { count }) => sum + count, 0);
  return Math.max(recordCount, events.filter(({ kind }) => kind === 'crash').length);
}
