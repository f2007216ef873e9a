const cluster = require('node:cluster');
const dgram = require('node:dgram');
const { once } = require('node:events');

const { allocatePort, describeError, tryListen, runScenarios } = require('./observe.js');

const HOST = '127.0.0.1';

async function bind(options, port, address) {
  const socket = dgram.createSocket(options).bind(port, address);
  await once(socket, 'listening');
  return socket;
}

const tryBind = (...bindArguments) => bind(...bindArguments).then((socket) => socket.address(), describeError);

async function bindTwice(options) {
  const port = allocatePort();
  return [await tryBind(options, port, HOST), await tryBind(options, port, HOST)];
}

runScenarios({
  defaultHost: () => tryBind('udp4', allocatePort()),
  ipv6: () => tryBind('udp6', allocatePort()),
  portAsString: () => tryBind('udp4', String(allocatePort()), HOST),
  nonlocalAddress: () => tryBind('udp4', allocatePort(), '192.0.2.1'),
  secondBind: () => bindTwice('udp4'),
  // It fails an internal assertion in node:cluster.
  secondBindWithReuseAddr: () => cluster.isWorker || bindTwice({ type: 'udp4', reuseAddr: true }),
  async ipv6OnlyBesideIpv4() {
    const port = allocatePort();
    return [await tryBind({ type: 'udp6', ipv6Only: true }, port), await tryBind('udp4', port)];
  },
  async ephemeralPorts() {
    const [first, second] = [await tryBind('udp4', 0, HOST), await tryBind('udp4', 0, HOST)];
    return [first.port === second.port, (await tryBind('udp4', first.port, HOST)).code];
  },
  async samePortAsTcp() {
    const port = allocatePort();
    return [await tryListen(port, HOST), await tryBind('udp4', port, HOST)];
  },
  async bindAgainAfterClose() {
    const port = allocatePort();
    const results = [];
    for (let round = 0; round < 2; round++) {
      const server = await bind('udp4', port, HOST);
      server.on('message', (message, sender) => server.send(message, sender.port, sender.address));
      const client = dgram.createSocket('udp4');
      client.send('ping', port, HOST);
      const [reply, sender] = await once(client, 'message');
      results.push(`${reply}`, sender);
      await once(server.close(), 'close');
    }
    return results;
  },
  async connectedSocket() {
    const server = await bind('udp4', allocatePort(), HOST);
    const client = dgram.createSocket('udp4');
    client.connect(server.address().port, HOST, () => client.send('ping'));
    return [`${(await once(server, 'message'))[0]}`, client.remoteAddress()];
  },
  async manyClientSockets() {
    const sockets = [];
    for (let index = 0; index < 80; index++) sockets.push(await bind('udp4', 0, HOST));
    return new Set(sockets.map((socket) => socket.address().port)).size;
  },
});
