#include "worker/serve/file_reply.h"

#include <string.h>

#include "worker/src/http/response.h"

struct validators {
    char etag[sizeof "\"0123456789abcdef\""];
    time_t modified_at;
};

/* Build tools and archives give different files the same size and st_mtim, so both validators depend on
 * st_ctim, which no program can set. */
static struct validators compute_validators(const struct stat *status)
{
    const uint64_t fields[] = { status->st_dev, status->st_ino, status->st_size, status->st_ctim.tv_sec,
                                status->st_ctim.tv_nsec };
    uint64_t hash = 0;
    for (size_t i = 0; i < countof(fields); i++) {
        hash = (hash ^ fields[i]) * 0x9e3779b97f4a7c15;
        hash ^= hash >> 32;
    }
    struct validators validators = { "\"0000000000000000\"", status->st_ctim.tv_sec };
    for (char *digit = validators.etag + 1; hash != 0; hash >>= 4)
        *digit++ = "0123456789abcdef"[hash & 15];
    return validators;
}

/* A later date does not match, because a rollback makes an older file current. */
static bool is_date_current(const char *value, const struct validators *validators)
{
    time_t time;
    return parse_http_date(value, &time) && time == validators->modified_at;
}

/* Returns 200, 304 or 412, by RFC 9110, section 13.2.2. */
static int evaluate_preconditions(const struct drover_request *request, const struct validators *validators)
{
    const char *if_match = drover_header(request, "If-Match"),
               *if_none_match = drover_header(request, "If-None-Match");
    time_t time;
    if (if_match ? !etag_list_contains(if_match, validators->etag, false)
                 : parse_http_date(drover_header(request, "If-Unmodified-Since"), &time) &&
                       validators->modified_at > time)
        return 412;
    bool is_current = if_none_match
                          ? etag_list_contains(if_none_match, validators->etag, true)
                          : is_date_current(drover_header(request, "If-Modified-Since"), validators);
    return is_current ? 304 : 200;
}

/* Returns the Range header, or nullptr if it does not apply. */
static const char *get_applicable_range(const struct drover_request *request,
                                        const struct validators *validators)
{
    const char *range = request->parser.llhttp.method == HTTP_GET ? drover_header(request, "Range") : nullptr;
    const char *if_range = range ? drover_header(request, "If-Range") : nullptr;
    return !if_range || strcmp(if_range, validators->etag) == 0 || is_date_current(if_range, validators)
               ? range
               : nullptr;
}

/* No text here comes from the request, so this omits the checks of drover_add_header. */
static void append_header(struct drover_request *request, const char *prefix, const char *value)
{
    buffer_puts(&request->headers, prefix);
    buffer_puts(&request->headers, value);
    buffer_puts(&request->headers, "\r\n");
}

/* Returns the status of the response, and for 206 sets `range`. */
static int apply_conditions(struct drover_request *request, const struct stat *file_status,
                            struct byte_range *range)
{
    static struct date_cache date_cache;
    struct validators validators = compute_validators(file_status);
    int status = evaluate_preconditions(request, &validators);
    if (status == 200)
        status = parse_range(get_applicable_range(request, &validators), file_status->st_size, range);
    append_header(request, "ETag: ", validators.etag);
    append_header(request, "Last-Modified: ", response_format_date(&date_cache, validators.modified_at));
    buffer_puts(&request->headers, "Accept-Ranges: bytes\r\nAccess-Control-Allow-Origin: *\r\n");
    if (status == 206)
        buffer_printf(&request->headers, "Content-Range: bytes %jd-%jd/%jd\r\n", (intmax_t)range->offset,
                      (intmax_t)range->end - 1, (intmax_t)file_status->st_size);
    else if (status == 416)
        buffer_printf(&request->headers, "Content-Range: bytes */%jd\r\n", (intmax_t)file_status->st_size);
    return status;
}

void file_reply_send(struct drover_request *request, struct lookup *lookup, drover_handler *on_changed)
{
    struct byte_range range = { 0, lookup->file.status.st_size };
    int status =
        lookup->status == 200 ? apply_conditions(request, &lookup->file.status, &range) : lookup->status;
    buffer_puts(&request->headers, "Cache-Control: no-cache\r\nVary: Accept-Encoding\r\n");
    if (status == 304 || status == 412 || status == 416) {
        drover_fail(request, status);
        return;
    }
    append_header(request, "X-Content-Type-Options: nosniff\r\nContent-Type: ", lookup->media_type);
    if (lookup->coding != CODING_IDENTITY)
        append_header(request, "Content-Encoding: ", coding_names[lookup->coding]);
    file_body_send(request, &lookup->file,
                   (struct file_response){ status, range.offset, range.end, on_changed });
}
