# One item's typed JSON becomes a tree of nodes. Only what DynamoDB would store is taken.

cdef int MAX_NESTING = values.MAX_NESTING
cdef int MAX_DIGITS = numbers.MAX_DIGITS
cdef enum:
    LOOK_AHEAD = 5
cdef bytes END = bytes(LOOK_AHEAD)
cdef bint[256] IS_ORDINARY = [32 <= byte < 128 and byte not in b'"\\' for byte in range(256)]  # in a string


cdef enum Tag:
    TEXT
    NUMBER
    BOOLEAN
    BINARY
    MAP
    LIST  # or a set, once it is sorted
    NOTHING


cdef struct Slice:
    int start
    int length
    bint is_escaped  # it was, so it may need to be again


cdef struct Node:
    Tag tag
    Slice name  # of a member
    Slice content  # a text unescaped, a number canonical, binary decoded, or true or false
    Slice source  # of a member, its name and value as they came
    Node* first  # member or element
    Node* next


cdef inline bint is_digit(unsigned char byte) noexcept:
    return c"0" <= byte <= c"9"


@cython.final
@cython.no_gc
cdef class Parser:
    cdef Buffer text
    """The item, zero bytes that end every loop, and then whatever had to be spelled anew."""
    cdef Py_ssize_t at
    cdef Buffer nodes
    cdef Py_ssize_t node_count

    def __cinit__(self, Py_ssize_t longest_item):
        self.text, self.nodes = Buffer(), Buffer()
        # Room for all at once, so that they never move and may point at each other. Each takes three bytes of text.
        self.nodes.lengthen((longest_item // 3 + 2) * sizeof(Node))

    cdef Node* item(self, object raw) except NULL:
        """Its attributes stay in the order in which they came."""
        self.text.size = self.at = self.node_count = 0
        self.text.read(raw)
        cdef Py_ssize_t end = self.text.size
        self.text.extend(END)
        cdef Node* item = self.node(MAP)
        self.members(item, MAX_NESTING)
        self.peek()
        if self.at != end:
            raise DeclinedError
        return item

    cdef inline Node* node(self, Tag tag) except NULL:
        cdef Node* node = <Node*>self.nodes.at(self.node_count * sizeof(Node), sizeof(Node))
        self.node_count += 1
        node.tag, node.first, node.next = tag, NULL, NULL
        return node

    cdef int members(self, Node* parent, int levels_left) except -1:
        cdef Node** last = &parent.first
        cdef Node* member
        self.expect(c"{")
        if self.takes(c"}"):
            return 0
        while True:
            member = last[0] = self.node(NOTHING)
            last = &member.next
            member.source.start = self.at
            self.string(&member.name)
            self.expect(c":")
            self.value(member, levels_left)
            member.source.length = self.at - member.source.start
            if not self.takes(c","):
                return self.expect(c"}")

    cdef int elements(self, Node* parent, Tag tag, int levels_left) except -1:
        """Of a set, they all have that tag. Of a list, each has its own."""
        cdef Node** last = &parent.first
        cdef Node* element
        self.expect(c"[")
        if self.takes(c"]"):
            return 0
        while True:
            element = last[0] = self.node(tag)
            last = &element.next
            if tag == NOTHING:
                self.value(element, levels_left)
            else:
                self.scalar(element)
            if not self.takes(c","):
                return self.expect(c"]")

    cdef int value(self, Node* node, int levels_left) except -1:
        cdef Slice tag
        if levels_left < 0:
            raise DeclinedError
        self.tag(&tag)
        cdef unsigned char letter = self.text.bytes[tag.start]
        node.tag = TEXT if letter == c"S" else NUMBER if letter == c"N" else BINARY if letter == c"B" else NOTHING
        if node.tag != NOTHING and tag.length == 1:
            self.scalar(node)
        elif node.tag != NOTHING and tag.length == 2 and self.text.bytes[tag.start + 1] == c"S":
            self.elements(node, node.tag, 0)
            node.tag, node.first = LIST, self.sorted(node.first, False)
        elif self.equals(tag, b"M"):
            self.members(node, levels_left - 1)
            node.tag, node.first = MAP, self.sorted(node.first, True)
        elif self.equals(tag, b"L"):
            self.elements(node, NOTHING, levels_left - 1)
            node.tag = LIST
        elif self.equals(tag, b"BOOL"):
            self.word(&node.content, b"true" if self.peek() == c"t" else b"false")
            node.tag = BOOLEAN
        elif self.equals(tag, b"NULL"):
            self.word(&node.content, b"true")
            node.tag = NOTHING
        else:
            raise DeclinedError
        return self.expect(c"}")

    cdef inline int tag(self, Slice* part) except -1:
        """With the brace before it and the colon after it. Nearly every one is a single letter, without spaces."""
        cdef unsigned char* ahead = self.text.at(self.at, LOOK_AHEAD)
        if ahead[0] == c"{" and ahead[1] == c'"' and ahead[3] == c'"' and ahead[4] == c":":
            part[0] = Slice(self.at + 2, 1, False)
            self.at += 5
            return 0
        self.expect(c"{")
        self.string(part)
        return self.expect(c":")

    cdef inline int scalar(self, Node* node) except -1:
        self.string(&node.content)
        if node.tag == BINARY or (node.tag == NUMBER and not self.is_short_canonical(node.content)):
            self.convert(node)
        return 0

    cdef int convert(self, Node* node) except -1:
        cdef bytes content = self.bytes_of(node.content)
        if node.tag == NUMBER:
            return self.respell(node, numbers.canonical(content.decode()).encode())
        cdef bytes decoded = a2b_base64(content)
        if b2a_base64(decoded, newline=False) != content:
            raise DeclinedError
        return self.respell(node, decoded)

    cdef bint is_short_canonical(self, Slice number) except -1:
        """A number that is not is left to `numbers.canonical`."""
        cdef int at = number.start, end = number.start + number.length
        if not 0 < number.length <= MAX_DIGITS:
            return False
        at += self.text.bytes[at] == c"-"
        cdef int first = at
        while at < end and is_digit(self.text.bytes[at]):
            at += 1
        if at == first or (at > first + 1 and self.text.bytes[first] == c"0"):
            return False
        if at == end:
            return self.text.bytes[first] != c"0" or number.length == 1
        if self.text.bytes[at] != c"." or at + 1 == end:
            return False
        at += 1
        while at < end and is_digit(self.text.bytes[at]):
            at += 1
        return at == end and self.text.bytes[end - 1] != c"0"

    cdef int respell(self, Node* node, bytes content) except -1:
        node.content = Slice(self.text.size, len(content), True)
        return self.text.extend(content)

    # JSON's tokens

    cdef int peek(self) except -1:
        while self.text.bytes[self.at] in b" \n\r\t":
            self.at += 1
        return self.text.bytes[self.at]

    cdef inline bint takes(self, unsigned char wanted) except -1:
        if self.text.bytes[self.at] != wanted and self.peek() != wanted:
            return False
        self.at += 1
        return True

    cdef inline int expect(self, unsigned char wanted) except -1:
        if not self.takes(wanted):
            raise DeclinedError
        return 0

    cdef int word(self, Slice* part, bytes wanted) except -1:
        cdef unsigned char letter
        self.peek()
        part[0] = Slice(self.at, len(wanted), False)
        for letter in wanted:
            if self.text.bytes[self.at] != letter:
                raise DeclinedError
            self.at += 1
        return 0

    cdef inline int string(self, Slice* part) except -1:
        self.expect(c'"')
        cdef Py_ssize_t at = self.at
        while IS_ORDINARY[self.text.bytes[at]]:
            at += 1
        if self.text.bytes[at] != c'"':
            return self.rare_string(part)
        part[0] = Slice(self.at, at - self.at, False)
        self.at = at + 1
        return 0

    cdef int rare_string(self, Slice* part) except -1:
        """It has escapes, or characters beyond ASCII. The libraries that the plain decoder uses judge those."""
        cdef Py_ssize_t start = self.at
        cdef unsigned char byte
        cdef bint is_escaped = False
        while (byte := self.text.bytes[self.at]) != c'"':
            if byte == c"\\":
                is_escaped = True
                self.at += 1
            if self.text.bytes[self.at] < c" ":
                raise DeclinedError
            self.at += 1
        part[0] = Slice(start, self.at - start, False)
        self.at += 1
        if not is_escaped:
            self.bytes_of(part[0]).decode()
            return 0
        cdef bytes unescaped = decode_string(self.text.slice(start - 1, part.length + 2)).encode()
        part[0] = Slice(self.text.size, len(unescaped), True)
        return self.text.extend(unescaped)

    cdef inline bytes bytes_of(self, Slice part):
        return self.text.slice(part.start, part.length)

    cdef inline bint equals(self, Slice part, bytes other) except -1:
        cdef int length = part.length
        return length == len(other) and not memcmp(self.text.at(part.start, length), <char*>other, length)

    # The order of members and of sets

    cdef Node* sorted(self, Node* first, bint by_name) except? NULL:
        """A merge sort of the list that begins there."""
        if not (first and first.next):
            return first
        cdef Node* middle = first
        cdef Node* ahead = first.next
        while ahead and ahead.next:
            middle, ahead = middle.next, ahead.next.next
        cdef Node* right = middle.next
        middle.next = NULL
        right = self.sorted(right, by_name)
        cdef Node* left = self.sorted(first, by_name)
        cdef Node** last = &first
        cdef int order
        while left and right:
            order = self.compare(left.name, right.name) if by_name else self.compare_contents(left, right)
            if by_name and not order:
                raise DeclinedError
            if order > 0:
                left, right = right, left
            last[0] = left
            last, left = &left.next, left.next
        last[0] = left if left else right
        return first

    cdef inline int compare(self, Slice one, Slice other) except? -2:
        """The order of UTF-8's bytes is that of its characters."""
        cdef int order, common = min(one.length, other.length)
        if common and (order := self.text.bytes[one.start] - self.text.bytes[other.start]):  # which spares a call
            return order
        order = memcmp(self.text.at(one.start, common), self.text.at(other.start, common), common)
        return order if order else one.length - other.length

    cdef int compare_contents(self, Node* one, Node* other) except? -2:
        if one.tag != NUMBER:
            return self.compare(one.content, other.content)
        cdef bint is_negative = self.text.bytes[one.content.start] == c"-"
        if is_negative != (self.text.bytes[other.content.start] == c"-"):
            return -1 if is_negative else 1
        cdef int order = self.point_of(one.content) - self.point_of(other.content)
        order = order if order else self.compare(one.content, other.content)
        return -order if is_negative else order

    cdef inline int point_of(self, Slice number) except -1:
        """Where its decimal point is, or would be."""
        cdef int at = 0
        while at < number.length and self.text.bytes[number.start + at] != c".":
            at += 1
        return at
