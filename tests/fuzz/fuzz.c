/* The libFuzzer entry point, and the helpers of fuzz.h. */
#include "tests/fuzz/fuzz.h"

#include <stdio.h>
#include <string.h>

bool fuzz_is_running;

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    static bool is_set_up;
    if (!is_set_up)
        fuzz_set_up();
    is_set_up = fuzz_is_running = true;
    fuzz_run_input((const char *)bytes, size);
    fuzz_is_running = false;
    return 0;
}

void fuzz_fail(const char *file, int line, const char *condition)
{
    void __sanitizer_report_error_summary(const char *summary);
    char text[512];
    snprintf(text, sizeof text, "%s:%d: assertion failed: %s", file, line, condition);
    __sanitizer_report_error_summary(text); /* The target's own stderr is closed. */
    abort();
}

const char *fuzz_get_directory(void)
{
    const char *directory = getenv("FUZZ_DIRECTORY");
    REQUIRE(directory && *directory == '/');
    return directory;
}

bool byte_span_next_token(struct byte_span *remaining, char separator, struct byte_span *token)
{
    if (remaining->size == 0)
        return false;
    const char *end = memchr(remaining->bytes, separator, remaining->size);
    *token = (struct byte_span){ remaining->bytes, end ? (size_t)(end - remaining->bytes) : remaining->size };
    size_t consumed = token->size + (end != nullptr);
    *remaining = (struct byte_span){ remaining->bytes + consumed, remaining->size - consumed };
    return true;
}

bool check_result(int result, const struct error *err)
{
    REQUIRE(result >= 0 || (result == -err->code && err->text[0]));
    return result >= 0;
}
