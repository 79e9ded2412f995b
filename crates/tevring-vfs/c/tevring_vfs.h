/*
 * What the Rust part of vfs_tevring offers to module.c. One thread makes all calls.
 * SPDX-License-Identifier: GPL-3.0-or-later
 */
#ifndef TEVRING_VFS_H
#define TEVRING_VFS_H

#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

struct tevring_vfs;
struct tevring_vfs_file;
struct tevring_vfs_back_off;
struct tevring_vfs_job;

typedef void tevring_vfs_log_fn(int level, const char *message);

/*
 * Hears once how a request ended: a count, or a negative errno value. An attribute's value is only
 * lent. Any function here may call it, and it must call none of them.
 */
typedef void tevring_vfs_done_fn(void *request, ssize_t result, const uint8_t *value);

/* It is never freed. NULL if it cannot be made, which has been logged. */
struct tevring_vfs *tevring_vfs_new(int most_threads, tevring_vfs_log_fn *log,
				    tevring_vfs_done_fn *done);

/* Logs whether the ring is used, and if not, why. */
void tevring_vfs_describe(struct tevring_vfs *vfs);

/* The descriptor to watch, or -1 in a forked child, which must start no request. */
int tevring_vfs_descriptor(struct tevring_vfs *vfs);

/*
 * Call it after starting jobs, when the descriptor is readable, and when as many microseconds as it
 * returned have passed, unless that was -1.
 */
int64_t tevring_vfs_run(struct tevring_vfs *vfs);

/* Call it before each request, with the thread's identity. */
void tevring_vfs_set_user(struct tevring_vfs *vfs, uid_t uid, gid_t gid, const gid_t *groups,
			  size_t count);

/* fd must stay open until the file is freed, which waits for its jobs. */
struct tevring_vfs_file *tevring_vfs_file_new(struct tevring_vfs *vfs, int fd);
void tevring_vfs_file_free(struct tevring_vfs_file *file);

/* Writes that are given one are made at once while they stay quick. */
struct tevring_vfs_back_off *tevring_vfs_back_off_new(void);
void tevring_vfs_back_off_free(struct tevring_vfs_back_off *back_off);

/*
 * These return NULL if the request has ended already. data, which is not NULL, must last until the
 * job is freed; so must fd.
 */
struct tevring_vfs_job *tevring_vfs_read(struct tevring_vfs *vfs, void *request,
					 struct tevring_vfs_file *file, void *data, size_t size,
					 uint64_t offset);
struct tevring_vfs_job *tevring_vfs_write(struct tevring_vfs *vfs, void *request,
					  struct tevring_vfs_file *file, const void *data,
					  size_t size, uint64_t offset,
					  struct tevring_vfs_back_off *back_off);
struct tevring_vfs_job *tevring_vfs_fsync(struct tevring_vfs *vfs, void *request,
					  struct tevring_vfs_file *file);
struct tevring_vfs_job *tevring_vfs_getxattr(struct tevring_vfs *vfs, void *request, int fd,
					     const char *name);

/* Stops it unheard if it has not ended, and waits until the kernel has let go of its data. */
void tevring_vfs_job_free(struct tevring_vfs *vfs, struct tevring_vfs_job *job);

#endif
