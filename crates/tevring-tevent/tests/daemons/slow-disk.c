/* A FUSE file system with one small file. Nothing is cached, so SIGSTOP makes it a disk that hangs.
 *
 *   slow-disk FOLDER
 *
 * Prints "mounted", or else why not. */
#include <errno.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

enum { FILE_ID = FUSE_ROOT_ID + 1 };
static const char contents[] = "contents\n";

static int device;
static struct {
    struct fuse_in_header header;
    union {
        char name[FUSE_MIN_READ_BUFFER];
        struct fuse_read_in read;
    };
} request;

static void reply(int error, const void *body, size_t size) {
    struct fuse_out_header header = {sizeof header + size, -error, request.header.unique};
    struct iovec parts[] = {{&header, sizeof header}, {(void *)body, size}};
    /* ENOENT means that the caller has been killed. */
    if (writev(device, parts, 2) < 0 && errno != ENOENT) perror("slow-disk: reply");
}

#define REPLY(type, ...) reply(0, &(struct type){__VA_ARGS__}, sizeof(struct type))

static struct fuse_attr attributes(uint64_t id) {
    mode_t mode = id == FILE_ID ? S_IFREG | 0444 : S_IFDIR | 0555;
    return (struct fuse_attr){.ino = id, .size = strlen(contents), .mode = mode, .nlink = 1};
}

static void serve(void) {
    switch (request.header.opcode) {
    case FUSE_INIT:
        return REPLY(fuse_init_out, .major = 7, .minor = 31, .max_write = 4096);
    case FUSE_LOOKUP:
        if (strcmp(request.name, "file")) return reply(ENOENT, NULL, 0);
        return REPLY(fuse_entry_out, .nodeid = FILE_ID, .attr = attributes(FILE_ID));
    case FUSE_GETATTR:
        return REPLY(fuse_attr_out, .attr = attributes(request.header.nodeid));
    case FUSE_OPEN:
    case FUSE_OPENDIR:
        return REPLY(fuse_open_out, .fh = 0);
    case FUSE_STATFS:
        return REPLY(fuse_statfs_out, .st = {.bsize = 4096, .namelen = 255});
    case FUSE_READ:
        return reply(0, contents, request.read.offset ? 0 : strnlen(contents, request.read.size));
    case FUSE_READDIR:
    case FUSE_RELEASE:
    case FUSE_RELEASEDIR:
        return reply(0, NULL, 0);
    case FUSE_FORGET:
    case FUSE_BATCH_FORGET:
    case FUSE_INTERRUPT:
        return;
    default:
        return reply(ENOSYS, NULL, 0);
    }
}

int main(int argc, char **argv) {
    char options[128];
    if (argc != 2) return fputs("usage: slow-disk FOLDER\n", stderr), 2;
    device = open("/dev/fuse", O_RDWR);
    snprintf(options, sizeof options, "fd=%d,rootmode=40000,user_id=0,group_id=0,allow_other", device);
    if (device < 0 || mount("slow-disk", argv[1], "fuse", MS_NOSUID | MS_NODEV, options)) {
        perror(device < 0 ? "/dev/fuse" : "mount");
        return 1;
    }
    puts("mounted");
    fflush(stdout);
    for (;;) {
        if (read(device, &request, sizeof request) > 0) serve();
        else if (errno != EINTR && errno != ENOENT) return errno != ENODEV;
    }
}
