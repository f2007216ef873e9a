// A cluster worker disconnects itself, which closes its sockets.
const cluster = require('node:cluster');
const dgram = require('node:dgram');
const { once } = require('node:events');
const http = require('node:http');

const { allocatePort, listen, runScenarios } = require('./observe.js');

runScenarios({
  async disconnect() {
    const server = await listen(http.createServer(), allocatePort());
    const socket = dgram.createSocket('udp4').bind(allocatePort());
    await once(socket, 'listening');
    const closed = [once(server, 'close'), once(socket, 'close'), once(cluster.worker, 'disconnect')];
    const { state } = cluster.worker.disconnect();
    await Promise.all(closed);
    return [state, server.listening, process.connected, cluster.worker.exitedAfterDisconnect];
  },
});
