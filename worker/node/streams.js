// Closes WebSockets and event streams gradually during a drain, so that their clients do not all reconnect at
// once. worker/src/stream_drain.c has the same schedule.
'use strict';

const { performance } = require('node:perf_hooks');

const MAX_CLOSE_INTERVAL_MS = 100;
const MAX_CLOSE_PERIOD_MS = 10000;
/** An event stream may be finite, so the last one is closed only at this fraction of drain_timeout. */
const EVENT_STREAM_DEADLINE_RATIO = 0.95;
/** A WebSocket close frame with the status 1001, "going away". */
const GOING_AWAY_FRAME = Buffer.from([0x88, 0x02, 0x03, 0xe9]);
/** How long the last clients get to complete their closing handshakes. */
const CLOSE_HANDSHAKE_MS = 100;

/** @type {WeakSet<object>} */
const webSockets = new WeakSet();

/**
 * Records the sockets that `netServer` upgrades to WebSockets. An 'upgrade' listener would change how Node
 * treats those requests, so this wraps emit() once the app has such a listener.
 * @param {any} netServer
 */
function trackWebSockets(netServer) {
  function wrapEmit() {
    const ownEmit = Object.hasOwn(netServer, 'emit') && netServer.emit;
    /** @param {any[]} emitArguments */
    function emit(...emitArguments) {
      const [event, request, socket] = emitArguments;
      if (event === 'upgrade' && /^websocket$/i.test(request?.headers?.upgrade) && socket) webSockets.add(socket);
      return (ownEmit || Object.getPrototypeOf(netServer).emit).apply(netServer, emitArguments);
    }
    Object.defineProperty(netServer, 'emit', { value: emit, writable: true, configurable: true });
  }
  if (netServer.listenerCount('upgrade') > 0) return wrapEmit();
  netServer.on('newListener', function onNewListener(/** @type {string} */ event) {
    if (event !== 'upgrade') return;
    netServer.off('newListener', onNewListener);
    wrapEmit();
  });
}

/** @param {any} socket */
const isOpenWebSocket = (socket) => webSockets.has(socket) && socket.writable && socket.bytesWritten > 0;

/**
 * Whether `socket` is sending an event stream that its client can request again. The response to any other
 * method, such as a POST to an LLM API, is an ordinary request in progress.
 * @param {any} socket
 */
const isEventStream = ({ _httpMessage: response }) =>
  response?.req?.method === 'GET' &&
  !response.writableEnded &&
  /^content-type: *text\/event-stream/im.test(response._header ?? '');

/**
 * Whether the client of an event stream has the Accept header of an EventSource, which reconnects by itself.
 * @param {any} socket
 */
const isEventSource = (socket) => socket._httpMessage.req.headers.accept === 'text/event-stream';

/** @param {any} socket */
function closeWebSocket(socket) {
  // The app may write again before it notices.
  socket.on('error', () => {});
  // A proxy pipes bytes without regard to frames, so a close frame could land inside another frame.
  if (socket._readableState.pipes.length > 0) socket.end();
  else socket.end(GOING_AWAY_FRAME);
}

/** The schedule of one drain, for one kind of stream. */
class CloseSchedule {
  #intervalMs;
  #endsAt;

  /**
   * @param {number} count The streams that are open now.
   * @param {number} drainTimeoutMs
   * @param {number} [deadline] When the last stream is closed. By default the schedule starts now.
   */
  constructor(count, drainTimeoutMs, deadline) {
    const periodMs = Math.min(count * MAX_CLOSE_INTERVAL_MS, MAX_CLOSE_PERIOD_MS, drainTimeoutMs / 2);
    this.#intervalMs = periodMs / count;
    this.#endsAt = deadline ?? performance.now() + periodMs;
  }

  /**
   * Returns those of the open `sockets` that are due.
   * @param {any[]} sockets
   */
  selectDue(sockets) {
    const allowedCount = Math.ceil((this.#endsAt - performance.now()) / this.#intervalMs) || 0;
    return sockets.slice(0, Math.max(sockets.length - allowedCount, 0));
  }
}

/** Closes the streams of a draining worker. */
class StreamCloser {
  #drainTimeoutMs;
  #eventStreamDeadline;
  #lastClosedAt = -Infinity;
  /** @type {CloseSchedule | undefined} */
  #webSocketSchedule;
  /** @type {CloseSchedule | undefined} */
  #eventStreamSchedule;

  /** @param {number} drainTimeoutMs */
  constructor(drainTimeoutMs) {
    this.#drainTimeoutMs = drainTimeoutMs;
    this.#eventStreamDeadline = performance.now() + drainTimeoutMs * EVENT_STREAM_DEADLINE_RATIO;
  }

  /**
   * Closes the streams that are due. Returns whether the drain must keep waiting.
   * @param {any[]} openWebSockets
   * @param {any[]} eventStreams Oldest first, since the newest are the most likely to be finite.
   */
  closeDueStreams(openWebSockets, eventStreams) {
    if (openWebSockets.length > 0) {
      this.#webSocketSchedule ??= new CloseSchedule(openWebSockets.length, this.#drainTimeoutMs);
      this.#webSocketSchedule.selectDue(openWebSockets).forEach(closeWebSocket);
      this.#lastClosedAt = performance.now();
    }
    if (eventStreams.length > 0) {
      const deadline = this.#eventStreamDeadline;
      this.#eventStreamSchedule ??= new CloseSchedule(eventStreams.length, this.#drainTimeoutMs, deadline);
      // Without a final chunk, so that a truncated stream does not look complete.
      for (const socket of this.#eventStreamSchedule.selectDue(eventStreams)) socket.destroy();
    }
    return eventStreams.length > 0 || performance.now() - this.#lastClosedAt < CLOSE_HANDSHAKE_MS;
  }
}

module.exports = { trackWebSockets, isOpenWebSocket, isEventStream, isEventSource, StreamCloser };
