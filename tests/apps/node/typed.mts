import { createServer, type ServerResponse } from 'node:http';

createServer((_, response: ServerResponse) => response.end(`${process.pid}`)).listen(process.env.PORT);
