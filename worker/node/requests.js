// Counts and times HTTP requests. The hooks run twice for each request, so they must stay cheap.
'use strict';

const diagnostics = require('node:diagnostics_channel');
const { performance } = require('node:perf_hooks');

const { recordAuthentication } = require('./connection-state.js');
const { isHttp2 } = require('./connections.js');
const idleConnections = require('./idle-connections.js');
const servers = require('./servers.js');

/** @typedef {import('./servers.js').Server} Server */
/**
 * @typedef {object} Observer
 * @property {(response: any, socket: any) => void} onRequestStarted
 * @property {(response?: any) => void} onRequestFinished
 */

const STARTED_AT = Symbol('startedAt');
const now = performance.now.bind(performance);
/** Exported to keep them reachable: Node 18 garbage-collects an unreferenced diagnostics channel. */
const channels = {
  start: diagnostics.channel('http.server.request.start'),
  finish: diagnostics.channel('http.server.response.finish'),
};

const counts = { requests: 0, completed: 0, responses: [0, 0, 0, 0, 0] };
/** @type {import('./histogram.js')} */
let durations;
/** @type {Observer | null} */
let observer = null;
let onFailure = () => {};
/** @type {WeakMap<Server, {sessions: Set<import('node:http2').Http2Session>, streamCount: number}>} */
const http2 = new WeakMap();

/**
 * @param {number} status
 * @param {number} durationMs
 */
function recordResponse(status, durationMs) {
  counts.completed++;
  if (status >= 100 && status < 600) counts.responses[((status / 100) | 0) - 1]++;
  durations.observe(durationMs);
  if (status >= 500) onFailure();
}

/** @param {any} event */
function onStart({ request, response, socket }) {
  const startedAt = now();
  counts.requests++;
  response[STARTED_AT] = startedAt;
  recordAuthentication(request, socket);
  idleConnections.publishIfDue(startedAt);
  observer?.onRequestStarted(response, socket);
}

/** @param {any} event */
function onFinish({ response, socket }) {
  const finishedAt = now();
  recordResponse(response.statusCode, finishedAt - response[STARTED_AT]);
  if (!response._last) idleConnections.schedulePublication(socket, finishedAt);
  observer?.onRequestFinished(response);
}

/** @param {Server} server */
function trackHttp2Sessions(server) {
  const state = { sessions: new Set(), streamCount: 0 };
  http2.set(server, state);
  /** @param {import('node:http2').ServerHttp2Stream} stream */
  function onStream(stream) {
    const startedAt = now();
    counts.requests++;
    state.streamCount++;
    stream.on('close', () => {
      state.streamCount--;
      recordResponse(Number(stream.sentHeaders?.[':status']), now() - startedAt);
      observer?.onRequestFinished();
    });
  }
  server.netServer.prependListener('session', (/** @type {import('node:http2').ServerHttp2Session} */ session) => {
    state.sessions.add(session);
    session.on('close', () => state.sessions.delete(session));
    session.prependListener('stream', onStream);
    observer?.onRequestFinished();
  });
}

const reportFailure = () => onFailure();

/**
 * @param {import('./histogram.js')} histogram
 * @param {() => void} failureCallback Called after each request that has failed.
 */
function start(histogram, failureCallback) {
  durations = histogram;
  onFailure = failureCallback;
  channels.start.subscribe(onStart);
  channels.finish.subscribe(onFinish);
  servers.events.on('new', (server) => {
    if (isHttp2(server)) trackHttp2Sessions(server);
  });
}

/** @param {Observer | null} newObserver */
function setObserver(newObserver) {
  observer = newObserver;
}

/**
 * Sends GOAWAY on each HTTP/2 session of `server`, which lets open streams finish.
 * @param {Server} server
 */
function closeSessions(server) {
  http2.get(server)?.sessions.forEach((session) => session.close());
}

/** @param {Server} server */
function countOpenStreams(server) {
  return http2.get(server)?.streamCount ?? 0;
}

/**
 * @param {any} response
 * @returns {number}
 */
const getStartTime = (response) => response[STARTED_AT] ?? 0;

module.exports = {
  start,
  setObserver,
  reportFailure,
  getStartTime,
  closeSessions,
  countOpenStreams,
  counts,
  channels,
};
