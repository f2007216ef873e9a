/* Counts the outcomes of a traced worker's HTTP/1 requests, and reports them to the primary. */
#pragma once

#include "supervisor/tracer/connections.h"

/* For http_observer.on_response. */
void response_report_record_response(struct http_observer *observer, int status, msec_t request_started_at);
/* For connections_options.on_close_entry: records whether the client has already left. */
void response_report_check_client(struct traced_connection *connection, pid_t pid, int fd);
/* Call it when the program has closed `connection`. */
void response_report_record_close(struct traced_connection *connection);
/* Scans the worker for requests that await a response. Returns 0, or a negative errno if tracing is refused.
 */
int response_report_scan(struct error *err);
/* Sends a "responses" event if a count has changed since the last one. */
void response_report_send(int channel_fd);
