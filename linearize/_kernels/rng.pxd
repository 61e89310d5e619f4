# Random numbers by SplitMix64, which gives one sequence for one seed on any machine.

from linearize._kernels.base cimport i32, mix, u64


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
