/* This code runs in a signal handler, so it allocates no memory and reads symbols from mapped files. */
#include "worker/src/core/stack_trace.h"

#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unwind.h>

#include "worker/src/core/ipc_channel.h"

constexpr int MAX_FRAMES = 40;
constexpr int NAME_SIZE = 96;
constexpr int LINE_SIZE = 192;

struct frame {
    uintptr_t address; /* relative to its file, once `file` is set */
    const char *file;
    char function[NAME_SIZE];
};

static pthread_t loop_thread;
static struct {
    struct wire_header header;
    char text[MAX_FRAMES * LINE_SIZE];
} report;

static int find_file(struct dl_phdr_info *object, size_t, void *context)
{
    struct frame *frame = context;
    uintptr_t address = frame->address - object->dlpi_addr;
    for (size_t i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        if (segment->p_type == PT_LOAD && address - segment->p_vaddr < segment->p_memsz) {
            frame->address = address;
            frame->file = object->dlpi_name;
            return 1;
        }
    }
    return 0;
}

static bool is_range_in_bounds(size_t offset, size_t length, size_t size)
{
    return offset <= size && length <= size - offset;
}

static void search_symbols(struct frame *frame, const char *image, size_t size)
{
    const ElfW(Ehdr) *header = (const void *)image;
    if (size < sizeof *header ||
        !is_range_in_bounds(header->e_shoff, header->e_shnum * sizeof(ElfW(Shdr)), size))
        return;
    const ElfW(Shdr) *sections = (const void *)(image + header->e_shoff);
    for (const ElfW(Shdr) *table = sections; table < sections + header->e_shnum; table++) {
        if ((table->sh_type != SHT_SYMTAB && table->sh_type != SHT_DYNSYM) ||
            table->sh_link >= header->e_shnum)
            continue;
        const ElfW(Shdr) *names = &sections[table->sh_link];
        if (!is_range_in_bounds(table->sh_offset, table->sh_size, size) ||
            !is_range_in_bounds(names->sh_offset, names->sh_size, size))
            continue;
        const ElfW(Sym) *symbols = (const void *)(image + table->sh_offset);
        for (const ElfW(Sym) *symbol = symbols; symbol < symbols + table->sh_size / sizeof *symbol;
             symbol++) {
            if (ELF64_ST_TYPE(symbol->st_info) != STT_FUNC || symbol->st_name >= names->sh_size ||
                frame->address - symbol->st_value >= symbol->st_size)
                continue;
            int max_length = MIN(names->sh_size - symbol->st_name, NAME_SIZE - 1);
            snprintf(frame->function, NAME_SIZE, "%.*s", max_length,
                     image + names->sh_offset + symbol->st_name);
            return;
        }
    }
}

/* dladdr finds only exported symbols, and the function that blocks is usually static. */
static void find_function(struct frame *frame)
{
    AUTO_CLOSE int fd = open(*frame->file ? frame->file : "/proc/self/exe", O_RDONLY | O_CLOEXEC);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return;
    void *image = mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (image == MAP_FAILED)
        return;
    search_symbols(frame, image, status.st_size);
    munmap(image, status.st_size);
}

static _Unwind_Reason_Code describe_frame(struct _Unwind_Context *context, void *frame_count)
{
    int *count = frame_count, interrupted = 0;
    uintptr_t address = _Unwind_GetIPInfo(context, &interrupted);
    if (address == 0 || (*count == 0 && !interrupted))
        return _URC_NO_REASON; /* a frame of the signal handler itself */
    /* A return address may already belong to the next function. */
    struct frame frame = { .address = address - !interrupted, .file = "?", .function = "?" };
    if (dl_iterate_phdr(find_file, &frame))
        find_function(&frame);
    const char *file = *frame.file ? basename(frame.file) : program_invocation_short_name;
    report.header.payload_size +=
        snprintf(report.text + report.header.payload_size, LINE_SIZE, "%s    at %s (%.48s+0x%zx)",
                 *count ? "\n" : "", frame.function, file, (size_t)frame.address);
    return ++*count < MAX_FRAMES ? _URC_NO_REASON : _URC_END_OF_STACK;
}

static void on_signal(int signal)
{
    int saved_errno = errno, count = 0;
    if (pthread_equal(pthread_self(), loop_thread)) {
        report.header = (struct wire_header){ .type = WIRE_STACK };
        _Unwind_Backtrace(describe_frame, &count);
        if (count > 0)
            ipc_try_send(&report.header, -1);
    } else {
        pthread_kill(loop_thread, signal);
    }
    errno = saved_errno;
}

void stack_trace_install_handler(void)
{
    loop_thread = pthread_self();
    sigaction(WIRE_STACK_SIGNAL, &(struct sigaction){ .sa_handler = on_signal, .sa_flags = SA_RESTART },
              nullptr);
}
