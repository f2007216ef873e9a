// Passes sockets to children and threads, which a cluster worker cannot do.
const childProcess = require('node:child_process');
const cluster = require('node:cluster');
const { once } = require('node:events');
const net = require('node:net');
const threads = require('node:worker_threads');

const { allocatePort, listen, readText, runScenarios } = require('./observe.js');

const HOST = '127.0.0.1';
const greet = (name) => (socket) => socket.end(name);
const readGreeting = (port) => readText(net.connect(port, HOST));

/** Lets `share(server)` pass a new server on, closes it, and resolves to the greeting of its recipient. */
async function closeAfterSharing(share) {
  const port = allocatePort();
  const server = net.createServer(greet('parent')).listen(port);
  await share(server);
  await once(server.close(), 'close');
  return readGreeting(port);
}

async function readWorkerGreeting() {
  const port = allocatePort();
  const worker = cluster.fork({ WORKER_PORT: port });
  const [address] = await once(worker, 'listening');
  const greeting = await readGreeting(port);
  await once(worker.disconnect(), 'exit');
  return [address, greeting, worker.exitedAfterDisconnect];
}

const scenarios = {
  sendServer: () =>
    closeAfterSharing((server) => {
      const child = childProcess.fork(__filename, ['message']);
      child.send('server', server);
      return once(child, 'message');
    }),
  inheritDescriptor: () =>
    closeAfterSharing((server) => {
      const stdio = ['ignore', 'inherit', 'inherit', server._handle.fd, 'ipc'];
      return once(childProcess.fork(__filename, ['descriptor'], { stdio }), 'message');
    }),
  async sendConnection() {
    const child = childProcess.fork(__filename, ['message']);
    const server = net.createServer({ pauseOnConnect: true }, (socket) => child.send('socket', socket));
    return readGreeting((await listen(server, allocatePort())).address().port);
  },
  async listenOnOtherServer() {
    const port = allocatePort();
    await listen(net.createServer(greet('second')), await listen(net.createServer(greet('first')), port));
    return readGreeting(port);
  },
  async transferServerToThread() {
    if (!net.BoundSocket) return 'unsupported';
    const port = allocatePort();
    const server = await listen(net.createServer(greet('parent')), port);
    await once(new threads.Worker(__filename, { workerData: server, transferList: [server] }), 'message');
    return [server.listening, await readGreeting(port), await readGreeting(port)];
  },
  async boundSocket() {
    if (!net.BoundSocket) return 'unsupported';
    const port = allocatePort();
    const server = net.createServer(greet('server')).listen(new net.BoundSocket({ port }));
    const client = new net.Socket({ handle: new net.BoundSocket({ port: allocatePort(), host: HOST }) });
    const conflict = await Promise.try(() => new net.BoundSocket({ port })).catch(({ message }) => message);
    await once(client.connect(port, HOST), 'connect');
    return [server.address(), client.localPort, await readText(client), conflict];
  },
  ownCluster: readWorkerGreeting,
};

if (!threads.isMainThread) {
  threads.workerData.on('connection', greet('thread'));
  threads.parentPort.postMessage('listening');
} else if (cluster.isWorker) {
  net.createServer(greet('worker')).listen(Number(process.env.WORKER_PORT));
} else if (process.argv[2] === 'descriptor') {
  net.createServer(greet('child')).listen({ fd: 3 }, () => process.send('listening'));
} else if (process.argv[2] === 'message') {
  process.on('message', (type, handle) => {
    if (type === 'socket') handle.end('child');
    else handle.on('connection', greet('child'));
    process.send('received');
  });
} else {
  runScenarios(scenarios);
}
