// Binds a socket in this process, where the primary has refused to.
'use strict';

const { _createServerHandle: createNodeHandle } = /** @type {any} */ (require('node:net'));

const channel = require('./channel.js');

/**
 * Returns a new handle that is bound as `query` requests, or a negative errno.
 * @param {any} socket A dgram.Socket.
 * @param {any} query The fields of a "queryServer" message.
 */
function bindDatagramHandle(socket, { address, port, addressType, fd, flags }) {
  const stateSymbol = Object.getOwnPropertySymbols(socket).find(({ description }) => description === 'state symbol');
  const UdpHandle = stateSymbol && socket[stateSymbol].handle?.constructor;
  if (!UdpHandle) return -require('node:os').constants.errno.EBADF;
  const handle = new UdpHandle();
  const error = fd >= 0 ? handle.open(fd) : handle[addressType === 'udp6' ? 'bind6' : 'bind'](address, port, flags);
  if (error) handle.close();
  return error || handle;
}

/**
 * Binds a port for which the primary got EACCES: this process may have CAP_NET_BIND_SERVICE from the node
 * binary. Passes the socket to the primary, which then has a listener for the repeated request. Returns 0 or a
 * negative errno.
 * @param {any} query The fields of a "queryServer" message.
 * @param {unknown} [datagramSocket] The dgram.Socket, for a UDP port.
 */
function providePrivilegedSocket(query, datagramSocket) {
  const handle = datagramSocket
    ? bindDatagramHandle(datagramSocket, query)
    : createNodeHandle(query.address, query.port, query.addressType, undefined, query.flags);
  if (typeof handle === 'number') return handle;
  channel.send({ boundFor: query }, handle, () => handle.close());
  return 0;
}

module.exports = { bindDatagramHandle, providePrivilegedSocket };
