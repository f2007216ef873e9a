// Supports net.BoundSocket, which binds in its constructor, before it is known whether it will listen or
// connect. It stays the process's own socket until a server adopts it; see sync-listen.js.
'use strict';

const net = /** @type {any} */ (require('node:net'));

/** The fields of "queryServer" for each BoundSocket with a fixed address, and its handle. @type {WeakMap<object, any>} */
const queries = new WeakMap();

/** @param {any} options The valid options of a BoundSocket. */
function createQuery({ path, port, host, ipv6Only }) {
  if (path !== undefined) return { address: path, port: -1, addressType: -1 };
  const address = host ?? (ipv6Only ? '::' : '0.0.0.0');
  return { address, port: Number(port ?? 0), addressType: net.isIP(address), flags: ipv6Only ? 1 : 0 };
}

/** @param {(query: any) => boolean} canListen Whether the primary would give this process that address. */
function start(canListen) {
  const { BoundSocket } = net;
  if (!BoundSocket) return;
  const symbols = Object.getOwnPropertySymbols(BoundSocket.prototype);
  const consumeSymbol = symbols.find(({ description }) => description === 'kBoundSocketConsume');
  if (!consumeSymbol) return;
  const consume = BoundSocket.prototype[consumeSymbol];
  BoundSocket.prototype[consumeSymbol] = function () {
    const handle = consume.call(this);
    queries.set(handle, queries.get(this));
    return handle;
  };

  /**
   * Returns a BoundSocket that reports the address of `query`, which the primary holds, and is bound to another.
   * @param {any} query
   * @param {Function} constructor
   */
  function createPlaceholder({ address, port, addressType }, constructor) {
    const options = port < 0 ? { path: `\0drover-${crypto.randomUUID()}` } : { host: address };
    const placeholder = Reflect.construct(BoundSocket, [options], constructor);
    const reportedAddress = port < 0 ? address : { address, family: `IPv${addressType}`, port };
    // The original method throws once the socket is adopted or closed.
    const getAddress = () => BoundSocket.prototype.address.call(placeholder) && reportedAddress;
    return Object.defineProperty(placeholder, 'address', { value: getAddress, writable: true, configurable: true });
  }

  net.BoundSocket = new Proxy(BoundSocket, {
    construct(_, [options = {}], constructor) {
      let boundSocket;
      try {
        boundSocket = Reflect.construct(BoundSocket, [options], constructor);
      } catch (error) {
        const isInUse = /** @type {NodeJS.ErrnoException} */ (error).code === 'EADDRINUSE';
        if (!isInUse || !canListen(createQuery(options))) throw error;
        boundSocket = createPlaceholder(createQuery(options), constructor);
      }
      const query = createQuery(options);
      if (query.port !== 0) queries.set(boundSocket, query);
      return boundSocket;
    },
  });
}

/** @param {any} handle */
const getQuery = (handle) => queries.get(handle);

module.exports = { start, getQuery };
