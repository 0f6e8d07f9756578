# A team of threads that wait for work: briefly spinning, then yielding the core, then asleep.
#
# Yielding to a busy process costs a whole time slice, whereas a sleeper is woken at once. So after a yield that took
# long, the team does not yield for a while.

cdef extern from "<pthread.h>" nogil:
    ctypedef struct pthread_t:
        pass
    ctypedef struct pthread_mutex_t:
        pass
    ctypedef struct pthread_cond_t:
        pass
    int pthread_create(pthread_t*, void*, void* (*)(void*) noexcept nogil, void*)
    int pthread_detach(pthread_t)
    int pthread_mutex_init(pthread_mutex_t*, void*)
    int pthread_mutex_lock(pthread_mutex_t*)
    int pthread_mutex_unlock(pthread_mutex_t*)
    int pthread_cond_init(pthread_cond_t*, void*)
    int pthread_cond_wait(pthread_cond_t*, pthread_mutex_t*)
    int pthread_cond_broadcast(pthread_cond_t*)

cdef extern from "<sched.h>" nogil:
    int sched_yield()

cdef extern from * nogil:
    enum: IN_ORDER "__ATOMIC_SEQ_CST"
    long atomic_load "__atomic_load_n"(long*, int)
    void atomic_store "__atomic_store_n"(long*, long, int)
    long atomic_add "__atomic_fetch_add"(long*, long, int)
    bint atomic_swap_if "__sync_bool_compare_and_swap"(long*, long, long)

cdef enum:
    SPINS = 200
    YIELD_NANOSECONDS = 500_000
    CROWDED_NANOSECONDS = 200_000_000

cdef enum:
    IDLE
    OFFERED
    RUNNING

# A word with cache lines to itself.
cdef struct Word:
    long value
    char gap[120]

cdef struct Crew

cdef struct Seat:
    Word state
    Word barriers  # how many this thread has reached in the present run
    Crew* crew
    int thread

cdef struct Crew:
    Word sleepers
    Word crowded_until
    pthread_mutex_t lock
    pthread_cond_t bell
    void (*task)(void*, int) noexcept nogil
    void* job
    Seat* seats


cdef long nanoseconds() noexcept nogil:
    cdef timespec now
    clock_gettime(CLOCK_MONOTONIC, &now)
    return now.tv_sec * 1_000_000_000 + now.tv_nsec


cdef void wait_while(Crew* crew, Word* word, long value) noexcept nogil:
    cdef int _spin
    for _spin in range(SPINS):
        if atomic_load(&word.value, IN_ORDER) != value:
            return
        spin_pause()
    cdef long before, start = nanoseconds(), now = start
    while now < start + YIELD_NANOSECONDS and now > atomic_load(&crew.crowded_until.value, IN_ORDER):
        if atomic_load(&word.value, IN_ORDER) != value:
            return
        sched_yield()
        before, now = now, nanoseconds()
        if now - before > YIELD_NANOSECONDS:
            atomic_store(&crew.crowded_until.value, now + min(20 * (now - before), CROWDED_NANOSECONDS), IN_ORDER)
    pthread_mutex_lock(&crew.lock)
    atomic_add(&crew.sleepers.value, 1, IN_ORDER)
    while atomic_load(&word.value, IN_ORDER) == value:
        pthread_cond_wait(&crew.bell, &crew.lock)
    atomic_add(&crew.sleepers.value, -1, IN_ORDER)
    pthread_mutex_unlock(&crew.lock)


cdef void wake(Crew* crew) noexcept nogil:
    """Call this after changing a word that others may wait on."""
    if atomic_load(&crew.sleepers.value, IN_ORDER):
        pthread_mutex_lock(&crew.lock)
        pthread_cond_broadcast(&crew.bell)
        pthread_mutex_unlock(&crew.lock)


cdef void meet(Crew* crew, int thread, int threads) noexcept nogil:
    """A barrier. Each thread writes a word of its own, so that news takes a single trip between cores."""
    cdef long passed = crew.seats[thread].barriers.value
    cdef int other
    atomic_store(&crew.seats[thread].barriers.value, passed + 1, IN_ORDER)
    wake(crew)
    for other in range(threads):
        wait_while(crew, &crew.seats[other].barriers, passed)


cdef void* serve(void* argument) noexcept nogil:
    cdef Seat* seat = <Seat*>argument
    while True:
        wait_while(seat.crew, &seat.state, IDLE)
        if atomic_swap_if(&seat.state.value, OFFERED, RUNNING):
            seat.crew.task(seat.crew.job, seat.thread)
            atomic_store(&seat.state.value, IDLE, IN_ORDER)
            wake(seat.crew)


cdef void run_on(Crew* crew, int threads, void (*task)(void*, int) noexcept nogil, void* job) noexcept nogil:
    """Run `task` here as thread 0, and on those others that start before it ends. A barrier makes that all of them."""
    cdef int thread
    crew.task, crew.job = task, job
    for thread in range(threads):
        crew.seats[thread].barriers.value = 0
    for thread in range(1, threads):
        atomic_store(&crew.seats[thread].state.value, OFFERED, IN_ORDER)
    wake(crew)
    task(job, 0)
    for thread in range(1, threads):
        if not atomic_swap_if(&crew.seats[thread].state.value, OFFERED, IDLE):
            wait_while(crew, &crew.seats[thread].state, RUNNING)


cdef class Team:
    """Serves one caller at a time. Its threads start when first needed and last as long as the process."""

    cdef Crew* crew
    cdef int threads

    def __cinit__(self):
        self.threads = 1
        self.crew = <Crew*>calloc(1, sizeof(Crew) + MOST_THREADS * sizeof(Seat))
        if not self.crew:
            raise MemoryError
        self.crew.seats = <Seat*>(self.crew + 1)
        pthread_mutex_init(&self.crew.lock, NULL)
        pthread_cond_init(&self.crew.bell, NULL)

    cdef grow(self, int threads):
        cdef pthread_t handle
        cdef Seat* seat
        while self.threads < threads:
            seat = &self.crew.seats[self.threads]
            seat.crew, seat.thread = self.crew, self.threads
            if pthread_create(&handle, NULL, serve, seat):
                raise OSError(f"the system refused to start thread {self.threads + 1} of {threads}; ask for fewer")
            pthread_detach(handle)
            self.threads += 1


# A forked child has none of its parent's threads, and so starts teams of its own.
cdef list idle_teams = []
os.register_at_fork(after_in_child=idle_teams.clear)
