#include "supervisor/config/text_file.h"

#include <fcntl.h>
#include <iconv.h>
#include <string.h>
#include <sys/stat.h>

#include "supervisor/config/path.h"

static int convert_utf16(struct buffer *text, struct error *err)
{
    AUTO_BUFFER struct buffer utf16 = *text;
    *text = (struct buffer){};
    size_t input_remaining = utf16.length, output_remaining = input_remaining * 2;
    char *in = utf16.data, *out = exit_if_null(buffer_reserve(text, output_remaining));
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    if (converter == (iconv_t)-1)
        return error_sys(err, "read UTF-16");
    iconv(converter, &in, &input_remaining, &out, &output_remaining);
    iconv_close(converter);
    buffer_commit(text, out - text->data);
    return input_remaining ? error_set(err, EILSEQ, "it starts as UTF-16, but is not; save it as UTF-8") : 0;
}

int text_normalize(struct buffer *text, struct error *err)
{
    exit_if_null(buffer_reserve(text, 0));
    if ((text_starts_with(text->data, "\xff\xfe") || text_starts_with(text->data, "\xfe\xff")) &&
        convert_utf16(text, err) < 0)
        return -err->code;
    if (strlen(text->data) != text->length)
        return error_set(err, EILSEQ, "it contains a NUL byte, so it is not text; save it as UTF-8");
    const char *in = text->data;
    while (text_starts_with(in, "\xef\xbb\xbf"))
        in += 3;
    char *out = text->data;
    for (; *in; in++)
        if (*in != '\r' || in[1] != '\n')
            *out++ = *in == '\r' ? '\n' : *in;
    *out = '\0';
    text->length = out - text->data;
    return 0;
}

int text_file_read(const char *path, struct buffer *text, struct error *err)
{
    struct stat status;
    if (stat(path, &status) < 0)
        return error_sys(err, "%s", path);
    /* A pipe could not be read again at a reload. */
    if (!S_ISREG(status.st_mode))
        return error_set(err, EINVAL, "%s is not a regular file", path);
    if (buffer_read_file(text, path, CONFIG_FILE_MAX_SIZE, err) < 0)
        return -err->code;
    return text_normalize(text, err) < 0 ? error_wrap(err, "%s", path) : 0;
}

size_t text_file_read_head(const char *path, char *head, size_t size)
{
    AUTO_CLOSE int fd = path_is_file(path) ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    ssize_t length = fd < 0 ? 0 : read(fd, head, size - 1);
    length = MAX(length, 0);
    head[length] = '\0';
    return length;
}
