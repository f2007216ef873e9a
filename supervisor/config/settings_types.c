#include "supervisor/config/settings_types.h"

#include <ctype.h>
#include <limits.h>
#include <sched.h>
#include <string.h>

#include "common/buffer.h"
#include "supervisor/base/string_list.h"

#define PARSER(name)                                                                                 \
    static int name([[maybe_unused]] const struct setting_type *type, const char *text, void *field, \
                    struct error *err)

static bool is_auto(const char *text)
{
    return strcasecmp(text, "auto") == 0;
}

static bool has_control_character(const char *text)
{
    for (const unsigned char *cursor = (const unsigned char *)text; *cursor; cursor++)
        if (*cursor < ' ' || *cursor == 0x7f || (cursor[0] == 0xc2 && cursor[1] >= 0x80 && cursor[1] < 0xa0))
            return true;
    return false;
}

/* ---- Text */

static void free_string_list(void *field)
{
    string_list_free(field);
}

PARSER(read_text)
{
    char *copy = strdup(text);
    if (!copy)
        return error_no_memory(err);
    free_pointee(field);
    *(char **)field = copy;
    return 0;
}

PARSER(read_item)
{
    return string_list_add(field, text) ? 0 : error_no_memory(err);
}

PARSER(read_name)
{
    if (has_control_character(text) || strchr(text, '/'))
        return error_set(err, EINVAL, "a name must contain no slash and no control character");
    if (!*text || strlen(text) > MAX_NAME_LENGTH)
        return error_set(err, EINVAL, "a name must have 1 to %d bytes", MAX_NAME_LENGTH);
    if (is_word_in_list(text, "all . .."))
        return error_set(err, EINVAL, "the name \"%s\" is reserved", text);
    return read_text(type, text, field, err);
}

PARSER(read_variable)
{
    if (strpbrk(text, "= ") || has_control_character(text))
        return error_set(err, EINVAL, "\"%s\" is not the name of a variable", text);
    return read_text(type, text, field, err);
}

PARSER(read_assignment)
{
    size_t length = strcspn(text, "= \t\n");
    if (length == 0 || text[length] != '=')
        return error_set(err, EINVAL, "write a variable as env.NAME = VALUE, with no space in its name");
    return read_item(type, text, field, err);
}

PARSER(read_health_url)
{
    if (strchr(text, ' ') || has_control_character(text))
        return error_set(err, EINVAL, "a URL must contain no space and no control character");
    if (text[0] == '/')
        return read_text(type, text, field, err);
    if (!text_starts_with(text, "http://"))
        return error_set(err, EINVAL, "\"%s\" is neither a /path nor http://HOST:PORT/path", text);
    const char *host = text + strlen("http://");
    AUTO_FREE char *authority = strndup(host, strcspn(host, "/"));
    struct address address;
    if (!authority)
        return error_no_memory(err);
    return address_parse(authority, &address, err) < 0 ? -err->code : read_text(type, text, field, err);
}

static int read_relative_path(const struct setting_type *type, const char *text, void *field,
                              struct error *err)
{
    if (text[0] == '/' || !text[strspn(text, "./")] || text_starts_with(text, "../") ||
        strstr(text, "/../") || text_ends_with(text, "/.."))
        return error_set(err, EINVAL, "expected a relative path inside cwd, not \"%s\"", text);
    return read_item(type, text, field, err);
}

#define TEXT(name, parser) .value_name = (name), .parse = (parser), .free_value = free_pointee
#define LIST(name, parser) \
    .value_name = (name), .parse = (parser), .free_value = free_string_list, .is_repeatable = true

const struct setting_type type_text = { TEXT("TEXT", read_text) };
const struct setting_type type_name = { TEXT("NAME", read_name) };
const struct setting_type type_label = { TEXT("LABEL", read_text) };
const struct setting_type type_command = { TEXT("COMMAND", read_text) };
const struct setting_type type_program = { TEXT("PROGRAM", read_text) };
const struct setting_type type_user = { TEXT("USER", read_text) };
const struct setting_type type_group = { TEXT("GROUP", read_text) };
const struct setting_type type_cron = { TEXT("CRON", read_text) };
const struct setting_type type_variable = { TEXT("NAME", read_variable) };
const struct setting_type type_health_url = { TEXT("URL", read_health_url) };
const struct setting_type type_path = { TEXT("PATH", read_text), .is_path = true };
const struct setting_type type_optional_path = { TEXT("PATH", read_text), .is_path = true,
                                                 .arity = ARITY_OPTIONAL };
const struct setting_type type_assignment = { LIST("NAME=VALUE", read_assignment) };
const struct setting_type type_patterns = { LIST("PATTERNS", read_item), .separators = ", \t" };
const struct setting_type type_names = { LIST("NAMES", read_item), .separators = ", \t" };
const struct setting_type type_paths = { LIST("PATHS", read_item), .separators = ",", .is_path = true };
const struct setting_type type_relative_paths = { LIST("PATHS", read_relative_path), .separators = ", \t" };
const struct setting_type type_watch = { LIST("PATHS", read_item), .separators = ",", .is_path = true,
                                         .arity = ARITY_OPTIONAL };

/* ---- Choices. Each list is in the order of its enum. */

PARSER(read_bool)
{
    return parse_bool(text, field, err);
}

PARSER(read_choice)
{
    for (int i = 0; type->choices[i]; i++) {
        if (compute_edit_distance(text, type->choices[i]) == 0) {
            *(int *)field = i;
            return 0;
        }
    }
    AUTO_BUFFER struct buffer choice_list = {};
    for (int i = 0; type->choices[i]; i++)
        buffer_printf(&choice_list, "%s%s",
                      i == 0                 ? ""
                      : type->choices[i + 1] ? ", "
                                             : " or ",
                      type->choices[i]);
    return error_set(err, EINVAL, "\"%s\" is not %s", text, buffer_get_text(&choice_list));
}

PARSER(read_toggle)
{
    bool is_enabled;
    if (parse_bool(text, &is_enabled, err) < 0)
        return read_choice(type, text, field, err);
    *(enum toggle *)field = is_enabled ? TOGGLE_ON : TOGGLE_OFF;
    return 0;
}

#define CHOICES(...) .choices = ((const char *const[]){ __VA_ARGS__, nullptr })

const struct setting_type type_bool = { "BOOL", ARITY_NONE, .parse = read_bool };
const struct setting_type type_toggle = { "BOOL", ARITY_OPTIONAL, CHOICES("auto", "false", "true"),
                                          .parse = read_toggle };
const struct setting_type type_runtime = { "KIND", CHOICES("auto", "native", "node", "plain"),
                                           .parse = read_choice };
const struct setting_type type_dispatch = { "MODE", CHOICES("reuseport", "round-robin", "shared"),
                                            .parse = read_choice };
const struct setting_type type_log_format = { "FORMAT", CHOICES("text", "json"), .parse = read_choice };

/* ---- Numbers */

PARSER(read_int64)
{
    char *end;
    errno = 0;
    long long number = strtoll(text, &end, 10);
    if (end == text || *end || errno || number < type->min || number > type->max)
        return error_set(err, EINVAL, "\"%s\" is not a whole number from %lld to %lld", text,
                         (long long)type->min, (long long)type->max);
    *(int64_t *)field = number;
    return 0;
}

PARSER(read_int)
{
    int64_t number = 0;
    if (read_int64(type, text, &number, err) < 0)
        return -err->code;
    *(int *)field = (int)number;
    return 0;
}

static int set_auto(int *field)
{
    *field = SETTING_AUTO;
    return 0;
}

PARSER(read_auto_int)
{
    return is_auto(text) ? set_auto(field) : read_int(type, text, field, err);
}

PARSER(read_mode)
{
    char *end;
    long mode = strtol(text, &end, 8);
    if (is_auto(text))
        return set_auto(field);
    if (!isdigit((unsigned char)*text) || *end || mode > 0777)
        return error_set(err, EINVAL, "\"%s\" is not an octal mode from 000 to 777", text);
    *(int *)field = (int)mode;
    return 0;
}

PARSER(read_signal)
{
    return is_auto(text) ? set_auto(field) : parse_signal(text, field, err);
}

static void free_int_list(void *field)
{
    struct int_list *numbers = field;
    free(numbers->items);
    *numbers = (struct int_list){};
}

static int add_number(struct int_list *numbers, int number, struct error *err)
{
    for (size_t i = 0; i < numbers->count; i++)
        if (numbers->items[i] == number)
            return 0;
    int *items = reallocarray(numbers->items, numbers->count + 1, sizeof *items);
    if (!items)
        return error_no_memory(err);
    items[numbers->count++] = number;
    numbers->items = items;
    return 0;
}

PARSER(read_number_item)
{
    int number = 0;
    return read_int(type, text, &number, err) < 0 ? -err->code : add_number(field, number, err);
}

PARSER(read_cpus)
{
    free_int_list(field);
    CONTAINER_OF(field, struct app_config, cpu_affinity)->pin_workers = is_auto(text);
    if (is_auto(text))
        return 0;
    for (const char *cursor = text; *cursor; cursor += strspn(cursor, ", ")) {
        char *end;
        long first = strtol(cursor, &end, 10), last = first;
        if (*end == '-' && isdigit((unsigned char)end[1]))
            last = strtol(end + 1, &end, 10);
        if (!isdigit((unsigned char)*cursor) || last < first || last >= CPU_SETSIZE)
            return error_set(err, EINVAL, "\"%s\" is neither auto nor a list of CPUs such as 0,2-3", text);
        for (long cpu = first; cpu <= last; cpu++)
            if (add_number(field, (int)cpu, err) < 0)
                return -err->code;
        cursor = end;
    }
    return 0;
}

PARSER(read_workers)
{
    return parse_workers(text, field, err);
}

const struct setting_type type_count = { "N", .max = INT_MAX, .parse = read_int };
const struct setting_type type_spares = { "N", .max = MAX_WORKERS, .parse = read_int };
const struct setting_type type_backlog = { "N", .min = 1, .max = INT_MAX, .parse = read_int };
const struct setting_type type_batch = { "N", .min = 1, .max = MAX_WORKERS, .parse = read_auto_int };
const struct setting_type type_nice = { "N", .min = -20, .max = 19, .parse = read_int };
const struct setting_type type_threads = { "N", .min = 1, .max = 1024, .parse = read_int };
const struct setting_type type_requests = { "N", .max = INT64_C(1000000000000), .parse = read_int64 };
const struct setting_type type_mode = { "MODE", .parse = read_mode };
const struct setting_type type_signal = { "SIGNAL", .parse = read_signal };
const struct setting_type type_workers = { "COUNT", .parse = read_workers };
const struct setting_type type_cpus = { "CPUS", .parse = read_cpus, .free_value = free_int_list };
const struct setting_type type_exit_codes = {
    "CODES",    .is_repeatable = true,     .separators = ", \t",
    .max = 255, .parse = read_number_item, .free_value = free_int_list,
};

/* ---- Durations and sizes */

PARSER(read_duration)
{
    if (parse_duration(text, field, err) < 0)
        return -err->code;
    if (*(msec_t *)field < type->min)
        return error_set(err, EINVAL, "it must be at least %dms", (int)type->min);
    return 0;
}

PARSER(read_auto_duration)
{
    *(msec_t *)field = SETTING_AUTO;
    return is_auto(text) ? 0 : read_duration(type, text, field, err);
}

PARSER(read_size)
{
    int64_t *bytes = field;
    if (parse_size(text, bytes, err) < 0)
        return -err->code;
    if (*bytes > 0 && *bytes < type->min)
        return error_set(err, EINVAL, "%s is only %d bytes; give a unit, as in 512M", text, (int)*bytes);
    return 0;
}

const struct setting_type type_duration = { "DURATION", .parse = read_duration };
const struct setting_type type_period = { "DURATION", .min = 10, .parse = read_duration };
const struct setting_type type_auto_duration = { "DURATION", .parse = read_auto_duration };
const struct setting_type type_size = { "SIZE", .min = 1 << 10, .parse = read_size };
const struct setting_type type_memory = { "SIZE", .min = 1 << 20, .parse = read_size };

/* ---- Addresses */

PARSER(read_address)
{
    *(struct address *)field = (struct address){};
    return strcasecmp(text, "off") == 0 ? 0 : address_parse(text, field, err);
}

static void free_address_list(void *field)
{
    struct address_list *addresses = field;
    free(addresses->items);
    *addresses = (struct address_list){};
}

PARSER(read_address_item)
{
    struct address_list *addresses = field;
    struct address *items = reallocarray(addresses->items, addresses->count + 1, sizeof *items);
    if (!items)
        return error_no_memory(err);
    addresses->items = items;
    if (address_parse(text, &items[addresses->count], err) < 0)
        return -err->code;
    addresses->count++;
    return 0;
}

const struct setting_type type_address = { "ADDRESS", .parse = read_address };
const struct setting_type type_addresses = {
    "ADDRESSES",
    .is_repeatable = true,
    .separators = ", \t",
    .parse = read_address_item,
    .free_value = free_address_list,
};
