#include "supervisor/config/elf_image.h"

#include <elf.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

struct elf_image {
    const char *bytes;
    size_t size;
    Elf64_Ehdr header;
};

static bool image_read(const struct elf_image *image, uint64_t offset, void *out, size_t size)
{
    if (offset > image->size || size > image->size - offset)
        return false;
    memcpy(out, image->bytes + offset, size);
    return true;
}

static bool read_segment_header(const struct elf_image *image, size_t index, Elf64_Phdr *segment)
{
    return index < image->header.e_phnum &&
           image_read(image, image->header.e_phoff + index * sizeof *segment, segment, sizeof *segment);
}

static bool has_drover_note(const struct elf_image *image, const Elf64_Phdr *segment)
{
    uint64_t align = segment->p_align == 8 ? 8 : 4;
    Elf64_Nhdr note;
    char name[sizeof "drover"];
    for (uint64_t offset = 0;
         offset < segment->p_filesz && image_read(image, segment->p_offset + offset, &note, sizeof note);) {
        if (note.n_namesz == sizeof name &&
            image_read(image, segment->p_offset + offset + sizeof note, name, sizeof name) &&
            memcmp(name, "drover", sizeof name) == 0)
            return true;
        offset += roundup(sizeof note + note.n_namesz, align) + roundup((uint64_t)note.n_descsz, align);
    }
    return false;
}

static uint64_t get_file_offset(const struct elf_image *image, uint64_t address)
{
    Elf64_Phdr segment;
    for (size_t i = 0; read_segment_header(image, i, &segment); i++)
        if (segment.p_type == PT_LOAD && address - segment.p_vaddr < segment.p_filesz)
            return address - segment.p_vaddr + segment.p_offset;
    return image->size;
}

static bool needs_libdrover(const struct elf_image *image, const Elf64_Phdr *segment)
{
    uint64_t string_table_offset = image->size;
    Elf64_Dyn entry;
    char name[sizeof "libdrover.so" - 1];
    for (uint64_t offset = segment->p_offset; image_read(image, offset, &entry, sizeof entry) && entry.d_tag;
         offset += sizeof entry) {
        if (entry.d_tag == DT_STRTAB) {
            string_table_offset = get_file_offset(image, entry.d_un.d_ptr);
            break;
        }
    }
    for (uint64_t offset = segment->p_offset; image_read(image, offset, &entry, sizeof entry) && entry.d_tag;
         offset += sizeof entry)
        if (entry.d_tag == DT_NEEDED &&
            image_read(image, string_table_offset + entry.d_un.d_val, name, sizeof name) &&
            memcmp(name, "libdrover.so", sizeof name) == 0)
            return true;
    return false;
}

bool elf_has_libdrover(const void *bytes, size_t size)
{
    struct elf_image image = { bytes, size };
    if (!image_read(&image, 0, &image.header, sizeof image.header) ||
        memcmp(image.header.e_ident, ELFMAG, SELFMAG) != 0 || image.header.e_ident[EI_CLASS] != ELFCLASS64)
        return false;
    Elf64_Phdr segment;
    for (size_t i = 0; read_segment_header(&image, i, &segment); i++)
        if ((segment.p_type == PT_NOTE && has_drover_note(&image, &segment)) ||
            (segment.p_type == PT_DYNAMIC && needs_libdrover(&image, &segment)))
            return true;
    return false;
}

bool file_has_libdrover(const char *path)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    struct stat status;
    void *bytes = fd >= 0 && fstat(fd, &status) == 0
                      ? mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, fd, 0)
                      : MAP_FAILED;
    if (bytes == MAP_FAILED)
        return false;
    bool is_native = elf_has_libdrover(bytes, status.st_size);
    munmap(bytes, status.st_size);
    return is_native;
}
