// Bun.serve or Deno.serve, without a signal handler. See client.mjs for the protocol.
import { setTimeout as sleep } from 'node:timers/promises';

async function* generateStream(body) {
  yield new TextEncoder().encode(`${process.pid}\n`);
  for (let index = 0; index < 4; index++) yield sleep(500, body.slice());
}

async function handleRequest(request) {
  const body = await request.bytes();
  if (!request.url.endsWith('/stream')) return sleep(20, new Response(new Blob([`${process.pid}\n`, body])));
  return new Response(globalThis.Bun ? generateStream(body) : ReadableStream.from(generateStream(body)));
}

const address = { hostname: '127.0.0.1', port: Number(process.env.APP_PORT) };
if (globalThis.Bun) globalThis.Bun.serve({ ...address, fetch: handleRequest });
else globalThis.Deno.serve(address, handleRequest);
