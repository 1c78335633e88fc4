# cython: language_level=3, boundscheck=True, wraparound=False, initializedcheck=False, auto_pickle=False
"""A page of items in DynamoDB's JSON becomes Arrow's buffers, with no Python object for an ordinary value.

It refuses nothing itself. It declines a page with anything unusual, and the plain decoder has the last word.
"""

cimport cython
from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.bytearray cimport PyByteArray_FromStringAndSize
from libc.stdint cimport int32_t
from libc.string cimport memcmp, memcpy

from binascii import Error as Base64Error
from binascii import a2b_base64, b2a_base64
from hashlib import sha256

import msgspec

from tailrace.errors import InputError
from tailrace.model import keys, numbers, values

include "buffer.pxi"
include "parser.pxi"
include "plain.pxi"

cdef object decode_string = msgspec.json.Decoder(str).decode
cdef int DIGEST_BYTES = keys.DIGEST_BYTES
cdef int ROWS_A_TURN = 64


class DeclinedError(Exception):
    pass


@cython.final
@cython.no_gc
cdef class Gatherer:
    """The values of one attribute that are of one kind."""

    cdef Texts texts
    cdef Buffer rows
    cdef int digits, scale

    def __cinit__(self):
        self.texts, self.rows = Texts(), Buffer()

    cdef int add(self, Parser parser, Node* node, int row) except -1:
        if node.tag == MAP or node.tag == LIST:
            write_plain(self.texts.data, parser, node)
        else:
            self.texts.data.copy(parser.text, node.content.start, node.content.length)
        if node.tag == NUMBER:
            self.measure(parser, node.content)
        self.texts.end()
        return self.rows.put_int32(row)

    cdef inline int measure(self, Parser parser, Slice number) except -1:
        cdef int point = parser.point_of(number)
        cdef int sign = parser.text.bytes[number.start] == c"-"
        self.digits = max(self.digits, point - sign - (parser.text.bytes[number.start + sign] == c"0"))
        self.scale = max(self.scale, number.length - point - 1)
        return 0

    cdef tuple parts(self):
        return self.texts.buffers(), self.rows.slice(0, self.rows.size), self.digits, self.scale


@cython.final
@cython.no_gc
cdef class Branch:
    """A path in the items, with its `Projection` and the branches that have been met inside it."""

    cdef bytes name
    cdef bint is_dropped, is_flattened, is_name_escaped
    cdef object flat_name
    cdef bytes spelled_name
    cdef object hash, round, member
    cdef list inner
    cdef dict places
    """Of the inner branches, by name."""
    cdef int place, first, successor
    """Items are mostly alike, so it remembers the place of the branch that followed it, and of its first inner one."""
    cdef int tags_seen
    # Of an attribute, or of a member that has a column:
    cdef int last_row, key_place
    cdef bint is_picked
    cdef list gatherers

    def __cinit__(self, bytes name, projection, int place):
        self.name, self.place = name, place
        self.is_dropped, self.member = projection.is_dropped, projection.member
        self.hash, self.round = projection.hash, projection.round
        self.flat_name, self.is_flattened = projection.flat_name, projection.is_flattened
        self.inner, self.places = [], {}
        self.first = self.successor = self.last_row = self.key_place = -1

    cdef inline Branch find(self, Parser parser, Slice name, Branch previous):
        cdef int place = self.first if previous is None else previous.successor
        cdef Branch found = self.inner[place] if place >= 0 else None
        if found is not None and parser.equals(name, found.name):
            return found
        found = self.named(parser.bytes_of(name))
        if previous is None:
            self.first = found.place
        else:
            previous.successor = found.place
        return found

    cdef Branch named(self, bytes name):
        if name not in self.places:
            self.places[name] = len(self.inner)
            self.inner.append(Branch(name, self.member(name.decode()), len(self.inner)))
        return self.inner[self.places[name]]


@cython.final
cdef class Page:
    """See page.pyi."""

    cdef Parser parser
    cdef Branch top
    cdef bint unpacked
    cdef int row
    cdef list key_parts, listed
    cdef Buffer scratch, digest_bytes
    cdef Texts packed_texts
    cdef Node* lifted  # the members that have been taken out of the item's flattened maps
    cdef readonly list witnesses, documents, picks

    def __init__(self, list items, projection, key, *, unpacked=False, packed=False, documents=False, picked=None):
        self.parser = Parser(max(map(len, items), default=0))
        self.top, self.unpacked = Branch(b"", projection, 0), unpacked
        self.key_parts, self.listed, self.witnesses = [None] * len(key), [], []
        self.scratch, self.digest_bytes = Buffer(), Buffer()
        self.packed_texts = Texts() if packed else None
        self.documents = [] if documents else None
        self.picks = None if picked is None else []
        for place, name in enumerate(sorted(key)):
            self.top.named(name.encode()).key_place = place
        for name in picked or ():
            self.top.named(name.encode()).is_picked = True
        try:
            for raw in items:
                self.add(self.parser.item(raw))
                self.row += 1
                if not self.row % ROWS_A_TURN:
                    with nogil:  # or a commit would wait for a whole page after each of its calls to the database
                        pass
        except (InputError, UnicodeError, Base64Error, msgspec.DecodeError):
            raise DeclinedError from None

    @property
    def digests(self):
        return self.digest_bytes.slice(0, self.digest_bytes.size)

    @property
    def packed(self):
        return None if self.packed_texts is None else self.packed_texts.buffers()

    @property
    def columns(self):
        cdef Branch branch
        return {
            branch.flat_name or branch.name.decode(): [
                None if each is None else (<Gatherer>each).parts() for each in branch.gatherers
            ]
            for branch in self.listed
        }

    cdef int add(self, Node* item) except -1:
        cdef Node** link = &item.first
        cdef Node* node
        cdef Branch branch = None
        cdef Py_ssize_t key_parts = 0
        cdef list picks = None if self.picks is None else []
        self.lifted = NULL
        while node := link[0]:
            branch = self.top.find(self.parser, node.name, branch)
            if branch.last_row == self.row:
                raise DeclinedError
            branch.last_row = self.row
            if branch.key_place >= 0 and node.tag not in (TEXT, NUMBER, BINARY):  # before a hash makes a text of it
                raise DeclinedError
            if branch.is_picked:
                picks.append(self.parser.bytes_of(node.source))
            if not (self.project(node, branch) and self.flatten(node, branch)):
                link[0] = node.next
                continue
            link = &node.next
            if branch.key_place >= 0:
                self.key_parts[branch.key_place] = self.key_part(node)
                key_parts += 1
            if self.unpacked or branch.key_place >= 0:
                self.gather(node, branch)
        link[0] = self.lifted
        if key_parts < len(self.key_parts):
            raise DeclinedError
        self.digest_bytes.extend(sha256(b"".join(self.key_parts)).digest())
        self.digest_bytes.size = (self.row + 1) * DIGEST_BYTES
        if picks is not None:
            self.picks.append(b"{" + b",".join(picks) + b"}")
        if self.packed_texts is not None or self.documents is not None:
            item.first = self.parser.sorted(item.first, True)
        if self.packed_texts is not None:
            self.pack(item)
        if self.documents is not None:
            self.document(item)
        return 0

    cdef inline bint project(self, Node* node, Branch branch) except -1:
        """Returns whether the value stays."""
        self.witness(node, branch, 0)
        if branch.member is not None:
            self.project_within(node, branch)
        if branch.is_dropped:
            return False
        if branch.hash is not None and node.tag != NOTHING:
            self.parser.respell(node, branch.hash(self.hashed_form(node)))
            node.tag, node.first = TEXT, NULL
        return True

    cdef inline int witness(self, Node* node, Branch branch, int shift) except -1:
        cdef int tag_bit = 1 << (shift + <int>(NOTHING if self.is_blank(node) else node.tag))
        if not branch.tags_seen & tag_bit:
            branch.tags_seen |= tag_bit
            if not self.witnesses or self.witnesses[len(self.witnesses) - 1] != self.row:
                self.witnesses.append(self.row)
        return 0

    cdef bint flatten(self, Node* node, Branch branch) except -1:
        """Make a column's value of it. Returns whether any of it is left, once its members have their own."""
        if branch.is_flattened and node.tag == MAP and node.first and not self.lift_members(node, branch):
            return False
        if self.documents is not None and branch.flat_name is not None:
            self.rename(node, branch)
        if branch.round is not None and (node.tag == TEXT or node.tag == NUMBER):
            rounded = branch.round(self.parser.bytes_of(node.content).decode(), node.tag == NUMBER)
            self.parser.respell(node, rounded.encode())
        return True

    cdef bint lift_members(self, Node* node, Branch branch) except -1:
        cdef Node** link = &node.first
        cdef Node* member
        cdef Branch inner = None
        while member := link[0]:
            inner = branch.find(self.parser, member.name, inner)
            if inner.flat_name is None or member.tag == NOTHING:
                link = &member.next
                continue
            link[0] = member.next
            self.witness(member, inner, NOTHING + 1)  # apart from its namesakes in lists, which have no column
            if member.tag == BINARY:
                self.parser.respell(member, self.hashed_form(member))
                member.tag = TEXT
            if self.flatten(member, inner):
                member.next = self.lifted
                self.lifted = member
                if self.unpacked:
                    self.gather(member, inner)
        return node.first != NULL

    cdef int rename(self, Node* node, Branch branch) except -1:
        if branch.spelled_name is None:
            name = branch.flat_name.encode()
            branch.spelled_name = b"" if name == branch.name else b'"%b"' % name
            branch.is_name_escaped = branch.spelled_name != values.encode_json(branch.flat_name)
        if branch.spelled_name:
            node.name = Slice(self.parser.text.size + 1, len(branch.spelled_name) - 2, branch.is_name_escaped)
            self.parser.text.extend(branch.spelled_name)
        return 0

    cdef int project_within(self, Node* node, Branch branch) except -1:
        cdef Node** link = &node.first
        cdef Branch inner = None
        while link[0]:
            if node.tag == LIST:
                self.project_within(link[0], branch)
            else:
                inner = branch.find(self.parser, link[0].name, inner)
                if not self.project(link[0], inner):
                    link[0] = link[0].next
                    continue
            link = &link[0].next
        return 0

    cdef inline bint is_blank(self, Node* node) except -1:
        if node.tag == NUMBER:
            return self.parser.equals(node.content, b"0")
        return node.tag == TEXT and not node.content.length

    cdef bytes hashed_form(self, Node* node):
        if node.tag == TEXT:
            return self.parser.bytes_of(node.content)
        if node.tag == BINARY:
            return b2a_base64(self.parser.bytes_of(node.content), newline=False)
        self.scratch.size = 0
        write_plain(self.scratch, self.parser, node)
        return self.scratch.slice(0, self.scratch.size)

    cdef bytes key_part(self, Node* node):
        """As `keys.key_digest` spells it."""
        cdef bytes content = self.parser.bytes_of(node.content)
        if node.tag == TEXT:
            return b"S%d:%b" % (len(content.decode()), content)
        return b"N%b;" % content if node.tag == NUMBER else b"B%b;" % content.hex().encode()

    cdef inline int gather(self, Node* node, Branch branch) except -1:
        if branch.gatherers is None:
            branch.gatherers = [None] * (MAP + 1)
            self.listed.append(branch)
        if node.tag == NOTHING:
            return 0
        cdef int kind = min(node.tag, MAP)
        if branch.gatherers[kind] is None:
            branch.gatherers[kind] = Gatherer()
        return (<Gatherer>branch.gatherers[kind]).add(self.parser, node, self.row)

    cdef int pack(self, Node* item) except -1:
        cdef Buffer out = self.packed_texts.data
        cdef Node* node
        cdef bint wants_key
        out.put(c"{")
        for wants_key in (True, False):
            node = item.first
            while node:
                if self.is_key(node.name) == wants_key:
                    write_member(out, self.parser, node)
                node = node.next
        close(out, c"}")
        return self.packed_texts.end()

    cdef inline bint is_key(self, Slice name) except -1:
        cdef int place
        for place in range(len(self.key_parts)):  # their branches were made first
            if self.parser.equals(name, (<Branch>self.top.inner[place]).name):
                return True
        return False

    cdef int document(self, Node* item) except -1:
        cdef Node* node = item.first
        self.scratch.size = 0
        self.scratch.put(c"{")
        while node:
            if node.tag != NOTHING:
                write_member(self.scratch, self.parser, node)
            node = node.next
        close(self.scratch, c"}")
        self.documents.append(self.scratch.slice(0, self.scratch.size))
        return 0
