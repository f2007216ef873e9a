// The preload of a worker that the app forks with node:cluster. On a message from own-cluster.js, it ends each
// HTTP/1 connection with "Connection: close", and replies once no request is in progress.
'use strict';

const diagnostics = require('node:diagnostics_channel');
const { performance } = require('node:perf_hooks');

const { closeAfterResponse, isWaitingForEvents } = require('./connections.js');

const cmd = 'NODE_DROVER_DRAIN';
const POLL_INTERVAL_MS = 20;
/** How long an open connection may take to send a request. */
const IDLE_TIMEOUT_MS = 500;

/** Exported to keep them reachable: Node 18 garbage-collects an unreferenced diagnostics channel. */
const channels = {
  socket: diagnostics.channel('net.server.socket'),
  request: diagnostics.channel('http.server.request.start'),
};
/** Maps each socket to when the drain last saw it new or busy. @type {Map<any, number | null>} */
const sockets = new Map();
let isDraining = false;

/** @param {any} socket */
function trackSocket(socket) {
  if (sockets.has(socket)) return;
  sockets.set(socket, null);
  socket.once('close', () => sockets.delete(socket));
}

const isBusy = (/** @type {any} */ { _httpMessage: response }) => response && !isWaitingForEvents(response);

/** Closes the HTTP/1 connections that have been idle for IDLE_TIMEOUT_MS. Returns whether any other remains. */
function closeIdleSockets() {
  const now = performance.now();
  let hasActiveSocket = false;
  for (const [socket, activeAt] of sockets) {
    if (activeAt === null || isBusy(socket)) sockets.set(socket, now);
    if (now - (sockets.get(socket) ?? now) < IDLE_TIMEOUT_MS) hasActiveSocket = true;
    else if (socket.parser && !socket._httpMessage) socket.destroySoon();
  }
  return hasActiveSocket;
}

function pollDrain() {
  // Immediates run after the loop has read its sockets, so a request that has arrived counts as in progress.
  if (closeIdleSockets()) setTimeout(() => setImmediate(pollDrain), POLL_INTERVAL_MS).unref();
  else process.send?.({ cmd }, () => {});
}

function beginDrain() {
  isDraining = true;
  for (const { _httpMessage: response } of sockets.keys()) if (response) closeAfterResponse(response);
  setImmediate(pollDrain);
}

const optionIndex = process.execArgv.indexOf(`--require=${__filename}`);
if (optionIndex >= 0) process.execArgv.splice(optionIndex, 1);

if (require('node:worker_threads').isMainThread) {
  channels.socket.subscribe((/** @type {any} */ { socket }) => trackSocket(socket));
  channels.request.subscribe((/** @type {any} */ { socket, response }) => {
    // A TLS socket is not the one that the server accepted.
    trackSocket(socket);
    if (isDraining) closeAfterResponse(response);
  });
  /** @type {any} */ (process).on('internalMessage', (/** @type {any} */ message) => {
    if (message.cmd === cmd) beginDrain();
  });
}

module.exports = { channels };
