// Classifies connections, and closes one after its current response.
'use strict';

const { hasState } = require('./connection-state.js');
const migration = require('./migration.js');
const { isEventStream } = require('./streams.js');
const { warnFeatureDisabled } = require('./warn.js');

/** @typedef {import('./servers.js').Server} Server */
/**
 * busy: a request is in progress. idle: an HTTP connection between requests. longLived: it may never end,
 * like a WebSocket.
 * @typedef {'busy' | 'idle' | 'longLived'} ConnectionState
 */

/** Maps a TCP socket to the TLS socket that wraps it. @type {WeakMap<object, any>} */
const tlsSockets = new WeakMap();
/** @type {WeakMap<object, number>} */
const bytesReadAtLastWrite = new WeakMap();
/** @type {WeakSet<object>} */
const closingResponses = new WeakSet();

/** @param {Server} server */
const isTls = ({ netServer }) => typeof netServer.setSecureContext === 'function';
/** @param {Server} server */
const isHttp1 = ({ netServer }) => typeof netServer.closeIdleConnections === 'function';
/** @param {Server} server */
const isHttp2 = ({ netServer }) => typeof netServer.updateSettings === 'function';

/** @param {Server} server */
function trackTlsSockets(server) {
  if (!isTls(server)) return;
  server.netServer.prependListener('secureConnection', (/** @type {any} */ socket) => {
    if (socket._parent) tlsSockets.set(socket._parent, socket);
  });
}

/**
 * Records how much each socket of an unknown protocol had read when it last wrote.
 * @param {Server} server
 */
function trackWrites(server) {
  if (isHttp1(server) || isHttp2(server)) return;
  /** @this {any} */
  function writeGeneric(/** @type {unknown[]} */ ...writeArguments) {
    bytesReadAtLastWrite.set(this, this.bytesRead);
    return Object.getPrototypeOf(this)._writeGeneric.apply(this, writeArguments);
  }
  server.netServer.prependListener(isTls(server) ? 'secureConnection' : 'connection', (/** @type {any} */ socket) => {
    Object.defineProperty(socket, '_writeGeneric', { value: writeGeneric, writable: true, configurable: true });
  });
}

/**
 * Returns the server's private list of HTTP parsers, or null if it has none.
 * @param {Server} server
 * @returns {{idle(): object[], active(): object[]} | null}
 */
function getParserList(server) {
  const symbols = Object.getOwnPropertySymbols(server.netServer);
  const symbol = symbols.find(({ description }) => description === 'http.server.connections');
  const list = symbol && server.netServer[symbol];
  if (typeof list?.idle === 'function') return list;
  if (isHttp1(server) && !isTls(server) && server.sockets.size > 0) {
    warnFeatureDisabled('Migration of idle connections to other workers', 'http.Server has no connection list');
  }
  return null;
}

/** @param {any} response */
const isLongPoll = (response) =>
  !response.headersSent && response.req?.method === 'GET' && /[?&]transport=polling\b/.test(response.req.url);

/**
 * Whether `response` may never end: it is the event stream of a GET, or a Socket.IO long poll.
 * @param {any} response
 */
const isWaitingForEvents = (response) => isLongPoll(response) || isEventStream({ _httpMessage: response });

/**
 * The protocol is unknown. A client that has sent data since it last received any is assumed to await a response.
 * @param {any} socket
 */
function isAwaitingResponse(socket) {
  const bytesRead = bytesReadAtLastWrite.get(socket);
  // If the app has wrapped the socket, as for STARTTLS, its writes are not recorded.
  return bytesRead === undefined ? socket.bytesRead > 0 && socket.bytesWritten === 0 : socket.bytesRead > bytesRead;
}

/**
 * @param {Server} server
 * @param {any} socket
 * @param {Set<object> | null} idleParsers The HTTP parsers that hold no partial request.
 * @returns {ConnectionState}
 */
function getConnectionState(server, socket, idleParsers) {
  if (migration.isPending(socket)) return 'busy';
  if (socket._httpMessage) return isLongPoll(socket._httpMessage) ? 'longLived' : 'busy';
  if (socket.parser) {
    const isBetweenRequests = socket.bytesRead === 0 || (idleParsers?.has(socket.parser) ?? true);
    return isBetweenRequests && socket.writableLength === 0 && socket.readableLength === 0 ? 'idle' : 'busy';
  }
  if (isHttp1(server) || isHttp2(server)) return 'longLived';
  return socket.writableLength > 0 || isAwaitingResponse(socket) ? 'busy' : 'longLived';
}

/**
 * Returns the open sockets of `server`. Each is a TLS socket once its handshake is complete.
 * @param {Server} server
 */
const getSockets = (server) =>
  server.sockets
    .toArray()
    .map((tcpSocket) => tlsSockets.get(tcpSocket) ?? tcpSocket)
    .filter((socket) => !socket.destroyed);

/**
 * @param {Server} server
 * @returns {Generator<{socket: any, state: ConnectionState}>}
 */
function* listConnections(server) {
  const parserList = getParserList(server);
  const idleParsers = parserList && new Set(parserList.idle());
  const usesTls = isTls(server);
  for (const socket of getSockets(server)) {
    const state = usesTls && !socket.encrypted ? 'idle' : getConnectionState(server, socket, idleParsers);
    yield { socket, state };
  }
}

/**
 * Whether `socket` may move to another worker when it is idle.
 * @param {Server} server
 * @param {any} socket
 */
function canMigrate(server, socket) {
  const isOpen = socket._handle?.fd >= 0 && !socket.writableEnded;
  return migration.isEnabled() && isOpen && !isTls(server) && !hasState(socket) && getParserList(server) !== null;
}

/**
 * Adds "Connection: close" to `response`, even if the app sets that header itself, as proxies do.
 * @param {any} response
 */
function closeAfterResponse(response) {
  if (response.headersSent || closingResponses.has(response)) return;
  closingResponses.add(response);
  response.shouldKeepAlive = false;
  const storeHeader = response._storeHeader;
  response._storeHeader = (/** @type {unknown[]} */ ...header) => {
    storeHeader.apply(response, header);
    const otherHeaders = response._header.replace(/^(connection|keep-alive):.*\r\n/gim, '').slice(0, -2);
    response._header = `${otherHeaders}Connection: close\r\n\r\n`;
    response._last = true;
  };
}

module.exports = {
  trackTlsSockets,
  trackWrites,
  getParserList,
  getSockets,
  listConnections,
  canMigrate,
  isWaitingForEvents,
  closeAfterResponse,
  isTls,
  isHttp1,
  isHttp2,
};
