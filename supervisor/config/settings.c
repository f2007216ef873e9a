#include "supervisor/config/settings.h"

#include <ctype.h>
#include <string.h>

constexpr size_t MAX_WORD_LENGTH = 128;

static int normalize_character(char c)
{
    return c == '-' ? '_' : tolower((unsigned char)c);
}

static size_t compute_bounded_distance(const char *a, size_t a_length, const char *b, size_t b_length)
{
    if (a_length > MAX_WORD_LENGTH || b_length > MAX_WORD_LENGTH)
        return MAX(a_length, b_length);
    size_t rows[3][MAX_WORD_LENGTH + 1];
    for (size_t i = 0; i <= a_length; i++) {
        size_t *row = rows[i % 3], *previous_row = rows[(i + 2) % 3],
               *second_previous_row = rows[(i + 1) % 3];
        for (size_t j = 0; j <= b_length; j++) {
            if (i == 0 || j == 0) {
                row[j] = i + j;
                continue;
            }
            row[j] =
                MIN(MIN(row[j - 1], previous_row[j]) + 1,
                    previous_row[j - 1] + (normalize_character(a[i - 1]) != normalize_character(b[j - 1])));
            if (i > 1 && j > 1 && normalize_character(a[i - 1]) == normalize_character(b[j - 2]) &&
                normalize_character(a[i - 2]) == normalize_character(b[j - 1]))
                row[j] = MIN(row[j], second_previous_row[j - 2] + 1);
        }
    }
    return rows[a_length % 3][b_length];
}

size_t compute_edit_distance(const char *a, const char *b)
{
    return compute_bounded_distance(a, strlen(a), b, strlen(b));
}

/* Returns whether `name` is one of the space-separated `words`. `name` may omit underscores, as in
 * camelCase. */
static bool matches_key(const char *name, const char *words)
{
    while (words && *words) {
        const char *cursor = name;
        for (; *words && *words != ' '; words++) {
            if (normalize_character(*cursor) == *words)
                cursor++;
            else if (*words != '_')
                break;
        }
        if (!*cursor && (!*words || *words == ' '))
            return true;
        words = strchr(words, ' ');
        words = words ? words + 1 : nullptr;
    }
    return false;
}

const struct setting *setting_find(const char *name)
{
    if (strncasecmp(name, "env.", strlen("env.")) == 0)
        name = "env";
    for (size_t i = 0; i < setting_count; i++)
        if (matches_key(name, setting_table[i].key) || matches_key(name, setting_table[i].aliases))
            return &setting_table[i];
    return nullptr;
}

const struct setting *setting_find_by_letter(char letter)
{
    for (size_t i = 0; letter && i < setting_count; i++)
        if (setting_table[i].short_flag == letter)
            return &setting_table[i];
    return nullptr;
}

static size_t get_min_distance(const char *name, const char *words)
{
    size_t length = strlen(name), min_distance = SIZE_MAX;
    for (size_t size; words && *words; words += size + (words[size] == ' ')) {
        size = strcspn(words, " ");
        size_t distance = compute_bounded_distance(name, length, words, size);
        /* A prefix match, such as "drain" for "drain_timeout", counts as a distance of 2. */
        size_t prefix_length = MIN(length, size);
        if (prefix_length >= 3 && compute_bounded_distance(name, prefix_length, words, prefix_length) == 0)
            distance = MIN(distance, 2);
        min_distance = MIN(min_distance, distance);
    }
    return min_distance;
}

const char *setting_suggest_key(const char *name)
{
    const char *suggestion = nullptr;
    size_t min_distance = MAX(strlen(name) / 3, strlen(name) > 3 ? 2 : 1) + 1;
    for (size_t i = 0; i < setting_count; i++) {
        size_t distance = MIN(get_min_distance(name, setting_table[i].key),
                              get_min_distance(name, setting_table[i].aliases));
        if (setting_table[i].help && distance < min_distance) {
            min_distance = distance;
            suggestion = setting_table[i].key;
        }
    }
    return suggestion;
}

int setting_apply(const struct setting *setting, void *config, const char *text, struct error *err)
{
    if (setting->type->parse(setting->type, text, (char *)config + setting->offset, err) < 0)
        return error_wrap(err, "%s", setting->key);
    return 0;
}

int settings_init(enum setting_scope scope, void *config, struct error *err)
{
    memset(config, 0, scope == SCOPE_APP ? sizeof(struct app_config) : sizeof(struct primary_config));
    for (const struct setting *setting = setting_table; setting < setting_table + setting_count; setting++)
        if (setting->scope == scope && setting->default_value &&
            setting_apply(setting, config, setting->default_value, err) < 0)
            return -err->code;
    return 0;
}

void settings_deinit(enum setting_scope scope, void *config)
{
    for (const struct setting *setting = setting_table; setting < setting_table + setting_count; setting++)
        if (setting->scope == scope && setting->type->free_value)
            setting->type->free_value((char *)config + setting->offset);
    memset(config, 0, scope == SCOPE_APP ? sizeof(struct app_config) : sizeof(struct primary_config));
}
