/* Handles allocation failure where it cannot be reported to a caller: in libev, in jansson's parser, and
 * while a snapshot is being restored. */
#pragma once

/* Must precede any use of libev or jansson. */
void allocator_init(void);
/* While `should_retry` is set, allocations wait for memory instead of failing. A partly restored primary
 * could only exit, which would stop its workers. */
void allocator_set_retry(bool should_retry);
