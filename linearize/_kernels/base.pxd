# What every kernel shares: integer types, pointers into NumPy arrays, and random numbers.

from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBUF_FORMAT, PyBuffer_Release, PyObject_GetBuffer
from libc.string cimport strchr

ctypedef int i32
ctypedef long long i64
ctypedef unsigned long long u64
ctypedef int* p32
ctypedef long long* p64


cdef extern from *:
    """
    #include <exception>
    static volatile int linearize_exceptions_in_flight;
    static inline void linearize_prepare_to_throw() {
        linearize_exceptions_in_flight = std::uncaught_exceptions();
    }
    """
    # A thread's record of C++ exceptions is allocated at its first use, and the C library ends the
    # process if that fails. So it must exist before memory runs out.
    void prepare_to_throw "linearize_prepare_to_throw" ()


cdef inline void* _data(
    object array, Py_ssize_t length, Py_ssize_t itemsize, const char* codes, str kind
) except? NULL:
    # Kernels index without checks, so each array is checked here as it enters. Typed memoryviews
    # would do this too, at several times the compile time. The caller keeps the array alive.
    cdef Py_buffer view
    prepare_to_throw()
    PyObject_GetBuffer(array, &view, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT)
    cdef void* data = view.buf
    cdef bint typed = view.ndim == 1 and view.itemsize == itemsize and strchr(codes, view.format[0])
    cdef Py_ssize_t found = view.shape[0] if typed else 0
    PyBuffer_Release(&view)
    if not typed:
        raise TypeError(f"a kernel needs a flat array of {kind}")
    if found != length:
        raise ValueError(f"a kernel needs an array of {length} items, not {found}")
    return data


cdef inline p32 int32s(object array, Py_ssize_t length) except? NULL:
    return <p32>_data(array, length, 4, "il", "int32")


cdef inline p64 int64s(object array, Py_ssize_t length) except? NULL:
    return <p64>_data(array, length, 8, "lq", "int64")


cdef inline double* float64s(object array, Py_ssize_t length) except? NULL:
    return <double*>_data(array, length, 8, "d", "float64")


cdef inline p32 items_of(object csr) except? NULL:
    # As many as its offsets say. The caller checks the number of rows with `offsets_of`.
    cdef Py_ssize_t rows = max(len(csr.ptr) - 1, 0)
    return int32s(csr.items, offsets_of(csr, rows)[rows])


cdef inline p32 offsets_of(object csr, Py_ssize_t rows) except? NULL:
    return int32s(csr.ptr, rows + 1)


cdef inline u64 mix(u64 x) noexcept nogil:
    # The finaliser of SplitMix64 (Steele, Lea and Flood 2014).
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ULL
    x = (x ^ (x >> 27)) * 0x94D049BB133111EBULL
    return x ^ (x >> 31)


cdef inline u64 draw(u64* state) noexcept nogil:
    state[0] += 0x9E3779B97F4A7C15ULL
    return mix(state[0])


cdef inline i32 below(u64* state, i32 limit) noexcept nogil:
    return <i32>(((draw(state) >> 32) * <u64>limit) >> 32)


cdef inline double uniform(u64* state) noexcept nogil:
    return (draw(state) >> 11) * (1.0 / 9007199254740992.0)


cdef inline double exponential(u64* state) noexcept nogil:
    # -ln(uniform), with log2 taken as linear between powers of two: libm differs by machine.
    cdef u64 bits = draw(state) | 1
    cdef i32 zeros = 0
    while not bits >> 63:
        bits <<= 1
        zeros += 1
    return 0.6931471805599453 * (zeros + 2 - (bits >> 11) * (1.0 / 4503599627370496.0))
