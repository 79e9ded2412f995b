/* What tevent 0.15 to 0.17 added. The functions are weak, so the binary also loads on 0.14. */
#pragma once

#define WEAK __attribute__((weak))

#ifndef TEVENT_FD_ERROR
#define TEVENT_FD_ERROR 4
#endif

/* Headers from 0.15 on make macros of these older entry points, and declare the flow types. */
#ifdef tevent_req_set_callback
#undef tevent_req_set_callback
#undef tevent_req_set_cancel_fn
#undef tevent_req_set_cleanup_fn
#undef tevent_queue_add
#undef tevent_queue_add_entry
#undef tevent_queue_add_optimize_empty
#undef tevent_thread_call_depth_reset_from_req
#else
enum tevent_thread_call_depth_cmd { TEVENT_CALL_FLOW_REQ_RESET };
typedef void (*tevent_call_depth_callback_t)(void *, enum tevent_thread_call_depth_cmd,
                                             struct tevent_req *, size_t, const char *);
#endif

#define QUEUE_PLACE \
    struct tevent_queue *, struct tevent_context *, struct tevent_req *, tevent_queue_trigger_fn_t

void tevent_req_set_callback(struct tevent_req *, tevent_req_fn, void *);
void tevent_req_set_cancel_fn(struct tevent_req *, tevent_req_cancel_fn);
void tevent_req_set_cleanup_fn(struct tevent_req *, tevent_req_cleanup_fn);
bool tevent_queue_add(QUEUE_PLACE, void *);
struct tevent_queue_entry *tevent_queue_add_entry(QUEUE_PLACE, void *);
struct tevent_queue_entry *tevent_queue_add_optimize_empty(QUEUE_PLACE, void *);
void tevent_thread_call_depth_reset_from_req(struct tevent_req *);

WEAK struct tevent_req *__tevent_req_create(TALLOC_CTX *, void *, size_t, const char *,
                                            const char *, const char *);
WEAK void _tevent_req_set_callback(struct tevent_req *, tevent_req_fn, const char *, void *);
WEAK void _tevent_req_set_cancel_fn(struct tevent_req *, tevent_req_cancel_fn, const char *);
WEAK void _tevent_req_set_cleanup_fn(struct tevent_req *, tevent_req_cleanup_fn, const char *);
WEAK bool _tevent_queue_add(QUEUE_PLACE, const char *, void *);
WEAK struct tevent_queue_entry *_tevent_queue_add_entry(QUEUE_PLACE, const char *, void *);
WEAK struct tevent_queue_entry *_tevent_queue_add_optimize_empty(QUEUE_PLACE, const char *, void *);
WEAK void _tevent_thread_call_depth_reset_from_req(struct tevent_req *, const char *);
WEAK void tevent_thread_call_depth_set_callback(tevent_call_depth_callback_t, void *);
WEAK enum tevent_debug_level tevent_set_max_debug_level(struct tevent_context *,
                                                        enum tevent_debug_level);
WEAK uint32_t tevent_context_set_wait_timeout(struct tevent_context *, uint32_t);
WEAK void tevent_reset_immediate(struct tevent_immediate *);
