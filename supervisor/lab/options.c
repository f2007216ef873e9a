#include "supervisor/lab/options.h"

#include <libgen.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "supervisor/base/terminal.h"
#include "supervisor/config/settings.h"
#include "supervisor/lab/isolated_instance.h"
#include "supervisor/lab/report_format.h"
#include "supervisor/lab/request.h"

constexpr int DEFAULT_TIMEOUT_MS = 10000;
constexpr int MAX_FLAG_DURATION_MS = 3600 * 1000;
/* Few enough that each is reused several times a second, as behind a proxy. */
constexpr int MIXED_KEEP_ALIVE_CONNECTIONS = 16;
constexpr int PROBE_COUNT = 5;
constexpr int REPORT_FORMAT = 1;

static int make_usage_error(struct error *err, const char *flag)
{
    err->code = EUSAGE;
    return flag ? error_wrap(err, "--%s", flag) : -EUSAGE;
}

int lab_parse_number_flag(const struct invocation *invocation, const char *name, int min, int max,
                          int *number, struct error *err)
{
    const char *text = invocation_get_flag(invocation, name);
    if (!text)
        return 0;
    char *end;
    long long value = strtoll(text, &end, 10);
    if (end == text || *end || value < min || value > max)
        return error_set(err, EUSAGE, "--%s: \"%s\" is not a number from %d to %d", name, text, min, max);
    *number = (int)value;
    return 0;
}

int lab_parse_path_flag(const struct invocation *invocation, const char *name, const char **path,
                        struct error *err)
{
    AUTO_BUFFER struct buffer request = {};
    *path = invocation_get_flag(invocation, name);
    if (request_format(&(struct load_options){ .path = *path }, &request, err) == 0)
        return 0;
    err->code = EUSAGE;
    return error_wrap(err, "--%s", name);
}

int lab_parse_duration_flag(const struct invocation *invocation, const char *name, msec_t *duration,
                            struct error *err)
{
    const char *text = invocation_get_flag(invocation, name);
    if (!text)
        return 0;
    if (parse_duration(text, duration, err) < 0)
        return make_usage_error(err, name);
    if (*duration <= 0 || *duration > MAX_FLAG_DURATION_MS)
        return error_set(err, EUSAGE, "--%s: \"%s\" is not from 1ms to 1h", name, text);
    return 0;
}

void lab_parse_list_flag(const struct invocation *invocation, const char *name, struct string_list *words)
{
    for (size_t i = 0; i < invocation->flags.count; i++) {
        const char *cursor = assignment_get_value(invocation->flags.items[i], name);
        for (size_t length; cursor && *(cursor += strspn(cursor, ", ")); cursor += length) {
            length = strcspn(cursor, ", ");
            string_list_add_bytes(words, cursor, length);
        }
    }
}

static int read_request(const struct invocation *invocation, struct lab_options *options, struct error *err)
{
    struct load_options *load = &options->load;
    const char *body = invocation_get_flag(invocation, "body"),
               *method = invocation_get_flag(invocation, "method");
    if (body && *body == '@' && buffer_read_file(&options->body, body + 1, LOAD_MAX_BODY, err) < 0)
        return error_wrap(err, "--body");
    if (body && *body != '@')
        buffer_puts(&options->body, body);
    load->body = body ? buffer_get_text(&options->body) : nullptr;
    load->body_size = options->body.length;
    load->method = method ? method : body ? "POST" : "GET";
    load->path = invocation_get_flag(invocation, "path") ? invocation_get_flag(invocation, "path") : "/";
    for (size_t i = 0; i < invocation->flags.count; i++) {
        const char *header = assignment_get_value(invocation->flags.items[i], "header");
        if (header && !string_list_add(&load->headers, header))
            return error_no_memory(err);
    }
    AUTO_BUFFER struct buffer request = {};
    return request_format(load, &request, err) < 0 ? make_usage_error(err, nullptr) : 0;
}

/* A stalled app can leave thousands of connections open. */
static void raise_descriptor_limit(void)
{
    struct rlimit fd_limit;
    if (getrlimit(RLIMIT_NOFILE, &fd_limit) < 0)
        return;
    fd_limit.rlim_cur = MAX(fd_limit.rlim_cur, MIN(fd_limit.rlim_max, 2 * LOAD_MAX_CONNECTIONS));
    setrlimit(RLIMIT_NOFILE, &fd_limit);
}

int lab_options_read(const struct invocation *invocation, struct lab_options *options, struct error *err)
{
    struct load_options *load = &options->load;
    const char *address = invocation_get_flag(invocation, "address");
    bool keep_alive = invocation_get_flag(invocation, "keep-alive"),
         new_connections = invocation_get_flag(invocation, "new-connections");
    if (keep_alive && new_connections)
        return error_set(err, EUSAGE, "give --keep-alive or --new-connections, not both");
    if (keep_alive || new_connections) {
        load->new_connections = new_connections;
        load->mixes_connections = false;
    }
    if (address && address_parse(address, &options->requested_address, err) < 0)
        return make_usage_error(err, "address");
    load->timeout = DEFAULT_TIMEOUT_MS;
    raise_descriptor_limit();
    if (lab_parse_number_flag(invocation, "rate", 1, LOAD_MAX_RATE, &load->rate, err) < 0 ||
        lab_parse_number_flag(invocation, "connections", 1, LOAD_MAX_CONNECTIONS, &load->max_connections,
                              err) < 0 ||
        lab_parse_number_flag(invocation, "status", 100, 599, &load->expected_status, err) < 0 ||
        lab_parse_duration_flag(invocation, "request-timeout", &load->timeout, err) < 0 ||
        read_request(invocation, options, err) < 0)
        return -err->code;
    if (!load->max_connections && !load->new_connections)
        load->max_connections =
            load->mixes_connections ? MIXED_KEEP_ALIVE_CONNECTIONS : LOAD_DEFAULT_CONNECTIONS;
    return lab_check_output(invocation, "html", err);
}

void lab_options_deinit(struct lab_options *options)
{
    string_list_free(&options->load.headers);
    buffer_free(&options->body);
}

int lab_confirm(const struct invocation *invocation, const char *question, struct error *err)
{
    if (invocation_get_flag(invocation, "yes"))
        return 0;
    if (!isatty(STDIN_FILENO))
        return error_set(err, EPERM, "%s Add --yes to continue", question);
    terminal_print_styled(stderr, STYLE_YELLOW, "%s Continue? [y/N] ", question);
    char reply[64], word[8];
    if (fgets(reply, sizeof reply, stdin) && sscanf(reply, "%7s", word) == 1 &&
        (strcasecmp(word, "y") == 0 || strcasecmp(word, "yes") == 0))
        return 0;
    return error_set(err, ECANCELED, "nothing was done");
}

int lab_confirm_isolated_instance(const struct invocation *invocation, const json_t *resolved_config,
                                  struct error *err)
{
    const char *name = json_get_string(json_array_get(json_object_get(resolved_config, "apps"), 0), "name");
    terminal_printf(stderr,
                    "This runs a private copy of %s on ports of its own.\n"
                    "The copy still reaches the app's real databases, queues and files.\n",
                    name);
    AUTO_JSON json_t *live_app = isolated_instance_find_live_app(resolved_config);
    if (!live_app)
        return 0;
    if (isolated_instance_check_live_app(resolved_config, live_app, err) < 0)
        return -err->code;
    return lab_confirm(invocation, "The same app is live here, and will share those and this machine's CPUs.",
                       err);
}

int lab_probe_app(struct load_options load, struct error *err)
{
    struct trace trace;
    load.rate = 0;
    load.mixes_connections = false;
    load.max_requests = load.max_connections = PROBE_COUNT;
    if (load_run(&load, &trace, err) < 0)
        return -err->code;
    struct request_sample last = trace.count ? trace.samples[trace.count - 1] : (struct request_sample){};
    bool has_succeeded = trace_summarize(&trace).outcome_counts[OUTCOME_OK] > 0;
    trace_deinit(&trace);
    if (has_succeeded)
        return 0;
    if (last.status)
        return error_set(err, EPROTO,
                         "the app responds to %s %s with status %d: choose another --path or --status",
                         load.method, load.path, last.status);
    return error_set(err, EPROTO,
                     "the app does not respond to %s %s (%s): the client speaks HTTP/1.1, without TLS",
                     load.method, load.path, request_outcome_get_name(last.outcome));
}

json_t *lab_begin_report(const struct app_definition *definition, const struct load_options *load)
{
    return json_pack("{si ss sI so ss s{ss so si sb sb sI so}}", "format", REPORT_FORMAT, "version",
                     DROVER_VERSION, "started", (json_int_t)(clock_get_usec(CLOCK_REALTIME) / 1000), "app",
                     json_from_text(definition->config.name), "runtime",
                     setting_find("runtime")->type->choices[definition->config.runtime], "load", "method",
                     load->method, "path", json_from_text(load->path), "rate", load->rate, "keep_alive",
                     !load->new_connections, "mixed", load->mixes_connections, "send_pause_us",
                     (json_int_t)load->send_pause * 1000, "connections",
                     load->max_connections ? json_integer(load->max_connections) : json_null());
}

int lab_check_output(const struct invocation *invocation, const char *flag, struct error *err)
{
    const char *path = invocation_get_flag(invocation, flag);
    if (!path)
        return 0;
    struct stat status;
    bool exists = stat(path, &status) == 0;
    if (!*path || (exists && S_ISDIR(status.st_mode)))
        return error_set(err, EUSAGE, "--%s: \"%s\" is not the name of a file", flag, path);
    char directory[PATH_MAX];
    snprintf(directory, sizeof directory, "%s", path);
    return access(exists ? path : dirname(directory), W_OK) < 0 ? error_sys(err, "--%s: %s", flag, path) : 0;
}

int lab_write_output(const struct invocation *invocation, const char *flag, const json_t *report,
                     void (*render)(const json_t *report, struct buffer *text), struct error *err)
{
    const char *path = invocation_get_flag(invocation, flag);
    if (!path)
        return 0;
    AUTO_BUFFER struct buffer text = {};
    render(report, &text);
    if (text.has_failed)
        return error_no_memory(err);
    FILE *file = fopen(path, "we");
    if (!file)
        return error_sys(err, "create %s", path);
    bool is_written = fwrite(text.data, 1, text.length, file) == text.length;
    if (fclose(file) != 0 || !is_written)
        return error_sys(err, "write %s", path);
    lab_print_progress("Wrote %s\n", path);
    return 0;
}
