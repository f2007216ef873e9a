import Fastify from 'fastify';

const app = Fastify();
app.get('/', async () => `${process.pid}`);
await app.listen({ port: Number(process.env.PORT) });
process.once('SIGTERM', () => app.close());
