const { createServer } = require('node:http');
const { createAdapter } = require('@socket.io/cluster-adapter');
const { Server } = require('socket.io');

const http = createServer();
const io = new Server(http, { adapter: createAdapter() });
io.on('connection', (socket) => {
  socket.on('getPid', (acknowledge) => acknowledge(process.pid));
  socket.on('countClients', async (acknowledge) => acknowledge((await io.fetchSockets()).length));
  socket.on('broadcast', (bytes) => io.emit('message', bytes));
});
http.listen(process.env.PORT, '127.0.0.1');
