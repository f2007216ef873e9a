/* The label of the current TEST_CASE. A failed assertion leaves the test with longjmp, which skips the
 * cleanup handlers of TEST_CASE, so the label still names the failed case when the teardown runs. */
#include "tests/harness/internal.h"

static char label[1024];

size_t harness_enter_case(const char *format, ...)
{
    size_t outer_length = strlen(label);
    if (outer_length)
        snprintf(label + outer_length, sizeof label - outer_length, " > ");
    size_t length = strlen(label);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(label + length, sizeof label - length, format, arguments);
    va_end(arguments);
    return outer_length;
}

void harness_leave_case(const size_t *outer_length)
{
    label[*outer_length] = '\0';
}

void report_failed_case(void)
{
    if (*label)
        fprintf(stderr, "[   CASE   ] --- %s\n", label);
    *label = '\0';
}
