#include "supervisor/recorder/oom_counter.h"

#include <string.h>

#include "common/buffer.h"

constexpr size_t MAX_VMSTAT_SIZE = 64 << 10;
static const char LABEL[] = "\noom_kill ";

/* A large process takes a while to exit, so a kill stays claimable for one more refresh. */
static int64_t claimed_count = -1, refreshed_count;

/* Returns 0 if the count is unavailable. */
static int64_t read_kill_count(void)
{
    AUTO_BUFFER struct buffer text = {};
    buffer_read_file(&text, "/proc/vmstat", MAX_VMSTAT_SIZE, &(struct error){});
    const char *line = strstr(buffer_get_text(&text), LABEL);
    return line ? strtoll(line + strlen(LABEL), nullptr, 10) : 0;
}

void oom_counter_refresh(void)
{
    int64_t count = read_kill_count();
    claimed_count = claimed_count < 0 ? count : MAX(claimed_count, refreshed_count);
    refreshed_count = count;
}

bool oom_counter_claim_kill(void)
{
    bool has_kill = read_kill_count() > claimed_count;
    claimed_count += has_kill;
    return has_kill;
}
