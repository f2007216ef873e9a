export default function sendPid(_request, response) {
  response.send(`${process.pid}`);
}
