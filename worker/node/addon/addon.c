/* The addon's entry point: exports its functions to JavaScript. */
#include "worker/node/addon/addon.h"

#include <string.h>

static void export_function(napi_env env, napi_value exports, const char *name,
                            napi_value (*implementation)(napi_env, napi_call))
{
    napi_value function;
    if (napi_create_function(env, name, strlen(name), implementation, nullptr, &function) == 0)
        napi_set_named_property(env, exports, name, function);
}

napi_value napi_register_module_v1(napi_env env, napi_value exports)
{
    export_function(env, exports, "startWatcher", main_thread_start_watcher);
    export_function(env, exports, "readGcPauses", gc_read_pauses);
    export_function(env, exports, "replaceProcess", exec_replace_process);
    export_function(env, exports, "peekDescriptor", descriptor_peek);
    export_function(env, exports, "startBlockWatcher", idle_connections_start_watcher);
    export_function(env, exports, "publishConnections", idle_connections_publish);
    export_function(env, exports, "acquireConnection", idle_connections_acquire);
    export_function(env, exports, "removeConnection", idle_connections_remove);
    gc_start_timing();
    return exports;
}
