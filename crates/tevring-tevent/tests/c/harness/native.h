/* What the tests of tevring.h share. Its functions are weak, so the binary also loads on stock. */
#pragma once

#include "test.h"

#include <netinet/in.h>

#include "../../../include/tevring.h"

#pragma weak tevring_accept_multishot_recv
#pragma weak tevring_accept_multishot_send
#pragma weak tevring_accept_recv
#pragma weak tevring_accept_send
#pragma weak tevring_backend
#pragma weak tevring_buffer_new
#pragma weak tevring_connect_recv
#pragma weak tevring_connect_send
#pragma weak tevring_fgetxattr_recv
#pragma weak tevring_fgetxattr_send
#pragma weak tevring_file_alignment
#pragma weak tevring_file_borrow
#pragma weak tevring_file_fd
#pragma weak tevring_file_new
#pragma weak tevring_file_take_fd
#pragma weak tevring_fsetxattr_recv
#pragma weak tevring_fsetxattr_send
#pragma weak tevring_fsync_recv
#pragma weak tevring_fsync_send
#pragma weak tevring_getxattr_recv
#pragma weak tevring_getxattr_send
#pragma weak tevring_openat_recv
#pragma weak tevring_openat_send
#pragma weak tevring_pread_into_recv
#pragma weak tevring_pread_into_send
#pragma weak tevring_pread_recv
#pragma weak tevring_pread_send
#pragma weak tevring_pwrite_from_send
#pragma weak tevring_pwrite_recv
#pragma weak tevring_pwrite_send
#pragma weak tevring_recvmsg2_send
#pragma weak tevring_recvmsg_recv
#pragma weak tevring_recvmsg_send
#pragma weak tevring_register_files_recv
#pragma weak tevring_register_files_send
#pragma weak tevring_sendmsg2_send
#pragma weak tevring_sendmsg_recv
#pragma weak tevring_sendmsg_send
#pragma weak tevring_setxattr_recv
#pragma weak tevring_setxattr_send

/* A file under `root`, for `ev`. */
struct tevring_file *adopt(int fd);
/* Runs `ev` until the request has finished, and returns it. */
struct tevent_req *await(struct tevent_req *req);
/* Makes the request's callback note the name. */
struct tevent_req *noting(struct tevent_req *req, char *name);
/* Lets the loop wait, so that what has been sent is with the kernel. */
void start_requests(void);

/* A receive of up to 64 bytes. */
struct tevent_req *receive(struct tevring_file *socket);
/* Awaits a receive, and gives its bytes as a string. */
const char *received(struct tevent_req *req);
struct tevent_req *send_bytes(struct tevring_file *socket, const void *data, size_t size);
/* One byte and two descriptors. It lasts until the next call. */
struct msghdr *passing(int first, int second);
void say(int fd, const char *text);

/* A socket on a free loopback port, which listens if it is a stream. */
int bound_socket(int type);
struct sockaddr_in address_of(int socket);
int connect_to(int listener);
/* A file without a name, holding the text. */
int file_holding(const char *text);
int open_descriptors(void);
