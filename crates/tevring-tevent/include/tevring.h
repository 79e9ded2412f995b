/*
 * tevring's native requests: I/O that the kernel carries out, as tevent requests.
 * SPDX-License-Identifier: MIT OR Apache-2.0
 *
 * They are in tevring's libtevent.so.0, in version node TEVRING_0.1, or TEVRING_0.2 where marked
 * [0.2]; build with `pkg-config --cflags --libs tevring`. They use io_uring where the context can,
 * and otherwise readiness and a few threads, with the same results.
 *
 * Sending
 *   tevring_X_send() returns a request under mem_ctx, or NULL if memory is short or ev is a
 *   wrapper whose main context is gone. Every other failure comes through the request. It copies
 *   whatever its arguments point to, unless that is lent; see below. The work starts when the loop
 *   next waits, and keeps tevent_loop_wait() going. A request on a file or path checks permissions
 *   as the user who sent it, and one on a socket as the user that the thread is when it runs.
 *
 *   ev may be a wrapper. To wrappers and trace callbacks, a completion is an immediate.
 *
 * Receiving
 *   tevring_X_recv() returns 0 or an errno value, and sets its results only with 0. Any of them
 *   may be NULL. The request must still be freed. Beside the errors of the system call:
 *
 *     ETIMEDOUT    its end time came
 *     ECANCELED    it was cancelled, or its file was freed
 *     ECHILD       this is a forked child, and the request goes on in the parent
 *     EBADF        its file is NULL, empty, or of another main context
 *     EINPROGRESS  it has not finished; ask again later
 *     ENOMEM       if mem_ctx had no room for the result, the request keeps it; ask again
 *     EINVAL       it is of another kind, or has been received already
 *
 * Stopping
 *   tevent_req_cancel() asks for a stop. The request finishes in a later pass, with ECANCELED or
 *   with the result that got in first.
 *
 *   tevent_req_set_endtime() finishes it at that time, and talloc_free() is safe at any time.
 *   Bytes, connections and a socket's error that it had already taken stay with the file, for its
 *   next request. A file that it had opened is closed. What changes a file may still take effect,
 *   but before the context's later requests on that file; cancel instead to learn the outcome. A
 *   finished request owns its result, and freeing it discards that.
 *
 *   Freeing the context or the wrapper, or tevent_re_initialise(), stops the work in the same
 *   way. Like any other tevent request, it then never finishes, and can only be freed;
 *   tevent_req_poll() fails with errno ECANCELED rather than wait for it. The context waits for a
 *   disk that is still at work, and after 5 seconds leaks the buffer instead.
 *
 * Lending [0.2]
 *   Memory that is lent to a request must last, and be left alone, until that request has finished
 *   or been freed. A descriptor that a file borrows must stay open until that file has been freed
 *   or emptied.
 *
 *   So that this is enough, whatever stops the work also waits until the kernel has let go, with no
 *   limit, and no handler runs meanwhile. For memory that is a free of the request or its end time;
 *   for both, a free of the file or the context, or tevent_re_initialise(). Where a disk may not
 *   answer, cancel and wait for the callback instead. A stopped read may have filled a part.
 *
 *   A talloc child of the request outlasts it in this sense, and so does the memory of the
 *   request's parent. A sibling may be freed first.
 *
 *   After a fork the work goes on in the parent alone. The child's copies are its own at once, and
 *   it waits for nothing.
 *
 * As any close does, the library's releases the process's F_SETLK locks on that file. It closes the
 * descriptor that a freed tevring_file owns, perhaps only when a disk has finished with it, and one
 * that was opened or arrived in a message and is not wanted.
 *
 * Requests and files hold descriptors that the program has not seen: duplicates that are being
 * sent, and what has arrived but has not been received. So a forked child that closes descriptors
 * wholesale frees its requests and files first, and re-initialises or frees the context.
 *
 * Threads may take turns with a context and all that belongs to it. Do not set a talloc
 * destructor on the objects declared here, or a cancel or cleanup function on the requests.
 */
#ifndef TEVRING_H
#define TEVRING_H

#include <stddef.h>
#include <stdint.h>
#include <sys/socket.h>
#include <sys/types.h>
#include <talloc.h>
#include <tevent.h>

#ifdef __cplusplus
extern "C" {
#endif

/*
 * What carries the context's native requests: "io_uring", "epoll" or "poll". The string is
 * static. To be sure of its answer, this sets up the ring if requests would use it.
 */
const char *tevring_backend(struct tevent_context *ev);

/* Files */

/*
 * A talloc object that owns a descriptor of any kind, for the requests of one main context and
 * its wrappers. It may outlive the context, and stays usable after tevent_re_initialise().
 *
 * Freeing it cancels its requests and closes the descriptor. A socket is closed by the time that
 * returns; a file that a disk is still working on closes when that is done.
 */
struct tevring_file;

/*
 * Takes over fd, blocking or not. On failure it returns NULL with errno set (EBADF, ENOMEM, or
 * EINVAL if ev's main context is gone), and fd is still the caller's.
 */
struct tevring_file *tevring_file_new(TALLOC_CTX *mem_ctx, struct tevent_context *ev, int fd);

/*
 * [0.2] The same, but fd stays the caller's; see Lending. The library never closes or duplicates
 * it, so F_SETLK locks survive. Once the file is freed, nothing here holds or watches it, and a
 * socket that a request made non-blocking blocks again; so lend a socket to one file at a time.
 *
 * What a stopped request left behind goes with the file. tevring_file_take_fd() tells of any.
 */
struct tevring_file *tevring_file_borrow(TALLOC_CTX *mem_ctx, struct tevent_context *ev, int fd);

/*
 * Lends the descriptor, for calls such as fstat() and setsockopt(); -1 if the file is empty. Do
 * not close it. Reading or accepting from it would overtake what a stopped request left behind.
 */
int tevring_file_fd(const struct tevring_file *file);

/*
 * Gives the descriptor back, and leaves the file empty. Returns -1 with errno set: EBADF if it is
 * empty, or EBUSY while it has work under way or holds what a stopped request left behind.
 */
int tevring_file_take_fd(struct tevring_file *file);

/*
 * Puts files in the ring's table, which spares each of their requests a look-up. It registers
 * all or none, before it returns. A file keeps its slot until it is freed or emptied, the context
 * is re-initialised, or, in the child, a fork. Without the ring, slots are only counted.
 *
 * EBUSY: a file has work under way. ENFILE: the table is full; it has 1,024 slots, or fewer under
 * a low descriptor limit.
 */
struct tevent_req *tevring_register_files_send(TALLOC_CTX *mem_ctx, struct tevent_context *ev,
                                               struct tevring_file *const *files, size_t count);
int tevring_register_files_recv(struct tevent_req *req);

/*
 * openat(2), always with O_CLOEXEC. With dir NULL, a relative path starts at what is the working
 * directory when the work starts.
 */
struct tevent_req *tevring_openat_send(TALLOC_CTX *mem_ctx, struct tevent_context *ev,
                                       struct tevring_file *dir, const char *path, int flags,
                                       mode_t mode);
int tevring_openat_recv(struct tevent_req *req, TALLOC_CTX *mem_ctx, struct tevring_file **file);

/*
 * Reading and writing files. These requests run in any order. With O_DIRECT, sizes and offsets must
 * suit the device. The library aligns its own buffers, so data that it copies may lie anywhere.
 * Lent memory goes to the kernel as it is, and most file systems give EINVAL if it is misaligned.
 */

/*
 * [0.2] What O_DIRECT needs of this file: addresses that are multiples of *memory, and sizes and
 * offsets that are multiples of *offset. Where the kernel does not say, as before Linux 6.1, both
 * are the page size, which is enough. Either may be NULL. Returns 0, or EBADF.
 */
int tevring_file_alignment(const struct tevring_file *file, size_t *memory, size_t *offset);

/*
 * A talloc object that owns the very memory that the kernel filled. Only the library makes one.
 * data is not a talloc pointer.
 */
struct tevring_buffer {
    uint8_t *data;
    size_t length;
};

/*
 * [0.2] size zeroed bytes, at a multiple of alignment. On failure it returns NULL with errno set:
 * ENOMEM, or EINVAL unless alignment is a power of two.
 */
struct tevring_buffer *tevring_buffer_new(TALLOC_CTX *mem_ctx, size_t size, size_t alignment);

/* pread(2) of up to size bytes, which must not be 0. A length of 0 is the end of the file. */
struct tevent_req *tevring_pread_send(TALLOC_CTX *mem_ctx, struct tevent_context *ev,
                                      struct tevring_file *file, size_t size, int64_t offset);
int tevring_pread_recv(struct tevent_req *req, TALLOC_CTX *mem_ctx,
                       struct tevring_buffer **buffer);

/* pwrite(2), until all is written. The count is short if an error or a cancel came part-way. */
struct tevent_req *tevring_pwrite_send(TALLOC_CTX *mem_ctx, struct tevent_context *ev,
                                       struct tevring_file *file, const void *data, size_t size,
                                       int64_t offset);
int tevring_pwrite_recv(struct tevent_req *req, size_t *written);

/* [0.2] The same two without a copy: data is lent. tevring_pwrite_recv() receives the write. */
struct tevent_req *tevring_pread_into_send(TALLOC_CTX *mem_ctx, struct tevent_context *ev,
                                           struct tevring_file *file, void *data, size_t size,
                                           int64_t offset);
int tevring_pread_into_recv(struct tevent_req *req, size_t *length);
struct tevent_req *tevring_pwrite_from_send(TALLOC_CTX *mem_ctx, struct tevent_context *ev,
                                            struct tevring_file *file, const void *data,
                                            size_t size, int64_t offset);

#define TEVRING_FSYNC_DATA_ONLY 1

/* fsync(2), or fdatasync(2) with TEVRING_FSYNC_DATA_ONLY. It covers writes that have finished. */
struct tevent_req *tevring_fsync_send(TALLOC_CTX *mem_ctx, struct tevent_context *ev,
                                      struct tevring_file *file, int flags);
int tevring_fsync_recv(struct tevent_req *req);

/* Extended attributes. A relative path starts at the working directory when the work starts. */

/* getxattr(2) and fgetxattr(2), of the whole value whatever its size. ENODATA: there is none. */
struct tevent_req *tevring_getxattr_send(TALLOC_CTX *mem_ctx, struct tevent_context *ev,
                                         const char *path, const char *name);
int tevring_getxattr_recv(struct tevent_req *req, TALLOC_CTX *mem_ctx,
                          struct tevring_buffer **value);
struct tevent_req *tevring_fgetxattr_send(TALLOC_CTX *mem_ctx, struct tevent_context *ev,
                                          struct tevring_file *file, const char *name);
int tevring_fgetxattr_recv(struct tevent_req *req, TALLOC_CTX *mem_ctx,
                           struct tevring_buffer **value);

/* setxattr(2) and fsetxattr(2). flags is 0, XATTR_CREATE or XATTR_REPLACE. */
struct tevent_req *tevring_setxattr_send(TALLOC_CTX *mem_ctx, struct tevent_context *ev,
                                         const char *path, const char *name, const void *value,
                                         size_t size, int flags);
int tevring_setxattr_recv(struct tevent_req *req);
struct tevent_req *tevring_fsetxattr_send(TALLOC_CTX *mem_ctx, struct tevent_context *ev,
                                          struct tevring_file *file, const char *name,
                                          const void *value, size_t size, int flags);
int tevring_fsetxattr_recv(struct tevent_req *req);

/* Sockets. On each one, accepts and receives run one at a time in order, and so do sends. */

/*
 * [0.2] connect(2), which sends wait behind. It may make the socket non-blocking. Stopping it does
 * not stop a handshake: free the file, or connect again to wait for the outcome.
 */
struct tevent_req *tevring_connect_send(TALLOC_CTX *mem_ctx, struct tevent_context *ev,
                                        struct tevring_file *socket, const struct sockaddr *peer,
                                        socklen_t peer_length);
int tevring_connect_recv(struct tevent_req *req);

/*
 * accept4(2) with SOCK_CLOEXEC. It may make the listener non-blocking. The rest of *peer is zeroed.
 */
struct tevent_req *tevring_accept_send(TALLOC_CTX *mem_ctx, struct tevent_context *ev,
                                       struct tevring_file *listener);
int tevring_accept_recv(struct tevent_req *req, TALLOC_CTX *mem_ctx,
                        struct tevring_file **connection, struct sockaddr_storage *peer,
                        socklen_t *peer_length);

/*
 * Accepts until it is stopped. The callback runs for each connection, with the request still in
 * progress, and once more when it has finished, which is always with an error.
 *
 * Call the _recv function once for each run of the callback; accepting is held back until then.
 * While tevent_req_is_in_progress(), its errors end nothing: EAGAIN means that there is nothing
 * to receive, and EMFILE, ENFILE, ENOBUFS or ENOMEM report a shortage, which the request waits
 * out. If it is mem_ctx that has no room, that one connection is closed. Connections that were
 * never received stay with the listener.
 */
struct tevent_req *tevring_accept_multishot_send(TALLOC_CTX *mem_ctx, struct tevent_context *ev,
                                                 struct tevring_file *listener);
int tevring_accept_multishot_recv(struct tevent_req *req, TALLOC_CTX *mem_ctx,
                                  struct tevring_file **connection);

/* A talloc object, like struct tevring_buffer. Later versions may add members at the end. */
struct tevring_message {
    uint8_t *data;
    size_t length; /* on a stream, 0 is the end */
    /* Close-on-exec. Freeing the message closes them: to keep one, put -1 in its place. */
    int *fds;
    size_t num_fds;
    int flags;             /* msg_flags. MSG_TRUNC, MSG_CTRUNC: something was cut off */
    socklen_t from_length; /* 0 if the protocol names no sender */
    struct sockaddr_storage from;
    /* [0.2] Only tevring_recvmsg2_send() asks for the rest. */
    size_t full_length; /* what recvmsg(2) returns, which with MSG_TRUNC may exceed length */
    void *control;      /* for CMSG_FIRSTHDR(): all control messages but those with descriptors */
    size_t control_length;
    int pidfd; /* from SCM_PIDFD, or -1; it is owned as fds are */
};

/*
 * recvmsg(2) of up to size bytes, which must not be 0, with room for max_fds descriptors. Those
 * that a stopped request had taken all come, whatever max_fds is. flags must be 0.
 */
struct tevent_req *tevring_recvmsg_send(TALLOC_CTX *mem_ctx, struct tevent_context *ev,
                                        struct tevring_file *socket, size_t size, size_t max_fds,
                                        int flags);
int tevring_recvmsg_recv(struct tevent_req *req, TALLOC_CTX *mem_ctx,
                         struct tevring_message **message);

/*
 * [0.2] recvmsg(2) with flags, and with control_size bytes of room for control messages,
 * descriptors included. size may be 0, except for a stream's data. tevring_recvmsg_recv() receives
 * it. These flags work as in the system call; any other gives EOPNOTSUPP.
 *
 *   MSG_PEEK       It also sees what stopped requests left behind.
 *   MSG_WAITALL    If it is stopped or cancelled part-way, the bytes stay with the file. Together
 *                  with MSG_PEEK on a stream, it gives EOPNOTSUPP.
 *   MSG_TRUNC      It sets full_length. TCP hands the bytes over rather than discard them.
 *   MSG_DONTWAIT   EAGAIN if there is nothing when its turn comes.
 *   MSG_OOB        These two never wait, for data or behind other receives. EOPNOTSUPP for MSG_OOB
 *   MSG_ERRQUEUE   on anything but a stream, and for MSG_ERRQUEUE on a Unix socket.
 *   MSG_CMSG_CLOEXEC, MSG_NOSIGNAL   They change nothing.
 *
 * What a stopped request had taken goes to the next with all its control messages, whatever
 * control_size is. It has been cut to the stopped request's sizes, and its flags say so.
 */
struct tevent_req *tevring_recvmsg2_send(TALLOC_CTX *mem_ctx, struct tevent_context *ev,
                                         struct tevring_file *socket, size_t size,
                                         size_t control_size, int flags);

/*
 * sendmsg(2), until all is sent. It never raises SIGPIPE. flags must be 0.
 *
 * If an error, a cancel or the end time comes part-way, the _recv function returns 0 with a short
 * count, so an error means that nothing was sent. A request that is freed may have sent a part.
 * An error such as ECONNRESET is never lost: if this request does not give it, the socket's next
 * send or receive does.
 *
 * Control messages other than SCM_RIGHTS give EOPNOTSUPP. The descriptors are duplicated, so the
 * caller may close its own at once. Any close releases the process's F_SETLK locks on a file, so
 * the duplicate of a file that has some stays open, until this thread runs or frees a context after
 * they are gone. Without /proc, another process's lock on the file can hide ours from this check.
 */
struct tevent_req *tevring_sendmsg_send(TALLOC_CTX *mem_ctx, struct tevent_context *ev,
                                        struct tevring_file *socket, const struct msghdr *message,
                                        int flags);
int tevring_sendmsg_recv(struct tevent_req *req, size_t *sent);

/*
 * [0.2] The same with flags and any control messages; tevring_sendmsg_recv() receives it. It takes
 * MSG_CONFIRM, MSG_DONTROUTE, MSG_DONTWAIT, MSG_EOR, MSG_MORE, MSG_NOSIGNAL and MSG_OOB. Other
 * flags, such as MSG_ZEROCOPY, and the control messages of RDS give EOPNOTSUPP.
 *
 * Where a stream takes several calls, descriptors go with the first, other control messages with
 * each, and only the last byte is urgent.
 */
struct tevent_req *tevring_sendmsg2_send(TALLOC_CTX *mem_ctx, struct tevent_context *ev,
                                         struct tevring_file *socket, const struct msghdr *message,
                                         int flags);

#ifdef __cplusplus
}
#endif

#endif
