/* The tracer: a process that the primary starts as `droverd --tracer FD`, to drain one plain worker or
 * to count its responses.
 *
 * FD is a SOCK_SEQPACKET socket with one JSON object per message. A tracer keeps running across `drover
 * upgrade`, so both sides ignore messages and members that they do not know. It exits at end of file.
 *
 * To the tracer:
 *   {"do": "observe", "leader": PID, "server": PID, "listeners": [{"address": TEXT, "http": BOOL}]}
 *                                          first; attaches to the worker
 *   {"do": "drain", "timeout": MS, "delays_successor": BOOL}
 *                                          starts adding `Connection: close`; MS is drain_timeout
 *   {"do": "shed", "count": N}             adds `Connection: close` to the next N responses
 *   {"do": "mark_http", "address": TEXT}   that listener serves HTTP/1
 *   {"do": "mark_text", "address": TEXT}   that listener serves another text protocol
 *   {"do": "mark_no_http2", "address": TEXT}
 *                                          that listener did not negotiate HTTP/2 over TLS
 *   {"do": "await_idle"}                   requests one "idle" event
 * From the tracer:
 *   {"event": "attached"}
 *   {"event": "responses", "totals": [N]}  struct worker_totals, counted since the last such event
 *   {"event": "budget_exhausted", "by_cpu_time": BOOL}
 *                                          after each scan before a drain, once it has slowed the worker
 * down; true if so even without the time that it waited for a CPU
 *   {"event": "idle"}                      no connection was busy in a scan after the request, and idle HTTP
 *                                          connections are half-closed
 *   {"event": "stalled"}, {"event": "progressed"}   see worker_report_drain_stalled
 *   {"event": "http", "address": TEXT}     that listener has served an HTTP/1 request
 *   {"event": "protocol_unknown", "address": TEXT}
 *                                          the verdict on a silent connection depends on that protocol
 *   {"event": "refused", "reason": TEXT}   the worker cannot be traced, and the tracer exits */
#pragma once

#include "supervisor/base/json.h"

int tracer_main(int channel_fd);

/* Takes ownership of `message`. Does not block. Returns whether it was sent. */
bool tracer_send_message(int channel_fd, json_t *message);
/* Does not block. Returns a new reference, which is JSON null if no message is waiting, or nullptr at end of
 * file. */
[[nodiscard]] json_t *tracer_receive_message(int channel_fd);
