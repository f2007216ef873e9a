/* Runs the benchmarks, and prints the table of results. */
#include "tests/bench/bench.h"

#define LIST_BENCHMARK(name) SYSTEM_TEST(name),

int main(int argc, char **argv)
{
    const struct CMUnitTest benchmarks[] = { BENCHMARKS(LIST_BENCHMARK) };
    int status = RUN_TESTS(benchmarks, argc, argv);
    print_table();
    return status;
}
