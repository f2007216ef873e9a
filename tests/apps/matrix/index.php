<?php
// A router script for `php -S`, whose responses end at the close of the connection. See client.mjs for the protocol.
$body = file_get_contents("php://input");
echo getmypid(), "\n";
foreach ($_SERVER["REQUEST_URI"] === "/stream" ? [500, 500, 500, 500] : [20] as $delay_ms) {
    usleep($delay_ms * 1000);
    echo $body;
    flush();
}
