# What every kernel shares: integer types, pointers into NumPy arrays, and random numbers.

from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBuffer_Release, PyObject_GetBuffer

ctypedef int i32
ctypedef long long i64
ctypedef unsigned long long u64
ctypedef int* p32
ctypedef long long* p64


cdef inline void* _data(object array, Py_ssize_t itemsize) except? NULL:
    # Typed memoryviews would do this too, at several times the compile time per module.
    # The caller keeps the array alive.
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, PyBUF_C_CONTIGUOUS)
    cdef void* data = view.buf
    cdef Py_ssize_t found = view.itemsize
    PyBuffer_Release(&view)
    if found != itemsize:
        raise TypeError(f"expected items of {itemsize} bytes, not {found}")
    return data


cdef inline p32 int32s(object array) except? NULL:
    return <p32>_data(array, 4)


cdef inline p64 int64s(object array) except? NULL:
    return <p64>_data(array, 8)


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
