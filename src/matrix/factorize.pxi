# Factorization: one scan gives each row the index of its value among the distinct values, which
# are numbered by first appearance. Code -1 is a missing value. Uses memory.pxi.

from cpython.dict cimport PyDict_GetItemWithError
from cpython.pycapsule cimport PyCapsule_GetPointer
from cpython.ref cimport PyObject
from libc.stdint cimport uint32_t
from libc.string cimport strcmp

cdef enum:
    IDENTITY_CACHE_SIZE = 256
    GATHER_BLOCK_ROWS = 256

# Eight bytes loaded from offset 8 - n are the mask of a word's first n bytes, in either byte order.
cdef const char* PREFIX_MASKS = b"\xff\xff\xff\xff\xff\xff\xff\xff\0\0\0\0\0\0\0\0"
cdef uint64_t HASH_MULTIPLIER = 0x9E3779B97F4A7C15ULL
cdef uint64_t SECOND_MULTIPLIER = 0x165667B19E3779F9ULL, THIRD_MULTIPLIER = 0x85EBCA77C2B2AE63ULL
cdef uint64_t TAIL_MULTIPLIER = 0xC2B2AE3D27D4EB4FULL


cdef inline uint64_t load_word(const char* address) noexcept nogil:
    cdef uint64_t word
    memcpy(&word, address, 8)
    return word


cdef inline idx clamp_to_zero(idx value) noexcept nogil:
    """`max(value, 0)` with no branch, which the varying lengths of keys would mispredict."""
    return value & -<idx>(value > 0)


cdef struct KeyEntry:
    uint64_t head, second, third, tail  # the first and last 16 bytes identify a key of up to 32
    uint64_t hash
    const char* key  # NULL in an empty entry
    idx length, code


cdef inline void load_key(KeyEntry* entry, const char* key, idx length) noexcept nogil:
    """Set `length`, the four words and their hash. At least 8 bytes at `key` must be readable."""
    cdef idx tail_offset = clamp_to_zero(length - 8), third_offset = clamp_to_zero(length - 16)
    cdef uint64_t mask = load_word(PREFIX_MASKS + 8 - length + tail_offset)
    entry.length, entry.head, entry.tail = length, load_word(key) & mask, load_word(key + tail_offset) & mask
    entry.second = load_word(key + tail_offset - third_offset) & mask
    entry.third = load_word(key + third_offset) & mask
    entry.hash = (  # for length <= 8 the words are equal, and only the first product remains
        (entry.head + length) * HASH_MULTIPLIER + (entry.head ^ entry.second) * SECOND_MULTIPLIER
        + (entry.head ^ entry.third) * THIRD_MULTIPLIER + (entry.head ^ entry.tail) * TAIL_MULTIPLIER
    )


cdef inline bint have_equal_words(const KeyEntry* left, const KeyEntry* right) noexcept nogil:
    return (
        left.head == right.head and left.second == right.second and left.third == right.third
        and left.tail == right.tail and left.length == right.length
    )


cdef inline idx find_key(
    const KeyEntry* entries, idx shift, const char* key, idx length, idx max_length
) noexcept nogil:
    """The code of a key in its first slot; else -1, as for `length` above `max_length`.

    `max_length` is the constant 8 or 32. At least 8 bytes at `key` must be readable.
    """
    cdef KeyEntry probe
    cdef const KeyEntry* entry
    if length > max_length:
        return -1
    if max_length == 8:
        probe.head = load_word(key) & load_word(PREFIX_MASKS + 8 - length)
        entry = entries + (((probe.head + length) * HASH_MULTIPLIER) >> shift)
        return entry.code if entry.head == probe.head and entry.length == length and entry.key else -1
    load_key(&probe, key, length)
    entry = entries + (probe.hash >> shift)
    return entry.code if have_equal_words(entry, &probe) and entry.key else -1


cdef inline bint have_equal_middles(const char* left, const char* right, idx length) noexcept nogil:
    cdef uint64_t difference = 0
    cdef idx offset
    for offset in range(16, length - 16, 8):
        difference |= load_word(left + offset) ^ load_word(right + offset)
    return difference == 0


@cython.final
cdef class KeyTable:
    """A hash table of byte strings with linear probing. Keys must outlive the table's use."""

    cdef KeyEntry* entries
    cdef idx capacity, shift, max_length
    cdef list keys  # as bytes, by code

    def __cinit__(self):
        self.keys = []
        self.resize(7)

    def __dealloc__(self):
        free(self.entries)

    cdef int resize(self, idx bits) except -1:
        cdef idx i, slot, capacity = (<idx>1) << bits
        cdef KeyEntry* entries = <KeyEntry*>malloc(capacity * sizeof(KeyEntry))
        if not entries:
            raise MemoryError(f"cannot allocate a hash table of {capacity} entries")
        memset(entries, 0, capacity * sizeof(KeyEntry))
        for i in range(self.capacity):
            if self.entries[i].key:
                slot = self.entries[i].hash >> (64 - bits)
                while entries[slot].key:
                    slot = (slot + 1) & (capacity - 1)
                entries[slot] = self.entries[i]
        free(self.entries)
        self.entries, self.capacity, self.shift = entries, capacity, 64 - bits
        return 0

    cdef idx insert(self, idx slot, KeyEntry entry) except -1:
        self.keys.append(entry.key[:entry.length])
        self.entries[slot] = entry
        self.max_length = max(self.max_length, entry.length)
        # A small table stays very sparse, since each collision is a mispredicted branch.
        if (16 if self.capacity < 4096 else 2) * entry.code >= self.capacity:
            self.resize(65 - self.shift)
        return entry.code

    cdef idx get_code(self, const char* key, idx length, const char* buffer_end) except -1:
        cdef uint64_t padded = 0
        cdef idx offset, slot
        cdef KeyEntry probe
        cdef const KeyEntry* entry
        if buffer_end - key < 8:
            memcpy(&padded, key, length)
        load_key(&probe, <const char*>&padded if buffer_end - key < 8 else key, length)
        for offset in range(16, length - 16, 8):
            probe.hash = (probe.hash ^ (probe.hash >> 32) ^ load_word(key + offset)) * HASH_MULTIPLIER
        slot = probe.hash >> self.shift
        while True:
            entry = self.entries + slot
            if not entry.key:
                probe.key, probe.code = key, len(self.keys)
                return self.insert(slot, probe)
            if have_equal_words(entry, &probe) and have_equal_middles(entry.key, key, length):
                return entry.code
            slot = (slot + 1) & (self.capacity - 1)


def factorize_fixed_width(values, codes):
    """Write the int32 `codes` of contiguous `values`; return the distinct items' joined bytes."""
    cdef idx row, n_rows = len(values), width = values.itemsize
    cdef const char* items = <const char*>get_address(values, width, n_rows)
    cdef int32_t* out = <int32_t*>get_address(codes, 4, n_rows, True)
    cdef const char* end = items + n_rows * width
    cdef KeyTable table = KeyTable()
    cdef idx code, safe_row_count = n_rows - 8 if width else 0  # no load past the end
    for row in range(n_rows):
        if row >= safe_row_count:
            code = -1
        elif width <= 8:
            code = find_key(table.entries, table.shift, items + row * width, width, 8)
        else:
            code = find_key(table.entries, table.shift, items + row * width, width, 32)
        out[row] = code if code >= 0 else table.get_code(items + row * width, width, end)
    return b"".join(table.keys)


def factorize_objects(values, codes):
    """Write the int32 `codes` of a contiguous object array; return its distinct objects."""
    cdef idx row, slot, n_rows = len(values)
    cdef PyObject** items = <PyObject**>get_address(values, sizeof(PyObject*), n_rows)
    cdef int32_t* out = <int32_t*>get_address(codes, 4, n_rows, True)
    cdef PyObject* cached_items[IDENTITY_CACHE_SIZE]  # rows usually share their objects
    cdef int32_t cached_codes[IDENTITY_CACHE_SIZE]
    cdef PyObject* found
    cdef dict code_by_value = {None: -1}
    memset(cached_items, 0, sizeof(cached_items))
    for row in range(n_rows):
        slot = (<size_t>items[row] * HASH_MULTIPLIER) >> 56
        if cached_items[slot] != items[row]:
            value = <object>items[row]
            found = PyDict_GetItemWithError(code_by_value, value)
            if found:
                cached_codes[slot] = <object>found
            elif type(value) is float and <double>value != <double>value:
                cached_codes[slot] = -1
            else:
                cached_codes[slot] = len(code_by_value) - 1
                code_by_value[value] = cached_codes[slot]
            cached_items[slot] = items[row]
        out[row] = cached_codes[slot]
    return list(code_by_value)[1:]


# The structures of the Arrow C data and stream interfaces, whose layout is a stable ABI.
cdef struct ArrowSchema:
    const char* format
    const char* name
    const char* metadata
    int64_t flags, n_children
    void* children
    void* dictionary
    void (*release)(ArrowSchema*) noexcept
    void* private_data

cdef struct ArrowArray:
    int64_t length, null_count, offset, n_buffers, n_children
    const void** buffers
    void* children
    void* dictionary
    void (*release)(ArrowArray*) noexcept
    void* private_data

cdef struct ArrowArrayStream:
    int (*get_schema)(ArrowArrayStream*, ArrowSchema*) noexcept
    int (*get_next)(ArrowArrayStream*, ArrowArray*) noexcept
    const char* (*get_last_error)(ArrowArrayStream*) noexcept
    void (*release)(ArrowArrayStream*) noexcept
    void* private_data

ctypedef fused string_offset:
    int32_t
    int64_t


@cython.final
cdef class ArrowChunk:
    """Releases its array when it is collected."""

    cdef ArrowArray array

    def __dealloc__(self):
        if self.array.release:
            self.array.release(&self.array)

    cdef inline bint is_null(self, idx row) noexcept:
        cdef const uint8_t* validity = <const uint8_t*>self.array.buffers[0]
        row += self.array.offset
        return self.array.null_count and validity and not (validity[row >> 3] >> (row & 7)) & 1


cdef inline idx encode_known_strings(
    KeyTable table, const char* text, const string_offset* offsets, idx start, idx stop,
    idx max_length, int32_t* codes,
) noexcept:
    """Write `codes` from `start` until `find_key` fails; return that row, or `stop`."""
    cdef const KeyEntry* entries = table.entries
    cdef idx row, code, shift = table.shift
    for row in range(start, stop):
        code = find_key(entries, shift, text + offsets[row], offsets[row + 1] - offsets[row], max_length)
        if code < 0:
            return row
        codes[row] = code
    return stop


cdef int factorize_offset_strings(
    KeyTable table, ArrowChunk chunk, const string_offset* offsets, int32_t* codes
) except -1:
    cdef const char* text = <const char*>chunk.array.buffers[2]
    cdef idx code, length, row = 0, n_rows = chunk.array.length
    if not text:  # every string is empty, and a key must not be NULL
        text = PREFIX_MASKS
    offsets += chunk.array.offset
    cdef const char* end = text + offsets[n_rows]
    cdef idx safe_stop = n_rows - 1
    while safe_stop and offsets[n_rows] - offsets[safe_stop - 1] < 8:  # no load past the end
        safe_stop -= 1
    while row < n_rows:
        if row < safe_stop and not chunk.array.null_count:
            if table.max_length <= 8:
                row = encode_known_strings(table, text, offsets, row, safe_stop, 8, codes)
            else:
                row = encode_known_strings(table, text, offsets, row, safe_stop, 32, codes)
        codes[row] = -1
        if not chunk.is_null(row):
            length = offsets[row + 1] - offsets[row]
            code = find_key(table.entries, table.shift, text + offsets[row], length, 32) if row < safe_stop else -1
            codes[row] = code if code >= 0 else table.get_code(text + offsets[row], length, end)
        row += 1
    return 0


cdef int factorize_string_views(KeyTable table, ArrowChunk chunk, int32_t* codes) except -1:
    """A view is four int32: the length, then 12 bytes of text or a prefix, buffer and offset."""
    cdef const int32_t* view
    cdef const char* key
    cdef idx row, code
    for row in range(chunk.array.length):
        if chunk.is_null(row):
            codes[row] = -1
            continue
        view = <const int32_t*>chunk.array.buffers[1] + 4 * (chunk.array.offset + row)
        key = <const char*>(view + 1)
        if view[0] > 12:
            key = <const char*>chunk.array.buffers[2 + view[2]] + view[3]
        code = find_key(table.entries, table.shift, key, view[0], 32)
        codes[row] = code if code >= 0 else table.get_code(key, view[0], key + max(view[0], 12))
    return 0


def factorize_arrow_strings(capsule, codes):
    """Write the int32 `codes` of an Arrow stream of strings; return its distinct strings."""
    cdef ArrowArrayStream* stream = <ArrowArrayStream*>PyCapsule_GetPointer(capsule, "arrow_array_stream")
    cdef idx remaining = len(codes)
    cdef int32_t* out = <int32_t*>get_address(codes, 4, remaining, True)
    cdef ArrowSchema schema
    if stream.get_schema(stream, &schema):
        raise ValueError("cannot read the schema of an Arrow stream")
    cdef bint is_small = not strcmp(schema.format, "u"), is_large = not strcmp(schema.format, "U")
    cdef bint is_view = not strcmp(schema.format, "vu")
    schema.release(&schema)
    if not (is_small or is_large or is_view):
        raise TypeError("a kernel needs an Arrow stream of strings")
    cdef KeyTable table = KeyTable()
    cdef ArrowChunk chunk
    chunks = []  # they own the table's keys
    while remaining:
        chunk = ArrowChunk()
        chunks.append(chunk)
        if stream.get_next(stream, &chunk.array) or not chunk.array.release or chunk.array.length > remaining:
            raise ValueError(f"cannot read {len(codes)} rows from an Arrow stream")
        if not chunk.array.length:
            continue
        if is_view:
            factorize_string_views(table, chunk, out)
        elif is_large:
            factorize_offset_strings(table, chunk, <const int64_t*>chunk.array.buffers[1], out)
        else:
            factorize_offset_strings(table, chunk, <const int32_t*>chunk.array.buffers[1], out)
        out += chunk.array.length
        remaining -= chunk.array.length
    return [(<bytes>key).decode("utf-8") for key in table.keys]


def count_codes(codes, idx n_values, is_active):
    """The number of rows with each code, -1 being the last; only `is_active` rows, if it is given."""
    cdef idx row, n_rows = len(codes)
    cdef const uint32_t* given = <const uint32_t*>get_address(codes, 4, n_rows)
    cdef const uint8_t* mask = <const uint8_t*>get_address(is_active, 1, n_rows)
    cdef Arena arena = Arena.__new__(Arena)
    cdef int64_t* counts = <int64_t*>arena.allocate_zeros(2 * n_values)
    cdef uint32_t last = n_values - 1
    cdef uint32_t code, count
    if n_values <= 6 and not mask and n_rows < 2147483647:  # one vectorized pass for each code
        for code in range(last):
            count = 0
            for row in range(n_rows):
                count += given[row] == code
            counts[2 * code] = count
            counts[2 * last] -= count
        counts[2 * last] += n_rows
    else:
        for row in range(n_rows):  # two counters a code halve the chain of dependent increments
            counts[2 * <idx>min(given[row], last) + (row & 1)] += mask[row] if mask else 1
    return [counts[2 * row] + counts[2 * row + 1] for row in range(n_values)]


def has_missing_code(codes, idx n_values):
    """Whether any of `codes` selects the last of `n_values`, as -1 does."""
    cdef idx row, n_rows = len(codes)
    cdef const uint32_t* given = <const uint32_t*>get_address(codes, 4, n_rows)
    cdef uint32_t largest = 0
    for row in range(n_rows):
        largest = max(largest, given[row])
    return n_rows > 0 and largest >= n_values - 1


def write_indicators(codes, list terms, columns):
    """Set `columns[term, row]`, a float64, to whether `terms[codes[row]] == term`.

    Code -1 selects the last entry of `terms`.
    """
    cdef idx row, term, n_rows = len(codes), n_terms = len(columns)
    cdef const uint32_t* given = <const uint32_t*>get_address(codes, 4, n_rows)
    cdef double* out = get_output(columns, n_terms * n_rows)
    cdef double* column
    cdef uint32_t code, last = len(terms) - 1
    memset(out, 0, n_terms * n_rows * sizeof(double))
    for code in range(last + 1):
        term = terms[code]
        if 0 <= term < n_terms:
            column = out + term * n_rows
            for row in range(n_rows):
                column[row] += <int32_t>(min(given[row], last) == code)


cdef inline int32_t scatter_terms(
    const uint32_t* codes, idx n_rows, const int32_t* terms, uint32_t last, int32_t* out, idx stride
) noexcept nogil:
    """Write each code's term at `stride`; return the terms' bitwise OR, negative if any is."""
    cdef int32_t term, sign_bits = 0
    cdef idx row
    for row in range(n_rows):
        term = terms[min(codes[row], last)]
        out[row * stride] = term
        sign_bits |= term
    return sign_bits


def gather_terms(list codes, list term_tables, starts, columns):
    """Write as CSR each row's `term_tables[j][codes[j][row]]` that is not negative.

    Code -1 selects a table's last entry. Return the number of entries.
    """
    cdef idx row, j, start = 0, stop, count = 0, n_rows = len(starts) - 1, n_factors = len(codes)
    cdef int64_t* out_starts = <int64_t*>get_address(starts, 8, n_rows + 1, True)
    cdef int32_t* out = <int32_t*>get_address(columns, 4, n_rows * n_factors, True)
    cdef Arena arena = Arena.__new__(Arena)
    cdef const uint32_t** given = <const uint32_t**>arena.allocate_zeros(n_factors)
    cdef const int32_t** tables = <const int32_t**>arena.allocate_zeros(n_factors)
    cdef uint32_t* last = <uint32_t*>arena.allocate_zeros(n_factors)
    cdef int32_t term, sign_bits
    cdef int32_t* block
    for j in range(n_factors):
        given[j] = <const uint32_t*>get_address(codes[j], 4, n_rows)
        tables[j] = <const int32_t*>get_address(term_tables[j], 4, 1)
        last[j] = len(term_tables[j]) - 1
    with nogil:
        out_starts[0] = 0
        while start < n_rows:
            stop, block, sign_bits = min(start + GATHER_BLOCK_ROWS, n_rows), out + count, 0
            for j in range(n_factors):
                sign_bits |= scatter_terms(
                    given[j] + start, stop - start, tables[j], last[j], block + j, n_factors
                )
            if sign_bits >= 0:
                for row in range(start, stop):
                    count += n_factors
                    out_starts[row + 1] = count
            else:  # remove the negative terms in place
                for row in range(start, stop):
                    for j in range(n_factors):
                        term = block[j]
                        out[count] = term
                        count += term >= 0
                    block += n_factors
                    out_starts[row + 1] = count
            start = stop
    return count
