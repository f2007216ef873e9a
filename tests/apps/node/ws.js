// Usage: ws.js [CLIENT_COUNT]. Runs an echo server or, with CLIENT_COUNT, that many clients.
const { WebSocket, WebSocketServer } = require('ws');

const port = Number(process.env.PORT);
const clientCount = Number(process.argv[2] ?? 0);

if (clientCount === 0) {
  const server = new WebSocketServer({ port, host: '127.0.0.1' });
  server.on('connection', (socket) => socket.on('message', (message) => socket.send(message)));
  process.on('SIGINT', () => {
    server.clients.forEach((socket) => socket.close(1001));
    server.close();
  });
}

let echoedCount = 0;
let closedCount = 0;
for (let i = 0; i < clientCount; i++) {
  const socket = new WebSocket(`ws://127.0.0.1:${port}`);
  socket.on('open', () => socket.send('hello'));
  socket.on('message', () => ++echoedCount === clientCount && console.log('all echoed'));
  socket.on('close', (code) => code === 1001 && ++closedCount === clientCount && console.log('all closed'));
}
