#include "supervisor/config/invocation.h"

static const char *find_last_value(const struct string_list *list, const char *name)
{
    const char *value = nullptr;
    for (size_t i = list->count; !value && i-- > 0;)
        value = assignment_get_value(list->items[i], name);
    return value;
}

const char *invocation_get_flag(const struct invocation *invocation, const char *name)
{
    return find_last_value(&invocation->flags, name);
}

const char *invocation_get_setting(const struct invocation *invocation, const char *key)
{
    return find_last_value(&invocation->settings, key);
}

void invocation_deinit(struct invocation *invocation)
{
    free(invocation->argv);
    string_list_free(&invocation->flags);
    string_list_free(&invocation->settings);
    *invocation = (struct invocation){};
}
