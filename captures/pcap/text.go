package pcap

import (
	"bytes"
	"encoding/binary"
)

// A line is an exported PDU for the syslog dissector, because that one puts its
// text in the Info column of every version of Wireshark.
const (
	tagEnd       = 0
	tagDissector = 12
	textHeader   = "\x00\x0c\x00\x08syslog\x00\x00" + "\x00\x00\x00\x00"
	// textPriority goes before a line whose own start would be taken for one.
	textPriority = "<14>"
)

// AppendText appends a line, which must not be empty, as the data of a LinkText record.
func AppendText(b, line []byte) []byte {
	if b = append(b, textHeader...); line[0] == '<' {
		b = append(b, textPriority...)
	}
	return append(b, line...)
}

// Text returns the line in the data of a LinkText record. It is false for an
// exported PDU of any other kind.
func Text(data []byte) (line []byte, ok bool) {
	for len(data) >= 4 {
		tag, end := binary.BigEndian.Uint16(data), 4+int(binary.BigEndian.Uint16(data[2:]))
		if end > len(data) {
			break
		}
		switch tag {
		case tagDissector:
			ok = string(bytes.TrimRight(data[4:end], "\x00")) == "syslog"
		case tagEnd:
			return bytes.TrimPrefix(data[end:], []byte(textPriority)), ok
		}
		data = data[end:]
	}
	return nil, false
}
