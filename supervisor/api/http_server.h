/* The HTTP server of the admin endpoint: one request per connection, and a bounded number of connections. */
#pragma once

/* Takes ownership of the non-blocking connection `fd`. */
void http_server_serve_client(int fd);
void http_server_close_clients(void);
