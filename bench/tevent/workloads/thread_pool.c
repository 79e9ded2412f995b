/*
 * A thread pool of one worker, on a CPU of its own. An operation is one job: the loop makes an
 * immediate and queues it, the worker schedules it, and its handler frees it and queues the next.
 * Neither thread spins, so their CPU time is all work.
 */
#include <pthread.h>
#include <semaphore.h>

#include "workload.h"

enum { IN_FLIGHT = 16, BATCH = 500 };

static struct tevent_context *ev;
static struct tevent_threaded_context *threaded;
static TALLOC_CTX *owner;
static pthread_t worker;
static clockid_t worker_clock;

/* A ring of jobs. NULL tells the worker to leave. */
static struct tevent_immediate *jobs[IN_FLIGHT];
static sem_t jobs_waiting;
static uint64_t queued, completed;
static bool draining;

static void queue(struct tevent_immediate *job)
{
    jobs[queued++ % IN_FLIGHT] = job;
    require(sem_post(&jobs_waiting) == 0, "cannot wake the worker: %m");
}

static void queue_new_job(void)
{
    struct tevent_immediate *job = tevent_create_immediate(owner);
    require(job != NULL, "cannot create an immediate");
    queue(job);
}

static void on_job_done(struct tevent_context *loop, struct tevent_immediate *job, void *number)
{
    require((uintptr_t)number == (uintptr_t)completed, "an immediate ran out of order");
    completed++;
    talloc_free(job);
    if (!draining)
        queue_new_job();
}

static void *work(void *unused)
{
    pin_to(host_cpus().second);
    for (uintptr_t number = 0;; number++) {
        require(sem_wait(&jobs_waiting) == 0, "cannot wait for a job: %m");
        struct tevent_immediate *job = jobs[number % IN_FLIGHT];
        if (job == NULL)
            return NULL;
        tevent_threaded_schedule_immediate(threaded, job, on_job_done, (void *)number);
    }
}

static void set_up(void)
{
    ev = new_context(NULL);
    owner = talloc_new(NULL);
    threaded = tevent_threaded_context_create(ev, ev);
    require(threaded != NULL, "cannot create a threaded context: %m");
    require(sem_init(&jobs_waiting, 0, 0) == 0, "cannot create a semaphore: %m");
    require(pthread_create(&worker, NULL, work, NULL) == 0, "cannot start the worker");
    require(pthread_getcpuclockid(worker, &worker_clock) == 0, "cannot time the worker");
    for (int i = 0; i < IN_FLIGHT; i++)
        queue_new_job();
}

static uint64_t run_batch(void)
{
    return loop_for(ev, &completed, BATCH);
}

static uint64_t worker_ns(void)
{
    return clock_ns(worker_clock);
}

static void tear_down(void)
{
    draining = true;
    loop_for(ev, &completed, queued - completed);
    queue(NULL);
    pthread_join(worker, NULL);
    talloc_free(threaded);
    talloc_free(ev);
    free_childless(owner);
}

const struct workload thread_pool = {.set_up = set_up,
                                     .run_batch = run_batch,
                                     .tear_down = tear_down,
                                     .other_thread_ns = worker_ns};
