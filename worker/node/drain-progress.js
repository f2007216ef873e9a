// Reports whether a drain is stalled: no handler is working, and no connection has transferred data since the
// last sample. The primary decides how long a stalled drain may continue.
'use strict';

const fs = require('node:fs');

const channel = require('./channel.js');
const connections = require('./connections.js');
const ownCluster = require('./own-cluster.js');
const migration = require('./migration.js');
const requests = require('./requests.js');
const servers = require('./servers.js');

const SAMPLE_INTERVAL_MS = 250;

/** The transfer counters of each socket at the last sample. @type {WeakMap<object, string>} */
const lastCounters = new WeakMap();
/** @type {NodeJS.Timeout | undefined} */
let sampleTimer;
let isStalled = false;

/**
 * Returns the kernel's send queue size of each TCP socket, by inode. A slow client may read for many seconds
 * before its socket becomes writable again.
 */
function readSendQueueSizes() {
  const sizes = new Map();
  for (const path of ['/proc/self/net/tcp', '/proc/self/net/tcp6'].filter((name) => fs.existsSync(name))) {
    for (const line of fs.readFileSync(path, 'latin1').split('\n')) {
      const fields = line.trim().split(/ +/);
      sizes.set(Number(fields[9]), fields[4]?.split(':')[0]);
    }
  }
  return sizes;
}

/**
 * Whether `socket` waits for the app rather than for its client. An event stream may wait forever, so only its
 * output counts as progress.
 * @param {any} socket
 * @param {string} state
 */
function isHandlerWorking(socket, state) {
  const response = socket._httpMessage;
  if (socket.writableLength > 0 && !socket.writableCorked) return false;
  if (!response) return !socket.parser && state === 'busy';
  return !connections.isWaitingForEvents(response) && (response.req.complete || response.req.readableLength > 0);
}

/** Lists the connections, without those that were upgraded or have an unknown protocol and no request. */
function listRequestConnections() {
  return [...servers.all]
    .flatMap((server) => [...connections.listConnections(server)])
    .filter(({ socket, state }) => socket.parser || state === 'busy');
}

function sampleProgress() {
  if (ownCluster.isDraining()) return true;
  if (migration.isAwaitingCapacity()) return true;
  const entries = listRequestConnections();
  if ([...servers.all].some((server) => requests.countOpenStreams(server) > 0)) return true;
  if (entries.some(({ socket, state }) => isHandlerWorking(socket, state))) return true;
  const queueSizes = entries.some(({ socket }) => socket.writableLength > 0) ? readSendQueueSizes() : null;
  let hasProgress = false;
  for (const { socket } of entries) {
    const handle = socket._handle;
    const queueSize = handle?.fd >= 0 && queueSizes?.get(fs.fstatSync(handle.fd).ino);
    const counters = [socket.bytesRead, handle?.bytesWritten, handle?.writeQueueSize, queueSize].join();
    hasProgress ||= counters !== lastCounters.get(socket);
    lastCounters.set(socket, counters);
  }
  return hasProgress;
}

function reportProgress() {
  const wasStalled = isStalled;
  try {
    isStalled = !sampleProgress();
  } catch {
    isStalled = false; // /proc is unreadable, as at the descriptor limit, so there is no evidence of a stall.
  }
  if (isStalled !== wasStalled) channel.send({ act: isStalled ? 'drainStalled' : 'drainProgressed' });
}

function startSampling() {
  sampleTimer ??= setInterval(reportProgress, SAMPLE_INTERVAL_MS).unref();
}

/** Closes the connections of a stalled drain, which would otherwise delay the app's server.close(). */
function stopSampling() {
  clearInterval(sampleTimer);
  if (isStalled) for (const { socket } of listRequestConnections()) socket.destroy();
}

module.exports = { startSampling, stopSampling };
