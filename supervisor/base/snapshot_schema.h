/* Field tables that describe a struct's snapshot representation once, for both directions.
 *
 *   static const struct snapshot_schema peer_schema = {
 *       .name = "peer",
 *       SCHEMA_FIELDS(FIELD(struct peer, is_skipping, "skipping"),
 *                     FIELD_ENUM(struct peer, role, "role", stored_roles),
 *                     FIELD_FD(struct peer, watcher.fd, "socket", .is_required = true)),
 *       .on_restored = start_peer_watcher,
 *   };
 *
 *   json_t *state = serialize_object(peer, &peer_schema);
 *   int result = deserialize_object(peer, &peer_schema, state, err);
 *
 * Keys and encodings are part of the format (see serialize.h); member names are not. Fields are written and
 * read in table order. A missing key reads as zero, -1 for a descriptor, or an empty value, unless the field
 * has `.is_required = true`, which every FIELD macro accepts as a last argument. */
#pragma once

#include "common/address.h"
#include "supervisor/base/serialize.h"

struct snapshot_field;

/* One encoding. `object` is the struct that contains the member, at field->offset. */
struct snapshot_codec {
    /* Returns a new reference, or nullptr on failure. */
    json_t *(*serialize)(const void *object, const struct snapshot_field *field);
    /* `json` is nullptr if the key is missing. Returns 0 or a negative errno. */
    int (*deserialize)(void *object, const struct snapshot_field *field, const json_t *json,
                       struct error *err);
    bool omits_zero; /* the key is not written for the value 0, unless the field is required */
};

struct snapshot_field {
    const char *key;
    const struct snapshot_codec *codec;
    size_t offset, size;
    bool is_required;
    /* The checkpoint omits it from the object: it has records of its own, or a recovery derives it. */
    bool skips_checkpoint;

    const void *argument; /* the schema, enumerator table or options that the codec needs */
    size_t enumerator_count;
    size_t element_size, next_offset; /* of a list's elements */
    json_t *(*serialize)(const void *object);
    int (*deserialize)(void *object, const json_t *json, struct error *err);
};

struct snapshot_schema {
    const char *name; /* optional prefix for error messages */
    const struct snapshot_field *fields;
    size_t field_count;
    /* Optional, for list elements: allocates one and links it into `parent`'s list, before any field is read.
     * Returns nullptr with `err` set on failure. By default, a zeroed element is appended. */
    void *(*create)(void *parent, const json_t *json, struct error *err);
    /* Optional: validates `object` and starts its watchers, after all fields are read. `parent` is the struct
     * whose field refers to this schema, or nullptr for the argument of deserialize_object. */
    int (*on_restored)(void *object, void *parent, struct error *err);
};

/* Sets `fields` and `field_count` in the initializer of a file-scope schema. */
#define SCHEMA_FIELDS(...)                                    \
    .fields = (const struct snapshot_field[]){ __VA_ARGS__ }, \
    .field_count = sizeof((const struct snapshot_field[]){ __VA_ARGS__ }) / sizeof(struct snapshot_field)

/* An integer, or a bool stored as 0 or 1. An enum does not compile: use FIELD_ENUM. */
#define FIELD(type, member, key, ...)                         \
    FIELD_WITH_CODEC(type, member, key,                       \
                     _Generic(SNAPSHOT_MEMBER(type, member),  \
                         bool: &snapshot_bool_codec,          \
                         int16_t: &snapshot_signed_codec,     \
                         int32_t: &snapshot_signed_codec,     \
                         int64_t: &snapshot_signed_codec,     \
                         long long: &snapshot_signed_codec,   \
                         uint8_t: &snapshot_unsigned_codec,   \
                         uint16_t: &snapshot_unsigned_codec,  \
                         uint32_t: &snapshot_unsigned_codec,  \
                         uint64_t: &snapshot_unsigned_codec), \
                     .enumerator_count = SNAPSHOT_REJECT_ENUM(type, member), __VA_ARGS__)

/* A bool stored as true or false. */
#define FIELD_JSON_BOOL(type, member, key, ...)                                                           \
    FIELD_WITH_CODEC(type, member, key, SNAPSHOT_CODEC_FOR(type, member, bool, snapshot_json_bool_codec), \
                     __VA_ARGS__)

/* An enum stored as an index into `enumerators`, a `static const int[]` that may only grow at its end, so the
 * declaration order of the enum is not part of the format. A value outside the table is an error. */
#define FIELD_ENUM(type, member, key, enumerators, ...)                                  \
    FIELD_WITH_CODEC(type, member, key, &snapshot_enum_codec, .argument = (enumerators), \
                     .enumerator_count = countof(enumerators), __VA_ARGS__)

/* A descriptor that stays open across the exec, or -1. If it is required, -1 is an error. For an ev_io, name
 * `watcher.fd` and start the watcher in on_restored. */
#define FIELD_FD(type, member, key, ...) \
    FIELD_WITH_CODEC(type, member, key, SNAPSHOT_CODEC_FOR(type, member, int, snapshot_fd_codec), __VA_ARGS__)

/* An int[N] of such descriptors. */
#define FIELD_FD_ARRAY(type, member, key, ...)                                                            \
    FIELD_WITH_CODEC(type, member, key, SNAPSHOT_CODEC_FOR(type, member, int *, snapshot_fd_array_codec), \
                     __VA_ARGS__)

/* A char[N], or a char * that the struct owns and that may be nullptr. */
#define FIELD_STRING(type, member, key, ...)                      \
    FIELD_WITH_CODEC(type, member, key,                           \
                     _Generic(&SNAPSHOT_MEMBER(type, member),     \
                         char **: &snapshot_string_codec,         \
                         char (*)[]: &snapshot_char_array_codec), \
                     __VA_ARGS__)

/* A json_t * that the struct owns. The key is omitted for nullptr. */
#define FIELD_JSON(type, member, key, ...)                                                               \
    FIELD_WITH_CODEC(type, member, key, SNAPSHOT_CODEC_FOR(type, member, json_t *, snapshot_json_codec), \
                     __VA_ARGS__)

/* A struct address, stored as the bytes of its sockaddr. If it is required, an empty address is an error. */
#define FIELD_ADDRESS(type, member, key, ...) \
    FIELD_WITH_CODEC(type, member, key,       \
                     SNAPSHOT_CODEC_FOR(type, member, struct address, snapshot_address_codec), __VA_ARGS__)

/* A struct or array made only of uint64_t, stored by position: it may only grow at its end. */
#define FIELD_COUNTERS(type, member, key, ...) \
    FIELD_WITH_CODEC(type, member, key, &snapshot_counters_codec, __VA_ARGS__)

/* An embedded struct, stored as a nested object. */
#define FIELD_OBJECT(type, member, key, schema, ...) \
    FIELD_WITH_CODEC(type, member, key, &snapshot_object_codec, .argument = (schema), __VA_ARGS__)

/* A nested object whose schema describes more members of the same struct. */
#define FIELD_GROUP(name, schema, ...) \
    { .key = (name), .codec = &snapshot_object_codec, .argument = (schema), __VA_ARGS__ }

/* The head of a list linked through `next`, stored as an array of objects. After a failure, the elements that
 * were created stay in the list. */
#define FIELD_LIST(type, member, key, schema, ...)                                   \
    FIELD_WITH_CODEC(type, member, key, &snapshot_list_codec, .argument = (schema),  \
                     .element_size = sizeof(typeof(*SNAPSHOT_MEMBER(type, member))), \
                     .next_offset = offsetof(typeof(*SNAPSHOT_MEMBER(type, member)), next), __VA_ARGS__)

/* Any other value, such as a reference to another object. Both functions receive the whole struct. */
#define FIELD_CUSTOM(name, serialize_function, deserialize_function, ...) \
    { .key = (name),                                                      \
      .codec = &snapshot_custom_codec,                                    \
      .serialize = (serialize_function),                                  \
      .deserialize = (deserialize_function),                              \
      __VA_ARGS__ }

/* For modules that define a codec, as channel.h does for FIELD_CHANNEL. */
#define FIELD_WITH_CODEC(type, member, name, codec_pointer, ...) \
    { .key = (name),                                             \
      .codec = (codec_pointer),                                  \
      .offset = offsetof(type, member),                          \
      .size = sizeof(typeof(SNAPSHOT_MEMBER(type, member))),     \
      __VA_ARGS__ }

/* Returns a new reference. Any failure is also recorded for serialize_has_failed. */
[[nodiscard]] json_t *serialize_object(const void *object, const struct snapshot_schema *schema);
/* Overwrites the members that `schema` lists, and no others. Returns 0 or a negative errno. */
[[nodiscard]] int deserialize_object(void *object, const struct snapshot_schema *schema, const json_t *json,
                                     struct error *err);

/* The same for the bare value of one field, for state that is an array rather than an object. */
[[nodiscard]] json_t *serialize_field(const void *object, const struct snapshot_field *field);
[[nodiscard]] int deserialize_field(void *object, const struct snapshot_field *field, const json_t *json,
                                    struct error *err);

/* ---- Implementation of the macros above */

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are type names. */
#define SNAPSHOT_MEMBER(type, member) (((type *)nullptr)->member)
#define SNAPSHOT_CODEC_FOR(type, member, member_type, codec) \
    _Generic(SNAPSHOT_MEMBER(type, member), member_type: &codec)
/* NOLINTEND(bugprone-macro-parentheses) */

/* Evaluates to 0. _Generic cannot distinguish an enum from its underlying type; only GCC's builtin can. */
enum snapshot_any_enum { SNAPSHOT_ANY_ENUMERATOR };
#ifdef __clang__
#define SNAPSHOT_REJECT_ENUM(type, member) 0
#else
#define SNAPSHOT_REJECT_ENUM(type, member)                                               \
    (0 * sizeof(struct {                                                                 \
         static_assert(__builtin_classify_type(typeof(SNAPSHOT_MEMBER(type, member))) != \
                           __builtin_classify_type(enum snapshot_any_enum),              \
                       #member " is an enum: use FIELD_ENUM");                           \
         char unused;                                                                    \
     }))
#endif

extern const struct snapshot_codec snapshot_bool_codec, snapshot_signed_codec, snapshot_unsigned_codec,
    snapshot_json_bool_codec, snapshot_enum_codec, snapshot_fd_codec, snapshot_fd_array_codec,
    snapshot_string_codec, snapshot_char_array_codec, snapshot_json_codec, snapshot_address_codec,
    snapshot_counters_codec, snapshot_object_codec, snapshot_list_codec, snapshot_custom_codec;
