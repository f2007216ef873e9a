// A preload for the run with no supervisor: the app listens on the SO_REUSEPORT socket that it inherited.
const { Server } = require('node:net');

const { listen } = Server.prototype;
Server.prototype.listen = function listenOnInherited() {
  return listen.call(this, { fd: Number(process.env.SOCKET_FD) });
};
