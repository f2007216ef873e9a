// Counts the HTTP/1 requests that get no response: the last members of struct worker_totals (common/stats.h).
'use strict';

const { performance } = require('node:perf_hooks');

const connections = require('./connections.js');
const requests = require('./requests.js');
const servers = require('./servers.js');

/** These three are the REQUEST_*_MS constants of common/stats.h. */
const ABANDONED_MS = 500;
const OVERDUE_MS = 1000;
const UNANSWERED_MS = 10000;
const SCAN_INTERVAL_MS = 250;
/** A scan visits every connection, so its interval grows with their number. */
const CONNECTIONS_PER_INTERVAL_MS = 10;

const counts = { dropped: 0, unanswered: 0, overdue: 0 };
let scannedAt = 0;

/**
 * Returns when the complete request on `socket` began, or 0 unless it awaits the head of its response.
 * @param {any} socket
 */
function getWaitStart(socket) {
  const response = socket._httpMessage;
  return response && !response.headersSent && response.req?.complete ? requests.getStartTime(response) : 0;
}

function scanIfDue() {
  const now = performance.now();
  if (now - scannedAt < SCAN_INTERVAL_MS + servers.countConnections() / CONNECTIONS_PER_INTERVAL_MS) return;
  counts.overdue = 0;
  for (const server of requests.counts.requests > requests.counts.completed ? servers.all : []) {
    for (const startedAt of connections.getSockets(server).map(getWaitStart)) {
      if (startedAt === 0 || now - startedAt < OVERDUE_MS) continue;
      if (now - startedAt < UNANSWERED_MS) counts.overdue++;
      else if (scannedAt - startedAt < UNANSWERED_MS) counts.unanswered++;
    }
  }
  scannedAt = now;
}

/** @param {any} socket */
function recordClose(socket) {
  const response = socket._httpMessage;
  if (!response || response.headersSent || scannedAt - requests.getStartTime(response) >= UNANSWERED_MS) return;
  const startedAt = getWaitStart(socket);
  const isClosedByClient = socket.readableEnded || socket.errored?.code === 'ECONNRESET';
  if (!isClosedByClient) counts.dropped++;
  else if (startedAt > 0 && performance.now() - startedAt >= ABANDONED_MS) counts.unanswered++;
  else return;
  requests.reportFailure();
}

function start() {
  servers.events.on('connectionClose', recordClose);
  servers.events.on('new', (server) => {
    if (!connections.isTls(server) || !connections.isHttp1(server)) return;
    server.netServer.prependListener('secureConnection', (/** @type {any} */ socket) => {
      socket.prependListener('close', () => recordClose(socket));
    });
  });
}

module.exports = { start, scanIfDue, counts };
