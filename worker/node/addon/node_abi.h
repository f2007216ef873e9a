/* The functions that the addon resolves in the Node process. They are declared here so that one build
 * works with every Node version and needs none of its headers. The addon is linked with -z now, so it
 * fails to load if one is missing. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* ---- Node-API, which is stable. Each returns 0 if it succeeds. */

typedef struct napi_env *napi_env;
typedef struct napi_value *napi_value;
typedef struct napi_ref *napi_ref;
typedef struct napi_scope *napi_scope;
typedef struct napi_call *napi_call;
typedef struct napi_threadsafe *napi_threadsafe;

int napi_open_handle_scope(napi_env env, napi_scope *scope);
int napi_close_handle_scope(napi_env env, napi_scope scope);
int napi_create_function(napi_env env, const char *name, size_t length,
                         napi_value (*function)(napi_env, napi_call), void *data, napi_value *result);
int napi_create_arraybuffer(napi_env env, size_t size, void **bytes, napi_value *result);
int napi_set_named_property(napi_env env, napi_value object, const char *name, napi_value value);
int napi_get_cb_info(napi_env env, napi_call call, size_t *count, napi_value *arguments, napi_value *self,
                     void **data);
int napi_call_function(napi_env env, napi_value self, napi_value function, size_t count,
                       const napi_value *arguments, napi_value *result);
int napi_get_value_string_utf8(napi_env env, napi_value string, char *text, size_t size, size_t *length);
int napi_get_value_int32(napi_env env, napi_value number, int32_t *result);
int napi_get_typedarray_info(napi_env env, napi_value array, int *type, size_t *length, void **elements,
                             napi_value *buffer, size_t *offset);
int napi_create_int32(napi_env env, int32_t number, napi_value *result);
int napi_get_boolean(napi_env env, bool boolean, napi_value *result);
int napi_throw_error(napi_env env, const char *code, const char *message);
int napi_get_and_clear_last_exception(napi_env env, napi_value *exception);
int napi_create_reference(napi_env env, napi_value value, uint32_t count, napi_ref *reference);
int napi_get_reference_value(napi_env env, napi_ref reference, napi_value *value);
int napi_add_env_cleanup_hook(napi_env env, void (*hook)(void *), void *data);
int napi_create_threadsafe_function(napi_env env, napi_value function, napi_value resource, napi_value name,
                                    size_t queue_limit, size_t threads, void *finalize_data,
                                    void (*finalize)(napi_env, void *, void *), void *context,
                                    void (*call)(napi_env, napi_value, void *, void *),
                                    napi_threadsafe *result);
int napi_unref_threadsafe_function(napi_env env, napi_threadsafe function);
int napi_call_threadsafe_function(napi_threadsafe function, void *data, int blocking);

/* Node calls this as it loads the addon. The result becomes the module's exports. */
__attribute__((visibility("default"))) napi_value napi_register_module_v1(napi_env env, napi_value exports);

/* ---- V8, by mangled C++ name, which encodes the parameter types. A v8::Local is one word and is passed
 * like a pointer; a napi_value is the same word. */

struct v8_isolate;
struct v8_trace;
struct v8_frame;
struct v8_location {
    int line, column; /* zero-based */
};
typedef void v8_gc_callback(struct v8_isolate *isolate, int type, int flags, void *data);
constexpr int V8_TRACE_OVERVIEW = 15;
constexpr int V8_GC_ALL = 31;

struct v8_isolate *v8_get_current_isolate(void) __asm__("_ZN2v87Isolate10GetCurrentEv");
void v8_request_interrupt(struct v8_isolate *isolate, void (*callback)(struct v8_isolate *, void *),
                          void *data) __asm__("_ZN2v87Isolate16RequestInterruptEPFvPS0_PvES2_");
void v8_add_gc_prologue(struct v8_isolate *isolate, v8_gc_callback *callback, void *data, int types) __asm__(
    "_ZN2v87Isolate21AddGCPrologueCallbackEPFvPS0_NS_6GCTypeENS_15GCCallbackFlagsEPvES4_S2_");
void v8_add_gc_epilogue(struct v8_isolate *isolate, v8_gc_callback *callback, void *data, int types) __asm__(
    "_ZN2v87Isolate21AddGCEpilogueCallbackEPFvPS0_NS_6GCTypeENS_15GCCallbackFlagsEPvES4_S2_");
struct v8_trace *v8_get_current_trace(struct v8_isolate *isolate, int frame_limit, int options) __asm__(
    "_ZN2v810StackTrace17CurrentStackTraceEPNS_7IsolateEiNS0_17StackTraceOptionsE");
int v8_get_frame_count(struct v8_trace *trace) __asm__("_ZNK2v810StackTrace13GetFrameCountEv");
struct v8_frame *v8_get_frame(struct v8_trace *trace, struct v8_isolate *isolate,
                              uint32_t index) __asm__("_ZNK2v810StackTrace8GetFrameEPNS_7IsolateEj");
napi_value v8_get_function_name(struct v8_frame *frame) __asm__("_ZNK2v810StackFrame15GetFunctionNameEv");
napi_value
v8_get_script_name(struct v8_frame *frame) __asm__("_ZNK2v810StackFrame24GetScriptNameOrSourceURLEv");
struct v8_location v8_get_location(struct v8_frame *frame) __asm__("_ZNK2v810StackFrame11GetLocationEv");
