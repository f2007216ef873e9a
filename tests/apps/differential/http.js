// Covers http, https and http2. The test creates key.pem and cert.pem.
const { once } = require('node:events');
const fs = require('node:fs');
const http = require('node:http');
const http2 = require('node:http2');
const https = require('node:https');
const net = require('node:net');
const tls = require('node:tls');

const { allocatePort, listen, readText, runScenarios } = require('./observe.js');

const HOST = '127.0.0.1';
const REQUEST = 'GET / HTTP/1.1\r\nHost: localhost\r\n\r\n';
const credentials = { key: fs.readFileSync('key.pem'), cert: fs.readFileSync('cert.pem') };
const clientOptions = { host: HOST, ca: credentials.cert, servername: 'localhost' };

function echoRequest(request, response) {
  response.sendDate = false;
  readText(request).then((body) => response.end(`${request.httpVersion} ${request.method} ${request.url} ${body}`));
}

/** Sends `text` to `server`, and resolves to all that it sends before it closes the connection. */
async function exchange(server, text) {
  const socket = net.connect((await listen(server, allocatePort(), HOST)).address().port, HOST);
  socket.write(text);
  return readText(socket);
}

async function requestOverHttp2(server, scheme) {
  const port = (await listen(server, allocatePort(), HOST)).address().port;
  const session = http2.connect(`${scheme}://${HOST}:${port}`, clientOptions);
  const body = await readText(session.request({ ':method': 'POST', ':path': '/path' }).end('body'));
  session.close();
  await new Promise((resolve) => server.close(resolve));
  return body;
}

runScenarios({
  pipelining: () =>
    exchange(http.createServer(echoRequest), `${REQUEST}GET /2 HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n`),
  http10: () => exchange(http.createServer(echoRequest), 'GET / HTTP/1.0\r\n\r\n'),
  malformedRequest: () => exchange(http.createServer(echoRequest), 'NONSENSE\r\n\r\n'),
  expectContinue: () =>
    exchange(
      http.createServer(echoRequest),
      'POST / HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nConnection: close\r\nContent-Length: 2\r\n\r\nab',
    ),
  keepAliveTimeout: () => exchange(Object.assign(http.createServer(echoRequest), { keepAliveTimeout: 50 }), REQUEST),
  headersTimeout: () =>
    exchange(http.createServer({ headersTimeout: 50, connectionsCheckingInterval: 20 }), 'GET / HTTP/1.1\r\n'),
  upgrade: () =>
    exchange(
      http.createServer().on('upgrade', (_, socket, head) => socket.end(`upgraded ${head}`)),
      'GET / HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\nframe',
    ),
  async closeWithIdleConnection() {
    const server = await listen(http.createServer(echoRequest), allocatePort(), HOST);
    const socket = net.connect(server.address().port, HOST);
    socket.write(REQUEST);
    await once(socket, 'data');
    server.close();
    server.closeAllConnections();
    return (await Promise.all([once(socket, 'close'), once(server, 'close')])).flat();
  },
  async closeAllConnectionsDuringRequest() {
    const server = http.createServer(() => server.closeAllConnections());
    return exchange(server, REQUEST);
  },
  async https() {
    const port = (await listen(https.createServer(credentials, echoRequest), allocatePort(), HOST)).address().port;
    const [response] = await once(https.get({ ...clientOptions, port, agent: false }), 'response');
    return [response.socket.authorized, response.headers, await readText(response)];
  },
  async tlsTicketKeysAndResumption() {
    const ticketKeys = Buffer.alloc(48, 7);
    const server = tls.createServer({ ...credentials, ticketKeys }, (socket) => socket.end('greeting'));
    const port = (await listen(server, allocatePort(), HOST)).address().port;
    const [session] = await once(tls.connect({ ...clientOptions, port }).resume(), 'session');
    const resumed = tls.connect({ ...clientOptions, port, session });
    await once(resumed, 'secureConnect');
    return [resumed.isSessionReused(), server.getTicketKeys().equals(ticketKeys)];
  },
  http2Cleartext: () => requestOverHttp2(http2.createServer(echoRequest), 'http'),
  http2Secure: () => requestOverHttp2(http2.createSecureServer(credentials, echoRequest), 'https'),
});
