# Nodes are written as plain JSON, byte for byte as `values.encode_json` writes `values.plain`.


cdef int write_plain(Buffer out, Parser parser, Node* node) except -1:
    cdef Node* inner = node.first
    if node.tag == TEXT:
        write_string(out, parser, node.content)
    elif node.tag == NUMBER or node.tag == BOOLEAN:
        out.copy(parser.text, node.content.start, node.content.length)
    elif node.tag == BINARY:
        out.extend(values.encode_json(parser.bytes_of(node.content)))
    elif node.tag == NOTHING:
        out.extend(b"null")
    else:
        out.put(c"{" if node.tag == MAP else c"[")
        while inner:
            if node.tag == MAP:
                write_member(out, parser, inner)
            else:
                write_plain(out, parser, inner)
                out.put(c",")
            inner = inner.next
        close(out, c"}" if node.tag == MAP else c"]")
    return 0


cdef inline int write_member(Buffer out, Parser parser, Node* member) except -1:
    write_string(out, parser, member.name)
    out.put(c":")
    write_plain(out, parser, member)
    return out.put(c",")


cdef inline int close(Buffer out, unsigned char bracket) except -1:
    """In place of the last comma, if there is one."""
    out.size -= out.bytes[out.size - 1] == c","
    return out.put(bracket)


cdef inline int write_string(Buffer out, Parser parser, Slice text) except -1:
    if text.is_escaped:
        return out.extend(values.encode_json(parser.bytes_of(text).decode()))
    return out.copy(parser.text, text.start - 1, text.length + 2)  # with its quotes
