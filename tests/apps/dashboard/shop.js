// An Express app that logs, blocks or crashes on request. It cannot start while the file BROKEN_FILE exists.
const fs = require('node:fs');
const io = require('@pm2/io');
const express = require('express');

if (fs.existsSync(process.env.BROKEN_FILE)) throw new Error('this release is broken');

io.metric({ name: process.env.MARKUP_NAME, unit: '<i>carts</i>', value: () => 42 });
io.action('purge', (reply) => reply({}));

function renderInvoice(durationMs) {
  const end = Date.now() + durationMs;
  while (Date.now() < end);
}

const app = express();
app.get('/', (_request, response) => response.send('ok'));
app.get('/log', (request, response) => {
  console[request.query.level ?? 'log'](request.query.text);
  response.send('ok');
});
app.get('/block', (request, response) => {
  renderInvoice(Number(request.query.ms));
  response.send('ok');
});
app.get('/crash', (_request, response) => {
  response.send('ok');
  setTimeout(() => {
    throw new TypeError('the cart has no items');
  }, 50);
});
app.listen(Number(process.env.PORT), '127.0.0.1');
