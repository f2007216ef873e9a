// A server with two dependencies that listen for SIGTERM. With the argument "sigint" it has a handler of its own.
require('@opentelemetry/auto-instrumentations-node/register');
require('signal-exit').onExit(() => console.log('exit hook ran'));

require('node:http')
  .createServer((_request, response) => response.end(`${process.pid}`))
  .listen(Number(process.env.PORT), '127.0.0.1');
if (process.argv.includes('sigint')) {
  process.on('SIGINT', () => {
    console.log('cleanup ran');
    process.exit(0);
  });
}
