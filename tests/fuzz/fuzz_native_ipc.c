/* Fuzzes the messages of libdrover workers to the primary. */
#include "tests/fuzz/fake_primary.h"

void fuzz_set_up(void)
{
    fake_primary_set_up();
}

static void run_steps(struct byte_span input)
{
    fake_primary_run_ipc_steps("native", input, '\xfe', "");
}

void fuzz_run_input(const char *bytes, size_t size)
{
    fake_primary_run_input(run_steps, bytes, size);
}
