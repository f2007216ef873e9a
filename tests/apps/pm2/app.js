// A server that responds with its pid and GREETING, and obeys the packets of sendDataToProcessId.
// It announces a metric and an action as @pm2/io does.
const { createServer } = require('node:http');

const { PORT, GREETING = '' } = process.env;
if (GREETING === 'broken') throw new Error('the release is broken');

process.on('message', ({ topic, data }) => {
  if (topic === 'send') process.send(data);
  if (topic === 'throw') throw new Error(data);
  if (topic === 'log') {
    console.log(`out ${data}`);
    console.error(`err ${data}`);
  }
});
process.send({ type: 'axm:monitor', data: { Orders: { value: 5 } } });
process.send({ type: 'axm:action', data: { action_name: 'greet' } });
process.on('message', ({ msg, opts }) => {
  if (msg === 'greet') process.send({ type: 'axm:reply', data: { action_name: msg, return: `hello ${opts}` } });
});
console.log('booted');
createServer((request, response) => response.end(`${process.pid} ${GREETING}`)).listen(Number(PORT), '127.0.0.1');
