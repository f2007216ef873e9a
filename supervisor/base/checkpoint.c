#include "supervisor/base/checkpoint.h"

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "supervisor/base/child_watcher.h"
#include "supervisor/base/clock.h"
#include "supervisor/base/init_link.h"
#include "supervisor/base/log.h"

/* The log is rewritten when it exceeds this multiple of its size after the last rewrite, plus the minimum. */
constexpr size_t COMPACTION_RATIO = 8;
constexpr size_t MIN_COMPACTION_SIZE = 512 << 10;
constexpr size_t WRITE_BUFFER_SIZE = 16 << 10;
constexpr msec_t RETRY_INTERVAL_MS = 250;

static struct {
    int fds[2]; /* a rewrite goes to the one that the last commit does not use */
    struct commit commit;
    size_t compacted_size;
    bool is_rewriting, has_failed;
    msec_t failed_at;
    int64_t last_id;
    struct checkpoint_record *open_record;
    struct buffer unwritten;
} log_state;

int checkpoint_create(struct error *err)
{
    for (size_t i = 0; i < countof(log_state.fds); i++)
        if ((log_state.fds[i] = memfd_create("drover-checkpoint", MFD_CLOEXEC)) < 0)
            return error_sys(err, "create the checkpoint");
    return transaction_create(err);
}

bool checkpoint_owns_fd(int fd)
{
    return fd == log_state.fds[0] || fd == log_state.fds[1];
}

uint64_t fingerprint_add(uint64_t fingerprint, const void *bytes, size_t size)
{
    for (size_t offset = 0; offset < size; offset += sizeof(uint64_t)) {
        uint64_t word = 0;
        if (size - offset >= sizeof word)
            memcpy(&word, (const char *)bytes + offset, sizeof word);
        else
            for (size_t i = offset; i < size; i++)
                word = word << 8 | ((const unsigned char *)bytes)[i];
        fingerprint = (fingerprint ^ word) * 0x9e3779b97f4a7c15U + 1;
        fingerprint ^= fingerprint >> 32;
    }
    return fingerprint;
}

uint64_t fingerprint_object(uint64_t fingerprint, const void *object, const struct snapshot_schema *schema)
{
    for (const struct snapshot_field *field = schema->fields; field < schema->fields + schema->field_count;
         field++)
        if (!field->skips_checkpoint)
            fingerprint = fingerprint_add(fingerprint, (const char *)object + field->offset, field->size);
    return fingerprint;
}

/* ---- Writing */

static void flush_log(void)
{
    struct buffer *text = &log_state.unwritten;
    struct commit *commit = &log_state.commit;
    log_state.has_failed |=
        text->has_failed || (text->length > 0 && pwrite(commit->log_fd, text->data, text->length,
                                                        (off_t)commit->log_size) != (ssize_t)text->length);
    commit->log_size += text->length;
    buffer_free(text);
}

bool checkpoint_is_rewriting(void)
{
    return log_state.is_rewriting;
}

bool checkpoint_open_record(struct checkpoint_record *record, struct checkpoint_record *parent,
                            uint64_t fingerprint)
{
    if (record->id && !record->is_changed && record->fingerprint == fingerprint && record->parent == parent &&
        !log_state.is_rewriting)
        return false;
    record->parent = parent;
    record->id = record->id ?: ++log_state.last_id;
    record->fingerprint = fingerprint;
    record->is_changed = false;
    log_state.open_record = record;
    serialize_set_fd_owner(record);
    return true;
}

void checkpoint_write_record(const char *key, json_t *value)
{
    const struct checkpoint_record *record = log_state.open_record;
    serialize_set_fd_owner(nullptr);
    log_state.has_failed |= !value;
    buffer_printf(&log_state.unwritten, "[%lld,%lld,\"%s\",", (long long)record->id,
                  (long long)record->parent->id, key ?: "");
    json_print(value, &log_state.unwritten);
    buffer_puts(&log_state.unwritten, "]\n");
    json_decref(value);
    if (log_state.unwritten.length >= WRITE_BUFFER_SIZE)
        flush_log();
}

void checkpoint_remove_record(struct checkpoint_record *record)
{
    checkpoint_dequeue(record);
    if (!record->id || !transaction_is_active())
        return;
    buffer_printf(&log_state.unwritten, "[%lld]\n", (long long)record->id);
    checkpoint_mark_changed(record->parent);
    fds_replace_owner(record, &checkpoint_root);
    *record = (struct checkpoint_record){};
}

static void write_changes(void (*write_records)(void))
{
    struct commit *commit = &log_state.commit;
    log_state.is_rewriting =
        !commit->log_fd ||
        commit->log_size > COMPACTION_RATIO * log_state.compacted_size + MIN_COMPACTION_SIZE;
    if (log_state.is_rewriting) {
        buffer_free(&log_state.unwritten);
        *commit = (struct commit){ log_state.fds[transaction_get_commit().log_fd == log_state.fds[0]] };
    }
    log_state.has_failed = checkpoint_root.is_changed = false;
    serialize_begin();
    write_records();
    flush_log();
    if (log_state.is_rewriting)
        log_state.compacted_size = commit->log_size;
    if (!log_state.has_failed && !serialize_has_failed()) {
        log_state.failed_at = 0;
        return;
    }
    /* Supervision must go on, so the effects are released without a checkpoint. */
    if (!log_state.failed_at)
        log_printf(LOG_WARNING, "cannot write the checkpoint: until it can, a crash stops every app");
    log_state.failed_at = clock_get_ms();
    *commit = (struct commit){};
    checkpoint_root.is_changed = true;
}

void checkpoint_commit(void (*write_records)(void))
{
    if ((checkpoint_root.is_changed || transaction_has_spawned()) &&
        (!log_state.failed_at || clock_get_ms() - log_state.failed_at >= RETRY_INTERVAL_MS))
        write_changes(write_records);
    int previous_fd = transaction_get_commit().log_fd;
    log_state.commit.notification_count = dispatched_notification_count;
    log_state.commit.is_published = true;
    transaction_commit(log_state.commit);
    init_link->released_count = dispatched_notification_count;
    if (previous_fd && previous_fd != log_state.commit.log_fd && ftruncate(previous_fd, 0) < 0)
        log_printf(LOG_WARNING, "cannot free the previous checkpoint: %m");
}

/* ---- Reading */

/* Returns an object that maps each id to the offset of its last line, in the order of their first lines. */
static json_t *index_lines(const char *text, size_t size)
{
    json_t *offsets = json_object();
    for (const char *line = text; line < text + size; line = (const char *)rawmemchr(line, '\n') + 1) {
        size_t id_length = strspn(line + 1, "0123456789");
        if (line[1 + id_length] == ']')
            json_object_deln(offsets, line + 1, id_length);
        else
            json_object_setn_new(offsets, line + 1, id_length, json_integer(line - text));
    }
    return offsets;
}

static void attach_value(json_t *parent, const char *key, json_t *value)
{
    if (!*key) {
        json_object_update(parent, value);
    } else if (*key == '.') {
        json_object_set(parent, key + 1, value);
    } else {
        if (!json_is_array(json_object_get(parent, key)))
            json_object_set_new(parent, key, json_array());
        json_array_append(json_object_get(parent, key), value);
    }
}

static json_t *assemble_snapshot(const char *text, size_t size)
{
    AUTO_JSON json_t *records = index_lines(text, size);
    json_t *snapshot = json_object(), *record;
    const char *id;
    json_object_foreach (records, id, record) {
        const char *line = text + json_integer_value(record);
        if (json_object_set_new(records, id, json_loadb(line, strcspn(line, "\n"), 0, nullptr)) < 0) {
            json_decref(snapshot);
            return nullptr;
        }
    }
    json_object_foreach (records, id, record) {
        char parent_id[24];
        snprintf(parent_id, sizeof parent_id, "%lld", json_integer_value(json_array_get(record, 1)));
        json_t *parent =
            *parent_id == '0' ? snapshot : json_array_get(json_object_get(records, parent_id), 3);
        attach_value(parent, json_string_value(json_array_get(record, 2)) ?: "", json_array_get(record, 3));
    }
    return snapshot;
}

json_t *checkpoint_read(struct error *err)
{
    struct commit commit = transaction_get_commit();
    char *text = mmap(nullptr, commit.log_size, PROT_READ, MAP_SHARED, commit.log_fd, 0);
    if (text == MAP_FAILED) {
        error_sys(err, "map the checkpoint");
        return nullptr;
    }
    json_t *snapshot = text[commit.log_size - 1] == '\n' ? assemble_snapshot(text, commit.log_size) : nullptr;
    munmap(text, commit.log_size);
    if (!snapshot)
        error_set(err, EINVAL, "the checkpoint is not valid JSON");
    return snapshot;
}
