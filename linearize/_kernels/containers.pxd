# The standard containers, with only the methods that kernels use.
#
# Cython's own declarations leave `except +` off some methods that allocate, and a failure in one
# of those aborts the process. Here each raises MemoryError. A function that calls one must pass
# the error on, so it returns an integer and declares an `exceptval`; `noexcept` would swallow the
# error and carry on with a container that lacks an item.

from libcpp.utility cimport pair

from linearize._kernels.base cimport i32, i64, int32s, int64s, p32, p64


cdef extern from "<algorithm>" namespace "std" nogil:
    void copy_n(...)


cdef extern from "<vector>" namespace "std" nogil:
    cdef cppclass vector[T]:
        cppclass iterator:
            T& operator*()
            iterator operator++()
            iterator operator+(size_t)
            bint operator!=(iterator)

        vector()
        vector(size_t) except +
        vector(size_t, const T&) except +
        void assign(size_t, const T&) except +
        void assign(T*, T*) except +
        void resize(size_t) except +
        void resize(size_t, const T&) except +
        void reserve(size_t) except +
        void push_back(const T&) except +
        iterator insert(iterator, const T&) except +
        iterator insert(iterator, iterator, iterator) except +
        iterator erase(iterator)
        iterator erase(iterator, iterator)
        void pop_back()
        void clear()
        void swap(vector&)
        T& operator[](size_t)
        T& back()
        T* data()
        iterator begin()
        iterator end()
        size_t size()
        bint empty()


cdef extern from "<deque>" namespace "std" nogil:
    cdef cppclass deque[T]:
        cppclass iterator:
            iterator operator+(size_t)

        deque() except +
        void push_back(const T&) except +
        iterator erase(iterator)
        T& operator[](size_t)
        iterator begin()
        size_t size()
        bint empty()


cdef extern from "<queue>" namespace "std" nogil:
    cdef cppclass priority_queue[T]:
        priority_queue()
        void push(const T&) except +
        void pop()
        T& top()
        bint empty()


cdef extern from "<map>" namespace "std" nogil:
    cdef cppclass ordered_map "std::map" [K, V]:
        cppclass iterator:
            pair[K, V]& operator*()
            iterator operator--()
            bint operator!=(iterator)

        ordered_map()
        V& operator[](const K&) except +
        iterator erase(iterator)
        size_t erase(const K&)
        iterator begin()
        iterator lower_bound(const K&)
        iterator upper_bound(const K&)


cdef inline int copy_int32s(vector[i32]* copy, object array, Py_ssize_t length) except -1:
    cdef p32 items = int32s(array, length)
    copy.assign(items, items + length)
    return 0


cdef inline int copy_int64s(vector[i64]* copy, object array, Py_ssize_t length) except -1:
    cdef p64 items = int64s(array, length)
    copy.assign(items, items + length)
    return 0


cdef inline object int32_array(vector[i32]& items):
    import numpy
    array = numpy.empty(items.size(), numpy.int32)
    copy_n(items.data(), items.size(), int32s(array, items.size()))
    return array


cdef inline object int64_array(vector[i64]& items):
    import numpy
    array = numpy.empty(items.size(), numpy.int64)
    copy_n(items.data(), items.size(), int64s(array, items.size()))
    return array
