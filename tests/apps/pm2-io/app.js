// A server with metrics and actions of both @pm2/io and tx2.
const io = require('@pm2/io');
const tx2 = require('tx2');

const requestCounter = io.counter({ name: 'Requests "served"' });
const orderMeter = tx2.meter({ name: 'Orders', unit: 'orders/s' });
io.metric({ name: 'Queue length', unit: 'jobs', value: () => 12 });
io.metric({ name: 'Release', value: () => 'v1.2.3' });
tx2.metric('Pool size', () => 7);

io.action('io:echo', (params, reply) => setTimeout(reply, 20, { params }));
io.action('io:pid', (reply) => reply(process.pid));
tx2.action('tx2:echo', (params, reply) => reply({ params }));
tx2.action('tx2:pid', (reply) => reply(process.pid));

require('node:http')
  .createServer((_request, response) => {
    requestCounter.inc();
    orderMeter.mark();
    response.end();
  })
  .listen(process.env.PORT, '127.0.0.1');
