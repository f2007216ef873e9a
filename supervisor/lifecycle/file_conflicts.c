#include "supervisor/lifecycle/file_conflicts.h"

#include "supervisor/base/log_paths.h"

struct app_files {
    const struct app_config *config;
    int worker_count;
};

/* Returns the path in `other` that equals a numbered path of `owner`, or nullptr. */
static const char *find_numbered_path(struct app_files owner, const struct app_config *other)
{
    const struct app_config *config = owner.config;
    int slot = log_path_get_added_number(config->pid_file, other->pid_file);
    if (slot > 0 && slot < MAX(owner.worker_count, config->workers.max) + config->spares)
        return other->pid_file;
    if (config->merge_logs || !other->merge_logs)
        return nullptr;
    const char *own_logs[] = { config->out_file, config->error_file, config->log_file },
               *other_logs[] = { other->out_file, other->error_file, other->log_file };
    for (size_t i = 0; i < countof(own_logs); i++)
        for (size_t k = 0; k < countof(other_logs); k++)
            if (log_path_get_added_number(own_logs[i], other_logs[k]) >= 0)
                return other_logs[k];
    return nullptr;
}

static int check_pair(struct app_files owner, const struct app_config *other, struct error *err)
{
    const char *path = find_numbered_path(owner, other);
    return path ? error_set(
                      err, EEXIST,
                      "%s is a file of %s, and also the numbered file of a worker of %s: change one path",
                      path, other->name, owner.config->name)
                : 0;
}

int file_conflicts_check(const struct app *app, const struct app_config *config, int worker_count,
                         struct error *err)
{
    if (!config->pid_file && !config->out_file && !config->error_file && !config->log_file)
        return 0;
    FOR_EACH (other, apps_get_first()) {
        const struct app_config *other_config = model_get_target_generation(&other->model).config;
        if (other != app &&
            (check_pair((struct app_files){ config, worker_count }, other_config, err) < 0 ||
             check_pair((struct app_files){ other_config, other->model.worker_count }, config, err) < 0))
            return -err->code;
    }
    return 0;
}
