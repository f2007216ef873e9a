// Releases connections: all of them in a drain or at server.close(), and some of them for load balancing.
// Node's own close() resets idle connections that a client may be reusing, and truncates a response that is
// still being written.
'use strict';

const { performance } = require('node:perf_hooks');

const channel = require('./channel.js');
const { hasState } = require('./connection-state.js');
const connections = require('./connections.js');
const idleConnections = require('./idle-connections.js');
const migration = require('./migration.js');
const requests = require('./requests.js');
const servers = require('./servers.js');
const streams = require('./streams.js');

/** @typedef {import('./servers.js').Server} Server */
/**
 * @typedef {object} DrainState
 * @property {number} startedAt
 * @property {boolean} shouldMigrate
 * @property {boolean} hasSuccessor Whether another worker serves new connections meanwhile.
 * @property {number} idleTimeoutMs How long an idle connection that cannot migrate stays open for a request.
 */

const SWEEP_INTERVAL_MS = 20;
const SHORT_IDLE_TIMEOUT_MS = 500;
/** Just over the 5 s in Node's Keep-Alive header, after which clients close the connection themselves. */
const LONG_IDLE_TIMEOUT_MS = 6000;
/** Without a successor, how long an event stream may be silent and still delay the drain. */
const INACTIVITY_TIMEOUT_MS = 3000;
/** How long a connection that may never end delays the stop signal, unless it is closed gradually. */
const LONG_LIVED_GRACE_MS = 250;
/** A client that pipelines requests may never be idle. After this timeout it gets "Connection: close". */
const MIGRATION_TIMEOUT_MS = 1000;

/** @type {WeakMap<Server, DrainState>} */
const closingServers = new WeakMap();
/** @type {WeakMap<object, {byteCount: number, state: string, changedAt: number}>} */
const activitySamples = new WeakMap();
/** Set in a drain with a successor. @type {InstanceType<typeof streams.StreamCloser> | null} */
let streamCloser = null;
/** @type {DrainState | null} */
let workerDrainState = null;
/** @type {(() => void) | null} */
let onDrained = null;
let pendingMigrationCount = 0;
/** If set, only these sockets migrate: those with a response since the primary asked for active ones.
 * @type {WeakSet<object> | null} */
let activeSockets = null;
/** @type {NodeJS.Timeout | undefined} */
let sweepTimer;
let isSweepScheduled = false;
/** Whether the last sweep found a pending handoff, or unfinished work on a draining server. */
let hasPendingWork = false;

/** @param {Server} server */
const getDrainState = (server) => closingServers.get(server) ?? workerDrainState;

/**
 * @param {Server} server
 * @param {any} socket
 * @param {DrainState} drainState
 */
const willMigrate = (server, socket, drainState) =>
  drainState.shouldMigrate && server.stubHandle !== null && connections.canMigrate(server, socket);

/**
 * Returns how long `socket` has been in `state` without sending or receiving a byte, as seen by the sweeps.
 * @param {any} socket
 * @param {string} state
 * @param {number} now
 */
function getInactiveTime(socket, state, now) {
  const byteCount = socket.bytesRead + socket.bytesWritten;
  const sample = activitySamples.get(socket);
  if (sample && sample.byteCount === byteCount && sample.state === state) return now - sample.changedAt;
  activitySamples.set(socket, { byteCount, state, changedAt: now });
  return 0;
}

/**
 * Whether the drain waits for the busy `socket`. Without a successor, new clients wait for the drain too, so an
 * event stream that is silent, or whose client reconnects by itself, does not delay it.
 * @param {any} socket
 * @param {DrainState} drainState
 * @param {number} now
 */
function shouldWaitForRequest(socket, drainState, now) {
  if (drainState.hasSuccessor || !streams.isEventStream(socket)) return true;
  return !streams.isEventSource(socket) && getInactiveTime(socket, 'busy', now) < INACTIVITY_TIMEOUT_MS;
}

/**
 * Migrates up to `migrationQuota` idle connections of `server`, and closes those that cannot migrate. Returns
 * whether the drain must keep waiting.
 * @param {Server} server
 * @param {DrainState} drainState
 * @param {number} migrationQuota
 */
function sweepDrainingServer(server, drainState, migrationQuota) {
  const now = performance.now();
  let hasUnfinishedWork = false;
  requests.closeSessions(server);
  for (const { socket, state } of connections.listConnections(server)) {
    hasUnfinishedWork ||=
      state === 'idle' ||
      now - drainState.startedAt < LONG_LIVED_GRACE_MS ||
      (state === 'busy' && shouldWaitForRequest(socket, drainState, now));
    if (state !== 'idle') {
      const response = socket._httpMessage;
      if (response && !response.headersSent && !willMigrate(server, socket, drainState)) {
        connections.closeAfterResponse(response);
      }
    } else if (migrationQuota > 0 && willMigrate(server, socket, drainState)) {
      migrationQuota--;
      migration.migrateConnection(server, socket);
    } else if (getInactiveTime(socket, state, now) >= drainState.idleTimeoutMs) {
      if (!willMigrate(server, socket, drainState)) socket.destroy();
    }
  }
  return hasUnfinishedWork || requests.countOpenStreams(server) > 0;
}

/**
 * Closes the WebSockets and event streams that are due. Returns whether the drain must keep waiting.
 */
function sweepStreams() {
  if (!streamCloser) return false;
  const sockets = [...servers.all].flatMap((server) => connections.getSockets(server));
  const eventStreams = sockets.filter(streams.isEventStream);
  eventStreams.sort((a, b) => requests.getStartTime(a._httpMessage) - requests.getStartTime(b._httpMessage));
  return streamCloser.closeDueStreams(sockets.filter(streams.isOpenWebSocket), eventStreams);
}

/** @param {Server} server */
function sweepForBalance(server) {
  let migrationQuota = migration.getQuota();
  for (const { socket, state } of connections.listConnections(server)) {
    if (pendingMigrationCount === 0 || migrationQuota <= 0) return;
    if (activeSockets && !activeSockets.has(socket)) continue;
    if (state === 'idle' && socket.bytesRead > 0 && connections.canMigrate(server, socket)) {
      migration.migrateConnection(server, socket);
      pendingMigrationCount--;
      migrationQuota--;
    }
  }
}

function sweepServers() {
  isSweepScheduled = false;
  hasPendingWork = sweepStreams() || servers.countPendingHandoffs() > 0;
  for (const server of servers.all) {
    const drainState = getDrainState(server);
    if (drainState) {
      hasPendingWork = sweepDrainingServer(server, drainState, migration.getQuota()) || hasPendingWork;
    } else if (pendingMigrationCount > 0) {
      sweepForBalance(server);
    }
  }
  clearTimeout(sweepTimer);
  if (hasPendingWork) sweepTimer = setTimeout(sweepServers, SWEEP_INTERVAL_MS).unref();
  requests.setObserver(hasPendingWork || pendingMigrationCount > 0 || workerDrainState ? observer : null);
  if (!hasPendingWork && onDrained) {
    const callback = onDrained;
    onDrained = null;
    callback();
  }
}

/** The sweep runs before the loop's next read, so it finds even a busy client between two requests. */
function scheduleSweep() {
  if (!isSweepScheduled) setImmediate(sweepServers);
  isSweepScheduled = true;
}

/** @type {import('./requests.js').Observer} */
const observer = {
  onRequestStarted(response, socket) {
    const server = servers.findServer(socket._parent ?? socket);
    if (!server) return;
    const drainState = getDrainState(server);
    const mustReconnect = connections.isTls(server) || !migration.isEnabled();
    activeSockets?.add(socket);
    if (drainState) {
      const isOverdue = performance.now() - drainState.startedAt > MIGRATION_TIMEOUT_MS;
      if (isOverdue || !willMigrate(server, socket, drainState)) connections.closeAfterResponse(response);
    } else if (mustReconnect && pendingMigrationCount > 0 && response.shouldKeepAlive) {
      pendingMigrationCount--;
      connections.closeAfterResponse(response);
    }
  },
  onRequestFinished(response) {
    // A sweep visits every connection, so load balancing schedules one only if this connection can migrate.
    const canMigrate = response && !response._last && !response.socket?.encrypted && !hasState(response.socket);
    if (hasPendingWork || workerDrainState || canMigrate) scheduleSweep();
  },
};

/**
 * Stops accepting, and calls `callback` once no request is in progress.
 * @param {boolean} shouldMigrate
 * @param {() => void} callback
 * @param {{hasSuccessor?: boolean, drainTimeoutMs?: number}} [options]
 */
function beginDrain(shouldMigrate, callback, { hasSuccessor = false, drainTimeoutMs = 0 } = {}) {
  const idleTimeoutMs = hasSuccessor ? LONG_IDLE_TIMEOUT_MS : SHORT_IDLE_TIMEOUT_MS;
  workerDrainState = { startedAt: performance.now(), shouldMigrate, hasSuccessor, idleTimeoutMs };
  streamCloser = hasSuccessor ? new streams.StreamCloser(drainTimeoutMs) : null;
  onDrained = callback;
  pendingMigrationCount = 0;
  servers.all.forEach(servers.detachListener);
  requests.setObserver(observer);
  scheduleSweep();
}

/**
 * Wraps the app's server.close(), so that idle connections migrate while the primary still has the worker
 * listener.
 * @param {Server} server
 */
function patchClose(server) {
  const { netServer } = server;
  const { close } = netServer;
  /** @param {unknown[]} rest */
  function closeGracefully(...rest) {
    if (server.stubHandle) {
      const shouldMigrate = server.hasFixedAddress && (workerDrainState?.shouldMigrate ?? true);
      const idleTimeoutMs = server.hasFixedAddress ? SHORT_IDLE_TIMEOUT_MS : 0;
      const hasSuccessor = workerDrainState?.hasSuccessor ?? true;
      const drainState = { startedAt: performance.now(), shouldMigrate, hasSuccessor, idleTimeoutMs };
      closingServers.set(server, drainState);
      sweepDrainingServer(server, drainState, Infinity);
      scheduleSweep();
    }
    const ownDescriptor = Object.getOwnPropertyDescriptor(netServer, 'closeIdleConnections');
    netServer.closeIdleConnections = () => {};
    try {
      return close.apply(netServer, rest);
    } finally {
      if (ownDescriptor) Object.defineProperty(netServer, 'closeIdleConnections', ownDescriptor);
      else delete netServer.closeIdleConnections;
    }
  }
  Object.defineProperty(netServer, 'close', { value: closeGracefully, writable: true, configurable: true });
}

function start() {
  migration.start((socket) => idleConnections.schedulePublication(socket, performance.now()));
  servers.events.on('new', (server) => {
    connections.trackTlsSockets(server);
    connections.trackWrites(server);
    if (!connections.isHttp1(server)) return;
    patchClose(server);
    streams.trackWebSockets(server.netServer);
  });
  servers.events.on('listen', (server) => closingServers.delete(server));
  channel.on('shed', ({ count, active }) => {
    activeSockets = active ? (activeSockets ?? new WeakSet()) : null;
    pendingMigrationCount = workerDrainState ? 0 : count;
    scheduleSweep();
  });
}

module.exports = { start, beginDrain };
