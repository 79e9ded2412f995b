/*
 * vfs_tevring: the part that knows Samba's structures. It decides which requests are the next
 * module's, and passes the rest to Rust.
 * SPDX-License-Identifier: GPL-3.0-or-later
 */

#include "includes.h"
#include "smbd/smbd.h"
#include "smbprofile.h"
#include "librpc/gen_ndr/security.h"
#include "lib/util/tevent_unix.h"
#include "version.h"

#include "tevring_vfs.h"
#include "watcher.h"

#ifndef HAVE_LINUX_THREAD_CREDENTIALS
#error "our worker threads keep their user, so smbd must change only its own thread's"
#endif

#undef DBGC_CLASS
#define DBGC_CLASS DBGC_VFS

/* Made by the first connection of each smbd process. */
static struct tevring_vfs *vfs;

struct share {
	/* Whether a later module has its own way with these, which ours would bypass. */
	bool passes_data, passes_attributes;
	struct tevring_vfs_back_off *back_off;
	uint64_t at_once, handed_off, passed_on;
};

struct open_file {
	struct tevring_vfs_file *file;
	bool appends;
};

struct request {
	struct tevent_req *req;
	struct tevring_vfs_job *job;
	struct timespec start;
	ssize_t result;
	uint8_t *value;
	struct vfs_aio_state aio;
	SMBPROFILE_BYTES_ASYNC_STATE(profile);
};

static void log_message(int level, const char *message)
{
	DEBUG(level, ("tevring: %s\n", message));
}

static void on_done(void *data, ssize_t result, const uint8_t *value)
{
	struct request *request = data;
	struct timespec end;

	if (value != NULL) {
		request->value = talloc_memdup(request, value, result);
		result = request->value == NULL ? -ENOMEM : result;
	}
	PROFILE_TIMESTAMP(&end);
	request->result = MAX(result, -1);
	request->aio.error = result < 0 ? -result : 0;
	request->aio.duration = nsec_time_diff(&end, &request->start);
	SMBPROFILE_BYTES_ASYNC_END(request->profile);
	tevent_req_done(request->req);
}

/* talloc frees the newest first, so this runs before smbd's older buffer goes. */
static int stop_request(struct request *request)
{
	tevring_vfs_job_free(vfs, request->job);
	SMBPROFILE_BYTES_ASYNC_END(request->profile);
	return 0;
}

static struct request *new_request(TALLOC_CTX *mem_ctx, struct tevent_context *ev)
{
	struct request *request;
	struct tevent_req *req = tevent_req_create(mem_ctx, &request, struct request);

	if (req == NULL) {
		return NULL;
	}
	request->req = req;
	/* smbd's callback must not run inside a send function, nor inside Rust. */
	tevent_req_defer_callback(req, ev);
	PROFILE_TIMESTAMP(&request->start);
	return request;
}

static struct tevent_req *started(struct vfs_handle_struct *handle, struct watcher *watcher,
				  struct request *request, struct tevring_vfs_job *job)
{
	struct share *share = handle->data;

	if (job == NULL) {
		share->at_once++;
	} else {
		share->handed_off++;
		request->job = job;
		talloc_set_destructor(request, stop_request);
		watcher_run_soon(watcher);
	}
	return request->req;
}

/* NULL if req is the next module's. */
static struct request *own_request(struct tevent_req *req)
{
	return talloc_get_type(_tevent_req_data(req), struct request);
}

static ssize_t receive(struct request *request, struct vfs_aio_state *aio)
{
	ssize_t result = request->result;

	*aio = request->aio;
	if (tevent_req_is_unix_error(request->req, &aio->error)) {
		result = -1;
	}
	tevent_req_received(request->req);
	return result;
}

static void free_open_file(void *data)
{
	tevring_vfs_file_free(((struct open_file *)data)->file);
}

/* NULL if its reads and writes are the next module's. */
static struct open_file *own_file(struct vfs_handle_struct *handle, struct files_struct *fsp)
{
	struct open_file *open = VFS_FETCH_FSP_EXTENSION(handle, fsp);
	const struct share *share = handle->data;
	int flags;

	if (open != NULL) {
		return open;
	}
	if (share->passes_data || fsp_is_alternate_stream(fsp) || fsp->fsp_flags.is_pathref ||
	    !S_ISREG(fsp->fsp_name->st.st_ex_mode)) {
		return NULL;
	}
	flags = fcntl(fsp_get_io_fd(fsp), F_GETFL);
	if (flags == -1) {
		return NULL;
	}
	open = VFS_ADD_FSP_EXTENSION(handle, fsp, struct open_file, free_open_file);
	if (open != NULL) {
		open->file = tevring_vfs_file_new(vfs, fsp_get_io_fd(fsp));
		open->appends = flags & O_APPEND;
	}
	return open;
}

/* The watcher for a request that is ours. Otherwise it counts one for the next module. */
static struct watcher *accept_request(struct vfs_handle_struct *handle, struct tevent_context *ev,
				      bool is_ours)
{
	struct watcher *watcher = is_ours ? watcher_of(ev, vfs) : NULL;
	const struct security_unix_token *user = get_current_utok(handle->conn);

	if (watcher == NULL) {
		((struct share *)handle->data)->passed_on++;
	} else {
		tevring_vfs_set_user(vfs, user->uid, user->gid, user->groups, user->ngroups);
	}
	return watcher;
}

static struct tevent_req *pread_send(struct vfs_handle_struct *handle, TALLOC_CTX *mem_ctx,
				     struct tevent_context *ev, struct files_struct *fsp,
				     void *data, size_t size, off_t offset)
{
	struct open_file *open = own_file(handle, fsp);
	struct watcher *watcher = accept_request(handle, ev, open && size > 0 && offset >= 0);
	struct request *request;

	if (watcher == NULL) {
		return SMB_VFS_NEXT_PREAD_SEND(mem_ctx, ev, handle, fsp, data, size, offset);
	}
	request = new_request(mem_ctx, ev);
	if (request == NULL) {
		return NULL;
	}
	SMBPROFILE_BYTES_ASYNC_START(syscall_asys_pread, profile_p, request->profile, size);
	return started(handle, watcher, request,
		       tevring_vfs_read(vfs, request, open->file, data, size, offset));
}

static ssize_t pread_recv(struct tevent_req *req, struct vfs_aio_state *aio)
{
	struct request *request = own_request(req);

	return request ? receive(request, aio) : SMB_VFS_PREAD_RECV(req, aio);
}

static struct tevent_req *pwrite_send(struct vfs_handle_struct *handle, TALLOC_CTX *mem_ctx,
				      struct tevent_context *ev, struct files_struct *fsp,
				      const void *data, size_t size, off_t offset)
{
	const struct share *share = handle->data;
	struct open_file *open = own_file(handle, fsp);
	struct watcher *watcher =
		accept_request(handle, ev, open && !open->appends && size > 0 && offset >= 0);
	struct request *request;

	if (watcher == NULL) {
		return SMB_VFS_NEXT_PWRITE_SEND(mem_ctx, ev, handle, fsp, data, size, offset);
	}
	request = new_request(mem_ctx, ev);
	if (request == NULL) {
		return NULL;
	}
	SMBPROFILE_BYTES_ASYNC_START(syscall_asys_pwrite, profile_p, request->profile, size);
	return started(handle, watcher, request,
		       tevring_vfs_write(vfs, request, open->file, data, size, offset,
					 share->back_off));
}

static ssize_t pwrite_recv(struct tevent_req *req, struct vfs_aio_state *aio)
{
	struct request *request = own_request(req);

	return request ? receive(request, aio) : SMB_VFS_PWRITE_RECV(req, aio);
}

static struct tevent_req *fsync_send(struct vfs_handle_struct *handle, TALLOC_CTX *mem_ctx,
				     struct tevent_context *ev, struct files_struct *fsp)
{
	struct open_file *open = own_file(handle, fsp);
	struct watcher *watcher = accept_request(handle, ev, open != NULL);
	struct request *request;

	if (watcher == NULL) {
		return SMB_VFS_NEXT_FSYNC_SEND(mem_ctx, ev, handle, fsp);
	}
	request = new_request(mem_ctx, ev);
	if (request == NULL) {
		return NULL;
	}
	SMBPROFILE_BYTES_ASYNC_START(syscall_asys_fsync, profile_p, request->profile, 0);
	return started(handle, watcher, request, tevring_vfs_fsync(vfs, request, open->file));
}

static int fsync_recv(struct tevent_req *req, struct vfs_aio_state *aio)
{
	struct request *request = own_request(req);

	return request ? receive(request, aio) : SMB_VFS_FSYNC_RECV(req, aio);
}

/* Whether the file has a descriptor that /proc can lead to. */
static bool has_own_attributes(const struct share *share, const struct smb_filename *name)
{
	const struct files_struct *fsp = name->fsp;

	return !share->passes_attributes && fsp != NULL && !fsp_is_alternate_stream(fsp) &&
	       fsp->fsp_flags.have_proc_fds && fsp_get_pathref_fd(fsp) >= 0 &&
	       (S_ISREG(name->st.st_ex_mode) || S_ISDIR(name->st.st_ex_mode));
}

static struct tevent_req *getxattrat_send(TALLOC_CTX *mem_ctx, struct tevent_context *ev,
					  struct vfs_handle_struct *handle, files_struct *folder,
					  const struct smb_filename *name, const char *attribute,
					  size_t size_hint)
{
	struct watcher *watcher = accept_request(handle, ev, has_own_attributes(handle->data, name));
	struct request *request;

	if (watcher == NULL) {
		return SMB_VFS_NEXT_GETXATTRAT_SEND(mem_ctx, ev, handle, folder, name, attribute,
						    size_hint);
	}
	request = new_request(mem_ctx, ev);
	if (request == NULL) {
		return NULL;
	}
	SMBPROFILE_BYTES_ASYNC_START(syscall_asys_getxattrat, profile_p, request->profile, 0);
	return started(handle, watcher, request,
		       tevring_vfs_getxattr(vfs, request, fsp_get_pathref_fd(name->fsp), attribute));
}

static ssize_t getxattrat_recv(struct tevent_req *req, struct vfs_aio_state *aio,
			       TALLOC_CTX *mem_ctx, uint8_t **value)
{
	struct request *request = own_request(req);

	if (request == NULL) {
		return SMB_VFS_NEXT_GETXATTRAT_RECV(req, aio, mem_ctx, value);
	}
	if (value != NULL && request->value != NULL) {
		*value = talloc_move(mem_ctx, &request->value);
	}
	return receive(request, aio);
}

static int close_file(struct vfs_handle_struct *handle, struct files_struct *fsp)
{
	VFS_REMOVE_FSP_EXTENSION(handle, fsp);
	return SMB_VFS_NEXT_CLOSE(handle, fsp);
}

static int free_share(struct share *share)
{
	tevring_vfs_back_off_free(share->back_off);
	return 0;
}

/* The last handle is that of Samba's default module, which ours stands in for. */
static void look_at_later_modules(struct share *share, const struct vfs_handle_struct *handle)
{
	for (handle = handle->next; handle != NULL && handle->next != NULL; handle = handle->next) {
		const struct vfs_fn_pointers *fns = handle->fns;

		share->passes_data |= fns->pread_send_fn || fns->pwrite_send_fn ||
				      fns->fsync_send_fn || fns->pread_fn || fns->pwrite_fn;
		share->passes_attributes |= fns->getxattrat_send_fn || fns->fgetxattr_fn;
	}
}

static int connect_share(struct vfs_handle_struct *handle, const char *service, const char *user)
{
	struct share *share = talloc_zero(handle, struct share);

	if (share == NULL) {
		errno = ENOMEM;
		return -1;
	}
	talloc_set_destructor(share, free_share);
	handle->data = share;
	if (vfs == NULL) {
		vfs = tevring_vfs_new(lp_aio_max_threads(), log_message, on_done);
	}
	look_at_later_modules(share, handle);
	if (vfs == NULL) {
		share->passes_data = share->passes_attributes = true;
	} else if (share->passes_data) {
		DEBUG(1, ("tevring: [%s] gains nothing, since a later module handles reads and "
			  "writes; put tevring last in \"vfs objects\"\n", service));
	} else if (CHECK_DEBUGLVLC(DBGC_CLASS, 3)) {
		tevring_vfs_describe(vfs);
	}
	if (lp_parm_bool(SNUM(handle->conn), "tevring", "write at once", false)) {
		share->back_off = tevring_vfs_back_off_new();
	}
	return SMB_VFS_NEXT_CONNECT(handle, service, user);
}

static void disconnect_share(struct vfs_handle_struct *handle)
{
	const struct share *share = handle->data;

	DEBUG(3, ("tevring: [%s] served %" PRIu64 " requests at once, handed off %" PRIu64
		  " and passed %" PRIu64 " to the next module\n",
		  lp_const_servicename(SNUM(handle->conn)), share->at_once, share->handed_off,
		  share->passed_on));
	SMB_VFS_NEXT_DISCONNECT(handle);
}

static struct vfs_fn_pointers functions = {
	.connect_fn = connect_share,
	.disconnect_fn = disconnect_share,
	.close_fn = close_file,
	.pread_send_fn = pread_send,
	.pread_recv_fn = pread_recv,
	.pwrite_send_fn = pwrite_send,
	.pwrite_recv_fn = pwrite_recv,
	.fsync_send_fn = fsync_send,
	.fsync_recv_fn = fsync_recv,
	.getxattrat_send_fn = getxattrat_send,
	.getxattrat_recv_fn = getxattrat_recv,
};

/*
 * Samba's structures change with each series of releases. Every reference to Samba is weak, so that
 * one which lacks a symbol still gets this far.
 */
NTSTATUS samba_init_module(TALLOC_CTX *ctx)
{
	const char *running = samba_version_string();
	int major = 0, minor = 0;

	sscanf(running, "%d.%d", &major, &minor);
	if (major != SAMBA_VERSION_MAJOR || minor != SAMBA_VERSION_MINOR) {
		dbgtext("tevring: this module was built for Samba %s, but smbd is Samba %s; "
			"build it again for that\n", SAMBA_VERSION_OFFICIAL_STRING, running);
		return NT_STATUS_REVISION_MISMATCH;
	}
	return smb_register_vfs(SMB_VFS_INTERFACE_VERSION, "tevring", &functions);
}
