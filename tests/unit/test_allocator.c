/* JSON parsing after an allocation failure. */
#include <ev.h>

#include "supervisor/base/allocator.h"
#include "tests/harness/harness.h"

const char *__asan_default_options(void);
__attribute__((visibility("default"))) const char *__asan_default_options(void)
{
    return "allocator_may_return_null=1";
}

static void json_parser_fails_until_next_iteration_after_allocation_failure(void **)
{
    json_malloc_t allocate;
    allocator_init();
    ev_default_loop(0);
    json_get_alloc_funcs(&allocate, nullptr);
    assert_null(allocate(PTRDIFF_MAX));
    assert_null(json_loads("[\"text\"]", 0, nullptr));
    ev_run(EV_DEFAULT, EVRUN_NOWAIT);
    AUTO_JSON json_t *json = json_loads("[\"text\"]", 0, nullptr);
    assert_string_equal(json_string_value(json_array_get(json, 0)), "text");
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = { SYSTEM_TEST(
        json_parser_fails_until_next_iteration_after_allocation_failure) };
    return RUN_TESTS(tests, argc, argv);
}
