# simd.h as Cython sees it. Declaring `vec` a float lets +, -, * and / pass through to the C compiler.

cdef extern from "simd.h" nogil:
    ctypedef float real
    ctypedef float vec

    enum:
        LANES
        PANEL_VECTORS
        ACCUMULATORS
        FLUSH_DENORMALS

    vec v_load(const real* p)
    void v_store(real* p, vec v)
    vec v_load_some(const real* p, int n)
    Py_ssize_t v_count(Py_ssize_t n)
    vec v_get(const real* p, Py_ssize_t i, Py_ssize_t n)
    void v_put(real* p, Py_ssize_t i, Py_ssize_t n, vec v)
    void prefetch(const void* p)
    void prefetch_far(const void* p)
    void prefetch_to_write(const void* p)
    real* unforeseen(const real* p)
    vec v_zero()
    vec v_splat(real x)

    vec v_if_greater(vec a, vec b, vec yes, vec no)
    vec v_if_equal(vec a, vec b, vec yes, vec no)
    vec v_max(vec a, vec b)
    vec v_min(vec a, vec b)
    vec v_max_or_nan(vec a, vec b)
    vec v_clamp(vec x, real low, real high)
    vec v_fma(vec a, vec b, vec c)
    unsigned long long v_nonzero(vec x)
    vec v_abs(vec x)
    vec v_sqrt(vec x)
    vec v_power_of_two(vec x)
    real v_sum(vec x)
    real v_largest(vec x)
    void v_transpose(vec* rows)

    vec v_exp(vec x)
    vec v_expm1(vec x)
    vec v_tanh(vec x)
    vec v_sigmoid(vec x)
    vec v_gate(vec x)
    vec v_softplus(vec x)
    vec v_erfc(vec x)
    vec v_log(vec x)
    vec v_sin(vec x)
    vec v_cos(vec x)
    vec v_pow(vec x, vec y)

    void v_narrow(vec* four)
    void v_widen(vec* four)

    vec v_from_integers(vec sums)
    void v_store_bytes(unsigned char* p, vec x)
    vec v_dot_bytes(const real* a, vec b, vec sums, bint vnni)

    unsigned long long float_mode()
    void float_mode_set(unsigned long long mode)
    void spin_pause()
