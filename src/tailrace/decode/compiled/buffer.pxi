# Bytes that grow. The decoder reaches them by an index that Cython checks, or through `Buffer.at`.
# Its only other pointers are those between nodes, whose buffer never grows.

cdef Py_ssize_t MAX_BYTES = 2**31 - 1  # Arrow's offsets have 32 bits
cdef enum:
    SHORT = 32  # so many bytes are copied without a call


@cython.final
@cython.no_gc
cdef class Buffer:
    cdef unsigned char[::1] bytes
    cdef Py_ssize_t size

    def __cinit__(self):
        self.bytes = bytearray(256)

    cdef inline unsigned char* at(self, Py_ssize_t start, Py_ssize_t length) except NULL:
        """Valid until the buffer grows."""
        if start < 0 or length < 0 or length > self.size - start:
            raise IndexError("outside the buffer")
        return &self.bytes[0] + start

    cdef inline bytes slice(self, Py_ssize_t start, Py_ssize_t length):
        return self.at(start, length)[:length]

    cdef inline int put(self, unsigned char byte) except -1:
        self.lengthen(1)
        self.bytes[self.size - 1] = byte
        return 0

    cdef inline int put_int32(self, int32_t number) except -1:
        memcpy(self.at(self.lengthen(4), 4), &number, 4)
        return 0

    cdef int read(self, object source) except -1:
        """Extend it by anything that has bytes."""
        cdef Py_buffer view
        PyObject_GetBuffer(source, &view, PyBUF_SIMPLE)
        try:
            memcpy(self.at(self.lengthen(view.len), view.len), view.buf, view.len)
        finally:
            PyBuffer_Release(&view)
        return 0

    cdef inline int extend(self, bytes more) except -1:
        cdef Py_ssize_t length = len(more)
        memcpy(self.at(self.lengthen(length), length), <const char*>more, length)
        return 0

    cdef inline int copy(self, Buffer source, Py_ssize_t start, Py_ssize_t length) except -1:
        """From another buffer."""
        if 0 <= length <= SHORT <= source.size - start:
            memcpy(self.at(self.lengthen(SHORT), SHORT), source.at(start, SHORT), SHORT)
            self.size -= SHORT - length
        else:
            memcpy(self.at(self.lengthen(length), length), source.at(start, length), length)
        return 0

    cdef inline Py_ssize_t lengthen(self, Py_ssize_t length) except -1:
        """Returns where the new bytes begin."""
        if length > self.bytes.shape[0] - self.size:
            self.grow(self.size + length)
        self.size += length
        return self.size - length

    cdef int grow(self, Py_ssize_t needed) except -1:
        if needed > MAX_BYTES:
            raise DeclinedError
        cdef unsigned char[::1] larger = PyByteArray_FromStringAndSize(NULL, min(2 * needed, MAX_BYTES))
        larger[: self.size] = self.bytes[: self.size]
        self.bytes = larger
        return 0


@cython.final
@cython.no_gc
cdef class Texts:
    """An Arrow array of texts in the making. A text is written to `data`, and then ended."""

    cdef Buffer data
    cdef Buffer offsets

    def __cinit__(self):
        self.data, self.offsets = Buffer(), Buffer()
        self.end()

    cdef inline int end(self) except -1:
        return self.offsets.put_int32(self.data.size)

    cdef tuple buffers(self):
        return self.offsets.slice(0, self.offsets.size), self.data.slice(0, self.data.size)
