/* Commits the primary's transaction (base/transaction.h) each time before its event loop sleeps. */
#pragma once

void commit_loop_start(void);
/* Commits now, and sends the messages that waited for that. */
void commit_loop_flush(void);
/* After the loop has ended: from here on, the primary's exit is final. */
void commit_loop_stop(void);
