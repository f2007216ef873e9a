#include "worker/serve/media_type.h"

#include <string.h>
#include <strings.h>

#include "worker/serve/request_path.h"

#define TEXT(subtype) "text/" subtype "; charset=utf-8"

/* Sorted by extension, for bsearch. */
static const struct media_type {
    const char *extension, *name;
} media_types[] = {
    { "7z", "application/x-7z-compressed" },
    { "aac", "audio/aac" },
    { "apk", "application/vnd.android.package-archive" },
    { "apng", "image/apng" },
    { "atom", "application/atom+xml" },
    { "avi", "video/x-msvideo" },
    { "avif", "image/avif" },
    { "bmp", "image/bmp" },
    { "bz2", "application/x-bzip2" },
    { "cjs", TEXT("javascript") },
    { "conf", TEXT("plain") },
    { "css", TEXT("css") },
    { "csv", TEXT("csv") },
    { "doc", "application/msword" },
    { "docx", "application/vnd.openxmlformats-officedocument.wordprocessingml.document" },
    { "eot", "application/vnd.ms-fontobject" },
    { "epub", "application/epub+zip" },
    { "flac", "audio/flac" },
    { "geojson", "application/geo+json" },
    { "gif", "image/gif" },
    { "glb", "model/gltf-binary" },
    { "gltf", "model/gltf+json" },
    { "gz", "application/gzip" },
    { "heic", "image/heic" },
    { "htm", TEXT("html") },
    { "html", TEXT("html") },
    { "ico", "image/x-icon" },
    { "ics", TEXT("calendar") },
    { "ini", TEXT("plain") },
    { "jar", "application/java-archive" },
    { "jpeg", "image/jpeg" },
    { "jpg", "image/jpeg" },
    { "js", TEXT("javascript") },
    { "json", "application/json" },
    { "jsonld", "application/ld+json" },
    { "jxl", "image/jxl" },
    { "log", TEXT("plain") },
    { "m3u8", "application/vnd.apple.mpegurl" },
    { "m4a", "audio/mp4" },
    { "m4s", "video/iso.segment" },
    { "m4v", "video/mp4" },
    { "map", "application/json" },
    { "md", TEXT("markdown") },
    { "mjs", TEXT("javascript") },
    { "mkv", "video/x-matroska" },
    { "mov", "video/quicktime" },
    { "mp3", "audio/mpeg" },
    { "mp4", "video/mp4" },
    { "mpd", "application/dash+xml" },
    { "mpeg", "video/mpeg" },
    { "mpg", "video/mpeg" },
    { "oga", "audio/ogg" },
    { "ogg", "audio/ogg" },
    { "ogv", "video/ogg" },
    { "opus", "audio/ogg" },
    { "otf", "font/otf" },
    { "pdf", "application/pdf" },
    { "png", "image/png" },
    { "ppt", "application/vnd.ms-powerpoint" },
    { "pptx", "application/vnd.openxmlformats-officedocument.presentationml.presentation" },
    { "rss", "application/rss+xml" },
    { "rtf", "application/rtf" },
    { "svg", "image/svg+xml" },
    { "tar", "application/x-tar" },
    { "text", TEXT("plain") },
    { "tgz", "application/gzip" },
    { "tif", "image/tiff" },
    { "tiff", "image/tiff" },
    { "toml", "application/toml" },
    { "ts", "video/mp2t" },
    { "tsv", TEXT("tab-separated-values") },
    { "ttf", "font/ttf" },
    { "txt", TEXT("plain") },
    { "vcf", TEXT("vcard") },
    { "vtt", TEXT("vtt") },
    { "wasm", "application/wasm" },
    { "wav", "audio/wav" },
    { "webm", "video/webm" },
    { "webmanifest", "application/manifest+json" },
    { "webp", "image/webp" },
    { "woff", "font/woff" },
    { "woff2", "font/woff2" },
    { "xhtml", "application/xhtml+xml" },
    { "xls", "application/vnd.ms-excel" },
    { "xlsx", "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet" },
    { "xml", "application/xml" },
    { "xsl", "application/xml" },
    { "xz", "application/x-xz" },
    { "yaml", "application/yaml" },
    { "yml", "application/yaml" },
    { "zip", "application/zip" },
    { "zst", "application/zstd" },
};

static int compare_extension(const void *extension, const void *entry)
{
    return strcasecmp(extension, ((const struct media_type *)entry)->extension);
}

const char *get_media_type(const char *path)
{
    const char *dot = strrchr(get_last_segment(path), '.');
    if (!dot)
        return TEXT("plain");
    const struct media_type *type =
        bsearch(dot + 1, media_types, countof(media_types), sizeof *media_types, compare_extension);
    return type ? type->name : "application/octet-stream";
}
