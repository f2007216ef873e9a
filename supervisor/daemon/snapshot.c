#include "supervisor/daemon/snapshot.h"

#include "supervisor/base/serialize.h"
#include "supervisor/config/app_definition.h"
#include "supervisor/daemon/app_snapshot.h"
#include "supervisor/daemon/modules.h"

json_t *snapshot_serialize(void)
{
    json_t *snapshot = json_object();
    serialize_set(snapshot, "version", json_integer(SNAPSHOT_VERSION));
    modules_serialize(snapshot);
    return snapshot;
}

int snapshot_validate(const json_t *snapshot, struct error *err)
{
    json_int_t version = json_get_integer(snapshot, "version");
    if (version != SNAPSHOT_VERSION)
        return error_set(err, EPROTO, "it reads snapshots of version %d, not %lld", SNAPSHOT_VERSION,
                         version);
    struct primary_definition settings;
    if (primary_definition_from_json(json_object_get(snapshot, "settings"), &settings, err) < 0)
        return -err->code;
    primary_definition_deinit(&settings);
    return apps_validate_snapshot(snapshot, err);
}

int snapshot_deserialize(const json_t *snapshot, struct error *err)
{
    return snapshot_validate(snapshot, err) < 0 ? -err->code : modules_deserialize(snapshot, err);
}
