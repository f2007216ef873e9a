// Responds to the primary's diagnostic request for the handles that keep the event loop alive.
'use strict';

const channel = require('./channel.js');
const { listConnections } = require('./connections.js');
const servers = require('./servers.js');

const MAX_LISTED_CONNECTIONS = 20;
const MAX_URL_LENGTH = 200;

/** @param {import('./servers.js').Server} server */
function describeServer({ netServer }) {
  const local = netServer.address();
  if (typeof local === 'string') return `listening on ${local.replace('\0', '@')}`;
  return `listening on ${local.address.includes(':') ? `[${local.address}]` : local.address}:${local.port}`;
}

/** @param {any} socket */
function describeConnection(socket) {
  const request = socket._httpMessage?.req;
  // The query string is omitted: it may contain secrets, and this text is logged.
  const description = request
    ? `${request.method} ${request.url.split('?')[0].slice(0, MAX_URL_LENGTH)}`
    : 'a connection';
  const peer = socket.remoteAddress ? ` from ${socket.remoteAddress}:${socket.remotePort}` : '';
  return `${description}${peer}${socket.writableLength ? `, ${socket.writableLength} bytes unsent` : ''}`;
}

function describeHandles() {
  const connections = [...servers.all].flatMap((server) => [...listConnections(server)]);
  const busy = connections.filter(({ state }) => state === 'busy');
  const lines = busy.slice(0, MAX_LISTED_CONNECTIONS).map(({ socket }) => `unfinished: ${describeConnection(socket)}`);
  if (busy.length > MAX_LISTED_CONNECTIONS) lines.push(`unfinished: ${busy.length - MAX_LISTED_CONNECTIONS} more`);
  const listening = [...servers.all].filter(
    ({ netServer, stubHandle }) => stubHandle && !netServer._unref && netServer.address(),
  );
  lines.push(...listening.map(describeServer));

  // Node reports a stub handle as the Timeout that keeps the loop alive for it, so those are subtracted.
  const countsByType = new Map([['Timeout', -listening.length]]);
  for (const type of /** @type {any} */ (process).getActiveResourcesInfo()) {
    countsByType.set(type, (countsByType.get(type) ?? 0) + 1);
  }
  for (const [type, count] of countsByType) if (count > 0) lines.push(`${count} ${type}`);
  return lines.join('\n');
}

function start() {
  channel.on('inquire', ({ topic }) => channel.send({ act: 'answer', topic, text: describeHandles() }));
}

module.exports = { start };
