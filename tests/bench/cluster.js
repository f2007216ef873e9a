// Node's own cluster module, with its defaults: node cluster.js SCRIPT WORKERS
const cluster = require('node:cluster');

cluster.setupPrimary({ exec: process.argv[2], args: [] });
for (let i = 0; i < Number(process.argv[3]); i++) cluster.fork();
