/* Reports whether a drain is stalled. The primary decides how long a stalled drain may continue. */
#pragma once

/* Call repeatedly during a drain. Sends WIRE_DRAIN_STALLED or WIRE_DRAIN_PROGRESSED after a change. */
void drain_progress_report(bool has_holds);
