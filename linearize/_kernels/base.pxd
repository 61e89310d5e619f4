# What every kernel shares: integer types, pointers into NumPy arrays, and a hash.

from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBUF_FORMAT, PyBuffer_Release, PyObject_GetBuffer
from libc.string cimport strchr

ctypedef int i32
ctypedef long long i64
ctypedef unsigned long long u64
ctypedef int* p32
ctypedef long long* p64

# A `Csr`: row `r` is `items[ptr[r]:ptr[r + 1]]`.
cdef struct Rows:
    p32 ptr
    p32 items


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


cdef inline Rows rows_of(object csr, i32 count) except *:
    cdef p32 ptr = int32s(csr.ptr, count + 1)
    return Rows(ptr, int32s(csr.items, ptr[count]))


cdef inline i32 degree(Rows rows, i32 row) noexcept nogil:
    return rows.ptr[row + 1] - rows.ptr[row]


cdef inline u64 mix(u64 x) noexcept nogil:
    # The finaliser of SplitMix64 (Steele, Lea and Flood 2014).
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ULL
    x = (x ^ (x >> 27)) * 0x94D049BB133111EBULL
    return x ^ (x >> 31)
