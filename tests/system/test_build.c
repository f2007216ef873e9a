/* Checks of the build itself: the compiler requirement, the public header's dialects, and the layer rule. */
#include "tests/harness/harness.h"

static const char *source_root;

static void old_compiler_gets_one_message(void **)
{
    const char *compiler = write_file("old-cc", "#!/bin/sh\n[ \"$1\" = --version ] && echo 'gcc 12.2.0'\n");
    struct command_result result = run_shell("env -u MAKEFLAGS make -s -C %s BUILD=%s CC=%s", source_root,
                                             get_temp_path("build"), compiler);
    assert_int_not_equal(result.status, 0);
    assert_int_equal(count_occurrences(result.err, "needs GCC 16"), 1);
    assert_contains(result.err, "gcc 12.2.0");
    assert_string_equal(result.out, "");
}

static void public_header_compiles_as_c11_and_cpp(void **)
{
    const char *flags = format_text("-D_GNU_SOURCE -Wall -Wextra -pedantic-errors -Werror -fsyntax-only "
                                    "-I%s/worker/include program",
                                    source_root);
    write_file("program", "#include <drover.h>\n");
    run_shell_ok("cc -x c -std=c11 %s", flags);
    run_shell_ok("cc -x c++ -std=c++11 %s", flags);
}

/* Writes and compiles DIRECTORY/fINDEX.c, whose function fINDEX calls fCALLEE_INDEX. */
static void add_source(const char *directory, int index, int callee_index)
{
    write_file(format_text("%s/f%d.c", directory, index), "void f%d(void);\nvoid f%d(void) { f%d(); }\n",
               callee_index, index, callee_index);
    run_shell_ok("mkdir -p common supervisor worker build/obj/%s && cc -c %s/f%d.c -o build/obj/%s/f%d.o",
                 directory, directory, index, directory, index);
}

static void assert_layer_error(const char *message)
{
    struct command_result result = run_shell("%s/scripts/check-layers", source_root);
    assert_contains(result.out, message);
    assert_int_equal(result.status, 1);
}

static void layer_check_rejects_upward_symbol(void **)
{
    add_source("supervisor/core", 1, 2);
    add_source("supervisor/base", 2, 2);
    run_shell_ok("%s/scripts/check-layers", source_root);
    add_source("supervisor/base", 2, 1);
    assert_layer_error("supervisor/base/f2.c: uses f1 of supervisor/core/f1.c");
}

static void layer_check_rejects_include_within_layer(void **)
{
    add_source("supervisor/logger", 1, 1);
    write_file("supervisor/logger/f1.h", "#include \"supervisor/metrics/series.h\"\n");
    assert_layer_error("supervisor/logger/f1.h: includes supervisor/metrics/series.h");
}

static void layer_check_rejects_unlisted_directory(void **)
{
    add_source("supervisor/misc", 1, 1);
    assert_layer_error("supervisor/misc/f1.c: its directory is in no layer");
}

static void layer_check_rejects_cycle_of_six_files(void **)
{
    for (int i = 0; i < 5; i++)
        add_source("common", i, (i + 1) % 5);
    run_shell_ok("%s/scripts/check-layers", source_root);
    add_source("common", 4, 5);
    add_source("common", 5, 0);
    assert_layer_error("a cycle has 6 files");
}

int main(int argc, char **argv)
{
    AUTO_FREE char *directory = get_current_dir_name();
    source_root = directory;
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(old_compiler_gets_one_message),
        SYSTEM_TEST(public_header_compiles_as_c11_and_cpp),
        SYSTEM_TEST(layer_check_rejects_upward_symbol),
        SYSTEM_TEST(layer_check_rejects_include_within_layer),
        SYSTEM_TEST(layer_check_rejects_unlisted_directory),
        SYSTEM_TEST(layer_check_rejects_cycle_of_six_files),
    };
    return RUN_TESTS(tests, argc, argv);
}
