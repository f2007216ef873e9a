// Runs the program in argv[2] as the only worker of stock node:cluster.
const cluster = require('node:cluster');

cluster.setupPrimary({ exec: process.argv[2], args: [] });
cluster.fork({ NODE_APP_INSTANCE: 0 });
