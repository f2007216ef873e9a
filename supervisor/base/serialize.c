#include "supervisor/base/serialize.h"

#include <fcntl.h>

#include "supervisor/base/transaction.h"

static struct buffer registered_fds;
static struct checkpoint_record *fd_owner;

void serialize_set_fd_owner(struct checkpoint_record *record)
{
    fd_owner = record;
}

bool serialize_is_checkpoint(void)
{
    return fd_owner != nullptr;
}

void serialize_begin(void)
{
    buffer_free(&registered_fds);
}

void serialize_record_failure(void)
{
    registered_fds.has_failed = true;
}

bool serialize_has_failed(void)
{
    return registered_fds.has_failed;
}

void serialize_set_fds_inheritable(bool is_inheritable)
{
    const int *fds = (const int *)(void *)registered_fds.data;
    for (size_t i = 0; i < registered_fds.length / sizeof *fds; i++)
        fcntl(fds[i], F_SETFD, is_inheritable ? 0 : FD_CLOEXEC);
}

void serialize_append(json_t *array, json_t *item)
{
    if (json_array_append_new(array, item) < 0)
        serialize_record_failure();
}

void serialize_set(json_t *object, const char *key, json_t *item)
{
    if (json_object_set_new(object, key, item) < 0)
        serialize_record_failure();
}

json_t *serialize_fd(int fd)
{
    if (fd_owner)
        fd_set_owner(fd, fd_owner);
    else if (fd >= 0)
        buffer_append(&registered_fds, &fd, sizeof fd);
    return json_integer(fd);
}

json_t *serialize_fds(const int *fds, size_t count)
{
    json_t *array = json_array();
    for (size_t i = 0; i < count; i++)
        serialize_append(array, serialize_fd(fds[i]));
    return array;
}

int deserialize_fd(const json_t *json)
{
    json_int_t fd = json_is_integer(json) ? json_integer_value(json) : -1;
    if (fd <= STDERR_FILENO || fd > INT32_MAX || fcntl((int)fd, F_SETFD, FD_CLOEXEC) < 0)
        return -1;
    /* Registered again, so that the previous program inherits it if the restore fails. */
    buffer_append(&registered_fds, &(int){ (int)fd }, sizeof(int));
    fd_set_owner((int)fd, &checkpoint_root);
    return (int)fd;
}

json_t *serialize_counters(const void *counters, size_t size)
{
    const uint64_t *values = counters;
    size_t count = size / sizeof *values;
    while (count > 0 && values[count - 1] == 0)
        count--;
    json_t *array = json_array();
    for (size_t i = 0; i < count; i++)
        serialize_append(array, json_integer((json_int_t)values[i]));
    return array;
}

void deserialize_counters(void *counters, size_t size, const json_t *json)
{
    for (size_t i = 0; i < size / sizeof(uint64_t); i++)
        ((uint64_t *)counters)[i] = (uint64_t)json_integer_value(json_array_get(json, i));
}
