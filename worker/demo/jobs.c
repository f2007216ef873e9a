/* The work of /block, done without blocking: in slices, or on a thread. */
#include <stdlib.h>

#include "worker/demo/demo.h"
#include "worker/demo/pbkdf2.h"

constexpr long STEPS_PER_MS = 10;
constexpr long DEFAULT_ITERATIONS = 600000;
constexpr long MAX_ITERATIONS = 100000000;

struct computation {
    long remaining_steps;
    struct pbkdf2 hash;
};

/* Returns nullptr, after responding with 503, if memory allocation fails. */
static struct computation *computation_new(struct drover_request *request, long remaining_steps)
{
    struct computation *computation = malloc(sizeof *computation);
    if (computation)
        computation->remaining_steps = remaining_steps;
    else
        drover_fail(request, 503);
    return computation;
}

static struct computation *report_new(struct drover_request *request)
{
    return computation_new(request, demo_get_number(request, "ms", 0, DEMO_MAX_MS) * STEPS_PER_MS);
}

static long get_timeout_ms(const struct drover_request *request)
{
    return demo_get_number(request, "timeout", 0, DEMO_MAX_MS);
}

static bool run_report_step(void *context)
{
    struct computation *computation = context;
    build_monthly_report(1.0 / STEPS_PER_MS);
    return --computation->remaining_steps > 0;
}

static void run_report_job(const struct drover_job *job, void *context)
{
    while (!drover_cancelled(job) && run_report_step(context))
        continue;
}

static void on_report_done(struct drover_request *request, int result, void *context)
{
    if (result == 0)
        demo_respond_with_pid(request, 200);
    free(context);
}

void handle_sliced(struct drover_request *request, void *)
{
    struct computation *computation = report_new(request);
    if (computation)
        drover_slice(request, get_timeout_ms(request), run_report_step, on_report_done, computation);
}

void handle_offload(struct drover_request *request, void *)
{
    struct computation *computation = report_new(request);
    if (computation)
        drover_offload(request, get_timeout_ms(request), run_report_job, on_report_done, computation);
}

static void run_hash_job(const struct drover_job *job, void *context)
{
    struct computation *computation = context;
    pbkdf2_begin(&computation->hash, "password", "salt");
    while (--computation->remaining_steps > 0 && !drover_cancelled(job))
        pbkdf2_iterate(&computation->hash);
}

static void on_hash_done(struct drover_request *request, int result, void *context)
{
    const uint32_t *key = ((struct computation *)context)->hash.key;
    if (result == 0)
        demo_respond_printf(request, "%08x%08x%08x%08x%08x%08x%08x%08x\n", key[0], key[1], key[2], key[3],
                            key[4], key[5], key[6], key[7]);
    free(context);
}

void handle_hash(struct drover_request *request, void *)
{
    struct computation *computation =
        computation_new(request, demo_get_number(request, "iterations", DEFAULT_ITERATIONS, MAX_ITERATIONS));
    if (computation)
        drover_offload(request, get_timeout_ms(request), run_hash_job, on_hash_done, computation);
}
