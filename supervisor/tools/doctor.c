/* `drover doctor`: samples status reports and prints the findings of the diagnostic rules. */
#include <string.h>

#include "supervisor/base/terminal.h"
#include "supervisor/cli/doctor.h"
#include "supervisor/client/format.h"
#include "supervisor/client/selection.h"
#include "supervisor/config/settings.h"
#include "supervisor/tools/doctor_trends.h"
#include "supervisor/tools/tools.h"

constexpr msec_t DEFAULT_DURATION_MS = 4000;
constexpr msec_t MIN_DURATION_MS = 500;
constexpr msec_t MAX_DURATION_MS = 24 * 3600 * 1000;
constexpr int INTERVAL_COUNT = 24;
constexpr int MIN_SAMPLE_COUNT = 8;

struct doctor_session {
    const struct invocation *invocation;
    struct selection *selection;
    struct sample_history *history;
    msec_t duration;
};

static msec_t get_time_ms(void)
{
    return clock_get_usec(CLOCK_MONOTONIC) / 1000;
}

static const json_t *find_by_pid(const json_t *rows, int pid)
{
    const json_t *row;
    size_t i;
    json_array_foreach (rows, i, row)
        if (json_get_integer(row, "pid") == pid)
            return row;
    return nullptr;
}

/* Stores the stack only if `worker` was unresponsive for the whole request, because a stack from after the
 * block would be misleading. */
static void capture_stack(struct selection *selection, const char *name, struct worker_history *worker)
{
    AUTO_JSON json_t *responses = nullptr;
    struct error ignored;
    msec_t request_time_ms = get_time_ms();
    json_t *request = json_pack("{ss ss s[s] s{s[i]}}", "do", "inquire", "topic", "stack", "apps", name,
                                "slots", name, worker->slot);
    if (client_request(&selection->client, request, nullptr, nullptr, &responses, &ignored) < 0)
        return;
    msec_t elapsed_ms = get_time_ms() - request_time_ms;
    if (selection_open(selection, DETAILED_REPORT, nullptr, 0, &ignored) < 0)
        return;
    const char *stack = get_text_member(find_by_pid(responses, worker->pid), "text");
    const json_t *app;
    size_t i;
    json_array_foreach (selection->apps, i, app)
        if (*stack && !worker->stack &&
            json_get_integer(find_by_pid(json_object_get(app, "workers"), worker->pid), "silent_ms") >
                elapsed_ms)
            worker->stack = strdup(stack);
}

/* Captures at most one stack per interval, because each request can be slow. */
static void capture_next_stack(const struct doctor_session *session)
{
    FOR_EACH (app, session->history->apps)
        FOR_EACH (worker, app->workers)
            if (worker->is_blocked && !worker->stack &&
                worker->time_ms.last == session->history->time_ms.last) {
                capture_stack(session->selection, get_text_member(app->last_report, "name"), worker);
                return;
            }
}

static int take_sample(const struct doctor_session *session, struct error *err)
{
    struct selection *selection = session->selection;
    if (selection_open(selection, DETAILED_REPORT, session->invocation->argv, session->invocation->argc,
                       err) < 0 ||
        selection_require_primary(selection, err) < 0)
        return -err->code;
    if (json_array_size(selection->apps) == 0)
        return error_set(err, ENOENT, "there is no app to examine");
    return sample_history_add_report(session->history, selection->report, selection->apps, get_time_ms())
               ? 0
               : error_no_memory(err);
}

static int sample_and_diagnose(const struct doctor_session *session, json_t **findings, struct error *err)
{
    msec_t start_ms = get_time_ms();
    for (int i = 1; i <= INTERVAL_COUNT; i++) {
        capture_next_stack(session);
        msec_t remaining_ms = start_ms + session->duration * i / INTERVAL_COUNT - get_time_ms();
        if (remaining_ms < 0 && i <= INTERVAL_COUNT - MIN_SAMPLE_COUNT)
            continue;
        /* If the host is too busy to sample on schedule, still space out MIN_SAMPLE_COUNT samples: one or
         * two would detect nothing. */
        if (remaining_ms < 0 && session->history->sample_count < MIN_SAMPLE_COUNT)
            remaining_ms = session->duration / INTERVAL_COUNT;
        if (remaining_ms > 0)
            nanosleep(&(struct timespec){ remaining_ms / 1000, remaining_ms % 1000 * 1000000 }, nullptr);
        if (take_sample(session, err) < 0)
            return -err->code;
    }
    json_decref(*findings);
    *findings = doctor_diagnose(session->history);
    return *findings ? 0 : error_no_memory(err);
}

static bool has_condition(const json_t *findings, const char *condition)
{
    const json_t *finding;
    size_t i;
    json_array_foreach (findings, i, finding)
        if (strcmp(get_text_member(finding, "condition"), condition) == 0)
            return true;
    return false;
}

static void print_finding(const json_t *finding, bool with_remedy)
{
    const json_t *slot = json_object_get(finding, "slot");
    terminal_print_styled(stdout, STYLE_BOLD, "%s",
                          *get_text_member(finding, "app") ? get_text_member(finding, "app") : "all apps");
    if (json_is_integer(slot))
        terminal_printf(stdout, "[%lld] (pid %lld)", json_integer_value(slot),
                        json_get_integer(finding, "pid"));
    terminal_print_styled(stdout, STYLE_RED, ": %s\n", get_text_member(finding, "summary"));
    terminal_printf(stdout, "  %s\n", get_text_member(finding, "evidence"));
    for (const char *line = get_text_member(finding, "stack"); *(line += strspn(line, " \n"));) {
        int length = (int)strcspn(line, "\n");
        terminal_printf(stdout, "      %.*s\n", length, line);
        line += length;
    }
    if (with_remedy)
        terminal_printf(stdout, "  Remedy: %s\n\n", get_text_member(finding, "remedy"));
}

static void print_findings(const json_t *findings)
{
    const json_t *finding;
    size_t i;
    if (json_array_size(findings) == 0)
        terminal_print_styled(stdout, STYLE_GREEN, "Nothing is wrong.\n");
    json_array_foreach (findings, i, finding)
        print_finding(finding, !json_equal(json_object_get(finding, "condition"),
                                           json_object_get(json_array_get(findings, i + 1), "condition")));
}

static int parse_duration_flag(const struct invocation *invocation, msec_t *duration, struct error *err)
{
    const char *text = invocation_get_flag(invocation, "duration");
    *duration = DEFAULT_DURATION_MS;
    if (text && (parse_duration(text, duration, err) < 0 || *duration < MIN_DURATION_MS ||
                 *duration > MAX_DURATION_MS))
        return error_set(err, EUSAGE, "--duration takes a time from 500ms to 24h, not '%s'", text);
    return 0;
}

int tool_run_doctor(const struct invocation *invocation, struct error *err)
{
    AUTO_SELECTION struct selection selection = SELECTION_INIT;
    __attribute__((cleanup(sample_history_deinit))) struct sample_history history = {};
    AUTO_JSON json_t *findings = nullptr;
    struct doctor_session session = { invocation, &selection, &history };
    bool is_json = invocation_get_flag(invocation, "json");
    if (parse_duration_flag(invocation, &session.duration, err) < 0 || take_sample(&session, err) < 0)
        return -err->code;
    if (!is_json)
        terminal_print_progress("Sampling for %s.", format_duration(MAX(session.duration, 1000)).text);
    if (sample_and_diagnose(&session, &findings, err) < 0)
        return -err->code;
    if (has_condition(findings, "memory_growth")) {
        if (!is_json)
            terminal_print_progress(
                "Memory is growing. Sampling for the same duration again, to check whether it levels off.");
        if (sample_and_diagnose(&session, &findings, err) < 0)
            return -err->code;
    }
    doctor_add_trends(&selection, findings);
    if (is_json)
        terminal_print_json(findings);
    else
        print_findings(findings);
    return json_array_size(findings) > 0 ? EXIT_FAILURE : 0;
}
