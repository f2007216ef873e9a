// node:http or node:https, without a signal handler. See client.mjs for the protocol.
import { readFileSync } from 'node:fs';
import http from 'node:http';
import https from 'node:https';
import { buffer } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';

async function handleRequest(request, response) {
  const body = await buffer(request);
  const isStream = request.url === '/stream';
  if (isStream) response.setHeader('Content-Type', 'text/event-stream');
  response.write(`${process.pid}\n`);
  for (let index = 0; index < (isStream ? 4 : 1); index++) response.write(await sleep(isStream ? 500 : 20, body));
  response.end();
}

const { APP_CERTIFICATE, APP_PORT, APP_SOCKET } = process.env;
const pem = APP_CERTIFICATE && readFileSync(APP_CERTIFICATE);
const server = pem ? https.createServer({ key: pem, cert: pem }) : http.createServer();
server.on('request', handleRequest).listen(APP_SOCKET ? { path: APP_SOCKET } : { host: '127.0.0.1', port: APP_PORT });
