// Sends POSTs until SIGTERM, never retries, and then prints a JSON summary.
// Usage: node client.mjs ROUTE=ADDRESS...   ROUTE is a key of ROUTES; ADDRESS is a loopback port or a socket path.
//
// A server responds with its pid on one line, and then the request body: once after 20 ms, or for /stream four times
// at intervals of 500 ms. Each route has one stream in progress at all times.
// SIGUSR2 announces that the app is being stopped. From then on, a refused connection is not a lost request.
import { hash, randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import http from 'node:http';
import https from 'node:https';
import { buffer } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';

const REQUEST_TIMEOUT_MS = 60000;
const ROUTES = {
  'keep-alive': { keepAlive: true, intervalMs: 100 },
  'new-connection': { keepAlive: false, intervalMs: 500 },
  nginx: { keepAlive: true, intervalMs: 100, refusalError: 'status 502' },
};
const { APP_CERTIFICATE } = process.env;
const protocol = APP_CERTIFICATE ? https : http;
const tlsOptions = APP_CERTIFICATE && { ca: readFileSync(APP_CERTIFICATE), minVersion: 'TLSv1.3' };
const summary = { completed: 0, streams: 0, lost: [] };
const workerPids = new Set();
let isAppStopping = false;
let isFinished = false;

// Returns the worker's pid, or throws.
async function sendRequest(options, path) {
  const body = randomBytes(1 + Math.floor(Math.random() * 20000));
  const signal = AbortSignal.timeout(REQUEST_TIMEOUT_MS);
  const headers = { 'Content-Type': 'application/octet-stream' };
  const request = protocol.request({ ...options, path, method: 'POST', headers, signal });
  // An error after the response head also fails the read of the body.
  const [response] = await once(request.on('error', () => {}).end(body), 'response');
  const content = await buffer(response);
  if (response.statusCode !== 200) throw new Error(`status ${response.statusCode}`);
  const bodyOffset = content.indexOf('\n') + 1;
  const expectedBody = Buffer.concat(Array(path === '/stream' ? 4 : 1).fill(body));
  if (hash('sha256', content.subarray(bodyOffset)) !== hash('sha256', expectedBody))
    throw new Error(`wrong body hash, ${content.length - bodyOffset} of ${expectedBody.length} bytes`);
  return content.toString('latin1', 0, bodyOffset);
}

async function recordRequest(route, path) {
  try {
    workerPids.add(await sendRequest(route.options, path));
    summary.completed++;
    if (path === '/stream') summary.streams++;
  } catch (error) {
    const isRefusal = ['ECONNREFUSED', 'ENOENT'].includes(error.code) || error.message === route.refusalError;
    if (!(isAppStopping && isRefusal))
      summary.lost.push(`${new Date().toISOString()} ${route.name} ${path}: ${error.message}`);
    await sleep(route.intervalMs);
  }
}

async function sendStreams(route) {
  while (!isFinished) await recordRequest(route, '/stream');
}

async function sendOnSchedule(route) {
  const requests = [];
  while (!isFinished) {
    requests.push(recordRequest(route, '/'));
    await sleep(2 * Math.random() * route.intervalMs);
  }
  await Promise.all(requests);
}

const routes = process.argv.slice(2).map((argument) => {
  const [name, address] = argument.split('=');
  const agent = new protocol.Agent({ keepAlive: ROUTES[name].keepAlive, ...tlsOptions });
  const target = address.startsWith('/') ? { socketPath: address } : { host: '127.0.0.1', port: address };
  return { name, ...ROUTES[name], options: { agent, ...target } };
});
process.on('SIGTERM', () => (isFinished = true));
process.on('SIGUSR2', () => {
  isAppStopping = true;
  console.error('expecting refusals');
});
await Promise.all(routes.map((route) => sendRequest(route.options, '/')));
console.error('sending');
await Promise.all(routes.flatMap((route) => [sendStreams(route), sendOnSchedule(route)]));
console.log(JSON.stringify({ ...summary, workers: workerPids.size }, null, 1));
