// Long-polling clients of chat.js, each with its own source address. Usage: chat-clients.js PORT
const assert = require('node:assert');
const { once } = require('node:events');
const { Agent } = require('node:http');
const { io } = require('socket.io-client');

const CLIENT_COUNT = 48;

async function connectClient(index) {
  const agent = new Agent({ localAddress: `127.0.${index}.${index + 2}` });
  const options = { agent, transports: ['polling'], reconnection: false, forceNew: true };
  const socket = io(`http://127.0.0.1:${process.argv[2]}`, options);
  socket.on('connect_error', assert.fail).on('disconnect', assert.fail);
  const pid = await socket.emitWithAck('getPid');
  for (let i = 0; i < 3; i++) assert.equal(await socket.emitWithAck('getPid'), pid);
  return { socket, pid };
}

async function main() {
  const clients = await Promise.all(Array.from({ length: CLIENT_COUNT }, (_, index) => connectClient(index)));
  const received = clients.map(({ socket }) => once(socket, 'message'));
  const bytes = Buffer.from([0, 255, 10]);
  clients[0].socket.emit('broadcast', bytes);
  for (const [message] of await Promise.all(received)) assert.deepStrictEqual(message, bytes);
  assert.equal(await clients[0].socket.emitWithAck('countClients'), CLIENT_COUNT);
  console.log(`${new Set(clients.map(({ pid }) => pid)).size} workers`);
  process.exit(0);
}

main();
