// Publishes the connections that are between requests to the addon's block watcher, which migrates them while
// the event loop is blocked. See worker/common/idle_table.h.
'use strict';

const { Socket } = require('node:net');
const { performance } = require('node:perf_hooks');

const channel = require('./channel.js');
const { hasProtocolState, hasCustomProperty } = require('./connection-state.js');
const { getParserList } = require('./connections.js');
const migration = require('./migration.js');
const servers = require('./servers.js');
const { warnFeatureDisabled } = require('./warn.js');

/**
 * @typedef {object} ConnectionRecord
 * @property {import('./servers.js').Server} server
 * @property {any} parserList The server's list of HTTP parsers.
 * @property {number} fd
 * @property {number} keyCount The number of the socket's enumerable properties at `inspectedAt`.
 * @property {number} inspectedAt When hasCustomProperty last returned false for the socket.
 */

/** Under sustained load, connections are published in batches of this duration. */
const BATCH_INTERVAL_MS = 1;
/** This many flushes may follow each other at any rate, so that a burst leaves no connection unpublished. */
const MAX_FLUSH_BURST = 256;
/** A batch that no further request completes is published after this time. */
const BATCH_TIMEOUT_MS = 25;
/**
 * Listing symbol and non-enumerable properties is slow. So on a busy connection, they are listed at this interval
 * and when the number of enumerable properties changes, unless some connection has had a custom property.
 */
const INSPECTION_INTERVAL_MS = 100;
/** Listing the parsers with a partial request takes linear time, so a long list pauses the publishing. */
const MAX_ACTIVE_PARSERS = 256;
const PAUSE_MS = 100;

/** The property of a socket's handle that holds its ConnectionRecord, or null if it can never migrate. */
const RECORD = Symbol('record');
/**
 * Undefined until the first keep-alive connection; null if unavailable.
 * @type {typeof import('./addon.js') | null | undefined}
 */
let addon;
/** @type {any[]} */
let batch = [];
/** The argument of publishConnections. */
let pairs = new Int32Array(0);
let isFlushScheduled = false;
let nextFlushAt = -Infinity;
let pausedUntil = 0;
let hasSeenCustomProperty = false;

function startWatcher() {
  try {
    const loadedAddon = require('./addon.js');
    const primaryEnd = /** @type {any} */ (new Socket({ fd: loadedAddon.startBlockWatcher(), readable: false }));
    channel.send({ act: 'blockWatcher' }, primaryEnd._handle, () => primaryEnd.destroy());
    return loadedAddon;
  } catch (error) {
    warnFeatureDisabled('Migration of connections from a blocked worker', error);
    return null;
  }
}

/**
 * Returns methods for a TCP or pipe handle that acquire the connection before they use its descriptor.
 * @param {typeof import('./addon.js')} loadedAddon
 */
function createHandleGuards({ acquireConnection, removeConnection }) {
  /**
   * @param {string} name
   * @param {(fd: number) => unknown} acquire
   */
  const createGuard = (name, acquire) =>
    /** @this {any} */
    function (/** @type {unknown[]} */ ...methodArguments) {
      const isMigrated = acquire(this.fd) === false;
      const result = Object.getPrototypeOf(this)[name].apply(this, methodArguments);
      return isMigrated && name === 'readStop' ? -1 : result;
    };
  return {
    readStop: createGuard('readStop', acquireConnection),
    shutdown: createGuard('shutdown', acquireConnection),
    close: createGuard('close', removeConnection),
    reset: createGuard('reset', removeConnection),
  };
}

/** @type {object | undefined} */
let handleGuards;

/** @param {any} socket */
function createRecord(socket) {
  const server = socket.encrypted ? undefined : servers.findServer(socket);
  const parserList = server && getParserList(server);
  if (!server || !parserList || !migration.isEnabled()) return null;
  if (addon === undefined) addon = startWatcher();
  if (!addon) return null;
  Object.assign(socket._handle, (handleGuards ??= createHandleGuards(addon)));
  return { server, parserList, fd: socket._handle.fd, keyCount: 0, inspectedAt: 0 };
}

/**
 * Returns the record of `socket` if the connection carries no state, and otherwise null.
 * @param {any} socket
 * @param {number} now
 */
function getStatelessRecord(socket, now) {
  const handle = socket._handle;
  if (handle[RECORD] === undefined) handle[RECORD] = createRecord(socket);
  /** @type {ConnectionRecord | null} */
  const record = handle[RECORD];
  if (record === null || hasProtocolState(socket)) return null;
  const keyCount = Object.keys(socket).length;
  if (keyCount === record.keyCount && now - record.inspectedAt < INSPECTION_INTERVAL_MS && !hasSeenCustomProperty) {
    return record;
  }
  if (hasCustomProperty(socket)) {
    hasSeenCustomProperty = true;
    handle[RECORD] = null;
    return null;
  }
  record.keyCount = keyCount;
  record.inspectedAt = now;
  return record;
}

/** @param {any} socket */
const hasNoResponseInProgress = (socket) =>
  !socket._httpMessage && socket._handle?.reading && socket.writable && socket.writableLength === 0;

/** @param {number} now */
function flushBatch(now) {
  const sockets = batch;
  batch = [];
  nextFlushAt = Math.max(nextFlushAt, now - MAX_FLUSH_BURST * BATCH_INTERVAL_MS) + BATCH_INTERVAL_MS;
  if (pairs.length < 2 * sockets.length) pairs = new Int32Array(4 * sockets.length);
  let length = 0;
  let parserList, activeParsers;
  for (const socket of sockets) {
    if (now < pausedUntil) break;
    const record = hasNoResponseInProgress(socket) ? getStatelessRecord(socket, now) : null;
    if (!record) continue;
    if (record.parserList !== parserList) activeParsers = (parserList = record.parserList).active();
    if (activeParsers.length > MAX_ACTIVE_PARSERS) pausedUntil = now + PAUSE_MS;
    if (activeParsers.includes(socket.parser)) continue;
    pairs[length++] = record.fd;
    pairs[length++] = record.server.key;
  }
  // The addon ignores a connection that is not being read, such as one that awaits the primary's reply.
  if (length > 0) addon?.publishConnections(pairs, length);
}

function onScheduledFlush() {
  isFlushScheduled = false;
  if (batch.length > 0) flushBatch(performance.now());
}

/**
 * Publishes `socket` if it is between requests at the next flush. That is in this loop iteration, except under
 * sustained load, where a callback in each iteration would cost 2% of a trivial request.
 * @param {any} socket
 * @param {number} [now]
 */
function schedulePublication(socket, now = performance.now()) {
  if (addon === null) return;
  batch.push(socket);
  if (isFlushScheduled) return;
  isFlushScheduled = true;
  if (now >= nextFlushAt) setImmediate(onScheduledFlush);
  else setTimeout(onScheduledFlush, BATCH_TIMEOUT_MS).unref();
}

/**
 * Call it before the app handles a request, which may block the loop.
 * @param {number} now
 */
function publishIfDue(now) {
  if (batch.length > 0 && now >= nextFlushAt) flushBatch(now);
}

module.exports = { schedulePublication, publishIfDue };
