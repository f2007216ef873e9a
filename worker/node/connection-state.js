// Detects state that an app has attached to an HTTP connection. Another worker would not have that state, so
// such a connection never migrates.
'use strict';

const { Socket } = require('node:net');

const SocketSet = require('./socket-set.js');

/** The properties that Node adds to a socket after its construction. */
const HTTP_KEYS = ['parser', 'on', 'addListener', 'prependListener', 'setEncoding', '_paused', '_httpMessage'];
const LAZY_NET_KEYS = ['timeout', '_peername'];
const AUTH_HEADER = /^(proxy-)?authorization$/i;
/** These schemes authenticate the connection, and not the request. */
const CONNECTION_AUTH_SCHEME = /^(ntlm|negotiate)\b/i;

/** @type {Set<string | symbol> | undefined} */
let standardKeys;
/** @type {WeakSet<object>} */
const authenticatedSockets = new WeakSet();
/** Caches the positive results of hasCustomProperty. @type {WeakSet<object>} */
const modifiedSockets = new WeakSet();

/**
 * @param {import('node:http').IncomingMessage} request
 * @param {object} socket
 */
function recordAuthentication({ rawHeaders }, socket) {
  // Node builds `request.headers` at its first use, which an app may never need.
  for (let i = 0; i < rawHeaders.length; i += 2) {
    const name = rawHeaders[i];
    if (name.length !== 'authorization'.length && name.length !== 'proxy-authorization'.length) continue;
    if (CONNECTION_AUTH_SCHEME.test(rawHeaders[i + 1]) && AUTH_HEADER.test(name)) authenticatedSockets.add(socket);
  }
}

/**
 * Whether the app has read bytes outside the HTTP parser, as for the PROXY protocol, or has authenticated the
 * connection.
 * @param {any} socket
 */
const hasProtocolState = (socket) =>
  socket.readableDidRead || !socket.parser?._consumed || authenticatedSockets.has(socket);

/**
 * Whether the app has stored or overridden a property of `socket`.
 * @param {object} socket
 */
function hasCustomProperty(socket) {
  standardKeys ??= new Set([...Reflect.ownKeys(new Socket()), ...HTTP_KEYS, ...LAZY_NET_KEYS, SocketSet.INDEX]);
  if (modifiedSockets.has(socket)) return true;
  if (Reflect.ownKeys(socket).every((key) => standardKeys?.has(key))) return false;
  modifiedSockets.add(socket);
  return true;
}

/** @param {object} socket */
const hasState = (socket) => hasProtocolState(socket) || hasCustomProperty(socket);

module.exports = { recordAuthentication, hasState, hasProtocolState, hasCustomProperty };
