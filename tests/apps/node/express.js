const express = require('express');
const { Counter, Registry } = require('prom-client');

const visits = new Counter({ name: 'shop_visits_total', help: 'Visits.', registers: [new Registry()] });

express()
  .all('/', (_request, response) => {
    visits.inc();
    response.send(`${process.pid}`);
  })
  .listen(process.env.PORT, '127.0.0.1');
