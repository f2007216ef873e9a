/* `drover record-history`, which the primary runs. base/history_protocol.h describes it. */
#include <signal.h>
#include <stdio.h>

#include "common/buffer.h"
#include "supervisor/base/history_protocol.h"
#include "supervisor/config/settings.h"
#include "supervisor/history/import.h"
#include "supervisor/tools/tools.h"

int tool_run_record_history(const struct invocation *invocation, struct error *err)
{
    signal(SIGXFSZ, SIG_IGN);
    AUTO_BUFFER struct buffer spool = {};
    int64_t max_size;
    /* Opening it again gives an offset that is not shared with the primary or another writer. */
    if (parse_size(invocation->argv[1], &max_size, err) == 0 &&
        buffer_read_file(&spool, "/proc/self/fd/0", HISTORY_MAX_SPOOL_SIZE, err) == 0 &&
        history_import(invocation->argv[0], buffer_get_text(&spool), spool.length, max_size, err) == 0)
        return 0;
    fprintf(stderr, "drover: %s\n", err->text);
    return err->code;
}
