const { AsyncLocalStorage } = require('node:async_hooks');
const { once } = require('node:events');
const fs = require('node:fs');
const net = require('node:net');

const { allocatePort, describeError, listen, tryListen, readText, runScenarios } = require('./observe.js');

const HOST = '127.0.0.1';
const connect = (server) => net.connect(server.address().port, HOST);
const close = (server) => new Promise((resolve) => server.close(resolve));

runScenarios({
  defaultHost: () => tryListen(allocatePort()),
  portAsString: () => tryListen(String(allocatePort())),
  ipv4Wildcard: () => tryListen(allocatePort(), '0.0.0.0'),
  hostName: () => tryListen(allocatePort(), 'localhost'),
  ipv6Loopback: () => tryListen(allocatePort(), '::1'),
  mappedAddress: () => tryListen(allocatePort(), '::ffff:127.0.0.1'),
  nonlocalAddress: () => tryListen(allocatePort(), '192.0.2.1'),
  unknownZone: () => tryListen(allocatePort(), 'fe80::1%none'),
  exclusive: () => tryListen({ port: allocatePort(), exclusive: true }),
  async secondListenOnPort() {
    const hostPairs = [
      [HOST, HOST],
      [HOST, '127.0.0.2'],
      [HOST, '0.0.0.0'],
      ['0.0.0.0', HOST],
      [undefined, HOST],
      [HOST, undefined],
      [HOST, '::1'],
    ];
    const results = [];
    for (const hosts of hostPairs) {
      const port = allocatePort();
      for (const host of hosts) results.push(await tryListen({ port, host }));
    }
    return results;
  },
  async ipv6OnlyBesideIpv4() {
    const port = allocatePort();
    return [await tryListen({ port, host: '::', ipv6Only: true }), await tryListen(port, '0.0.0.0')];
  },
  async secondListenOnEphemeralPort() {
    const { port } = await tryListen(0, HOST);
    return [(await tryListen(port, HOST)).code, (await tryListen(0, HOST)).port === port];
  },
  async stateAfterListen() {
    const events = [];
    const server = net.createServer().listen(allocatePort(), () => events.push('listening'));
    events.push(server.listening, server.address());
    await once(server, 'listening');
    server.close(() => events.push('close'));
    events.push(server.listening, server.address());
    await once(server, 'close');
    return [...events, (await close(server)).code];
  },
  async listenAgainAfterClose() {
    const port = allocatePort();
    const server = net.createServer((socket) => socket.end('greeting'));
    const greetings = [];
    for (let round = 0; round < 3; round++) {
      greetings.push(await readText(connect(await listen(server, port, HOST))));
      await close(server);
    }
    return greetings;
  },
  async abortSignal() {
    const controller = new AbortController();
    const server = await listen(net.createServer(), { port: allocatePort(), signal: controller.signal });
    controller.abort();
    await once(server, 'close');
    return server.listening;
  },
  async acceptedSocket() {
    const server = await listen(net.createServer({ allowHalfOpen: true, pauseOnConnect: true }), allocatePort());
    const client = connect(server).end('request');
    const [socket] = await once(server, 'connection');
    const { localAddress, localPort, remoteAddress, remoteFamily } = socket;
    const state = [localAddress, localPort, remoteAddress, remoteFamily, socket.isPaused(), socket.server === server];
    state.push(await new Promise((resolve) => server.getConnections((_, count) => resolve(count))));
    await once(socket.resume(), 'end');
    socket.end('response');
    return [...state, socket.bytesRead, await readText(client)];
  },
  async asyncContext() {
    const storage = new AsyncLocalStorage();
    const server = net.createServer((socket) => socket.end(`${storage.getStore()}`));
    await storage.run('store', listen, server, allocatePort());
    return readText(connect(server));
  },
  async dropAtMaxConnections() {
    const server = await listen(net.createServer(), allocatePort(), HOST);
    Object.assign(server, { maxConnections: 1, dropMaxConnection: true });
    connect(server);
    await once(server, 'connection');
    connect(server).on('error', () => {});
    const [{ localPort }] = await once(server, 'drop');
    return localPort;
  },
  async unixSocket() {
    const server = net.createServer((socket) => socket.end('greeting'));
    await listen(server, { path: 'app.sock', readableAll: true, writableAll: true });
    const mode = fs.statSync('app.sock').mode & 0o666;
    return [server.address(), mode, await readText(net.connect('app.sock')), (await tryListen('app.sock')).code];
  },
  unixSocketInMissingDirectory: async () => (await tryListen('missing/app.sock')).code,
  async regularFileAtSocketPath() {
    fs.writeFileSync('data', 'content');
    return [(await tryListen('data')).code, fs.readFileSync('data', 'utf8')];
  },
  async invalidDescriptor() {
    return (await listen(net.createServer(), { fd: 999 }).catch(describeError)).code;
  },
});
