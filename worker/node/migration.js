// Sends idle connections to the primary, and restores the keep-alive state of those that arrive from another
// worker.
'use strict';

const { fstatSync } = require('node:fs');
const { performance } = require('node:perf_hooks');

const channel = require('./channel.js');
const servers = require('./servers.js');

/** Limits the descriptors in flight to the primary, which count against the user's RLIMIT_NOFILE. */
const MAX_PENDING_OFFERS = 128;
const REFUSAL_BACKOFF_MS = 100;
/** The least time that a connection stays open after its arrival, so that a request in transit is read. */
const MIN_KEEP_ALIVE_MS = 500;
const DEFAULT_KEEP_ALIVE_BUFFER_MS = 1000;
/** The messages whose `acks` field is set by a primary that replies to offers. They recur, because `drover upgrade`
 * can replace the primary with another version at any time. */
const CAPABILITY_MESSAGES = new Set(['welcome', 'ping', 'drain']);
const EMPTY_REQUEST = Buffer.from('GET / HTTP/1.1\r\n\r\n');

/** The sockets that await the primary's reply. @type {WeakSet<object>} */
const pendingSockets = new WeakSet();
/** @type {Map<number, (isAccepted: boolean) => void>} */
const replyHandlers = new Map();
/** Maps the handle of a migrated connection to its idle time. @type {WeakMap<object, number>} */
const idleTimesByHandle = new WeakMap();
/** The migrate_connections setting. A primary of 0.1.0 does not send it. @type {boolean | undefined} */
let migrateSetting;
/** Whether the current primary replies to offers. One of 0.1.0 accepts every offer without a reply. */
let expectsReplies = false;
let lastId = 0;
let refusedAt = -Infinity;

const isEnabled = () => migrateSetting !== false;
/** Returns how many more connections may be offered now. */
const getQuota = () =>
  performance.now() - refusedAt < REFUSAL_BACKOFF_MS ? 0 : MAX_PENDING_OFFERS - replyHandlers.size;
/** Whether connections wait for the primary, which has not yet replied or has recently refused one. */
const isAwaitingCapacity = () => replyHandlers.size > 0 || performance.now() - refusedAt < 2 * REFUSAL_BACKOFF_MS;
/** @param {object} socket */
const isPending = (socket) => pendingSockets.has(socket);

/**
 * Offers the idle `socket` to the primary, which hands it off to another worker. If the primary refuses it,
 * the socket stays in service. The client is unaffected.
 * @param {import('./servers.js').Server} server
 * @param {any} socket
 */
function migrateConnection({ key }, socket) {
  const { _handle: handle, timeout } = socket;
  // From here on, a new request stays in the kernel's receive buffer for the next worker to read.
  if (handle.readStop() !== 0) return void socket.destroy();
  pendingSockets.add(socket);
  socket.setTimeout(0);
  /** @param {boolean} isAccepted */
  function finish(isAccepted) {
    pendingSockets.delete(socket);
    if (isAccepted || socket.destroyed) return void socket.destroy();
    refusedAt = performance.now();
    socket.setTimeout(timeout ?? 0);
    handle.readStart();
  }
  if (!expectsReplies || !process.connected) {
    return channel.send({ key }, handle, (error) => finish(!error));
  }
  const id = ++lastId;
  replyHandlers.set(id, finish);
  channel.send({ key, id }, handle);
  // Node reports no failure of a write with a handle, so a second message tells the primary what to expect.
  channel.send({ act: 'offered', key, id, fd: handle.fd, inode: fstatSync(handle.fd).ino });
}

/**
 * Node would apply headersTimeout to `socket`, as to any connection before its first request. This puts it in
 * the state that follows a response.
 * @param {any} netServer
 * @param {any} socket
 * @param {number} idleMs
 */
function restoreKeepAlive(netServer, socket, idleMs) {
  const { parser } = socket;
  if (!parser || socket.destroyed) return;
  const { kOnMessageBegin, kOnHeadersComplete, kOnMessageComplete } = parser.constructor;
  const slots = [kOnMessageBegin, kOnHeadersComplete, kOnMessageComplete];
  const callbacks = slots.map((slot) => parser[slot]);
  for (const slot of slots) parser[slot] = null;
  parser.execute(EMPTY_REQUEST);
  slots.forEach((slot, index) => (parser[slot] = callbacks[index]));

  if (!netServer.keepAliveTimeout) return;
  const timeoutMs = netServer.keepAliveTimeout + (netServer.keepAliveTimeoutBuffer ?? DEFAULT_KEEP_ALIVE_BUFFER_MS);
  socket.setTimeout(Math.max(timeoutMs - idleMs, MIN_KEEP_ALIVE_MS));
  parser[kOnMessageBegin] = () => {
    parser[kOnMessageBegin] = callbacks[0];
    socket.setTimeout(netServer.timeout || 0);
    callbacks[0]?.call(parser);
  };
}

/** @param {boolean} isAccepted */
function finishPendingOffers(isAccepted) {
  replyHandlers.forEach((finish) => finish(isAccepted));
  replyHandlers.clear();
}

/** @param {(socket: any) => void} onRestored Called with each migrated connection that has arrived. */
function start(onRestored) {
  /** @type {any} */ (process).on('internalMessage', (/** @type {any} */ message, /** @type {any} */ handle) => {
    if (message.cmd !== 'NODE_DROVER') return;
    if (CAPABILITY_MESSAGES.has(message.act)) {
      expectsReplies = Boolean(message.acks);
      if (!expectsReplies) finishPendingOffers(true);
    }
    if (message.act === 'welcome') migrateSetting = message.migrate;
    else if (handle && message.idleMs !== undefined) idleTimesByHandle.set(handle, message.idleMs);
  });
  channel.on('migrated', ({ id, accepted }) => {
    replyHandlers.get(id)?.(accepted);
    replyHandlers.delete(id);
  });
  process.prependListener('disconnect', () => finishPendingOffers(false));
  servers.events.on('new', ({ netServer }) => {
    netServer.prependListener('connection', (/** @type {any} */ socket) => {
      const idleMs = idleTimesByHandle.get(socket._handle);
      if (idleMs === undefined) return;
      // Deferred until Node's own listener has attached the parser.
      process.nextTick(() => {
        restoreKeepAlive(netServer, socket, idleMs);
        onRestored(socket);
      });
    });
  });
}

module.exports = { start, migrateConnection, isEnabled, getQuota, isAwaitingCapacity, isPending };
