#include "supervisor/config/yaml_file.h"

#include <yaml.h>

#include "supervisor/config/text.h"
#include "supervisor/config/text_file.h"

/* The size limit applies after alias expansion, because a few lines of aliases can expand to gigabytes. */
constexpr int MAX_DEPTH = 64;
constexpr size_t MAX_EXPANDED_SIZE = 4 * CONFIG_FILE_MAX_SIZE;
constexpr size_t NODE_OVERHEAD = 16;

struct yaml_reader {
    yaml_parser_t parser;
    yaml_event_t event;
    json_t *anchors; /* maps an anchor's name to [value, expanded size] */
    size_t expanded_size, line;
    struct error *err;
};

static int read_next_event(struct yaml_reader *reader)
{
    yaml_parser_t *parser = &reader->parser;
    yaml_event_delete(&reader->event);
    if (yaml_parser_parse(parser, &reader->event)) {
        reader->line = reader->event.start_mark.line;
        return 0;
    }
    if (parser->error == YAML_READER_ERROR)
        return error_set(reader->err, EILSEQ, "%s at byte %zu; save it as UTF-8", parser->problem,
                         parser->problem_offset);
    reader->line = parser->problem_mark.line;
    return error_set(reader->err, EINVAL, "%s", parser->problem ? parser->problem : "out of memory");
}

static json_t *read_scalar(const yaml_event_t *event)
{
    const char *text = (const char *)event->data.scalar.value;
    if (!event->data.scalar.plain_implicit)
        return json_string(text);
    if (!*text || is_word_in_list(text, "~ null Null NULL"))
        return json_null();
    if (is_word_in_list(text, "true True TRUE false False FALSE"))
        return json_boolean(strchr("tT", *text));
    AUTO_FREE char *as_number = text_printf("%lld", strtoll(text, nullptr, 10));
    return strcmp(as_number, text) == 0 ? json_integer(strtoll(text, nullptr, 10)) : json_string(text);
}

static void apply_merge_key(json_t *object, json_t *value)
{
    json_object_update_missing(object, value);
    for (size_t i = 0; i < json_array_size(value); i++)
        json_object_update_missing(object, json_array_get(value, i));
}

static int read_node(struct yaml_reader *reader, int depth, json_t **json);

static int read_members(struct yaml_reader *reader, int depth, json_t *container)
{
    while (read_next_event(reader) == 0) {
        if (reader->event.type == YAML_SEQUENCE_END_EVENT || reader->event.type == YAML_MAPPING_END_EVENT)
            return 0;
        bool is_mapping = json_is_object(container);
        if (is_mapping && reader->event.type != YAML_SCALAR_EVENT)
            return error_set(reader->err, EINVAL, "a key must be plain text");
        AUTO_FREE char *key = is_mapping ? text_copy((const char *)reader->event.data.scalar.value) : nullptr;
        AUTO_JSON json_t *value = nullptr;
        if ((is_mapping && read_next_event(reader) < 0) || read_node(reader, depth + 1, &value) < 0)
            break;
        if (!is_mapping)
            json_array_append(container, value);
        else if (strcmp(key, "<<") == 0)
            apply_merge_key(container, value);
        else
            json_object_set(container, key, value);
    }
    return -reader->err->code;
}

static int read_alias(struct yaml_reader *reader, json_t **json)
{
    const char *name = (const char *)reader->event.data.alias.anchor;
    const json_t *anchor = json_object_get(reader->anchors, name);
    if (!anchor)
        return error_set(reader->err, EINVAL, "*%s names no earlier anchor", name);
    *json = json_incref(json_array_get(anchor, 0));
    reader->expanded_size += json_integer_value(json_array_get(anchor, 1));
    return reader->expanded_size > MAX_EXPANDED_SIZE
               ? error_set(reader->err, EFBIG, "its aliases expand beyond the size limit")
               : 0;
}

/* Reads the node at the current event. The caller releases *json, even after a failure. */
static int read_node(struct yaml_reader *reader, int depth, json_t **json)
{
    const yaml_event_t *event = &reader->event;
    if (depth > MAX_DEPTH)
        return error_set(reader->err, EINVAL, "nested deeper than %d levels", MAX_DEPTH);
    if (event->type == YAML_ALIAS_EVENT)
        return read_alias(reader, json);
    bool is_scalar = event->type == YAML_SCALAR_EVENT, is_sequence = event->type == YAML_SEQUENCE_START_EVENT;
    const yaml_char_t *name = is_scalar     ? event->data.scalar.anchor
                              : is_sequence ? event->data.sequence_start.anchor
                                            : event->data.mapping_start.anchor;
    AUTO_FREE char *anchor = name ? text_copy((const char *)name) : nullptr;
    size_t size_before = reader->expanded_size;
    reader->expanded_size += NODE_OVERHEAD + (is_scalar ? event->data.scalar.length : 0);
    *json = is_scalar ? read_scalar(event) : is_sequence ? json_array() : json_object();
    if (!*json)
        return error_set(reader->err, EILSEQ, "a value is not UTF-8");
    if (!is_scalar && read_members(reader, depth, *json) < 0)
        return -reader->err->code;
    if (anchor)
        json_object_set_new(reader->anchors, anchor,
                            json_pack("[OI]", *json, (json_int_t)(reader->expanded_size - size_before)));
    return 0;
}

static int read_stream(struct yaml_reader *reader, json_t **json)
{
    while (read_next_event(reader) == 0) {
        if (reader->event.type == YAML_STREAM_END_EVENT)
            return 0;
        if (reader->event.type != YAML_DOCUMENT_START_EVENT)
            continue;
        AUTO_JSON json_t *document = nullptr;
        if (read_next_event(reader) < 0 || read_node(reader, 0, &document) < 0)
            break;
        if (*json && !json_is_null(document))
            return error_set(reader->err, EINVAL, "a second document ends here; put all apps in one");
        if (!json_is_null(document))
            *json = json_incref(document);
    }
    return -reader->err->code;
}

/* Returns a hint for a tab or no-break space, which libyaml's messages do not mention and editors do not
 * show. */
static const char *describe_invisible_cause(const char *text, size_t line)
{
    const char *cursor = text;
    for (; line > 0 && strchr(cursor, '\n'); line--)
        cursor = strchr(cursor, '\n') + 1;
    if (cursor[strspn(cursor, " ")] == '\t')
        return "; indent with spaces, and not with tabs";
    const char *no_break_space = strstr(text, "\xc2\xa0");
    return no_break_space && no_break_space < strchrnul(cursor, '\n')
               ? "; a no-break space at or above that line may be the cause"
               : "";
}

int yaml_file_parse(const char *text, const char *path, json_t **json, struct error *err)
{
    AUTO_JSON json_t *anchors = exit_if_null(json_object());
    AUTO_JSON json_t *document = nullptr;
    struct yaml_reader reader = { .anchors = anchors, .err = err };
    if (!yaml_parser_initialize(&reader.parser))
        return error_no_memory(err);
    yaml_parser_set_input_string(&reader.parser, (const unsigned char *)text, strlen(text));
    int result = read_stream(&reader, &document);
    yaml_event_delete(&reader.event);
    yaml_parser_delete(&reader.parser);
    if (result == -EILSEQ)
        return error_wrap(err, "%s", path);
    if (result < 0) {
        AUTO_FREE char *problem = text_copy(err->text);
        return error_set(err, err->code, "%s:%zu: %s%s", path, reader.line + 1, problem,
                         describe_invisible_cause(text, reader.line));
    }
    *json = document ? json_incref(document) : json_null();
    return 0;
}
