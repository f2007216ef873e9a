/* Runs `drover-tools compress-logs` (tools/compress_logs.c) for one log at a time, so that compression takes
 * neither the logger's time nor its memory. Only the event loop's thread calls it. */
#pragma once

/* `on_failure` receives a message for each log that could not be compressed. */
void compression_queue_init(void (*on_failure)(const char *text));
/* Requests compression of the rotated copies of `path`. */
void compression_queue_add(const char *path);
